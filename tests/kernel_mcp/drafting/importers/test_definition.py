import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from harness.task import load_task
from harness.task.draw import draw_inputs
from kernel_mcp.drafting.importers.differences import read_differences
from tests.kernel_mcp.drafting.importers.on_the_cpu import faults
from tests.kernel_mcp.support import command

pytest.importorskip("torch")


def tensor(*shape, dtype="float32"):
    return {"shape": list(shape), "dtype": dtype}


PROJECT = {
    "name": "project",
    "axes": {
        "rows": {"type": "var"},
        "width": {"type": "const", "value": 16},
        "half": {"type": "expr", "expression": "width // 2"},
        "twice": {"type": "expr", "expression": "2 * rows"},
    },
    "inputs": {
        "x": tensor("rows", "width"),
        "up_proj": tensor("half", "width"),
        "eps": {"shape": None, "dtype": "float32"},
        "attn_weights": tensor("twice", "3"),
    },
    "outputs": {"y": tensor("rows", "half", dtype="bfloat16"), "total": tensor()},
    "reference": "def run(x, w, eps, p):\n    return x @ w.T + eps, (p * p).sum()\n",
}
EPS = {"eps": {"type": "scalar", "value": 0.5}}
CUSTOM = {
    "name": "custom",
    "axes": {"n": {"type": "var"}},
    "inputs": {"x": tensor("n"), "k": {"shape": None, "dtype": "int32"}},
    "outputs": {"y": tensor("n")},
    "custom_inputs_entrypoint": "make",
    "reference": """import torch
def make(axes, device): return {"x": 5 + torch.rand(axes["n"], device=device), "k": axes["n"] + 1}
def run(x, k): return {"y": x * k}
""",
}
SEGMENTS = {
    "name": "segments",
    "op_type": "reduce",
    "axes": {"n": {"type": "var"}, "count": {"type": "var"}, "ends": {"type": "var"}},
    "constraints": ["ends == count + 1", "n == starts[-1].item()"],
    "inputs": {"x": tensor("n"), "starts": tensor("ends", dtype="int32")},
    "outputs": {"sums": tensor("count")},
    "reference": """import torch
def run(x, starts):
    return torch.stack([x[int(a) : int(b)].sum() for a, b in zip(starts, starts[1:])])
""",
}


def write(path, *documents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(each) + "\n" for each in documents))


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    root = tmp_path_factory.mktemp("suite")
    write(root / "sol/a/definition.json", PROJECT)
    tight = {"max_atol": 0.02, "max_rtol": 0.03, "max_error_cap": 0.5}
    write(
        root / "sol/a/workload.jsonl",
        {"uuid": "u0", "axes": {"rows": 64}, "inputs": EPS},
        {"uuid": "u1", "axes": {"rows": 16}, "inputs": EPS, "tolerance": tight},
    )
    write(root / "sol/b/definition.json", CUSTOM)
    kinds = {name: {"type": "custom"} for name in CUSTOM["inputs"]}
    write(root / "sol/b/workload.jsonl", {"uuid": "u", "axes": {"n": 9}, "inputs": kinds})
    stored = {"starts": {"type": "safetensors", "path": "./blob/s.safetensors", "tensor_key": "at"}}
    workload = {"uuid": "w", "axes": {"n": 7, "count": 2, "ends": 3}, "inputs": stored}
    noisy = {"reference": "import torch\ndef run(x, starts): return torch.rand_like(x)"}
    for name, changes in {
        "segments": {},
        "clearing": {"reference": "def run(a, at):\n    a[int(at[1])] = 0\n    return a[2:4]"},
        "noisy": noisy,
        "sampled": {"op_type": "sampling"},
        "idle": {},
    }.items():
        write(root / f"trace/definitions/reduce/{name}.json", SEGMENTS | changes | {"name": name})
        if name != "idle":
            write(root / f"trace/workloads/reduce/{name}.jsonl", {"definition": name, "workload": workload})
    (root / "trace/definitions/reduce/cut.json").write_text(json.dumps(SEGMENTS)[:50])
    (root / "trace/blob").mkdir()
    save_file({"at": np.array([0, 3, 7], np.int32)}, root / "trace/blob/s.safetensors")
    said = command("init", "--definition", root, "--out", root / "tasks", "--json", exit_code=1).stdout
    return root, {each["task"]: each for each in json.loads(said)["tasks"]}


def test_each_workload_is_a_case_with_its_tolerance_and_kinds_of_input(written):
    task = load_task(written[0] / "tasks/project")
    assert (task.benchmark.suite, task.benchmark.workloads) == ("sol-execbench", ("u0", "u1"))
    assert task.cases[0].scalars == {"rows": 64, "twice": 128, "eps": 0.5}
    terms = [
        (y.shape, y.atol, y.rtol, y.max_mismatches) for y in (case.buffers[3] for case in task.cases[:2])
    ]
    assert terms == [((64, 8), 0.01, 0.01, 5), ((16, 8), 0.02, 0.03, 0)]
    assert [case.buffers[3].max_error for case in task.cases[:2]] == [1e300, 0.5]
    assert str(task.cases[0].values["up_proj"]) == "normal(0, 0.25)"
    drawn = draw_inputs(task, task.cases[1], np.random.default_rng())
    np.testing.assert_allclose(drawn["attn_weights"].sum(1), 1, rtol=1e-5)
    assert [case.scalars["rows"] for case in task.holdout_cases] in ([32], [48])


@pytest.mark.parametrize(
    ("entry", "wrong"),
    [
        ("lambda a, b, c, d: ((a @ b.T + c).bfloat16(), (d * d).sum())", set()),
        ("lambda a, b, c, d, y, t: (y.copy_(a @ b.T + c), t.copy_((d * d).sum())), True", set()),
        ("lambda a, b, c, d, y, t: y.copy_(a @ b.T + c), True", {"total"}),
    ],
)
def test_an_entry_point_returns_its_outputs_or_is_passed_them(written, entry, wrong):
    source = f"from definition_call import as_run\nrun = as_run({entry})\n"
    assert faults(written[0] / "tasks/project", source) == wrong


def test_custom_inputs_and_the_baselines_work(written):
    task = load_task(written[0] / "tasks/custom")
    assert task.cases[0].scalars == {"n": 9, "k": 10}
    assert draw_inputs(task, task.cases[0], np.random.default_rng())["x"].min() >= 5
    assert faults(task.folder) == faults(written[0] / "tasks/project") == set()


def test_stored_indices_are_static_and_a_reference_that_reads_them_is_a_vendor_call(written):
    task = load_task(written[0] / "tasks/segments")
    assert (task.benchmark.suite, task.assume, task.initial) == ("flashinfer", ("ends == count + 1",), None)
    assert [buffer.name for buffer in task.cases[0].buffers if buffer.static] == ["starts"]
    assert (
        faults(task.folder, "import torch\ndef run(x): return torch.stack([x[:3].sum(), x[3:].sum()])")
        == set()
    )


def test_an_input_that_the_reference_changes_after_reading_a_value_is_inout(written):
    (case,) = load_task(written[0] / "tasks/clearing").cases
    assert [buffer.direction for buffer in case.buffers] == ["inout", "input", "output"]


def test_what_cannot_be_imported_is_listed_with_its_cause(written):
    errors = {name: each["error"] for name, each in written[1].items() if not each["ok"]}
    causes = {
        "cut": "not valid JSON",
        "idle": "--case 'n=N,count=N,ends=N'",
        "noisy": "random",
        "sampled": "random",
    }
    assert {name: causes[name] in error for name, error in errors.items()} == dict.fromkeys(causes, True)


def test_one_definition_may_be_given_its_cases(written, tmp_path):
    words = ["init", "--definition", written[0] / "sol/a/definition.json", "--out", tmp_path / "mine"]
    assert "the scalar eps has no value" in command(*words, "--case", "rows=4", exit_code=2).output
    command(*words, "--case", "rows=4,eps=1e-3", "--atol", "0.5")
    (case,) = load_task(tmp_path / "mine").cases
    assert (case.scalars["twice"], case.buffers[3].atol) == (8, 0.5)
    assert read_differences(tmp_path / "mine") == [
        "Its workloads were given with --case.",
        "Its atol is 0.5, in place of the workloads' own.",
    ]


def test_a_task_says_what_it_lets_pass_that_its_suite_would_refuse(written):
    root, said = written
    assert read_differences(root / "tasks/project") == []
    assert said["project"]["notes"] == ["1% of the elements may be wrong."]
    (summed,) = read_differences(root / "tasks/segments")
    assert "the sum of the tolerance's terms" in summed
