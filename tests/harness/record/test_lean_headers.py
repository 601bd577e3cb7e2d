"""Building an extension with fewer of PyTorch's headers. Most tests use a tiny imitation of those, with real g++."""

import ctypes
import importlib.util
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from harness.record.inside.lean_headers import build_leanly, lean_copies

pytestmark = pytest.mark.skipif(
    not (shutil.which("g++") and shutil.which("ninja")), reason="it needs g++ and ninja"
)

API = "torch/csrc/api/include/torch"
HEADERS = {
    "torch/extension.h": "#include <torch/all.h>\n#include <torch/python.h>",
    f"{API}/all.h": "#include <torch/nn.h>\n#include <torch/types.h>\n#include <torch/utils.h>",
    f"{API}/nn.h": "#define HAS_NN\nnamespace torch::nn { inline int layers() { return 5; } }",
    f"{API}/utils.h": "inline int threads() { return 6; }\ninline int declared() { return 7; }",
    f"{API}/python.h": "",
    f"{API}/types.h": "#include <ATen/ATen.h>\nint declared();",
    "ATen/ATen.h": "#include <ATen/Functions.h>\n#include <ATen/NativeFunctions.h>",
    "ATen/Functions.h": "#include <ATen/ops/add.h>\n#include <ATen/ops/relu.h>",
    "ATen/NativeFunctions.h": "",
    "ATen/ops/add.h": "namespace at { inline int add_out(int) { return 1; } }",
    "ATen/ops/relu.h": "namespace at { inline int relu(int) { return 2; } }",
}
RECIPE = """cflags = -isystem {headers} -isystem {headers}/torch/csrc/api/include -fPIC -std=c++17
rule compile
  command = g++ $cflags -c $in -o $out
rule link
  command = g++ $in -shared -o $out
build main.o: compile {folder}/main.cpp
build other.o: compile {folder}/other.cpp
build made.so: link main.o other.o
"""


@pytest.fixture
def build(tmp_path):
    """Gives a function that returns an expression's value, and the units that each run of ninja compiled."""
    headers, folder, runs = tmp_path / "include", tmp_path / "build", []
    for name, text in HEADERS.items():
        (headers / name).parent.mkdir(parents=True, exist_ok=True)
        (headers / name).write_text(f"#pragma once\n{text}\n")
    folder.mkdir()
    (folder / "build.ninja").write_text(recipe := RECIPE.format(headers=headers, folder=folder))
    (folder / "other.cpp").write_text("#include <torch/extension.h>")
    (folder / "own.h").write_text(
        "inline int relu(double) { return -1; }\ninline int own() { return relu(0); }"
    )

    def run_ninja():
        done = subprocess.run(["ninja", "-v", "-j2"], cwd=folder, capture_output=True, text=True)
        units = [
            ("lean " * ("lean-" in line)) + re.search(r"(\w+)\.cpp", line)[1]
            for line in done.stdout.splitlines()
            if line.startswith("[") and ".cpp" in line
        ]
        runs.append(sorted(units))
        if done.returncode:
            raise RuntimeError(done.stdout)

    def build(expression, before=""):
        text = f'#include <torch/extension.h>\n{before}\nextern "C" int value() {{ return {expression}; }}'
        (folder / "main.cpp").write_text(text)
        build_leanly(folder, folder / "made.so", headers, run_ninja)
        assert (folder / "build.ninja").read_text() == recipe
        return ctypes.CDLL(str(folder / "made.so")).value(), runs

    return build


LEAN, MIXED = ["lean main", "lean other"], ["lean other", "main"]


@pytest.mark.parametrize(
    ("before", "expression", "value", "runs"),
    [
        ("", "at::add_out(0)", 1, [LEAN]),
        ('using namespace at;\n#include "own.h"', "own()", 2, [LEAN]),
        ("", "torch::nn::layers()", 5, [MIXED]),
        ("#ifdef HAS_NN\n#define N 3\n#else\n#define N 4\n#endif", "N", 3, [MIXED]),
        ("", "threads()", 6, [LEAN, ["main"]]),
        ("", "declared()", 7, [LEAN, ["main", "other"]]),
    ],
    ids=["operator", "overload in own header", "front end", "macro test", "undeclared", "undefined"],
)
def test_the_program_is_that_of_the_usual_build(build, before, expression, value, runs):
    assert build(expression, before) == (value, runs)


@pytest.mark.parametrize(
    ("other", "expression"),
    [("", "threads() + misspelt"), ("int wrong = misspelt;", "threads()")],
    ids=["in the same unit", "in a unit with all headers"],
)
def test_an_error_is_that_of_the_usual_build(build, tmp_path, other, expression):
    (tmp_path / "build/other.cpp").write_text(other)
    with pytest.raises(RuntimeError, match="misspelt") as raised:
        build(expression)
    assert not re.search("threads. was not declared", str(raised.value))


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="it needs PyTorch")
def test_the_installed_pytorch_has_enough_left_for_an_ordinary_unit(tmp_path):
    headers = Path(importlib.util.find_spec("torch").origin).with_name("include")
    text = """#include <torch/extension.h>
        torch::Tensor f(torch::Tensor x) {
            TORCH_CHECK(x.dim() == 2, "It has ", x.sizes());
            auto y = torch::zeros({2}, x.options().dtype(torch::kFloat32));
            AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "f", [&] { x.data_ptr<scalar_t>(); });
            return torch::relu_(y) + 2 * at::mm_out(y, x, x);
        }"""
    for name, content in lean_copies(text, True, headers).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    places = [f"{top}/{below}" for top in (tmp_path, headers) for below in ("", "torch/csrc/api/include")]
    command = ["g++", "-std=c++20", "-fsyntax-only", "-H", "-DAT_PER_OPERATOR_HEADERS", "-xc++", "-"]
    command += [f"-isystem{place}" for place in (*places, sysconfig.get_path("include"))]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    assert "ops/relu.h" in done.stderr
    assert not re.search(r"ops/conv3d\.h|nn/module\.h|pybind11", done.stderr)
