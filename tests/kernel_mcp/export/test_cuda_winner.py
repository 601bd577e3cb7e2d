"""The export of a `cuda` winner, whose entry point here prints its arguments."""

import os
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness.model.artifact import HostCode
from harness.record.building import HostBuild
from harness.task import load_task
from kernel_mcp.export.host_files import HostExport
from tests.kernel_mcp.export.support import (
    NVCC,
    array,
    build,
    build_fake_driver,
    import_launch,
    needs_compilers,
    write_host_export,
)

pytestmark = needs_compilers

TASK = """description = "Nothing."
signature = "void k(const float* x, const int* w, float* y, int n, float by, unsigned long long seed)"
reference = "k.cu"
initial = "k.cu"
include_dirs = ["headers"]
assume = ["n != 7"]
domain = { n = [2, 9], by = -0.5, seed = [0, 18446744073709551615] }
[buffers]
x = { shape = ["n"], values = "zeros" }
w = { shape = [2], values = "zeros", static = true }
y = { shape = ["n"], direction = "output" }
""" + "".join(
    f'[[cases]]\npurpose = "performance"\nscalars = {{ n = {n}, by = -0.5, seed = {seed} }}\n'
    for n, seed in ((2, 0), (9, 2**64 - 1))
)
SOURCE = r"""// @entry own::start
// @options --std=c++20 --fmad=false
#include <stdexcept>
#include "parts/show.h"
#include "of_the_task.h"
#ifdef __CUDACC__
__global__ void fill(float* y) { *y = 1; }
#endif
namespace own {
void start(const float* x, const int* w, float* y, int n, float by, unsigned long long seed, cudaStream_t on) {
    if (n == UNLUCKY) throw std::runtime_error("unlucky");
    show("%zu %zu %zu %d %g %llu on %zu\n", size_t(x), size_t(w), size_t(y), n, by, seed, size_t(on));
}
}
// @file parts/show.h
void show(const char* format, ...);
// @file parts/show.cpp
#include <cstdarg>
#include <cstdio>
void show(const char* format, ...) {
    va_list rest;
    va_start(rest, format);
    std::vprintf(format, rest), std::fflush(stdout);
}
"""
SEED = 2**64 - 3
CALLED = f"256 512 1024 4 -0.5 {SEED} on 0\n"
ON_STREAM_7 = f"record on 7\nwait on 0\n{CALLED}record on 0\nwait on 7\n"
USUAL = {"x": array(256, "<f4", 4), "w": array(512, "<i4", 2), "y": array(1024, "<f4", 4), "by": -0.5}
# With no GPU, the real runtime has an error to report once the entry point has returned.
ONE_CALL = f"""
import contextlib, ctypes, k_kernel, types
k_kernel._driver = lambda: ctypes.CDLL("./fake.so")
a = lambda at, kind, n: types.SimpleNamespace(__cuda_array_interface__=dict(data=(at, 0), typestr=kind, shape=(n,)))
try:
    k_kernel.launch(a(256, "<f4", 4), a(512, "<i4", 2), a(1024, "<f4", 4), by=-0.5, seed={SEED}, stream=7)
except RuntimeError as error:
    if "a CUDA call of the host code failed" not in str(error):
        raise
"""


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    folder = tmp_path_factory.mktemp("task")
    (folder / "task.toml").write_text(TASK)
    (folder / "k.cu").write_text("// @launch k<<<1, 1>>>()\n__global__ void k() {}\n")
    (folder / "headers").mkdir()
    (folder / "headers/of_the_task.h").write_text("#define UNLUCKY 3\n")
    return SimpleNamespace(task=load_task(folder), includes=build_fake_driver(folder), folder=folder)


@pytest.fixture
def folder(tools, tmp_path):
    made = tmp_path / "an export"
    write_host_export(made, tools.task, SOURCE)
    (made / "fake.so").symlink_to(tools.folder / "fake.so")
    return made


def environment(folder):
    """Put nvcc on PATH, and the cache beside the export."""
    path = f"{Path(NVCC).parent}:{os.environ['PATH']}"
    return os.environ | {"PATH": path, "XDG_CACHE_HOME": str(folder.parent / "cache")}


def test_the_files_are_the_split_source_behind_a_module_and_a_launcher_that_say_what_was_judged(folder):
    assert {str(path.relative_to(folder)) for path in folder.rglob("*.*")} == {
        *("k_kernel.py", "k_launcher.cu", "k_launcher.h", "entry/entry.cu", "entry/kernel_mcp_entry.h"),
        *("source/candidate.cu", "source/parts/show.h", "source/parts/show.cpp"),
        *("include/0/of_the_task.h", "k_operator.py", "fake.so"),
    }
    for file in ("k_kernel.py", "k_launcher.h"):
        words = " ".join((folder / file).read_text().replace("//", "").split())
        assert "and not its host code. That now runs unconfined in your process" in words
        assert "Its static inputs (w) must not change after the first call" in words
    assert "from kernel_mcp" not in (folder / "k_kernel.py").read_text()


def test_the_command_has_the_options_and_the_libraries_that_the_winner_was_judged_with(tools):
    source = f"#include <cublas_v2.h>\n{SOURCE}"
    judged = HostBuild(source, HostCode(language="cuda"), tools.task.signature, "sm_90a", True, (), True)
    of_the_jail = ("--compiler-bindir", "-o=", "-Xptxas=-v", "-L", "-Xlinker")
    wanted = {word for word in judged._nvcc(judged._options())[1:] if not word.startswith(of_the_jail)}
    words = shlex.split(HostExport("k", tools.task, source, ["sm_90a"]).build_command)
    assert {word for word in words if word[0] == "-"} == wanted | {"-Iinclude/0", "-lcublas", "-o"}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"x": array(256, "<f2", 4)}, "x must be float32, not float16"),
        ({"x": array(16, "<f4", 4)}, "aligned to 256"),
        ({"x": array(1024, "<f4", 4)}, "y overlaps x"),
        ({"y": None}, "y must be a PyTorch, CuPy or Numba array"),
        ({"y": array(1024, "<f4", 5)}, "but the scalars call for"),
        ({"x": array(256, "<f4", 7), "y": array(1024, "<f4", 7)}, "only where n != 7"),
        ({"by": 1}, "checked only for by = -0.5"),
        ({"stream": 99}, "a CUDA graph cannot capture"),
    ],
)
def test_the_module_refuses_a_call_before_it_builds_or_queues_anything(folder, capfd, changes, cause):
    launch = import_launch(folder / "k_kernel.py", folder / "fake.so")
    launch.__globals__["_WINNER"]._load = pytest.fail
    with pytest.raises((TypeError, ValueError, RuntimeError), match=cause):
        launch(**USUAL | {"seed": 1} | changes)
    assert capfd.readouterr().out == ""


def test_with_no_nvcc_and_no_library_the_module_says_how_to_get_one(folder):
    launch = import_launch(folder / "k_kernel.py", folder / "fake.so")
    launch.__globals__["_find_nvcc"] = lambda: None
    with pytest.raises(RuntimeError, match=r"no .*libk.so, and no nvcc to build it. Put nvcc on PATH"):
        launch(**USUAL, seed=1)


def test_the_module_builds_once_calls_on_the_default_stream_between_events_and_notices_an_edit(folder):
    call, made = [sys.executable, "-c", ONE_CALL], []
    for _ in range(2):
        assert build(folder, *call, env=environment(folder)) == ON_STREAM_7
        (library,) = (folder.parent / "cache/kernel-mcp/exports").iterdir()
        made.append(library.stat().st_mtime_ns)
    assert made[0] == made[1]
    (folder / "include/0/of_the_task.h").write_text("#error edited\n")
    done = subprocess.run(call, cwd=folder, env=environment(folder), capture_output=True, text=True)
    assert "nvcc cannot build the source" in done.stderr
    assert "#error edited" in done.stderr


def test_the_printed_command_builds_one_library_for_the_module_and_for_cpp(tools, folder):
    command = HostExport("k", tools.task, SOURCE, ["sm_90a"]).build_command
    build(folder, "sh", "-c", f"{command} -Werror=all-warnings", env=environment(folder))
    assert build(folder, sys.executable, "-c", ONE_CALL, env=environment(folder)) == ON_STREAM_7
    assert not (folder.parent / "cache").exists()
    main = '#include "k_launcher.h"\nint main() { return !launch_k(0, 0, 0, 4, -0.5f, 1); }'
    (folder / "main.cpp").write_text(main)
    build(folder, "g++", *tools.includes, "main.cpp", "./libk.so")
    build(folder, "./a.out")


def test_the_launcher_checks_a_call_orders_it_with_the_callers_stream_and_reports_a_failure(tools, folder):
    calls = [
        (256, 512, 4, 7, "cudaSuccess"),
        (256, 512, 4, 0, "cudaSuccess"),
        (256, 512, 3, 0, "cudaErrorUnknown"),
        (256, 512, 4, 99, "cudaErrorStreamCaptureUnsupported"),
        *((x, w, n, 7, "cudaErrorInvalidValue") for x, w, n in ((16, 512, 4), (256, 512, 7), (256, 512, 10))),
        (256, 768, 4, 7, "cudaErrorInvalidValue"),
    ]
    lines = "".join(
        f"if (launch_k((float*){x}, (int*){w}, (float*)1024, {n}, -0.5f, {SEED}u, (cudaStream_t){stream})"
        f" != {error}) return {number};\n"
        for number, (x, w, n, stream, error) in enumerate(calls, 1)
    )
    (folder / "main.cpp").write_text(f'#include "k_launcher.cu"\nint main() {{ {lines} }}')
    units = ["main.cpp", "source/parts/show.cpp", "-xc++", "entry/entry.cu", "-xnone", "./fake.so"]
    build(folder, "g++", "-std=c++17", *tools.includes, "-Isource", "-Iinclude/0", *units)
    done = subprocess.run(["./a.out"], cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ON_STREAM_7 + CALLED)
    for cause in (
        "exception: unlucky",
        "cannot capture",
        "n is 10, but",
        "a static input has another address",
    ):
        assert cause in done.stderr
