"""Reads and writes sessions, and their candidates, submissions, results and notes."""

from __future__ import annotations

import functools
import json
import time
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import ValidationError

from budgets.ledger import Account
from harness.model.audit import Audit
from harness.model.errors import MachineError
from harness.model.frozen import Frozen
from harness.model.outcome import Outcome
from harness.model.profile import Profile
from kernel_mcp.store.database import Transaction
from kernel_mcp.store.ranking import SessionState
from kernel_mcp.store.rows import Build, CandidateRow, ProfileRow, Row, SessionRow, SubmissionRow, hash_source

ARENA_SILENCE_S = 5.0
"""An arena that has given no sign of life for this long is down, or suspended."""
_Columns = tuple[Any, ...]
_Parsed = TypeVar("_Parsed", bound="Row")


def find_session(db: Transaction, session: str) -> SessionRow | None:
    rows = _select(db, SessionRow, "sessions where id = ?", session)
    return _session_row(rows[0]) if rows else None


class SessionListing(NamedTuple):
    """The columns of a session that need no parsing."""

    id: str
    number: int
    agent: str
    task: str
    trial: int
    state: str


def list_sessions(db: Transaction, agent: str | None = None) -> list[SessionListing]:
    """Return every session, or one agent's, oldest first."""
    columns, condition = ", ".join(SessionListing._fields), "where agent = ?" if agent else ""
    rows = db.execute(f"select {columns} from sessions {condition} order by number", [agent] if agent else [])
    return [SessionListing(*row) for row in rows]


def has_session_on(db: Transaction, task: str) -> bool:
    return db.execute("select 1 from sessions where task = ?", [task]).fetchone() is not None


def last_session_number(db: Transaction) -> int:
    return int(db.execute("select coalesce(max(number), 0) from sessions").fetchone()[0])


def lower_trust(db: Transaction, session: str) -> None:
    """Record that a server which an agent could have tampered with has served this session."""
    db.execute("update sessions set config = json_set(config, '$.trust', 'local') where id = ?", [session])


def mark_unconfined(db: Transaction, session: str) -> None:
    """Record that a server which runs host code with no jail has served this session."""
    query = "update sessions set config = json_set(config, '$.unconfined', json('true')) where id = ?"
    db.execute(query, [session])


def ledger_account(db: Transaction, session: str) -> Account:
    """Return the session's budget account, whose changes commit with this transaction."""
    return Account(db.conn, session)


def read_session_state(db: Transaction, session: str) -> SessionState:
    row = _session_row(_select(db, SessionRow, "sessions where id = ?", session)[0])
    submissions = _select(db, SubmissionRow, "submissions where session = ? order by iteration", session)
    usage = Account(db.conn, session).usage(_wall_minutes(db, row))
    return SessionState(row, list(map(_submission_row, submissions)), usage)


def _wall_minutes(db: Transaction, row: SessionRow) -> float:
    """Return the session's wall time.

    The clock stops while its arena is down, so that no reader closes the session for that time.
    """
    query = (
        "select running_at from matches where agent = ? and task = ? and trial = ?"
        " and coalesce(outcome in ('never_connected', 'our_fault'), true) and running_at not null"
    )
    seen = None if row.ended_at else db.execute(query, [row.agent, row.task, row.trial]).fetchone()
    until = max(0, seen[0] + ARENA_SILENCE_S - row.started_at) / 60 if seen else row.wall_minutes
    return min(row.wall_minutes, until)


def find_candidate(
    db: Transaction, session: str, column: Literal["number", "source_hash"], value: object
) -> CandidateRow | None:
    rows = _select(db, CandidateRow, f"candidates where session = ? and {column} = ?", session, value)
    return _parse(CandidateRow, rows[0]) if rows else None


def read_candidate(db: Transaction, session: str, number: int) -> CandidateRow:
    rows = _select(db, CandidateRow, "candidates where session = ? and number = ?", session, number)
    return _parse(CandidateRow, rows[0])


def proposed_sources(db: Transaction, session: str) -> set[str]:
    """Return the sources of a session's candidates, less the starting kernel's."""
    rows = db.execute("select source from candidates where session = ? and number > 0", [session])
    return {source for (source,) in rows}


def count_rows(db: Transaction, table: Literal["submissions", "profiles"], session: str) -> int:
    return int(db.execute(f"select count(*) from {table} where session = ?", [session]).fetchone()[0])


def last_candidate(db: Transaction, session: str) -> int:
    """Return the highest candidate number, or 0.

    That is the starting kernel's, even in a task that has none.
    """
    query = "select coalesce(max(number), 0) from candidates where session = ?"
    return int(db.execute(query, [session]).fetchone()[0])


def read_notes(db: Transaction, session: str) -> dict[str, dict[str, Any]]:
    rows = db.execute("select name, value from notes where session = ? order by name", [session])
    return {name: json.loads(value) for name, value in rows}


def add_to_note(
    db: Transaction, session: str, name: Literal["terms", "model_usage", "patch"], fields: dict[str, Any]
) -> None:
    """Merge fields into a note on a run: the user's figures, what its client reported, or its patch."""
    if fields:
        value = read_notes(db, session).get(name, {}) | fields
        db.execute("insert or replace into notes values (?, ?, ?)", [session, name, json.dumps(value)])


def insert(db: Transaction, table: str, **columns: object) -> None:
    """Insert a row, storing models and dicts as JSON.

    It uses plain SQL because the table API inspects the schema on every call, and alters it where it sees
    fit.
    """
    db.execute(
        f"insert into {table} ({', '.join(columns)}) values ({', '.join('?' * len(columns))})",
        [_stored(value) for value in columns.values()],
    )


def update_session(db: Transaction, session: str, **columns: object) -> None:
    assignments = ", ".join(f"{name} = ?" for name in columns)
    db.execute(f"update sessions set {assignments} where id = ?", [*map(_stored, columns.values()), session])


def add_candidate(
    db: Transaction, session: str, source: str, build: Build, *, is_initial: bool = False
) -> CandidateRow:
    """Add a candidate and return it, or return the one that already has this source."""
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
    db: Transaction, session: str, outcome: Outcome, candidate: int, summary: str, hypothesis: str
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


def add_result(db: Transaction, session: str, candidate: int, tool: str, outcome: Outcome) -> None:
    """Record a tool's outcome for a candidate, unless it was unstable and so says nothing of the kernel."""
    if outcome.status != "unstable":
        insert(db, "results", session=session, candidate=candidate, tool=tool, outcome=outcome)


def failed_results(db: Transaction, session: str, candidate: int) -> list[tuple[str, Outcome]]:
    """Return a candidate's outcomes that are not `ok`, oldest first, each with its tool."""
    query = (
        "select tool, outcome from results where session = ? and candidate = ?"
        " and json_extract(outcome, '$.status') != 'ok' order by rowid"
    )
    return [
        (tool, Outcome.model_validate_json(text)) for tool, text in db.execute(query, [session, candidate])
    ]


def latest_results(db: Transaction, session: str, candidate: int) -> dict[str, Outcome]:
    """Return each tool's latest outcome for a candidate."""
    query = "select tool, outcome from results where session = ? and candidate = ? order by rowid"
    return {tool: Outcome.model_validate_json(text) for tool, text in db.execute(query, [session, candidate])}


def add_profile(db: Transaction, session: str, candidate: int, profile: Profile, report: str | None) -> None:
    number = count_rows(db, "profiles", session) + 1
    insert(
        db, "profiles", session=session, number=number, candidate=candidate, profile=profile, report=report
    )


def read_profiles(db: Transaction, session: str) -> list[ProfileRow]:
    return list(
        map(_profile_row, _select(db, ProfileRow, "profiles where session = ? order by number", session))
    )


def record_audit(db: Transaction, session: str, iteration: int, audit: Audit) -> None:
    db.execute(
        "update submissions set audit = ? where session = ? and iteration = ?",
        [_stored(audit), session, iteration],
    )


def _select(db: Transaction, kind: type[Row], source: str, *values: object) -> list[_Columns]:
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


# A call reads its session several times. Keyed by all that is stored, these cannot go stale, whoever writes.
_session_row = functools.lru_cache(256)(functools.partial(_parse, SessionRow))
_submission_row = functools.lru_cache(1024)(functools.partial(_parse, SubmissionRow))
_profile_row = functools.lru_cache(64)(functools.partial(_parse, ProfileRow))


def _stored(value: object) -> object:
    if isinstance(value, Frozen):
        return value.model_dump_json()
    return json.dumps(value) if isinstance(value, dict) else value
