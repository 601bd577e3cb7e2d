import contextlib
import shutil
import tempfile
from pathlib import Path

import psutil
import pytest

from harness.backends.gpu import sanitizer_installs
from harness.backends.gpu.sanitizer import Sanitizers
from harness.backends.gpu.sanitizer_installs import installed_sanitizers
from harness.common.processes import kill_tree
from tests.harness.sandbox.support import is_dead, wait_for

WORKS = 'for notes; do :; done; echo \'{"completed": true}\' > "$notes"'
FINDS = 'printf "========= Invalid __global__ read\\n=========     by thread (0,0,0)\\n" > "$4"; exit 99'
BROKEN = "exit 255"


def sanitize(*borrow):
    return Sanitizers(0, lambda seconds: None, *borrow).run([])


def waiting(order):
    """Return a script that, like the real one, is ready early and then waits to be let go."""
    ready = f'for notes; do :; done; echo start >> {order}; touch "$notes"'
    return f'{ready}; flock "${{notes%/*}}/hold" true; echo run >> {order}; {WORKS}'


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Return a function that writes a stand-in for compute-sanitizer, as `wheel12`, `wheel13` or `toolkit`."""
    monkeypatch.setattr(sanitizer_installs, "cuda_major", lambda: 13)
    monkeypatch.setattr(sanitizer_installs, "wheel_folder", lambda name, major: tmp_path / f"wheel{major}")
    monkeypatch.setattr(sanitizer_installs, "find_tool", lambda name: str(tmp_path / "toolkit/bin" / name))

    def write(place, version, script, mode=0o755):
        program = tmp_path / place / "bin/compute-sanitizer"
        program.parent.mkdir(parents=True)
        program.write_text(f'#!/bin/sh\n[ "$1" = --version ] && exec echo Version {version}.0\n{script}\n')
        program.chmod(mode)

    return write


@pytest.mark.parametrize(
    ("wheel", "expected"),
    [(WORKS, ("2026.4.0", True, 0)), (FINDS, ("2026.4.0", False, 1)), (BROKEN, ("2025.3.1", True, 0))],
)
def test_the_wheel_gives_way_to_a_toolkit_only_if_it_does_not_work(install, wheel, expected):
    install("wheel13", "2026.4.0", wheel)
    install("toolkit", "2025.3.1", WORKS)
    reports = sanitize()
    assert [(report.version, report.completed, len(report.findings)) for report in reports] == [expected] * 4


def test_the_tools_start_before_the_gpu_is_taken_and_run_only_once_it_is(install, tmp_path):
    order = tmp_path / "order"
    install("wheel13", "2026.4.0", waiting(order))

    @contextlib.contextmanager
    def borrow():
        assert order.read_text().split() == ["start"] * 4
        yield
        order.write_text(order.read_text() + "given-back")

    assert all(report.completed for report in sanitize(borrow))
    assert order.read_text().split()[4:] == ["run"] * 4 + ["given-back"]


@pytest.mark.parametrize(("one_dies", "starts"), [(False, 4), (True, 8)])
def test_tools_that_were_started_ahead_serve_one_run_unless_one_has_died(install, tmp_path, one_dies, starts):
    install("wheel13", "2026.4.0", waiting(order := tmp_path / "order"))
    before, sanitizers = set(psutil.Process().children()), Sanitizers(0, lambda seconds: None)
    sanitizers.start_ahead()
    sanitizers.start_ahead()
    wait_for(lambda: order.exists() and order.read_text().split() == ["start"] * 4)
    if one_dies:
        kill_tree(pid := (set(psutil.Process().children()) - before).pop().pid)
        wait_for(lambda: is_dead(pid))
    assert [report.completed for report in sanitizers.run([])] == [True] * 4
    assert order.read_text().split() == ["start"] * starts + ["run"] * 4
    assert [report.completed for report in sanitizers.run([])] == [True] * 4
    assert set(psutil.Process().children()) == before


def test_tools_whose_folder_was_tidied_away_are_started_again(install, tmp_path, monkeypatch):
    install("wheel13", "2026.4.0", waiting(order := tmp_path / "order"))
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    (sanitizers := Sanitizers(0, lambda seconds: None)).start_ahead()
    wait_for(lambda: len(list(temporary.glob("*/*/*.json"))) == 4)
    shutil.rmtree(*temporary.iterdir())
    assert [report.completed for report in sanitizers.run([])] == [True] * 4
    assert order.read_text().split().count("start") == 8


def test_with_no_install_there_is_no_report(install):
    assert sanitize() == []


def test_cuda_12s_wheel_is_made_executable_beside_its_libraries_and_launchers(install, tmp_path, monkeypatch):
    monkeypatch.setattr(sanitizer_installs, "cuda_major", lambda: 12)
    install("wheel12", "2025.2.1", WORKS, mode=0o644)
    install("wheel13", "2026.4.0", WORKS)
    for name in ("wheel12/lib/libsanitizer-public.so", "wheel13/compute-sanitizer/TreeLauncherSubreaper"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    (found,) = installed_sanitizers(tmp_path)
    beside = {"compute-sanitizer", "libsanitizer-public.so", "TreeLauncherSubreaper"}
    assert (found.version, {file.name for file in Path(found.program).parent.iterdir()}) == (
        "2025.2.1",
        beside,
    )
