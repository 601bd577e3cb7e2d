"""Judges many solutions: builds them on all cores, and keeps every device busy with those that are built."""

import contextlib
import dataclasses
import hashlib
import json
import os
import queue
import threading
from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from typing import Self

from harness.model.artifact import Compiled
from harness.model.errors import HarnessError, SourceError, TaskError, UnsupportedError
from harness.model.locked_task import LockedTask
from harness.task import Task, load_task
from harness.task.store import StoredTask, store_task
from kernel_mcp.drafting.importers.differences import read_differences
from kernel_mcp.errors import Refusal
from kernel_mcp.identity import Identity
from kernel_mcp.judging.model import NOT_JUDGED, Ruling, Solution
from kernel_mcp.judging.ruling import rule_on
from kernel_mcp.report.caveats import Caveats
from kernel_mcp.session.manager import SessionManager
from kernel_mcp.settings import Settings
from kernel_mcp.store.matches import read_terms
from kernel_mcp.store.sessions import find_session
from kernel_mcp.store.solutions import read_rulings, save_ruling, take_up

_FOR_EACH_WORKER = 2
"""Solutions in progress: an audit runs in a process of its own, so the next one's gates can overlap it."""
_SPARE_BUILDERS = 2
"""A session's own small compiles must not wait behind builds that take a minute."""
_PUBLISHING_S = 3600.0


def default_builds() -> int:
    """Return how many solutions to build at once. A PyTorch extension keeps two cores busy for part of its time."""
    return max(1, 2 * len(os.sched_getaffinity(0)) // 3)


class SolutionBatch:
    """The solutions to judge in one results folder, and the workers that do it.

    `workers` is how many warm workers each device has. Each belongs to a session manager of its own, so that a
    solution stays with the worker that recorded it.
    """

    def __init__(self, settings: Settings, tasks: Mapping[str, Task], builds: int, workers: int = 1) -> None:
        self._tasks, self._builds = tasks, builds
        settings = dataclasses.replace(
            settings,
            tasks={name: task.folder for name, task in tasks.items()},
            limits={**settings.limits, "submissions": 1},
        )
        self._managers = [  # The first does all the building ahead.
            SessionManager(dataclasses.replace(settings, builders=_SPARE_BUILDERS + own), is_shared=True)
            for own in (builds, *[0] * (workers - 1))
        ]
        self.results, self._referee = self._managers[0].results, self._managers[0].referee
        self._stored: dict[str, StoredTask] = {}
        self._refused: dict[str, TaskError] = {}
        self._locking = defaultdict[str, threading.Lock](threading.Lock)
        self._idle = queue.SimpleQueue[SessionManager]()
        self._stopping = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._stopping.set()
        for manager in self._managers:  # All of them first, so that none goes on judging while another draws.
            manager.referee.close()
        for manager in self._managers:
            manager.publisher.close(2 if kind else _PUBLISHING_S)

    def judge(
        self, solutions: Sequence[Solution], *, retry: bool = False
    ) -> Generator[tuple[int, Ruling, bool]]:
        """Yield each solution's place, its ruling, and whether that is new. Those that were stored come first.

        With `retry`, those that were not judged or timed out are tried again.
        """
        with self._alone():
            keys = list(map(self._key, solutions))
            with self.results.read() as db:
                known = {key: Ruling.model_validate_json(text) for key, text in read_rulings(db).items()}
            again = (*NOT_JUDGED, "timeout") if retry else ("error",)
            waiting = {}
            for place, key in enumerate(keys):
                if key not in known or known[key].verdict in again:
                    waiting[place] = solutions[place], key
                    continue
                if run := known[key].run_id:  # An interruption may have left it without its report.
                    self._managers[0].publisher.soon(run)
                yield place, known[key], False
            if waiting:
                self._require_same_device(list(known.values()))
                yield from self._judge_all(waiting)

    def caveats(self, solutions: Sequence[Solution], rulings: Sequence[Ruling]) -> dict[str, Caveats]:
        """Return every task's caveats, with those of its locking if one of these rulings had a session."""
        runs = {s.task: ruling.run_id for s, ruling in zip(solutions, rulings, strict=True) if ruling.run_id}
        with self.results.read() as db:
            locks = {task: row.lock for task, run in runs.items() if (row := find_session(db, run))}
        return {
            name: Caveats.of(locks.get(name), read_differences(task.folder))
            for name, task in self._tasks.items()
        }

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        with self.results.read() as db:
            if read_terms(db):
                raise Refusal(f"{self.results.folder} holds an arena. Give a new --results.")
        if self.results.locks.is_held("judge"):
            raise Refusal(
                f"Solutions are being judged in {self.results.folder}. Wait, or give another --results."
            )
        with self.results.locks.hold("judge"):
            yield

    def _key(self, solution: Solution) -> str:
        """Return what a ruling is kept under. An edited solution or task has another, and so is judged again."""
        if solution.task not in self._stored:
            self._stored[solution.task] = store_task(self._tasks[solution.task], self.results.store / "tasks")
        terms = [
            solution.agent,
            solution.task,
            self._stored[solution.task].hash,
            solution.name,
            solution.source,
        ]
        return hashlib.sha256(json.dumps(terms).encode()).hexdigest()

    def _require_same_device(self, earlier: Sequence[Ruling]) -> None:
        for manager in self._managers:
            manager.referee.warm_up()
        device = self._referee.device
        for ruling in earlier:
            if ruling.device and (ruling.device, ruling.timer) != (device.name, device.timer):
                raise Refusal(
                    f"{self.results.folder} was judged on {ruling.device} (timer {ruling.timer}), and this is "
                    f"{device.name} (timer {device.timer}). Go on with the first, or give a new --results."
                )

    def _judge_all(self, waiting: Mapping[int, tuple[Solution, str]]) -> Iterator[tuple[int, Ruling, bool]]:
        seats = self._managers * (_FOR_EACH_WORKER * self._referee.devices.count)
        for manager in seats:
            self._idle.put(manager)
        builders, judges = ThreadPoolExecutor(self._builds), ThreadPoolExecutor(len(seats))
        try:
            hearings = {}
            for place, (solution, key) in waiting.items():
                with self.results.write() as db:
                    who = Identity(
                        solution.agent, solution.task, take_up(db, key, solution.agent, solution.task)
                    )
                build = builders.submit(self._build, solution)
                hearings[judges.submit(self._judge_one, solution, key, who, build)] = place
            for hearing in as_completed(hearings):
                yield hearings[hearing], hearing.result(), True
        finally:
            for threads in (builders, judges):
                threads.shutdown(wait=False, cancel_futures=True)

    def _build(self, solution: Solution) -> Compiled | Ruling:
        """Build a solution into the cache, or rule on one that cannot be tried."""
        if solution.refusal:
            return solution.refusal
        try:
            built = self._referee.compile(load_task(self._stored[solution.task].folder), solution.source)
        except SourceError as error:
            return Ruling(verdict="unreadable", reason=str(error))
        if built.status == "unsupported":
            return Ruling(verdict="unsupported", reason=built.diagnostics[0].message)
        return built.model_copy(update={"artifact": None})  # Its libraries may wait an hour, and are on disk.

    def _judge_one(
        self, solution: Solution, key: str, who: Identity, build: Future[Compiled | Ruling]
    ) -> Ruling:
        manager = self._idle.get()
        try:
            built = build.result()
            if isinstance(built, Ruling):
                return built  # It is not kept: it cost nothing, and what it lacks may be there next time.
            ruling = rule_on(manager, who, self._lock(manager, solution.task), solution, built)
        except UnsupportedError as error:
            return Ruling(verdict="unsupported", reason=str(error))
        except HarnessError as error:
            is_refused = self._refused.get(solution.task) is error
            ruling = Ruling(verdict="task_refused" if is_refused else "error", reason=str(error))
        finally:
            self._idle.put(manager)
        if not self._stopping.is_set():  # Otherwise it may have failed because we ended its worker.
            with self.results.write() as db:
                save_ruling(db, key, ruling.model_dump_json())
        return ruling

    def _lock(self, manager: SessionManager, task: str) -> LockedTask:
        """Lock a task. One that is refused is tried only once, however many solutions it has."""
        with self._locking[task]:
            if task not in self._refused:
                try:
                    return manager.referee.lock(self._stored[task].folder)
                except TaskError as error:
                    self._refused[task] = error
            raise self._refused[task]
