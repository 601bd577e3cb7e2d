import pytest

from harness.model.errors import TaskError
from kernel_mcp.arena.plan import read_plan
from tests.kernel_mcp.support import copy_of_task


@pytest.fixture
def planned(arena_file, tmp_path):
    for name in ("level1_a", "level1_b", "level2_a", ".level1_partial"):
        copy_of_task(tmp_path / "suite [new]", name)
    (tmp_path / "suite [new]/level1_notes").mkdir()
    return lambda *tasks: read_plan(arena_file(f"tasks = {list(tasks)}"))


@pytest.mark.parametrize(
    ("tasks", "names"),
    [
        (["suite [new]"], "level1_a level1_b level2_a"),
        (["suite*/level1_*"], "level1_a level1_b"),
        (["suite [new]/level1_*"], "level1_a level1_b"),
        (["suite*\\level?_a/task.toml"], "level1_a level2_a"),
        (["**/*_b", "suite [new]", "one"], "level1_b level1_a level2_a one"),
    ],
)
def test_tasks_may_be_suites_and_globs_that_overlap(planned, tasks, names):
    assert list(planned(*tasks).tasks) == names.split()


def test_only_a_task_that_the_file_does_not_name_may_be_left_out(planned):
    assert planned("suite [new]", "suite [new]/level2_a", "matmul_f32").from_suites == {
        "level1_a",
        "level1_b",
    }


def test_a_glob_that_matches_no_task_and_two_tasks_of_one_name_are_refused(planned, tmp_path):
    with pytest.raises(TaskError, match="No task's folder matches"):
        planned("suite*/level3_*")
    copy_of_task(tmp_path, "level1_a")
    with pytest.raises(TaskError, match="two are named level1_a"):
        planned("suite [new]", "level1_*")
