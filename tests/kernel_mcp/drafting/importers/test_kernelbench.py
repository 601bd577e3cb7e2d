import json
import shutil
from pathlib import Path

import pytest

from harness.referee import Referee
from harness.task import load_task
from kernel_mcp.identity import Identity
from kernel_mcp.session.manager import SessionManager
from kernel_mcp.settings import Settings
from tests.harness.conftest import Bench
from tests.kernel_mcp.support import command, report

pytest.importorskip("torch")
PROBLEM = Path(__file__).with_name("linear_norm.py")
FUSED = PROBLEM.with_suffix(".cu").read_text()
SMALL = ("--kernelbench", PROBLEM, "--shrink", "256", "--size", "batch_size=24")
CONVOLUTION = """import torch
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 4, 3)
    def forward(self, x):
        y = self.conv(x)
        return y.clamp(max=top), y.argmax(1)
batch, side = 2, 12
spread = (64, 128)
top = 100
def get_inputs(): return [torch.rand(batch, 3, side, spread[0] + spread[1])]
def get_init_inputs(): return []
"""


def test_a_problem_becomes_a_smaller_task_whose_inputs_include_its_parameters(init, manager, serve):
    said, made = init(*SMALL)
    assert "initial" not in made
    assert f" check {Path('made').absolute()}` on a GPU" in said
    assert made["cases"][0]["scalars"] == {"batch_size": 24, "in_features": 16, "out_features": 16}
    assert made["buffers"]["p_linear_weight"] == {"shape": ["out_features", "in_features"], "static": True}
    assert "holdout" in [case["purpose"] for case in made["cases"]]
    agent = serve(tasks={"made": Path("made").resolve()})
    assert agent.call("start_session")["status"] == "unsupported"

    # With a kernel as its baseline the simulator can lock it, which holds the kernel to the problem's own model.
    folder = shutil.copytree("made", Path("with kernel").resolve())
    (folder / "initial.cu").write_text(FUSED)
    (folder / "task.toml").write_text('initial = "initial.cu"\n' + (folder / "task.toml").read_text())
    lock, task = manager.referee.lock(folder), load_task(folder)
    untrained = manager.referee.compile(task, FUSED.replace(" * gain[col] + shift[col]", "")).artifact
    assert manager.referee.evaluate(lock, untrained, "validate").status == "wrong_result"


def test_a_size_that_is_no_plain_factor_of_the_shapes_stays_fixed(init):
    Path("conv.py").write_text(CONVOLUTION)
    said, made = init("--kernelbench", "conv.py", "--values", "x=normal(0, 1)", "--shrink", "4")
    assert "spread=(16, 32), top=100" in said
    assert "holdout" in [case["purpose"] for case in made["cases"]]
    assert made["signature"].endswith("float* out0, long long* out1, int batch)")
    assert made["buffers"]["out0"]["shape"] == ["batch", "4", "10", "46"]


def test_a_file_in_another_form_or_an_unknown_size_is_refused(init):
    Path("bad.py").write_text(CONVOLUTION.replace("get_init_inputs", "other"))
    assert "has no get_init_inputs" in init("--kernelbench", "bad.py", exit_code=2)
    assert "Did you mean 'batch_size'?" in init(
        "--kernelbench", PROBLEM, "--size", "batchsize=2", exit_code=2
    )


@pytest.mark.gpu
def test_on_a_gpu_pytorch_is_the_baseline_and_there_is_no_c0(tmp_path):
    assert report("init", *SMALL, "--out", tmp_path / "fused")["checked"]
    who, results = Identity("local"), tmp_path / "results"
    with SessionManager(Settings(results, {"fused": tmp_path / "fused"})) as manager:
        brief = manager.start(who)
        assert "source" not in brief
        assert brief["vendor"]["status"] == "measured"
        session = manager.session(who, brief["session"])
        assert session.compile(FUSED.replace("+ 0.5f", ""))["candidate"] == "c1"
        assert session.submit("c1")["status"] == "wrong_result"
        assert session.submit(session.compile(FUSED)["candidate"])["verdict"] == "faster"
        assert session.finish()["audit"]["status"] == "passed"
    summary = json.loads((results / "run-001/summary.json").read_text())
    assert summary["speedup_vs_initial"] is None
    assert summary["speedup_vs_vendor"] == summary["speedup_vs_baseline"] > 1
    command("verify", results / "run-001")


@pytest.mark.gpu
def test_on_a_gpu_a_model_new_is_judged_against_eager_pytorch_with_torch_compile_beside_it(tmp_path):
    command("init", *SMALL, "--as-published", "--baseline", "both", "--out", tmp_path / "task")
    same = PROBLEM.read_text().replace("class Model(", "class ModelNew(")
    untrained = same.replace("BatchNorm1d(out_features)", "BatchNorm1d(out_features, affine=False)")
    with Referee.temporary("cuda:0") as referee:
        bench = Bench(referee, tmp_path / "task")
        assert (bench.lock.vendor.name, bench.lock.vendor.reason) == ("torch.compile", "")
        assert bench.run(same, "submit").status == "ok"
        assert bench.run(untrained).status == "wrong_result"


def test_a_random_model_is_refused_as_such(init):
    Path("noisy.py").write_text(CONVOLUTION.replace("self.conv(x)", "self.conv(x + torch.randn_like(x))"))
    assert "Model.forward is random: it calls randn_like" in init("--kernelbench", "noisy.py", exit_code=2)
