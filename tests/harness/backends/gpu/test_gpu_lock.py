import math
import subprocess
import sys
import threading
import time

from harness.backends.gpu import gpu_lock
from harness.backends.gpu.gpu_lock import GpuLock
from harness.common.processes import python_environment

HOLDER = """
import pathlib, sys, time
from harness.gpu.exclusive import GpuLock
with GpuLock("GPU-1", lambda seconds: None, pathlib.Path(sys.argv[1])).held(keep=lambda: True):
    pass
print("held", flush=True)
time.sleep(60)
"""


def test_a_second_server_waits_for_the_same_gpu_until_the_first_is_killed(tmp_path):
    is_waiting, has_it = threading.Event(), threading.Event()

    def take(uuid):
        with GpuLock(uuid, lambda seconds: math.isinf(seconds) and is_waiting.set(), tmp_path).held():
            has_it.set()

    command = [sys.executable, "-c", HOLDER, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=python_environment()) as holder:
        try:
            assert holder.stdout.readline() == b"held\n"
            take("GPU-2")
            assert not is_waiting.is_set()
            has_it.clear()
            threading.Thread(target=take, args=["GPU-1"], daemon=True).start()
            assert is_waiting.wait(30)
            assert not has_it.wait(0.2)
        finally:
            holder.kill()
    assert has_it.wait(30)


def test_a_holder_that_lets_go_cannot_take_the_lock_back_before_one_that_waits(tmp_path):
    order, is_waiting = [], threading.Event()
    greedy = GpuLock("GPU-1", lambda seconds: None, tmp_path)

    def wait():
        with GpuLock("GPU-1", lambda seconds: math.isinf(seconds) and is_waiting.set(), tmp_path).held():
            order.append("waiter")

    for _ in range(20):
        is_waiting.clear()
        with greedy.held():
            threading.Thread(target=wait).start()
            assert is_waiting.wait(30)
        with greedy.held():
            order.append("greedy")
    assert order == ["waiter", "greedy"] * 20


def test_between_two_long_holders_a_job_of_many_short_runs_gets_more_than_one(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_lock, "_LULL_S", 1.0)
    monkeypatch.setattr(gpu_lock, "_LONGEST_BREAK_S", 30.0)
    order, waiting = [], threading.Semaphore(0)

    def lock():
        return GpuLock("GPU-1", lambda seconds: math.isinf(seconds) and waiting.release(), tmp_path)

    def take(hold, name, times):
        for _ in range(times):
            with hold():
                order.append(name)
                time.sleep(0.005)

    first, jobs = lock(), [(lock().held_for_long, "long", 1), (lock().held, "short", 20)]
    threads = [threading.Thread(target=take, args=job) for job in jobs]
    with first.held_for_long(), first.held_for_long():
        for thread in threads:
            thread.start()
            assert waiting.acquire(timeout=30)
    for thread in threads:
        thread.join(30)
    assert order == ["short"] * 20 + ["long"]
