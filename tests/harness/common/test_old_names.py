"""Programs written against 0.2.0 keep working."""

import importlib
import importlib.util
import pkgutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from harness.common.moved_names import MOVED
from harness.common.processes import python_environment

TESTS = Path(__file__).parents[2]
OLD_PROGRAM = """
import dataclasses, math, sys
from harness.evaluate import Evaluate
from harness.outcome import Outcome
from kernel_mcp.evidence.database import Results
from kernel_mcp.evidence.documents import Dossier
from kernel_mcp.identity import Identity
from kernel_mcp.session.office import Office
from kernel_mcp.settings import Settings
from pathlib import Path

task, results = map(Path, sys.argv[1:])
with Office(Settings(results, {"affine": task}, "sim")) as office:
    session = office.session(Identity("old"), office.start(Identity("old"))["session"])
    question = office.referee.question(session.lock)
    job = Evaluate(dataclasses.replace(question), question.control, "time", None, math.inf)
    print(office.referee.devices.call(job, Outcome).measurement.verdict)
store = Results(results)
with store.read() as db:
    print(Dossier.read(db, "run-001").story.session.agent, store.holds.is_held("arena"))
"""


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_all_that_the_benchmarks_of_0_2_0_imported_can_still_be_imported():
    for old in (TESTS / "kernel_mcp/released/imports-0.2.0.txt").read_text().split():
        module, _, name = old.rpartition(".")
        names = {}
        exec(f"from {module} import {name}", names)
        assert names[name] is not None


def test_every_old_name_gives_the_new_thing_and_warns_with_its_name():
    for old, new in MOVED.items():
        if new.endswith(".model_call") and not importlib.util.find_spec("torch"):
            continue  # That module needs the extra `torch`, under either name.
        if ":" not in old and not isinstance(thing := pkgutil.resolve_name(new), type(sys)):
            home, _, name = old.rpartition(".")
            module = importlib.import_module(home)
            is_imported_there = name in vars(module)
            with (
                nullcontext()
                if is_imported_there
                else pytest.warns(DeprecationWarning, match=f"is now {new}")
            ):
                assert getattr(module, name) is thing


def test_a_name_that_never_existed_is_still_an_import_error():
    with pytest.raises(ImportError):
        from harness.lock import Nothing  # noqa: F401
    with pytest.raises(ImportError):
        import harness.gpu.nothing  # noqa: F401


def test_an_old_program_runs_and_is_told_what_has_moved(tmp_path):
    command = [sys.executable, "-c", OLD_PROGRAM, TESTS / "kernel_mcp/affine", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, env=python_environment(), check=True)
    assert done.stdout.split() == ["same", "old", "False"]
    assert "office.Office is now kernel_mcp.session.manager.SessionManager" in done.stderr
    assert "Referee.question is now Referee.eval_context" in done.stderr


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_kernelbench_problem_is_called_as_in_0_2_0(tmp_path):
    torch = pytest.importorskip("torch")
    from kernel_mcp.drafting.kernelbench import Layout  # noqa: F401
    from kernel_mcp.drafting.model_call import Problem

    (tmp_path / "problem.py").write_text(
        "import torch\nModel = torch.nn.Linear\nn = 2\n"
        "def get_init_inputs(): return [n, 3]\ndef get_inputs(): return [torch.rand(n)]\n"
    )
    problem = Problem(tmp_path / "problem.py", {"n": 5})
    assert problem.model.weight.shape == (3, 5)
    tensors = problem.draw(1)
    wanted = tensors["p_weight"] @ tensors["input"] + tensors["p_bias"]
    assert torch.allclose(problem.forward(tensors)["out"], wanted)
