import json

import pytest

from harness.task import load_task
from kernel_mcp.judging.finding import find_solutions
from tests.kernel_mcp.judging.support import definition, solution_fields, write
from tests.kernel_mcp.support import kernel


@pytest.fixture
def find(tmp_path):
    task = load_task(definition(tmp_path / "suite"))
    return lambda *places: find_solutions(places, {task.name: task})


def names(found):
    return [(each.agent, each.name) for each in found.solutions]


def test_an_agents_folder_may_be_a_link_and_no_link_doubles_an_agent(find, tmp_path):
    write(tmp_path / "runs/alice/affine_i32/k.cu", kernel())
    write(tmp_path / "disk/second/affine_i32/k.cu", kernel())
    links = {
        "runs/bob": "disk/second",
        "runs/a_newest": "runs/alice",
        "runs/up": ".",
        "disk/second/loop": "disk/second",
        "disk/second/home": "runs",
    }
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    assert names(find(tmp_path / "runs")) == [("alice", "k.cu"), ("bob", "k.cu")]


def test_a_source_of_a_solutions_json_is_no_second_solution(find, tmp_path):
    folder = tmp_path / "runs/carol/affine_i32"
    files = [write(folder / name, "run = 1") for name in ("k.py", "lib/helper.py", "other.py")]
    files += [write(folder / "z.json", json.dumps(solution_fields({"k.py": None, "./lib/helper.py": None})))]
    assert names(find(tmp_path / "runs")) == [("carol", "mine"), ("carol", "other.py")]
    assert names(find(files[0], files[-1])) == [("carol", "mine")]


def test_a_solutions_json_that_names_no_definition_is_not_passed_over_unseen(find, tmp_path):
    fields = solution_fields({"k.py": "run = 1"})
    write(tmp_path / "runs/good.json", json.dumps(fields))
    del fields["definition"]
    write(tmp_path / "runs/bad.json", json.dumps(fields))
    (note,) = find(tmp_path / "runs").unreadable
    assert "bad.json was passed over, as it names no task" in note
