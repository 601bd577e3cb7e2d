"""`model scan` and `model apply`, as a user runs them."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness.common.processes import python_environment
from harness.task import load_task
from kernel_mcp.catalog import EXAMPLES
from tests.kernel_mcp.models.conftest import SMALL
from tests.kernel_mcp.support import command, real_server, report

torch = pytest.importorskip("torch")

PAGE = (Path(__file__).parents[3] / "docs/models.md").read_text()
LINES = [line for block in re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL) for line in block.splitlines()]
DISTILGPT2 = """import torch
from transformers import AutoModelForCausalLM

def get_model():
    return AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False)

def get_inputs():
    return (torch.randint(50257, (2, 32)),)
"""
WIDE = """import torch

def get_model():
    return torch.nn.Linear(1024, 1100)

def get_inputs():
    return torch.randn(2, 1024)
"""
NORM = """// @launch rms<<<ceil_div(batch, THREADS), THREADS>>>(x, weight, out, batch)
#define THREADS {threads}
__global__ void rms(const float* x, const float* weight, float* out, int batch) {{
  for (int row = threadIdx.x; blockIdx.x == 0 && row < batch; row += THREADS) {{
    float sum = 0;
    for (int i = 0; i < 16; ++i) sum += x[16 * row + i] * x[16 * row + i];
    for (int i = 0; i < 16; ++i) out[16 * row + i] = x[16 * row + i] / sqrtf(sum / 16 + 1e-5f) * {weight};
  }}
}}
"""
USE = """import sys, torch, small
from fast import patch
assert not {"kernel_mcp", "harness"} & sys.modules.keys()
model, (x,) = small.get_model().eval(), small.get_inputs()
wanted = model(x)
with torch.no_grad(), patch(model):
    print("forward" in vars(model[1].norm), torch.equal(model(x), wanted))
"""


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.timeout(900)
def test_the_pages_scan_finds_the_activation_of_a_model_from_the_hub(tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    (tmp_path / "gpt2.py").write_text(DISTILGPT2)
    monkeypatch.chdir(tmp_path)
    printed = command(*shlex.split(LINES[0])[1:], "--device", "sim").stdout
    assert "The ranking is by bytes moved and operations." in printed
    assert re.search(r"NewGELUActivation +6 +\d+% +\d+% +piece1_new_gelu_activation", printed)
    assert re.search(r"Conv1D +24 .* It is one call of a tuned library", printed)
    assert (tmp_path / "gpt2-tasks/scan.png").read_bytes().startswith(b"\x89PNG")
    task = load_task(tmp_path / "gpt2-tasks/piece1_new_gelu_activation")
    assert task.domain == {"batch": (1, 2), "tokens": (1, 32)}
    assert (task.baseline_name, task.vendor.name) == ("initial.py", "torch.compile")
    shown, hidden = (
        {str(case.values["input"]) for case in own} for own in (task.visible_cases, task.holdout_cases)
    )
    assert len({values for values in hidden - shown if values.startswith("sample(")}) >= 3


@pytest.mark.timeout(900)
def test_from_a_scan_through_a_session_to_a_package_that_stands_alone(tmp_path):
    """The simulator runs no PyTorch, so a slow kernel stands in for the module as the baseline."""
    tasks, results, out = tmp_path / "tasks", tmp_path / "results", tmp_path / "fast"
    found = report("model", "scan", SMALL, "--out", tasks, "--piece", "Norm", "--device", "sim")
    assert [(each["task"], each["reason"]) for each in found["pieces"] if each["task"]] == [
        ("piece1_norm", "")
    ]
    toml = tasks / "piece1_norm/task.toml"
    toml.write_text(
        toml.read_text().replace('"initial.py"', '"initial.cu"').replace('vendor = "vendor.py"', "")
    )
    toml.with_name("initial.cu").write_text(NORM.format(threads=1, weight="weight[i]"))
    applying = ("model", "apply", tasks, "--out", out, "--results", results, "--device", "sim")
    with real_server(results, task=tasks) as agent:
        (listed,) = agent.call("list_tasks")["tasks"]
        assert re.match(
            r"\d+% of the model's estimated cost, of which \d+ points could", listed["description"]
        )
        agent.start()
        for weight, status in (
            ("1", "wrong_result"),
            ("weight[i]", "ok"),
        ):  # The model's own weights are all 1.
            compiled = agent.call("compile", source=NORM.format(threads=32, weight=weight))
            assert agent.call("submit", candidate=compiled["candidate"])["status"] == status
        assert "has an audited winner" in command(*applying, "--no-proof", exit_code=2).stderr
        assert agent.patiently("finish")["audit"]["status"] == "passed"
    assert "The proof needs a GPU" in command(*applying, exit_code=2).stderr
    document = report(*applying, "--no-proof")
    assert (document["status"], document["pieces"][0]["run_id"]) == ("unproven", "run-001")
    assert "were not tried in the model" in (out / "report.html").read_text()
    shutil.copy(SMALL, tmp_path)
    used = subprocess.run([sys.executable, "-c", USE], cwd=tmp_path, capture_output=True, text=True)
    assert used.stdout == "True True\n", used.stderr


def test_a_task_that_is_too_large_to_try_without_a_gpu_is_said_to_have_a_guessed_tolerance(tmp_path):
    (tmp_path / "wide.py").write_text(WIDE)
    found = report(
        "model",
        "scan",
        tmp_path / "wide.py",
        "--out",
        tmp_path / "tasks",
        "--piece",
        "Linear",
        "--device",
        "sim",
    )
    (row,) = found["pieces"]
    assert row["task"] == "piece1_linear"
    assert row["reason"].startswith("Its tolerance is a guess")


def test_apply_before_a_scan_or_before_any_session_names_the_missing_step(tmp_path):
    applying = (
        "model",
        "apply",
        tmp_path,
        "--out",
        tmp_path / "fast",
        "--results",
        tmp_path / "results",
        "--no-proof",
        "--device",
        "sim",
    )
    assert "that `kernel-mcp model scan` wrote" in command(*applying, exit_code=2).stderr
    command("model", "scan", SMALL, "--out", tmp_path, "--top", "0", "--device", "sim")
    assert "The scan wrote no task" in command(*applying, exit_code=2).stderr
    scan = tmp_path / "model.json"
    scan.write_text(scan.read_text().replace('"task": null', '"task": "piece1_norm"', 1))
    assert "Let an agent finish a session" in command(*applying, exit_code=2).stderr


@pytest.mark.gpu
@pytest.mark.timeout(900)
def test_the_page_on_a_gpu(tmp_path):
    pytest.importorskip("transformers")
    folder = shutil.copytree(EXAMPLES / "models", tmp_path / "models")
    programs = {"python": [sys.executable], "kernel-mcp": [sys.executable, "-P", "-m", "kernel_mcp"]}
    for program, *words in map(shlex.split, LINES):
        subprocess.run([*programs[program], *words], cwd=folder, env=python_environment(), check=True)
    assert '"status": "faster"' in (folder / "fast_gpt2/proof.json").read_text()
