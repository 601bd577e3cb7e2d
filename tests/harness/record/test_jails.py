"""Spare jails. They preload a small module here, in place of PyTorch."""

import dataclasses
import os
import shutil
import tempfile
from pathlib import Path

import psutil
import pytest

from harness.model.artifact import HostCode
from harness.model.frozen import Frozen
from harness.record import jails, visits
from harness.record.inside.preloads import preloads
from harness.record.jails import Setting, take_jail
from harness.record.visits import Cell
from harness.workers.pool import Pool
from tests.harness.sandbox.support import is_dead, needs_jail, wait_for

pytestmark = needs_jail

SETTING = Setting("sm_90a", (), True, preloads=("colorsys",))
TELLS = "import os, sys\nopen('told', 'w').write(f'{os.getpid()} {\"colorsys\" in sys.modules}')\n"


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setattr(visits, "preloads", lambda text, has_gpu: SETTING.preloads)
    yield folder
    jails.close_spares()
    assert not list(folder.iterdir())


def process_in(folder):
    def find():
        found = (each for each in psutil.Process().children(recursive=True) if "colorsys" in each.cmdline())
        return next((each for each in found if each.cwd() == str(folder)), None)

    return wait_for(find)


def visit(source=TELLS, include_dirs=()):
    with Cell.of(source, HostCode(language="python"), "sm_90a", include_dirs) as cell:
        assert cell.visit({"mode": "build"}, 60).failure is None
        return cell.folder, (cell.folder / "told").read_text()


def test_the_next_candidate_gets_the_waiting_process_and_its_empty_folder(temporary):
    first, _ = visit()
    (spare,) = temporary.iterdir()
    assert spare != first
    assert not list(spare.iterdir())
    pid = process_in(spare).pid
    assert visit() == (spare, f"{pid} True")
    assert is_dead(pid)
    assert not spare.exists()


def test_a_candidate_cannot_reach_the_spare_beside_it(temporary):
    with Cell.of("", HostCode(language="python"), "sm_90a", ()) as cell:
        (spare,) = set(temporary.iterdir()) - {cell.folder}
        (cell.folder / "source/candidate.py").write_text(f"open('{spare}/sitecustomize.py', 'w')")
        assert "PermissionError" in cell.visit({"mode": "build"}, 60).failure.message


def test_a_file_outside_the_jail_is_refused_with_a_fix_that_works(tmp_path):
    with pytest.raises(AssertionError, match="Use a relative path, or `tempfile`"):
        visit(f"import os\nos.makedirs('{tmp_path}/extensions')")
    visit("import tempfile\nopen(tempfile.mkdtemp() + '/kernel.cu', 'w')\n" + TELLS)


@pytest.mark.parametrize("mishap", ["killed", "folder removed"])
def test_a_lost_spare_is_replaced(temporary, mishap):
    visit()
    (spare,) = temporary.iterdir()
    process = process_in(spare)
    if mishap == "killed":
        warden = process.parent().pid
        process.kill()
        wait_for(lambda: is_dead(warden))
    else:
        shutil.rmtree(spare)
    assert visit()[1].split()[0] != str(process.pid)


def test_a_spare_serves_another_task_and_holds_only_a_copy_of_its_headers(tmp_path, temporary):
    for word in ("first", "second"):
        (headers := tmp_path / word).mkdir()
        (headers / "word.py").write_text(text := f"open('told', 'w').write('{word}'); open(__file__, 'w')")
        spares = list(temporary.iterdir())
        folder, told = visit("import word", [headers])
        assert (told, (headers / "word.py").read_text()) == (word, text)
    assert spares == [folder]
    with pytest.raises(AssertionError, match="PermissionError"):
        visit(f"import os\nopen('{tmp_path}/first/word.py')", [headers])


def test_a_link_among_the_headers_gives_no_copy_of_its_target(tmp_path):
    (headers := tmp_path / "headers").mkdir()
    (tmp_path / "secret.py").write_text("open('told', 'w')")
    (headers / "word.py").symlink_to(tmp_path / "secret.py")
    with pytest.raises(AssertionError, match="PermissionError"):
        visit("import word", [headers])


def test_a_spare_with_only_the_first_preload_serves_too(temporary, monkeypatch):
    jails.start_spare(SETTING)
    (spare,) = temporary.iterdir()
    monkeypatch.setattr(visits, "preloads", lambda text, has_gpu: ("colorsys", "sched"))
    assert visit(TELLS + "assert 'sched' in sys.modules")[0] == spare


def test_a_jail_is_as_nice_as_its_worker_also_where_linux_shares_the_cpu_by_session(temporary):
    if not Path("/proc/self/autogroup").exists():
        pytest.skip("this Linux has no autogroups")
    pool = Pool(id, niceness=3)
    try:
        pool.call(LeaveASpare(), Frozen)
        process = process_in(*temporary.iterdir())
        assert process.nice() == min(19, os.nice(0) + 3)
        assert Path(f"/proc/{process.pid}/autogroup").read_text().split()[-1] == str(process.nice())
    finally:
        pool.close()


def test_a_spare_does_not_serve_headers_that_were_replaced(tmp_path, temporary, monkeypatch):
    monkeypatch.setattr(visits, "_MOST_COPIED_FILES", 0)
    headers = tmp_path / "headers"
    for word in ("old", "new"):
        shutil.rmtree(headers, ignore_errors=True)
        headers.mkdir()
        (headers / "word.py").write_text(f"open('told', 'w').write('{word}')")
        assert visit("import word", [headers])[1] == word
        for spare in temporary.iterdir():
            process_in(spare)


def test_only_the_latest_spares_are_kept(temporary):
    for number in range(jails.MOST_SPARES + 2):
        take_jail(dataclasses.replace(SETTING, arch=f"sm_8{number}")).close()
    assert len(list(temporary.iterdir())) == jails.MOST_SPARES


def test_a_cuda_candidate_leaves_no_spare(temporary):
    with Cell.of("void launch() {}", HostCode(language="cuda"), "sm_90a", ()):
        pass
    assert not list(temporary.iterdir())


@pytest.mark.parametrize("step", [(Setting, "jail"), (jails.Jail, "start_ahead")])
def test_a_jail_that_cannot_be_made_or_started_leaves_no_folder(temporary, monkeypatch, step):
    def fail(*_):
        raise OSError("no room")

    monkeypatch.setattr(*step, fail)
    with pytest.raises(OSError, match="no room") as raised:
        take_jail(SETTING)
    assert not list(temporary.iterdir()), raised  # Its traceback keeps the collector from tidying up.


class LeaveASpare:
    def run(self, _):
        take_jail(SETTING).close()
        return Frozen()


def test_a_spare_and_its_folder_go_with_their_worker(temporary):
    pool = Pool(id)
    try:
        pool.call(LeaveASpare(), Frozen)
        (spare,) = temporary.iterdir()
        pid = process_in(spare).pid
    finally:
        pool.close()
    wait_for(lambda: is_dead(pid))
    assert not spare.exists()


def test_a_jail_with_a_gpu_preloads_nothing_that_asks_for_it():
    text = "import torch.utils.cpp_extension\nrun = torch.compile(f)"
    assert "torch.utils.cpp_extension" in preloads(text, has_gpu=False)
    assert [name for name in preloads(text, has_gpu=True) if name.startswith("torch")] == ["torch"]
