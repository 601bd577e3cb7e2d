"""The supported Python API: check a task, judge a kernel, read results, and connect as an agent.

Later releases keep all that docs/python.md describes. Any other name may move.
"""

import contextlib
import functools
import secrets
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from harness.machine import resolve_device
from harness.model.artifact import LANGUAGES
from harness.model.audit import Audit
from harness.model.device import DeviceInfo
from harness.model.errors import HarnessError
from harness.model.locked_task import LockedTask
from harness.model.outcome import Measurement, Outcome
from harness.referee import Referee
from harness.sources import clean_source, language_of
from harness.task import load_task
from harness.task.store import load_locked_task
from kernel_mcp.catalog import find_task
from kernel_mcp.evidence import documents
from kernel_mcp.evidence.host_code import host_fields
from kernel_mcp.server.client import connect
from kernel_mcp.session.languages import Languages
from kernel_mcp.settings import read_languages
from kernel_mcp.store.reading import open_for_reading
from kernel_mcp.store.rows import Build
from kernel_mcp.store.run_record import RunRecord
from kernel_mcp.store.sessions import list_sessions

__all__ = [
    "HarnessError",
    "Judge",
    "Judgement",
    "StoredRun",
    "TaskCheck",
    "check_task",
    "connect",
    "read_results",
]


@dataclass(frozen=True)
class TaskCheck:
    """What checking a fair task found."""

    name: str
    hash: str
    baseline_ms: dict[int, float]
    """By the index of each scored case."""
    tolerance_used: float
    warnings: tuple[str, ...]
    timer: str


def check_task(task: str | Path, device: str = "auto", *, unconfined: bool = False) -> TaskCheck:
    """Check a task's folder, or an example by name. Raises `HarnessError` if it is broken or unfair."""
    with Judge(task, device, unconfined=unconfined) as judge:
        lock = judge.locked_task
    found = lock.calibration
    return TaskCheck(
        lock.task_name,
        lock.task_hash,
        found.baseline_ms,
        found.tolerance_used,
        found.warnings,
        lock.device.timer,
    )


@dataclass(frozen=True)
class Judgement:
    """The verdict on one kernel. Only its properties are promised: its fields are the records behind them."""

    build: Build
    outcome: Outcome
    audit: Audit | None
    device: DeviceInfo

    @property
    def status(self) -> str:
        return self.outcome.status

    @property
    def error(self) -> str | None:
        return self.outcome.message or None

    @property
    def speedup(self) -> float | None:
        """Over the baseline: the audit's figure if it took one, and None for a kernel that was not timed."""
        measurement = _last_measurement(self)
        return measurement.speedup.value if measurement else None

    @property
    def language(self) -> str:
        return self.build.language

    @property
    def host_ms(self) -> float | None:
        """The host's time for one call, as the jail reported it. None for device code, or if it was not timed."""
        return host_fields(_last_measurement(self)).get("host_ms")

    @property
    def library_share(self) -> float | None:
        """The share of its kernels' time that is in a library's, as the jail reported it."""
        return host_fields(_last_measurement(self)).get("library_share")

    @property
    def checks(self) -> dict[str, str]:
        """The result of each of the audit's checks. Empty if there was no audit."""
        return {check.name: check.result for check in self.audit.checks} if self.audit else {}

    @property
    def wins(self) -> bool:
        """Whether it passed the audit, which includes being faster than the baseline."""
        return self.audit is not None and self.audit.passed

    @property
    def timer(self) -> str:
        return self.device.timer


def _last_measurement(found: Judgement) -> Measurement | None:
    return (found.audit and found.audit.measurement) or found.outcome.measurement


class Judge:
    """Judges kernels on one task, outside any budget and leaving no record. Use it in a `with` block."""

    def __init__(
        self,
        task: str | Path,
        device: str = "auto",
        *,
        artifacts: Path | None = None,
        languages: Collection[str] = LANGUAGES,
        unconfined: bool = False,
    ) -> None:
        self.task = load_task(find_task(str(task)))
        self._offered = read_languages(languages)
        self._stack = contextlib.ExitStack()
        self._referee = self._stack.enter_context(
            Referee.temporary(resolve_device(device), artifacts, unconfined=unconfined)
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @functools.cached_property
    def locked_task(self) -> LockedTask:
        """The task, checked and locked when a kernel first needs it."""
        return self._referee.lock(self.task.folder)

    def judge(self, source: str, *, audit: bool = True) -> Judgement:
        """Compile, check and time a kernel and, if it is right so far, audit it."""
        referee, audited = self._referee, None
        language = language_of(clean_source(source))
        if refusal := Languages.asked_for(self.task, self._offered).refusal(source):
            build = Build(status="unsupported", language=language)
            return Judgement(build, Outcome(status="unsupported", message=refusal), None, referee.device)
        compiled = referee.compile(self.task, source)
        if compiled.artifact and compiled.artifact.host:
            compiled = referee.rehearse(self.locked_task, compiled)
        if compiled.artifact is None:
            outcome = Outcome.of_failed_build(compiled.status, compiled.diagnostics)
        else:
            outcome = referee.evaluate(self.locked_task, compiled.artifact, "time")
            if audit and outcome.status == "ok":
                with referee.auditing(self.locked_task, secrets.token_hex(8)) as run_audit:
                    audited = run_audit(compiled.artifact)
        return Judgement(Build.of(compiled, language), outcome, audited, referee.device)


@dataclass(frozen=True)
class StoredRun:
    """One session, as the database has it now."""

    id: str
    summary: dict[str, Any]
    """The fields of summary.json."""
    history: list[dict[str, Any]]
    """The entries of history.json."""
    winner: str | None
    """The audited winner's source. None while the session is open, or if nothing beat the baseline."""


def read_results(folder: str | Path) -> list[StoredRun]:
    """Return the runs of a results folder, oldest first."""
    with contextlib.closing(open_for_reading(Path(folder))) as results, results.read() as db:
        records = [RunRecord.read(db, row.id) for row in list_sessions(db)]
    runs = []
    for record in records:
        session = record.state.session
        task = load_locked_task(results.store, session.lock)
        winner = record.best_source if session.state == "closed" and record.state.leader else None
        runs.append(
            StoredRun(session.id, documents.summary(record, task), documents.history(record, task), winner)
        )
    return runs
