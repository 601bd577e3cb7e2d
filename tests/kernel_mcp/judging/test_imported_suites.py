"""Solutions in the suites' own forms, on tasks that `init` imported. With no GPU, their Python runs on the CPU."""

import json
import sys

import pytest

from harness.task import load_task
from kernel_mcp.judging.finding import find_solutions
from kernel_mcp.judging.libraries import NotInstalled, require_installed
from tests.kernel_mcp.drafting.importers.on_the_cpu import faults
from tests.kernel_mcp.judging.support import generation, solution_fields, write
from tests.kernel_mcp.support import command, report

pytest.importorskip("torch")

PROBLEM = """import torch
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bias = torch.nn.Parameter(torch.randn(4096))
    def forward(self, x):
        return x + self.bias + x + x + x
def get_inputs(): return [torch.randn(64, 4096)]
def get_init_inputs(): return []
"""
FUSED = PROBLEM.replace("Model", "ModelNew").replace("x + self.bias + x + x + x", "self.bias.add(x, alpha=4)")
DEFINITION = {
    "name": "blend",
    "axes": {"n": {"type": "var"}},
    "inputs": {name: {"shape": ["n"], "dtype": "float32"} for name in "ab"},
    "outputs": {"y": {"shape": ["n"], "dtype": "float32"}},
    "reference": "def run(a, b):\n    return a + b + b + b\n",
}
RETURNS = {"destination_passing_style": False}
EXTENSION = """#include <torch/extension.h>
torch::Tensor run(torch::Tensor a, torch::Tensor b) { return a.add(b, 3); }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", &run); }
"""
HELPER = {"blend_weights.py": "OF_B = 3\n"}
FORMS = {
    "fills": ({"k.py": "import torch\ndef run(p, q, out):\n    torch.add(p, q, alpha=3, out=out)\n"}, {}),
    "sibling": (
        {"k.py": "from blend_weights import OF_B\ndef run(p, q): return p.add(q, alpha=OF_B)"} | HELPER,
        RETURNS,
    ),
    "relative": (
        {"./deep/k.py": "from ..blend_weights import OF_B\ndef run(p, q): return p.add(q, alpha=OF_B)"}
        | HELPER,
        RETURNS,
    ),
    "swapped": ({"k.py": "def run(b, a): return a + 3 * b"}, RETURNS),
}


def solution_file(folder, name, sources, **spec):
    return write(
        folder / f"{name}.json", json.dumps(solution_fields(sources, name, **spec) | {"definition": "blend"})
    )


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    write(root / "checkout/level1/7_Bias.py", PROBLEM)
    write(root / "blend/definition.json", json.dumps(DEFINITION))
    workload = {"uuid": "u", "axes": {"n": 1 << 18}, "inputs": {name: {"type": "random"} for name in "ab"}}
    write(root / "blend/workload.jsonl", json.dumps(workload))
    command("init", "--kernelbench", root / "checkout", "--out", root / "suite")
    command("init", "--definition", root / "blend", "--out", root / "suite/blend")
    for sample, source in enumerate([FUSED, FUSED.replace("alpha=4", "alpha=3")]):
        generation(root / "runs/alice", 7, source, sample)
    for name, (sources, spec) in FORMS.items():
        solution_file(root / "runs", name, sources, **spec)
    return root


def found_in(study, place):
    return find_solutions([place], {folder.name: load_task(folder) for folder in (study / "suite").iterdir()})


def test_each_form_of_solution_is_matched_to_its_task_and_called_as_its_suite_calls_it(study):
    wrong = {
        (each.agent, each.name if each.sample is None else each.sample): faults(
            study / "suite" / each.task, each.source
        )
        for each in found_in(study, study / "runs").solutions
    }
    assert wrong == {
        ("alice", 0): set(),
        ("alice", 1): {"out"},
        **{("carol", name): set() for name in ("fills", "sibling", "relative")},
        ("carol", "swapped"): {"y"},
    }


@pytest.mark.gpu
def test_a_gpu_judges_them_and_writes_both_peers_files(study, tmp_path):
    spec = RETURNS | {
        "language": None,
        "languages": ["cuda_cpp"],
        "compile_options": {"cflags": ["-std=c++14"]},
    }
    extension = solution_file(tmp_path, "extension", {"main.cpp": EXTENSION}, **spec)
    places = [study / "runs/alice", study / "runs/fills.json", study / "runs/swapped.json", extension]
    judged = report(
        "judge", study / "suite", *places, "--results", tmp_path / "results", "--device", "cuda:0"
    )
    verdicts = [each["verdict"] for each in judged["solutions"]]
    assert verdicts == ["faster", "faster", "wrong_result", "faster", "wrong_result"], judged["solutions"]
    samples = json.loads((tmp_path / "results/kernelbench/alice_level_1/eval_results.json").read_text())["7"]
    assert [each["correctness"] for each in samples] == [True, False]
    assert (tmp_path / "results/traces/carol/blend.jsonl").read_text().count('"PASSED"') == 2


def test_cpp_is_built_with_its_own_flags_but_no_standard_that_pytorch_may_refuse(study, tmp_path):
    options = {"cflags": ["-std=c++17", "-DWIDE"], "cuda_cflags": ["--std=c++20"]}
    file = solution_file(
        tmp_path, "k", {"k.cu": EXTENSION, "k.h": ""}, language=None, compile_options=options
    )
    (solution,) = found_in(study, file).solutions
    for text in ("extra_cflags=['-DWIDE']", "extra_cuda_cflags=['--std=c++20']", "in ['k.cu']", EXTENSION):
        assert text in solution.source


@pytest.mark.parametrize(
    ("sources", "spec", "cause"),
    [
        ({"../k.py": "run = 1"}, {}, "leads out of the solution"),
        ({"k.py": "run = 1", "./k.py": "run = 2"}, {}, "two sources at k.py"),
        ({"k.py": "run = 1"}, {"entry_point": "other.py::run"}, "not among its sources"),
        ({"k.py": "run = 1"}, {"entry_point": "k.py"}, "spec.entry_point"),
        ({"k.py": "run = 1\n# @file more.py\n"}, {}, "`@file` line"),
        ({"k.py": None}, {}, "k.py"),
        ({"k.h": ""}, {"language": "cpp"}, "no source to compile"),
    ],
)
def test_a_faulty_solution_file_is_unreadable_with_its_cause(study, tmp_path, sources, spec, cause):
    (solution,) = found_in(study, solution_file(tmp_path, "k", sources, **spec)).solutions
    assert (solution.refusal.verdict, cause in solution.refusal.reason) == ("unreadable", True), (
        solution.refusal
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them_give_the_same_solutions(study, tmp_path, encoding):
    for file in (study / "runs").rglob("*.*"):
        text = (
            json.dumps(json.loads(file.read_text()), indent=1) if file.suffix == ".json" else file.read_text()
        )
        write(tmp_path / file.relative_to(study / "runs").with_suffix(file.suffix.upper()), "").write_text(
            text, encoding, newline="\r\n"
        )
    saved, clean = (
        [each.source for each in found_in(study, place).solutions] for place in (tmp_path, study / "runs")
    )
    assert saved == clean


@pytest.mark.parametrize(
    ("failure", "advice"),
    [
        ("ModuleNotFoundError: No module named 'tilelang'", "pip install tilelang"),
        (
            "RuntimeError: Ninja is required to load C++ extensions (pip install ninja to get it)",
            "pip install ninja",
        ),
        ("cusparse.h: No such file or directory (in CUDAContextLight.h, line 10)", "CUDA toolkit"),
        ("/usr/bin/ld: cannot find -lcudart: No such file or directory", "CUDA toolkit"),
    ],
)
def test_what_the_machine_lacks_is_not_held_against_a_solution(monkeypatch, failure, advice):
    monkeypatch.setitem(sys.modules, "tilelang", None)
    with pytest.raises(NotInstalled, match=advice):
        require_installed(failure)


@pytest.mark.parametrize(
    "failure", ["ModuleNotFoundError: No module named 'fast_ops'", "cublas_fast.h: No such file or directory"]
)
def test_an_invented_import_or_header_is(failure):
    assert require_installed(failure) is None
