"""Locks benchmark problems at their full size, and gives each one's time, disk and host memory."""

import contextlib
import os
import re
import statistics
import subprocess
import tempfile
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.common import KERNELS, arguments, build, print_table
from harness.common.processes import python_command, python_environment
from harness.model.errors import TaskError
from harness.model.locked_task import LockedTask
from harness.referee import Referee
from harness.task import Task, load_task

_EVERY, _LARGEST = 5, 5
_SAMPLE_S = 0.25


@dataclass
class Cost:
    """What one step took. Disk and memory are the peaks of samples, over this process and all that it started."""

    seconds: float = 0.0
    disk_bytes: int = 0
    memory_bytes: int = 0


def size_of(task: Task) -> int:
    return max(case.nbytes for case in task.cases)


def sample_of_suite(tasks: Sequence[Task]) -> list[Task]:
    """Return the problems whose number is a multiple of five, and then the five largest of the others."""
    fifths = [task for task in tasks if task.benchmark and (task.benchmark.problem or 1) % _EVERY == 0]
    others = sorted((task for task in tasks if task not in fifths), key=size_of)
    return fifths + others[-_LARGEST:]


def _disk_bytes(folder: Path) -> int:
    total = 0
    for parent, _, files in os.walk(folder):
        for file in files:
            with contextlib.suppress(OSError):
                total += Path(parent, file).lstat().st_size
    return total


def _memory_bytes() -> int:
    total = 0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            total += process.memory_info().rss
    return total


@contextlib.contextmanager
def watched(folder: Path) -> Iterator[Cost]:
    """Measure a block. Disk is how far `folder` grows."""
    cost, done, before = Cost(), threading.Event(), _disk_bytes(folder)

    def look() -> None:
        cost.disk_bytes = max(cost.disk_bytes, _disk_bytes(folder) - before)
        cost.memory_bytes = max(cost.memory_bytes, _memory_bytes())

    def watch() -> None:
        while not done.wait(_SAMPLE_S):
            look()

    watcher, started = threading.Thread(target=watch), time.perf_counter()
    watcher.start()
    try:
        yield cost
    finally:
        cost.seconds = time.perf_counter() - started
        done.set()
        watcher.join()
        look()


def judge_baseline(referee: Referee, task: Task, lock: LockedTask) -> str:
    """Submit and audit the task's own baseline. It should pass every check but the last, as it is no faster."""
    started = time.perf_counter()
    artifact = build(referee, task, task.initial_source or "")
    outcome = referee.evaluate(lock, artifact, "submit")
    submitted = time.perf_counter()
    told = f"Submit: {outcome.status} in {submitted - started:.1f} s. {outcome.message}"
    if outcome.measurement is None:
        return told
    with referee.auditing(lock, task.name) as audit:
        checks = audit(artifact).checks
    results = (f"{c.name} {c.result}{f' ({c.detail})' if c.result == 'failed' else ''}" for c in checks)
    return f"{told}Audit in {time.perf_counter() - submitted:.1f} s: {', '.join(results)}."


def try_task(referee: Referee, task: Task, scratch: Path, with_judging: bool) -> tuple[str, Cost, str]:
    """Return `ready`, `refused` or `FAILED`, with what locking took, and the repairs or the cause."""
    try:
        with watched(scratch) as cost:
            lock = referee.lock(task.folder)
        notes = list(lock.calibration.repairs.notes if lock.calibration.repairs else ())
        notes += [judge_baseline(referee, task, lock)] if with_judging else []
    except TaskError as error:
        return "refused", cost, str(error)
    except Exception as error:
        traceback.print_exc()
        return "FAILED", cost, str(error)
    return "ready", cost, " ".join(notes)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument(
        "tasks",
        nargs="?",
        type=Path,
        help="what `init --kernelbench` wrote. By default, three problems of our own",
    )
    parser.add_argument("--only", help="a regular expression over the tasks' names, in place of the sample")
    parser.add_argument("--judge", action="store_true", help="also submit and audit each baseline")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ["TMPDIR"] = tempfile.tempdir = (
            name  # So that the store and the jails' folders are counted.
        )
        if options.tasks is None:
            options.tasks = scratch / "tasks"
            flags = ["init", "--kernelbench", str(KERNELS / "problems"), "--out", str(options.tasks)]
            subprocess.run([*python_command("kernel_mcp"), *flags], check=True, env=python_environment())
        tasks = [load_task(file.parent) for file in sorted(options.tasks.glob("*/task.toml"))]
        chosen = (
            [t for t in tasks if re.search(options.only, t.name)] if options.only else sample_of_suite(tasks)
        )
        if not chosen:
            parser.error(f"{options.tasks} holds no such task.")
        results: list[tuple[str, Cost]] = []

        def rows(referee: Referee) -> Iterator[list[str]]:
            for task in chosen:
                ending, cost, detail = try_task(referee, task, scratch, options.judge)
                results.append((ending, cost))
                sizes = (f"{each / 1e9:.2f}" for each in (size_of(task), cost.disk_bytes, cost.memory_bytes))
                yield [task.name, ending, f"{cost.seconds:.1f}", *sizes, " ".join(detail.split())]

        with Referee.temporary(options.device) as referee:
            print(f"{len(chosen)} of {len(tasks)} tasks on {referee.device.name}\n", flush=True)
            headings = ["task", "ending", "seconds", "case GB", "disk GB", "host GB", "repairs or cause"]
            print_table(headings, rows(referee))
    endings, costs = zip(*results, strict=True)
    seconds = [cost.seconds for cost in costs]
    print(
        f"{endings.count('ready')} ready, {endings.count('refused')} refused, {endings.count('FAILED')} failed. "
        f"Median {statistics.median(seconds):.1f} s, worst {max(seconds):.1f} s. "
        f"At most {max(cost.disk_bytes for cost in costs) / 1e9:.2f} GB of disk "
        f"and {max(cost.memory_bytes for cost in costs) / 1e9:.1f} GB of host memory."
    )
    raise SystemExit("FAILED" in endings)


if __name__ == "__main__":
    main()
