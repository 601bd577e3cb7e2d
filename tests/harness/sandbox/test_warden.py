"""Each program here stops by itself, at a harmless size, if its limit is not enforced."""

import dataclasses
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness.sandbox import usage
from tests.harness.sandbox.support import (
    LIMITS,
    MIB,
    is_dead,
    needs_jail,
    output_of,
    python,
    run_python,
    wait_for,
)

pytestmark = needs_jail

LEAVE_A_DAEMON = """
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        with open("new", "w") as note:
            note.write(str(os.getpid()))
        os.rename("new", "daemon")
        time.sleep(60)
    os._exit(0)
while not os.path.exists("daemon"):
    time.sleep(0.01)
"""


@pytest.fixture(params=[True, False], ids=["confined", "unconfined"])
def any_jail(request, jail):
    return dataclasses.replace(jail, is_confined=request.param)


def test_a_daemon_is_dead_when_the_run_returns(any_jail):
    output_of(any_jail, LEAVE_A_DAEMON)
    assert not Path("/proc", (any_jail.folder / "daemon").read_text()).exists()


def test_a_command_that_overruns_is_killed_with_its_output_kept_and_the_next_one_works(any_jail):
    ended = any_jail.run(["sh", "-c", "echo begun; sleep 30"], dataclasses.replace(LIMITS, seconds=1))
    assert (ended.cause, ended.code, ended.output) == ("time", -signal.SIGKILL, "begun\n")
    assert any_jail.run(["true"], LIMITS).cause == "exit"


def test_endless_output_does_not_put_off_the_time_limit(jail):
    code = "end = time.time() + 20\nwhile time.time() < end: os.write(1, bytes(1 << 16))"
    assert run_python(jail, code, seconds=0.5).cause == "time"


HOLDS_MEMORY = {
    "private": "kept = b'x' * (150 << 20)",
    "shared": "kept = mmap.mmap(-1, 150 << 20)\nfor _ in range(150): kept.write(bytes(1 << 20))",
    "memfd": "for _ in range(5): os.write(os.memfd_create('kept'), bytes(30 << 20))",
    "children": "os.fork(); os.fork(); kept = b'x' * (40 << 20)",
    "after its first thread": """
def hold(): time.sleep(0.2); kept = b'x' * (150 << 20); time.sleep(10); os._exit(0)
threading.Thread(target=hold).start()
ctypes.CDLL(None).pthread_exit(0)""",
}


@pytest.mark.parametrize("how", HOLDS_MEMORY)
def test_memory_counts_however_it_is_held(jail, how):
    assert run_python(jail, HOLDS_MEMORY[how] + "\ntime.sleep(10)", memory_bytes=100 * MIB).cause == "memory"


HOLDS_LITTLE = {
    "reserved addresses": "kept = mmap.mmap(-1, 1 << 36, mmap.MAP_PRIVATE, prot=0)",
    "pages shared by forks": "kept = b'x' * (60 << 20); os.fork(); os.fork()",
    "pages shared by vfork": "kept = b'x' * (60 << 20)\nfor _ in range(300): subprocess.run('true')",
    "a mapped memfd": """
file = os.memfd_create('kept'); os.truncate(file, 60 << 20); kept = mmap.mmap(file, 0)
for _ in range(60): kept.write(bytes(1 << 20))""",
}


@pytest.mark.parametrize("what", HOLDS_LITTLE)
def test_a_page_counts_once_and_only_when_it_is_used(jail, what):
    output_of(jail, HOLDS_LITTLE[what] + "\ntime.sleep(0.5)", memory_bytes=100 * MIB)


FILLS_DISK = {
    "many files": "for n in range(20): open(str(n), 'wb').write(bytes(1 << 20))\ntime.sleep(10)",
    "unlinked": "file = open('a', 'wb'); os.unlink('a'); file.write(bytes(20 << 20)); time.sleep(10)",
    "sparse, just before exit": "open('a', 'wb').truncate(20 << 20); os._exit(0)",
    "empty files": "for n in range(3000): open(str(n), 'w')",
    "deep folders": f"os.makedirs('a/' * {usage.MAX_DEPTH + 1})",
}


@pytest.mark.parametrize("how", FILLS_DISK)
def test_disk_counts_however_it_is_filled(jail, how):
    assert run_python(jail, FILLS_DISK[how], disk_bytes=10 * MIB).cause == "disk"


def test_unconfined_code_has_the_same_limits_on_memory_and_disk(jail):
    jail = dataclasses.replace(jail, is_confined=False)
    assert (
        run_python(jail, "kept = b'x' * (150 << 20); time.sleep(10)", memory_bytes=100 * MIB).cause
        == "memory"
    )
    assert run_python(jail, FILLS_DISK["many files"], disk_bytes=10 * MIB).cause == "disk"


@pytest.mark.parametrize(
    "code",
    [
        "for _ in range(5): os.fork()",
        "for _ in range(30): threading.Thread(target=time.sleep, args=[10]).start()",
    ],
    ids=["processes", "threads"],
)
def test_processes_and_threads_count_against_one_limit(any_jail, code):
    assert run_python(any_jail, code + "\ntime.sleep(10)", processes=10).cause == "processes"


def test_the_process_over_the_limit_never_starts(jail):
    code = "for n in range(2, 30): subprocess.Popen(['sleep', '10']); print(n, flush=True)"
    ended = run_python(jail, code, processes=5)
    assert (ended.cause, ended.output.split()) == ("processes", ["2", "3", "4", "5"])


def test_processes_that_have_ended_do_not_count(jail):
    output_of(jail, "for _ in range(50): subprocess.run('true')", processes=2)


@pytest.fixture
def start_caller():
    """Return a function that runs a jail from another process, and gives that process and the jail's daemon."""
    callers = []

    def start(jail):
        code = f"""from pathlib import Path
from harness.sandbox.jail import Jail, Limits
Jail(Path({str(jail.folder)!r}), is_confined={jail.is_confined}).run(
    {python(LEAVE_A_DAEMON + "time.sleep(60)")!r}, {LIMITS!r})"""
        project = Path(__file__).parents[3]
        callers.append(subprocess.Popen([sys.executable, "-c", code], cwd=project, stderr=subprocess.PIPE))
        wait_for((jail.folder / "daemon").exists)
        return callers[-1], int((jail.folder / "daemon").read_text())

    yield start
    for caller in callers:
        caller.kill()
        caller.communicate()


def test_the_jail_dies_when_its_caller_is_killed(any_jail, start_caller):
    caller, daemon = start_caller(any_jail)
    caller.kill()
    assert wait_for(lambda: is_dead(daemon))


def test_the_jail_is_dead_before_an_interrupt_reaches_the_caller(jail, start_caller):
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        pytest.skip("the caller would inherit an ignored SIGINT")
    caller, daemon = start_caller(jail)
    caller.send_signal(signal.SIGINT)
    caller.wait()
    assert is_dead(daemon)


def test_the_jail_dies_when_its_warden_is_killed(jail, start_caller):
    caller, daemon = start_caller(jail)
    (warden,) = Path(f"/proc/{caller.pid}/task/{caller.pid}/children").read_text().split()
    os.kill(int(warden), signal.SIGKILL)
    assert wait_for(lambda: is_dead(daemon))
    assert b"MachineError: The jail's warden failed" in caller.stderr.read()
