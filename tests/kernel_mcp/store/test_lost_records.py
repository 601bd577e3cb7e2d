import contextlib
import shutil
import sqlite3

import pytest

from harness.model.errors import MachineError
from kernel_mcp.session.manager import SessionManager
from kernel_mcp.settings import Settings
from tests.kernel_mcp.support import command


def serve_on(results):
    SessionManager(Settings(results, device="sim")).close()


def edit(results, sql):
    with contextlib.closing(sqlite3.connect(results / "kernel-mcp.db")) as connection:
        connection.executescript(sql)


@pytest.mark.parametrize("state", ["empty", "missing"])
def test_a_lost_database_beside_runs_is_refused_and_no_new_one_is_made(run, state):
    for file in run.parent.glob("kernel-mcp.db*"):
        file.unlink()
    if state == "empty":
        (run.parent / "kernel-mcp.db").touch()
    for words in (["runs"], ["token", "create", "ada"], ["grant", "1", "--new-trial"]):
        said = command(*words, "--results", run.parent, exit_code=1).stderr
        assert f"is {state}, but run-001 is beside it" in said
    with pytest.raises(MachineError, match="Restore it from a copy"):
        serve_on(run.parent)
    assert sum(file.stat().st_size for file in run.parent.glob("kernel-mcp.db*")) == 0
    shutil.move(run, run.parent.parent)
    serve_on(run.parent)


@pytest.mark.parametrize(
    ("sql", "lacks"),
    [("delete from sessions", "run-001"), ("delete from submissions where iteration > 5", "submission 6")],
)
def test_a_database_older_than_the_runs_gives_no_budget_back(run, sql, lacks):
    edit(run.parent, sql)
    with pytest.raises(MachineError, match=f"has no record of {lacks}"):
        serve_on(run.parent)


def test_a_lost_submission_in_python_is_noticed_too(run):
    (run / "candidate-7.cu").rename(run / "candidate-7.py")
    edit(run.parent, "delete from submissions where iteration = 7")
    with pytest.raises(MachineError, match="has no record of submission 7"):
        serve_on(run.parent)


def test_a_users_own_files_and_runs_from_before_an_earlier_loss_are_no_loss(run):
    (run / "candidate-8.cu").write_text("// mine")
    shutil.copytree(run, run.parent / "run-000")
    serve_on(run.parent)
