"""What SOL-ExecBench refuses beside its tolerance is refused here too. CUDA stands in for the Python baseline."""

import json

import pytest

from tests.kernel_mcp.judging.support import write
from tests.kernel_mcp.support import command, report

pytest.importorskip("torch")

DEFINITION = {
    "name": "scale",
    "axes": {"n": {"type": "var"}},
    "inputs": {"x": {"shape": ["n"], "dtype": "float32"}},
    "outputs": {"y": {"shape": ["n"], "dtype": "float32"}},
    "reference": "def run(x):\n    return 1000 * x\n",
}
RIGHT = "1000 * x[i]"


def kernel(value, threads=128):
    return f"""// @launch run<<<1, {threads}>>>(x, y, n)
__global__ void run(const float* x, float* y, int n) {{
    for (int i = threadIdx.x; i < n; i += {threads}) y[i] = {value};
}}"""


@pytest.mark.parametrize(
    ("tolerance", "passing", "failing", "reason"),
    [
        ({}, f"i < 4 ? 1e9f : {RIGHT}", f'i < 1 ? nanf("") : {RIGHT}', "must be finite where its answer is."),
        ({"max_error_cap": 0.1}, "1000.001f * x[i]", "1005 * x[i]", "within 0.1 of its answer."),
    ],
    ids=["excused elements", "a cap"],
)
def test_max_error_holds_in_a_verdict_and_in_its_replay(tmp_path, tolerance, passing, failing, reason):
    task, results = tmp_path / "scale", tmp_path / "judged"
    write(tmp_path / "suite/definition.json", json.dumps(DEFINITION))
    workload = {"uuid": "u", "axes": {"n": 400}, "inputs": {"x": {"type": "random"}}, "tolerance": tolerance}
    write(tmp_path / "suite/workload.jsonl", json.dumps(workload))
    command("init", "--definition", tmp_path / "suite/definition.json", "--out", task)
    write(task / "initial.cu", kernel(RIGHT, threads=4))
    write(task / "task.toml", (task / "task.toml").read_text().replace('"initial.py"', '"initial.cu"'))
    for name, value in (("passing", passing), ("failing", failing)):
        write(tmp_path / f"runs/{name}/scale.cu", kernel(value))

    judged = report("judge", task, tmp_path / "runs", "--results", results, "--device", "sim")
    by_agent = {each["agent"]: each for each in judged["solutions"]}
    assert (by_agent["passing"]["verdict"], by_agent["failing"]["verdict"]) == ("faster", "wrong_result")
    assert by_agent["failing"]["reason"].endswith(reason)

    request = results / by_agent["passing"]["run_id"] / "best-case-0.json"
    assert json.loads(request.read_text())["comparisons"][0]["max_error"] == tolerance.get(
        "max_error_cap", 1e300
    )
    write(request.with_name("best.cu"), kernel(failing))
    assert reason in command("replay", request, "--device", "sim", exit_code=1).output
