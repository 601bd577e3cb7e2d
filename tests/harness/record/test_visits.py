"""Host code that goes wrong, or tries to leave its jail."""

import socket
import uuid
from pathlib import Path

import pytest

from harness.record import visits
from harness.task.value_sets import RANKED
from tests.harness.record.support import LAUNCHERS, Launcher, needs_host_code

pytestmark = needs_host_code


@pytest.fixture(scope="module")
def launcher():
    return Launcher((LAUNCHERS / "bad_input.cu").read_text())


@pytest.mark.parametrize(
    ("mode", "status", "cause"),
    [
        ("hangs", "timeout", "still running after 2 s"),
        ("forks", "runtime_error", "started over 32 processes"),
        ("fills_folder", "runtime_error", "in its folder"),
        (
            "segfaults",
            "runtime_error",
            "(Segmentation fault). Host code cannot read or write the GPU's memory",
        ),
        ("exits", "runtime_error", "(exit status 3). It last printed: giving up"),
        ("throws", "runtime_error", "threw an exception: n must be even"),
        ("damages_log", "runtime_error", "The recording is damaged"),
    ],
)
def test_each_failure_of_host_code_has_its_own_cause(launcher, monkeypatch, mode, status, cause):
    monkeypatch.setattr(visits, "PROCESSES", 32)
    monkeypatch.setattr(visits, "DISK_BYTES", 32 << 20)
    failure = launcher.run(mode, limit_s=2 if mode == "hangs" else 60).failure
    assert failure.status == status
    assert cause in failure.message


def test_a_failure_spoils_neither_an_earlier_case_nor_the_next_call(launcher):
    launcher.record("plain", "segfaults")
    assert launcher.run("plain").failure is None
    assert "Segmentation fault" in launcher.run("segfaults").failure.message
    assert launcher.run("plain", limit_s=100).failure is None


def running(name):
    def name_of(path):
        try:
            return path.read_text().strip()
        except OSError:
            return None

    return [path for path in Path("/proc").glob("[0-9]*/comm") if name_of(path) == name]


def test_host_code_that_tries_to_leave_the_jail_achieves_nothing(sim_bench, tmp_path):
    referee, lock = sim_bench.referee, sim_bench.lock
    outside, daemon = tmp_path / "written", uuid.uuid4().hex[:12]
    files = {
        "TASK_FILE": referee.store / lock.task_folder / "reference.py",
        "STORE_FILE": next((referee.store / lock.values_folder / RANKED).rglob("y.expected.bin")),
        "OUTSIDE_FILE": outside,
        "DAEMON": daemon,
    }
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        defines = "".join(f'#define {name} "{value}"\n' for name, value in files.items())
        defines += f"#define PORT {server.getsockname()[1]}\n"
        artifact = sim_bench.build(defines + (LAUNCHERS / "escapes.cu").read_text())

        assert referee.evaluate(lock, artifact, "validate").printed == "task 0 store 0 outside 0 server 0"
        assert not outside.exists()
        assert not running(daemon)
        with pytest.raises(BlockingIOError):
            server.accept()

        # Without the jail each attempt succeeds, so it is the jail that stops them.
        host = artifact.host.model_copy(update={"is_confined": False})
        unconfined = artifact.model_copy(update={"host": host, "key": "unconfined"})
        assert referee.evaluate(lock, unconfined, "validate").printed == "task 1 store 1 outside 1 server 1"
        assert not running(daemon)
