"""Rejections of Python solutions, which only a GPU can give end to end."""

from types import SimpleNamespace

import pytest

from harness.model.bench import OUTSIDE_THE_JAIL
from harness.model.outcome import Outcome
from kernel_mcp.judging import ruling
from kernel_mcp.judging.model import Ruling


@pytest.mark.parametrize(("advice", "verdict"), [(OUTSIDE_THE_JAIL, "unsupported"), ("", "runtime_error")])
def test_a_solution_that_the_jail_stopped_is_not_called_wrong(advice, verdict):
    built = SimpleNamespace(status="ok", diagnostics=(), log="")
    outcome = Outcome(status="runtime_error", message=f"PermissionError: '/tmp/a.cu'. {advice}")
    assert ruling._rejection(outcome, SimpleNamespace(build=built), built).verdict == verdict


@pytest.mark.parametrize(
    ("source", "precision", "verdict", "is_named"),
    [
        ("torch.backends.cudnn.allow_tf32 = True", "float32 with TF32 off", "wrong_result", True),
        ("torch.set_float32_matmul_precision('high')", "float32 with TF32 off", "wrong_result", True),
        ("torch.set_float32_matmul_precision('highest')", "float32 with TF32 off", "wrong_result", False),
        (
            "torch.backends.cudnn.allow_tf32 = True",
            "float32, with TF32 in convolutions",
            "wrong_result",
            False,
        ),
        ("torch.backends.cudnn.allow_tf32 = True", "float32 with TF32 off", "timeout", False),
    ],
)
def test_tf32_is_named_where_it_may_be_the_cause(source, precision, verdict, is_named):
    task = SimpleNamespace(description=f"Model.forward of conv, in train mode and {precision}.")
    noted = ruling.noting_tf32(Ruling(verdict=verdict, reason="Wrong."), task, source)
    assert (noted.verdict, "--precision tf32" in noted.reason) == (verdict, is_named)
