"""A jail that is started ahead of its limits."""

import contextlib
import dataclasses

import psutil

from tests.harness.sandbox.support import LIMITS, MIB, is_dead, needs_jail, python, wait_for

pytestmark = needs_jail

MOST = dataclasses.replace(LIMITS, disk_bytes=1 << 60)
WAITS = "open('pid', 'w').write(str(os.getpid())); assert os.read(0, 1); open('woken', 'w')\n"


@contextlib.contextmanager
def waiting(jail, code="", most=MOST):
    with contextlib.closing(jail.start_ahead(python(WAITS + code), most)) as running:
        file = jail.folder / "pid"
        yield running, int(wait_for(lambda: file.exists() and file.read_text()))


def test_it_sleeps_until_it_is_given_its_limits(jail):
    with waiting(jail, "print(resource.getrlimit(resource.RLIMIT_FSIZE)[1], os.read(0, 1))") as (
        running,
        pid,
    ):
        warden = psutil.Process(pid).parent()
        wait_for(lambda: warden.status() == "sleeping")
        before = warden.num_ctx_switches().voluntary
        assert not running.ends_within(0.7)
        assert warden.num_ctx_switches().voluntary <= before + 1
        assert not (jail.folder / "woken").exists()
        ended = running.finish(LIMITS)
    assert (ended.cause, ended.code, ended.output) == ("exit", 0, f"{LIMITS.memory_bytes + 1} b''\n")


def test_the_later_limits_are_polled(jail):
    with waiting(jail, "open('f', 'wb').write(bytes(2 << 20)); time.sleep(60)") as (running, _):
        assert running.finish(dataclasses.replace(LIMITS, disk_bytes=MIB, seconds=30)).cause == "disk"


def test_its_time_starts_with_the_later_limits(jail):
    with waiting(jail, "time.sleep(60)") as (running, _):
        assert running.finish(dataclasses.replace(LIMITS, seconds=0.2)).cause == "time"


def test_one_that_is_closed_dies_without_going_on(jail):
    with waiting(jail) as (_, pid):
        pass
    assert is_dead(pid)
    assert not (jail.folder / "woken").exists()


def test_one_that_nobody_takes_ends_by_itself(jail):
    with contextlib.closing(
        jail.start_ahead(python(WAITS), dataclasses.replace(MOST, seconds=0.3))
    ) as running:
        assert running.ends_within(30)
    assert not (jail.folder / "woken").exists()
