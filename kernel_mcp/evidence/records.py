"""The rows of the record, and one session's whole story read from them."""

from __future__ import annotations

import functools
import hashlib
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, TypeVar

from pydantic import ConfigDict, Json, ValidationError

from budgets.ledger import Account, Usage
from harness.artifact import BuildStatus, Compiled, Diagnostic, Kernel
from harness.audit import Audit
from harness.errors import MachineError
from harness.frozen import Frozen
from harness.lock import Lock
from harness.outcome import Measurement, Outcome
from harness.profile.ceilings import uses_tensor_cores
from harness.profile.job import Profile
from harness.vendor import VendorTimes

if TYPE_CHECKING:
    from sqlite_utils import Database

Termination = Literal["iteration_limit", "agent_stop", "budget_exhausted", "error"]
ARENA_SILENCE_S = 5.0
"""An arena that has given no sign of life for this long is down, or suspended."""
_Columns = tuple[Any, ...]
_Parsed = TypeVar("_Parsed", bound="Row")


class Row(Frozen):
    """Fields typed `Json` are stored as JSON text."""

    model_config = ConfigDict(extra="ignore")


class SessionRow(Row):
    id: str
    number: int
    agent: str
    task: str
    trial: int
    state: Literal["open", "closing", "closed"]
    started_at: float
    ended_at: float | None
    termination: Termination | None
    stop_reason: str | None
    failed_audits: int
    lock: Json[Lock]
    config: Json[dict[str, Any]]

    @property
    def wall_minutes(self) -> float:
        return ((self.ended_at or time.time()) - self.started_at) / 60


class Build(Frozen):
    """What is kept of a compile. The artifact itself is cached by key, and can be made again."""

    status: BuildStatus
    diagnostics: tuple[Diagnostic, ...] = ()
    omitted_diagnostics: int = 0
    log: str = ""
    kernels: dict[str, Kernel] = {}  # noqa: RUF012 (pydantic copies defaults)
    toolchain: str | None = None
    is_precompiled: bool = False
    confinement: str | None = None
    uses_tensor_cores: bool = False

    @classmethod
    def of(cls, compiled: Compiled) -> Self:
        artifact = compiled.artifact
        kept = {name: value for name, value in compiled if name in cls.model_fields}
        if artifact:
            kept |= {
                "kernels": artifact.kernels,
                "toolchain": artifact.toolchain,
                "is_precompiled": artifact.is_precompiled,
                "uses_tensor_cores": uses_tensor_cores(artifact),
            }
        return cls(**kept)


class CandidateRow(Row):
    number: int
    source_hash: str
    source: str
    build: Json[Build]

    @property
    def name(self) -> str:
        return f"c{self.number}"


class ProfileRow(Row):
    number: int
    candidate: int
    profile: Json[Profile]
    report: str | None
    """Nsight Compute's own file, relative to the store."""


class SubmissionRow(Row):
    iteration: int
    candidate: int
    summary: str
    hypothesis: str
    submitted_at: float
    outcome: Json[Outcome]
    audit: Json[Audit] | None

    @property
    def is_best(self) -> bool:
        """Whether it took the lead when it was submitted."""
        return bool(self.outcome.measurement and self.outcome.measurement.leads)

    @property
    def is_disqualified(self) -> bool:
        return self.audit is not None and not self.audit.passed

    @property
    def standing(self) -> Standing:
        found = self.outcome.measurement
        speedup = found.speedup.value if found and found.verdict == "faster" else None
        return Standing(self.iteration, speedup, self.is_best, self.is_disqualified)


class Standing(NamedTuple):
    iteration: int
    speedup: float | None
    """None unless it is faster than the baseline."""
    took_the_lead: bool
    is_rejected: bool


def pick_leader(standings: Sequence[Standing]) -> int | None:
    """The iteration that last took the lead, or the fastest of the rest if that was rejected."""
    contenders = {each.iteration: each.speedup for each in standings if each.speedup and not each.is_rejected}
    latest = max((each.iteration for each in standings if each.took_the_lead), default=0)
    return latest if latest in contenders else max(contenders, key=contenders.__getitem__, default=None)


@dataclass(frozen=True)
class Story:
    """A session as one transaction saw it."""

    session: SessionRow
    submissions: list[SubmissionRow]
    usage: dict[str, Usage]

    @property
    def leader(self) -> SubmissionRow | None:
        """None is the starting kernel. In a closed session, only a kernel that passed its audit leads."""
        chosen = pick_leader([row.standing for row in self.submissions])
        leader = next((row for row in self.submissions if row.iteration == chosen), None)
        return None if leader and self.session.state == "closed" and not leader.audit else leader

    @property
    def best(self) -> Measurement | None:
        """The leader's measurement: the audit's, once there is one."""
        leader = self.leader
        return (leader.audit or leader.outcome).measurement if leader else None

    @property
    def vendor(self) -> VendorTimes | None:
        """The vendor call's times: those taken beside the leader in its audit, once there are any."""
        audited = self.leader.audit.vendor if self.leader and self.leader.audit else None
        return audited if audited and audited.speedup else self.session.lock.vendor

    @property
    def speedup_vs_vendor(self) -> float | None:
        lock, vendor = self.session.lock, self.vendor
        if vendor and vendor.speedup and vendor is not lock.vendor:
            return vendor.speedup.value
        return lock.speedup_vs_vendor(self.best.speedup.value if self.best else 1.0)


def hash_source(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()


def find_session(db: Database, session: str) -> SessionRow | None:
    rows = _select(db, SessionRow, "sessions where id = ?", session)
    return _session_row(rows[0]) if rows else None


def read_story(db: Database, session: str) -> Story:
    row = _session_row(_select(db, SessionRow, "sessions where id = ?", session)[0])
    submissions = _select(db, SubmissionRow, "submissions where session = ? order by iteration", session)
    usage = Account(db.conn, session).usage(_wall_minutes(db, row))
    return Story(row, list(map(_submission_row, submissions)), usage)


def _wall_minutes(db: Database, row: SessionRow) -> float:
    """The clock stands while the session's arena is down, so that no reader closes it for that time."""
    query = (
        "select running_at from matches where agent = ? and task = ? and trial = ?"
        " and coalesce(outcome in ('never_connected', 'our_fault'), true) and running_at not null"
    )
    seen = None if row.ended_at else db.execute(query, [row.agent, row.task, row.trial]).fetchone()
    until = max(0, seen[0] + ARENA_SILENCE_S - row.started_at) / 60 if seen else row.wall_minutes
    return min(row.wall_minutes, until)


def find_candidate(
    db: Database, session: str, column: Literal["number", "source_hash"], value: object
) -> CandidateRow | None:
    rows = _select(db, CandidateRow, f"candidates where session = ? and {column} = ?", session, value)
    return _parse(CandidateRow, rows[0]) if rows else None


def read_candidate(db: Database, session: str, number: int) -> CandidateRow:
    rows = _select(db, CandidateRow, "candidates where session = ? and number = ?", session, number)
    return _parse(CandidateRow, rows[0])


def count_rows(db: Database, table: Literal["submissions", "profiles"], session: str) -> int:
    return int(db.execute(f"select count(*) from {table} where session = ?", [session]).fetchone()[0])


def last_candidate(db: Database, session: str) -> int:
    """0 is the starting kernel's number, even in a task that has none."""
    query = "select coalesce(max(number), 0) from candidates where session = ?"
    return int(db.execute(query, [session]).fetchone()[0])


def read_notes(db: Database, session: str) -> dict[str, dict[str, Any]]:
    rows = db.execute("select name, value from notes where session = ? order by name", [session])
    return {name: json.loads(value) for name, value in rows}


def add_to_note(
    db: Database, session: str, name: Literal["terms", "model_usage"], fields: dict[str, Any]
) -> None:
    """What others say of a run: the user's figures for its report, or what its agent's client reported."""
    if fields:
        value = read_notes(db, session).get(name, {}) | fields
        db.execute("insert or replace into notes values (?, ?, ?)", [session, name, json.dumps(value)])


def insert(db: Database, table: str, **columns: object) -> None:
    """Plain SQL: the table API inspects the schema on every call, and alters it where it sees fit."""
    db.execute(
        f"insert into {table} ({', '.join(columns)}) values ({', '.join('?' * len(columns))})",
        [_stored(value) for value in columns.values()],
    )


def update_session(db: Database, session: str, **columns: object) -> None:
    assignments = ", ".join(f"{name} = ?" for name in columns)
    db.execute(f"update sessions set {assignments} where id = ?", [*map(_stored, columns.values()), session])


def add_candidate(
    db: Database, session: str, source: str, build: Build, *, is_initial: bool = False
) -> CandidateRow:
    """Identical source is the same candidate, whichever call brought it first."""
    if known := find_candidate(db, session, "source_hash", hash_source(source)):
        return known
    number = 0 if is_initial else last_candidate(db, session) + 1
    insert(
        db,
        "candidates",
        session=session,
        number=number,
        source_hash=hash_source(source),
        source=source,
        build=build,
    )
    return read_candidate(db, session, number)


def add_submission(
    db: Database, session: str, outcome: Outcome, candidate: int, summary: str, hypothesis: str
) -> None:
    insert(
        db,
        "submissions",
        session=session,
        iteration=count_rows(db, "submissions", session) + 1,
        candidate=candidate,
        summary=summary,
        hypothesis=hypothesis,
        submitted_at=time.time(),
        outcome=outcome,
    )


def add_result(db: Database, session: str, candidate: int, tool: str, outcome: Outcome) -> None:
    if outcome.status != "unstable":
        insert(db, "results", session=session, candidate=candidate, tool=tool, outcome=outcome)


def latest_results(db: Database, session: str, candidate: int) -> dict[str, Outcome]:
    query = "select tool, outcome from results where session = ? and candidate = ? order by rowid"
    return {tool: Outcome.model_validate_json(text) for tool, text in db.execute(query, [session, candidate])}


def add_profile(db: Database, session: str, candidate: int, profile: Profile, report: str | None) -> None:
    number = count_rows(db, "profiles", session) + 1
    insert(
        db, "profiles", session=session, number=number, candidate=candidate, profile=profile, report=report
    )


def read_profiles(db: Database, session: str) -> list[ProfileRow]:
    return list(
        map(_profile_row, _select(db, ProfileRow, "profiles where session = ? order by number", session))
    )


def record_audit(db: Database, session: str, iteration: int, audit: Audit) -> None:
    db.execute(
        "update submissions set audit = ? where session = ? and iteration = ?",
        [_stored(audit), session, iteration],
    )


def _select(db: Database, kind: type[Row], source: str, *values: object) -> list[_Columns]:
    return db.conn.execute(f"select {', '.join(kind.model_fields)} from {source}", values).fetchall()


def _parse(kind: type[_Parsed], columns: _Columns) -> _Parsed:
    try:
        return kind(**dict(zip(kind.model_fields, columns, strict=True)))
    except ValidationError as error:  # Its own text quotes the row, which may describe a holdout.
        field = ".".join(map(str, error.errors()[0]["loc"]))
        raise MachineError(
            f"The results database holds a record that this kernel-mcp cannot read ({field}). "
            "Open it with the version in the run's config.json, or choose another --results folder."
        ) from None


# A call reads its story many times. Keyed by all that is stored, these cannot go stale, whoever writes.
_session_row = functools.lru_cache(256)(functools.partial(_parse, SessionRow))
_submission_row = functools.lru_cache(1024)(functools.partial(_parse, SubmissionRow))
_profile_row = functools.lru_cache(64)(functools.partial(_parse, ProfileRow))


def _stored(value: object) -> object:
    if isinstance(value, Frozen):
        return value.model_dump_json()
    return json.dumps(value) if isinstance(value, dict) else value
