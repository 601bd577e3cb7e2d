import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from harness.common.processes import python_environment
from harness.model.errors import MachineError, TaskError
from harness.workers.pool import Pool
from harness.workers.process import WorkerDied
from harness.workers.watch import KilledByOutputs
from tests.harness.sandbox.support import wait_for
from tests.harness.workers.jobs import Act, Answer, First, InTaskCode, Other, fail_to_start, keep_heartbeat


@pytest.fixture
def pool():
    made = Pool(keep_heartbeat, keep_spare=True)
    yield made
    made.close()


def pid(pool):
    return pool.call(Act(), Answer).pid


def is_gone(number):
    try:
        return psutil.Process(number).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_warm_worker_is_reused_and_a_fresh_one_is_used_once(pool):
    warm, fresh = pid(pool), pool.call_fresh(Act(), Answer).pid
    assert pid(pool) == warm != fresh
    assert not psutil.pid_exists(fresh)


@pytest.mark.parametrize(("what", "words"), [("crash", "Killed"), ("hang", "no sign of life")])
def test_a_worker_that_crashes_or_hangs_is_replaced(pool, what, words):
    first = pid(pool)
    with pytest.raises(WorkerDied, match=words):
        pool.call(Act(what), Answer)
    assert not psutil.pid_exists(first)
    assert pid(pool) != first


def test_a_hang_in_a_tasks_code_is_the_tasks_fault_unless_it_was_given_an_agents_outputs(pool):
    with pytest.raises(TaskError, match=r"reference.py, in f\(\), on case 1, was stopped after"):
        pool.call(InTaskCode(Act("hang"), {"case": "case 1", "outputs_of": "baseline"}), Answer)
    with pytest.raises(KilledByOutputs) as killed:
        pool.call(InTaskCode(Act("hang"), {"outputs_of": "candidate"}), Answer)
    outcome = pickle.loads(pickle.dumps(killed.value)).outcome  # As it comes from a cluster.
    assert (outcome.status, outcome.busy_s > 2) == ("wrong_result", True)
    with pytest.raises(KilledByOutputs) as killed:
        pool.call(InTaskCode(Act("crash"), {"outputs_of": "leader"}), Answer)
    assert killed.value.outcome.leader_failed


def test_a_worker_that_we_stop_blames_no_kernel(pool, tmp_path):
    pool.warm_up()
    job = InTaskCode(Act("linger", tmp_path / "pids"), {"outputs_of": "candidate"})
    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(pool.call, job, Answer)
        wait_for((tmp_path / "pids").exists)
        pool.close()
    assert type(call.exception()) is WorkerDied


def test_a_worker_that_died_while_idle_costs_no_call(pool):
    first = pid(pool)
    psutil.Process(first).kill()
    wait_for(lambda: is_gone(first))
    assert pid(pool) != first


def test_our_errors_keep_their_kind_and_other_errors_keep_their_text_to_the_log(pool):
    with pytest.raises(TaskError, match="a broken task"):
        pool.call(Act("refuse"), Answer)
    with pytest.raises(MachineError, match="KeyError") as bug:
        pool.call(Act("bug"), Answer)
    assert "777" not in str(bug.value)


def test_a_failed_set_up_is_the_answer_to_each_call():
    pool = Pool(fail_to_start)
    for _ in range(2):
        with pytest.raises(MachineError, match="no driver"):
            pid(pool)
    pool.close()


def test_what_a_worker_prints_never_reaches_stdout(capfd, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    pool = Pool(keep_heartbeat)
    pid(pool)
    pool.close()
    assert capfd.readouterr()[:2] == ("", "noise\n")


def test_a_busy_worker_and_its_children_die_with_a_supervisor_that_is_killed(tmp_path):
    script = (
        "import pathlib, sys; from harness.workers.pool import Pool; from tests.harness.workers.jobs import *;"
        "Pool(keep_heartbeat).call(Act('linger', pathlib.Path(sys.argv[1])), Answer)"
    )
    file = tmp_path / "pids"
    with subprocess.Popen([sys.executable, "-c", script, file], env=python_environment()) as supervisor:
        wait_for(lambda: file.exists() and file.read_text().endswith("\n"))
        supervisor.kill()
    wait_for(lambda: all(is_gone(int(number)) for number in file.read_text().split()))


@pytest.fixture
def workers():
    before = set(psutil.Process().children())
    return lambda: {child.pid for child in set(psutil.Process().children()) - before}


def test_an_expected_job_gets_the_worker_that_was_started_for_it_and_then_one_spare_is_left(pool, workers):
    pool.expect(Other, None)
    (other,) = workers()
    pool.expect(None, None)
    pool.expect(None, None)
    (usual,) = workers() - {other}
    assert pool.call_fresh(First(), Answer).pid == usual
    assert workers() == {other}
    assert pool.call_fresh(Other(), Answer).pid == other
    (spare,) = workers()
    assert pool.call_fresh(Act(), Answer).pid == spare


def test_a_spare_is_replaced_when_it_has_died_or_is_used_while_another_waits(pool, workers):
    pool.expect(Other, None)
    (dead,) = workers()
    psutil.Process(dead).kill()
    wait_for(lambda: is_gone(dead))
    pool.expect(Other, None)
    (other,) = workers()
    pool.call_fresh(Act(), Answer)
    (spare,) = workers() - {other}
    assert [pool.call_fresh(job, Answer).pid for job in (Other(), Act())] == [other, spare]
