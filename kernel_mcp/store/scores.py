"""Reads what a comparison needs of every session. SQLite picks the fields out, as there may be thousands."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from kernel_mcp.store.database import Transaction
from kernel_mcp.store.trials import INTERRUPTION, NEW_TRIAL

_SESSIONS = """
select id, agent, task, trial, state, termination, ended_at - started_at,
    json_extract(lock, '$.task_hash', '$.device.name', '$.device.timer', '$.vendor.speedup.value'),
    json_extract(config, '$.settings.limits', '$.client', '$.trust', '$.reference.independent', '$.languages',
        '$.unconfined')
from sessions order by number"""

# In JSON text a quote inside a string is escaped, so no message can pass for a check's result.
_SUBMISSIONS = """
select session, iteration,
    json_extract(outcome, '$.status', '$.measurement.speedup.value', '$.measurement.verdict', '$.measurement.leads'),
    json_extract(audit, '$.measurement.speedup.value', '$.vendor.speedup.value'), instr(audit, '"result":"failed"'),
    instr(audit, '"name":"first_sight","result":"failed"')
from submissions order by session, iteration"""

_CHARGES = "select account, name, sum(amount) from charges where state = 'charged' group by account, name"

_MODEL_USAGE = "select session, value from notes where name = 'model_usage'"
_MATCHES = "select agent, task, trial, outcome, usage from matches order by rowid"
_DOWN = "select session, sum(amount) from grants where name = ? group by session"

_GRANTS = "select session, name, sum(amount) from grants where name not in (?, ?) group by session, name"


@dataclass(frozen=True)
class ScoreRows:
    """Plain rows, in the columns of the queries above. The tables are by session."""

    sessions: list[tuple[Any, ...]]
    submissions: dict[str, list[list[Any]]]
    used: dict[str, dict[str, float]]
    granted: dict[str, dict[str, float]]
    interrupted_minutes: dict[str, float]
    model_usage: dict[str, str]
    matches: list[tuple[Any, ...]]


def read_score_rows(db: Transaction) -> ScoreRows:
    submissions = defaultdict(list)
    for session, *columns in db.execute(_SUBMISSIONS):
        submissions[session].append(columns)
    return ScoreRows(
        sessions=db.execute(_SESSIONS).fetchall(),
        submissions=submissions,
        used=_by_session(db, _CHARGES),
        granted=_by_session(db, _GRANTS, NEW_TRIAL, INTERRUPTION),
        interrupted_minutes=dict(db.execute(_DOWN, [INTERRUPTION]).fetchall()),
        model_usage=dict(db.execute(_MODEL_USAGE).fetchall()),
        matches=db.execute(_MATCHES).fetchall(),
    )


def _by_session(db: Transaction, query: str, *values: str) -> dict[str, dict[str, float]]:
    found: dict[str, dict[str, float]] = defaultdict(dict)
    for session, name, amount in db.execute(query, values):
        found[session][name] = amount
    return found
