import shutil

from tests.kernel_mcp.support import command, report


def contents(run):
    return {path.relative_to(run): path.read_bytes() for path in run.rglob("*") if path.is_file()}


def test_an_untouched_run_matches_wherever_its_results_are_moved(run):
    assert report("verify", run) == {"run_id": "run-001", "ok": True, "differences": []}
    assert "matches the database" in command("verify", "1", "--results", run.parent).stdout


def test_a_change_to_any_one_file_is_named_and_rebuilt(run):
    original = contents(run)
    for name, content in original.items():
        (run / name).write_bytes(content + b" ")
        found = report("verify", run, exit_code=1)["differences"]
        assert found == [{"file": str(name), "problem": "altered", "rebuilt": False}]
        assert f"{name}: altered, rebuilt" in command("verify", run, "--rebuild").stdout
    assert contents(run) == original


def test_a_deleted_folder_is_rebuilt_byte_for_byte(run):
    original = contents(run)
    shutil.rmtree(run)
    assert "best.cu: missing" in command("verify", run, exit_code=1).stdout
    assert report("verify", run, "--rebuild")["ok"]
    assert contents(run) == original


def test_an_earlier_leader_put_back_as_best_is_found(run):
    shutil.copy(run / "candidate-6.cu", run / "best.cu")
    assert "best.cu: out of date" in command("verify", run, exit_code=1).stdout


def test_a_users_own_file_is_named_and_kept(run):
    (run / "notes.txt").write_text("mine")
    assert "notes.txt: not ours" in command("verify", run, "--rebuild").stdout
    assert (run / "notes.txt").read_text() == "mine"


def test_a_change_to_the_locked_task_is_named_and_cannot_be_rebuilt(run):
    (file,) = run.parent.glob("store/tasks/**/reference.py")
    file.chmod(0o644)
    file.write_text("def reference(x, n): return {'y': x}")
    said = command("verify", run, "--rebuild", exit_code=1).stdout
    assert "reference.py: altered\n" in said
    assert "cannot rebuild the store" in said
