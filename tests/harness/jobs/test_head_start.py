"""Spare workers start the processes that a job like the last would wait for."""

import os
import sys

import psutil
import pytest

from harness.jobs.head_start import HeadStart
from harness.model.artifact import Artifact, HostCode
from harness.model.frozen import Frozen
from harness.referee import Referee
from harness.task import load_task
from harness.workers.context import device_pool
from tests.harness import tiny
from tests.harness.sandbox.support import is_dead, needs_jail, wait_for
from tests.harness.seeded.support import write_task


class Found(Frozen):
    commands: dict[int, str]


class ListChildren:
    def run(self, _):
        return Found(commands={each.pid: " ".join(each.cmdline()) for each in psutil.Process().children()})


class Imported(Frozen):
    modules: list[str]


class ListModules:
    def run(self, _):
        return Imported(modules=list(sys.modules))


@pytest.fixture
def cores(monkeypatch):
    return lambda count: monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(count)))


def test_there_is_none_for_a_plain_task_or_with_few_cores(tmp_path, cores):
    seeded, plain = load_task(write_task(tmp_path / "seeded")), load_task(tiny.write_task(tmp_path))
    cores(4)
    assert (HeadStart.of(plain, None), HeadStart.of(seeded, None)) == (None, HeadStart(True, None, ()))
    cores(3)
    assert HeadStart.of(seeded, None) is None


@needs_jail
def test_a_spare_has_its_jail_before_its_job_and_takes_it_along():
    host = HostCode(language="python")
    artifact = Artifact.model_construct(source="import cupy", host=host, arch="sm_90a")
    pool = device_pool("sim")
    try:
        pool.prepare_spares(HeadStart(False, artifact, ()))
        assert not pool.call_fresh(ListChildren(), Found).commands  # It was no spare.
        ((pid, command),) = pool.call_fresh(ListChildren(), Found).commands.items()
        assert "warden" in command
        wait_for(lambda: is_dead(pid))
    finally:
        pool.close()


@pytest.mark.parametrize(("library", "is_there"), [("colorsys", True), ("no_such_library", False)])
def test_a_vendors_library_is_imported_only_in_the_worker_that_is_kept_for_it(library, is_there):
    pool = device_pool("sim")
    try:
        pool.expect(ListModules, HeadStart(False, None, (), library=library))
        assert library not in pool.call(ListModules(), Imported).modules
        assert (library in pool.call_fresh(ListModules(), Imported).modules) == is_there
    finally:
        pool.close()


def test_locking_a_seeded_task_leaves_a_spare_with_a_process_for_references(tmp_path, cores):
    pytest.importorskip("torch")
    cores(4)
    with Referee.temporary("sim") as referee:
        referee.lock(write_task(tmp_path))
        (command,) = referee.devices.call_fresh(ListChildren(), Found).commands.values()
    assert "harness.seeded.inside.main" in command


@pytest.mark.parametrize(("count", "started"), [(3, 0), (4, 1)])
def test_the_audits_workers_start_once_a_submission_leads(tmp_path, cores, count, started):
    cores(count)
    with Referee.temporary("sim") as referee:
        lock = referee.lock(tiny.write_task(tmp_path, initial=tiny.SLOW))
        slow, good = (referee.artifact(lock, source) for source in (tiny.SLOW, tiny.GOOD))
        before = set(psutil.Process().children())
        assert not referee.evaluate(lock, slow, "submit").measurement.leads
        assert referee.evaluate(lock, good, "time").measurement.leads
        assert set(psutil.Process().children()) == before
        assert referee.evaluate(lock, good, "submit").measurement.leads
        assert len(set(psutil.Process().children()) - before) == started


def test_a_spare_is_not_sent_a_baselines_libraries(tmp_path, cores):
    cores(4)
    host = HostCode(language="python", built={"large.so": b"\0" * 1000})
    baseline = Artifact.model_construct(source="import torch", host=host, arch="sm_90a")
    sent = HeadStart.of(load_task(tiny.write_task(tmp_path)), baseline).host_code
    assert (sent.source, sent.host.built) == ("import torch", {})
