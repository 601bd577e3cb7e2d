"""Experiments in the format of Agentic CUDA Optimizer v0.0."""

import json
from pathlib import Path

import numpy as np
import pytest

from harness.task import load_task
from tests.kernel_mcp.support import report

SIGNATURE = 'extern "C" __global__ void column_sums(const float* a, float* sums, int m, int n)'
# It relies on the zeros that that tool's runner puts in an output.
REFERENCE = f"""{SIGNATURE} {{
    if (threadIdx.x == 0)
        for (int i = 0; i < m * n; ++i) sums[i % n] += a[i];
}}
"""
INITIAL = f"""#define STEP 2
{SIGNATURE} {{
    if (threadIdx.x >= STEP) return;
    for (int j = threadIdx.x; j < n; j += STEP) {{
        float sum = 0;
        for (int i = 0; i < m; ++i) sum += a[i * n + j];
        sums[j] = sum;
    }}
}}
"""
FLAGS = ("--reference", "reference.cu", "--input-cases", "input_cases.json", "--launch", "<<<1, 32>>>")


def case(m, n, atol=1e-4, **more):
    Path("les données").mkdir(exist_ok=True)
    np.random.default_rng(m).normal(size=m * n).astype("<f4").tofile(f"les données/a{m}.bin")
    return {
        "arguments": [
            {
                "kind": "buffer",
                "bytes": 4 * m * n,
                "input_file": f"les données/a{m}.bin",
                "direction": "input",
            },
            {"kind": "buffer", "bytes": 4 * n, "input_file": None, "direction": "output"},
            {"kind": "scalar", "type": "int32", "value": m},
            {"kind": "scalar", "type": "int32", "value": n},
        ],
        "comparisons": [
            {"output_index": 0, "dtype": "float32", "absolute_tolerance": atol, "relative_tolerance": None}
        ],
        "size_summary": f"{m}x{n}",
        **more,
    }


@pytest.fixture
def cases(init):
    Path("reference.cu").write_text(REFERENCE)
    Path("initial.cu").write_text(INITIAL)
    made = [case(3, 5, 1e-5, purpose="correctness"), case(6, 32)]
    Path("input_cases.json").write_text(json.dumps(made))
    return made


def test_an_experiment_imports_with_its_own_flags_and_runs_a_session(init, cases, serve):
    flags = ("--description", "Column sums.", "--signature", SIGNATURE, "--initial-kernel", "initial.cu")
    said, made = init(*FLAGS, *flags, "--max-iterations", "2", out="sums")
    assert "--max-iterations 2" in said
    assert [each["purpose"] for each in made["cases"][:3]] == ["correctness", "performance", "holdout"]
    assert all(each["scalars"] == {"m": 6, "n": 32} for each in made["cases"][2:])
    task = load_task(Path("sums"))
    assert task.shapes == {"a": ("m * n",), "sums": ("n",)}
    assert [(c.buffers[1].atol, c.buffers[1].rtol) for c in task.cases[:2]] == [(1e-5, 0), (1e-4, 0)]
    assert "@zero sums" in task.reference_source
    assert "@zero" not in task.initial_source
    agent = serve(tasks={"sums": task.folder})
    assert agent.start()["cases"][1]["tolerances"] == {"sums": {"atol": 1e-4, "rtol": 0}}
    name = agent.call("compile", base="c0", edits=[{"old": "STEP 2", "new": "STEP 32"}])["candidate"]
    assert agent.call("submit", candidate=name)["is_best"]
    checks = agent.call("finish")["audit"]["checks"]
    assert checks["holdout"] == checks["holdout_values"] == checks["measurement"] == "passed"
    assert "only at the sizes" in report("report", agent.folder)["conditions"][1]["detail"]
    sizes = "(m == 3 && n == 5) || (m == 6 && n == 32)"
    for out, flags in (("pinned", ()), ("free", ["--any-size"])):
        assert sizes in " ".join(report("export", agent.folder, "--out", out, *flags)["warnings"])
        for file in ("sums_kernel.py", "sums_launcher.cu"):
            assert ("call.require(" in Path(out, file).read_text()) is (out == "pinned")


def test_a_holdout_that_repeats_a_visible_case_is_refused(init, cases):
    Path("input_cases.json").write_text(json.dumps([*cases, case(6, 32, purpose="holdout")]))
    assert "hides nothing" in init(*FLAGS, exit_code=1)


def without_measured_atol(made):
    """Each `init` measures a holdout's own atol on new random values."""
    for each in made["cases"]:
        if each["purpose"] == "holdout" and "tolerances" in each:
            each["tolerances"]["sums"].pop("atol", None)
    return made


def test_a_configuration_saved_on_windows_gives_the_same_task_and_zeros_where_the_kernel_needs_them(
    init, cases
):
    _, clean = init(*FLAGS, "--description", "Sums.", out="clean")
    assert "@zero sums" in Path("clean/initial.cu").read_text()
    text = json.dumps(cases, indent=1, ensure_ascii=False).replace("données/", "données\\\\")
    for word in ("correctness", "int32", "float32", "buffer", "output"):
        text = text.replace(f'"{word}"', f'"{word.upper()}"')
    Path("input_cases.json").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    workload = {
        "description": "Sums.",
        "reference": ".\\reference.cu",
        "initial_kernel": None,
        "input_cases": "input_cases.json",
    }
    Path("config.json").write_text(
        json.dumps({"workload": workload, "optimizer": {"max_iterations": 3}}), "utf-16"
    )
    said, made = init("--config", "config.json", "--launch", "1, 32")
    assert (made["origin"].pop("launch"), clean["origin"].pop("launch")) == (["1, 32"], ["<<<1, 32>>>"])
    assert without_measured_atol(made) == without_measured_atol(clean)
    assert "--max-iterations 3" in said


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("a6.bin", "A6.bin", "Did you mean 'a6.bin'?"),
        ("les données/a6", "C:\\\\data\\\\a6", "on a Windows drive"),
        ("données/a6", "données\\a6", "Write a backslash as"),
        ('"bytes": 768', '"bytes": 764', "a6.bin: holds 768 bytes of data"),
        ('"bytes": 768', '"bytes": 767', "no whole number of float32"),
        ('"int32"', '"float32"', "but m is int32 in the signature"),
        ('"correctness"', '"corectness"', "Did you mean 'correctness'?"),
        ('"output_index": 0', '"output_index": 1', "must be from 0 to 0"),
        ('"comparisons": [{', '"comparisons": [], "size_summary": [{', "has none for sums"),
        ('"absolute_tolerance"', '"atol"', "comparisons[0].atol: unknown key"),
        ('"purpose"', '"purpse"', "Did you mean 'purpose'?"),
        ('"direction": "output"', '"directon": "output"', "Did you mean 'direction'?"),
        ('{"kind": "scalar", "type": "int32", "value": 3}, ', "", "has 3 entries, but the signature has 4"),
    ],
)
def test_a_broken_manifest_names_its_cause(init, cases, old, new, cause):
    text = json.dumps(cases, ensure_ascii=False)
    assert old in text
    Path("input_cases.json").write_text(text.replace(old, new))
    assert cause in init(*FLAGS, exit_code=2)
