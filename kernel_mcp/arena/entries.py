"""Reads what a comparison needs of each session. SQLite picks the fields out, as there may be thousands."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from sqlite_utils import Database

from kernel_mcp.arena.register import INTERRUPTION, SCORED
from kernel_mcp.evidence.records import Standing, pick_leader
from kernel_mcp.session.grants import NEW_TRIAL

LEFT_OPEN = "open"
"""With no arena to close it."""
_SESSIONS = """
select id, agent, task, trial, state, termination, ended_at - started_at,
    json_extract(lock, '$.task_hash', '$.device.name', '$.device.timer', '$.vendor.speedup.value'),
    json_extract(config, '$.settings.limits', '$.client', '$.trust', '$.reference.independent')
from sessions order by number"""
# In JSON text a quote inside a string is escaped, so no message can pass for a check's result.
_SUBMISSIONS = """
select session, iteration,
    json_extract(outcome, '$.status', '$.measurement.speedup.value', '$.measurement.verdict', '$.measurement.leads'),
    json_extract(audit, '$.measurement.speedup.value', '$.vendor.speedup.value'), instr(audit, '"result":"failed"')
from submissions order by session, iteration"""
_CHARGES = "select account, name, sum(amount) from charges where state = 'charged' group by account, name"
_DOWN = "select session, sum(amount) from grants where name = ? group by session"
_GRANTS = "select session, name, sum(amount) from grants where name not in (?, ?) group by session, name"


@dataclass
class Entry:
    """One session, or a match in which the agent opened none."""

    agent: str
    task: str
    trial: int
    outcome: str
    run_id: str | None = None
    terms: dict[str, Any] = field(default_factory=dict)
    """All that must be equal for two sessions to be compared."""
    client: str | None = None
    trust: str | None = None
    is_independent: bool = True
    submissions: int = 0
    correct: int = 0
    rejected_leaders: int = 0
    speedup: float = 1.0
    """The audited winner's."""
    speedup_without_fallback: float = 1.0
    speedup_vs_vendor: float | None = None
    leading: list[float] = field(default_factory=list)
    """After each submission, as measured then, without those that the audit rejected."""
    used: dict[str, float] = field(default_factory=dict)
    model_usage: dict[str, float] = field(default_factory=dict)

    @property
    def is_scored(self) -> bool:
        return self.outcome in SCORED


def read_entries(db: Database) -> tuple[list[Entry], int]:
    """With how many were left out for being no part of the folder's arena."""
    submissions = defaultdict(list)
    for session, *columns in db.execute(_SUBMISSIONS):
        submissions[session].append(columns)
    used, granted = _by_session(db, _CHARGES), _by_session(db, _GRANTS, NEW_TRIAL, INTERRUPTION)
    usage = dict(db.execute("select session, value from notes where name = 'model_usage'").fetchall())
    down = dict(db.execute(_DOWN, [INTERRUPTION]).fetchall())
    entries: dict[tuple[str, str, int], Entry] = {}
    vendors = {}
    for session, agent, task, trial, state, termination, seconds, lock, config in db.execute(_SESSIONS):
        outcome = LEFT_OPEN if state != "closed" else "our_fault" if termination == "error" else "finished"
        entries[agent, task, trial] = entry = Entry(agent, task, trial, outcome, session)
        task_hash, gpu, timer, baseline_vs_vendor = json.loads(lock)
        limits, entry.client, entry.trust, is_independent = json.loads(config)
        limits |= {name: limits[name] + amount for name, amount in granted[session].items()}
        entry.terms = {"task hash": task_hash, "GPU model": gpu, "timer": timer, "budget": limits}
        entry.is_independent = is_independent is not False
        # A session ends only after its audit, and after the wait for an agent that has hung.
        minutes = min(
            max(0, (seconds or 0) / 60 - down.get(session, 0)), limits.get("wall_minutes") or math.inf
        )
        entry.used, vendors[task] = used[session] | {"wall_minutes": minutes}, baseline_vs_vendor
        entry.model_usage = json.loads(usage.get(session, "{}"))
        _score(entry, submissions[session], baseline_vs_vendor)
    matches = db.execute("select agent, task, trial, outcome, usage from matches order by rowid").fetchall()
    played = []
    for agent, task, trial, outcome, reported in matches:
        usage_given = json.loads(reported or "{}")
        sessionless = Entry(
            agent, task, trial, "", speedup_vs_vendor=vendors.get(task), model_usage=usage_given
        )
        entry = entries.pop((agent, task, trial), sessionless)
        is_reopened = entry.outcome == LEFT_OPEN and outcome in SCORED  # By a grant.
        entry.outcome = LEFT_OPEN if is_reopened else outcome or "unfinished"
        played.append(entry)
    return (played, len(entries)) if played else (list(entries.values()), 0)


def _by_session(db: Database, query: str, *values: str) -> dict[str, dict[str, float]]:
    found: dict[str, dict[str, float]] = defaultdict(dict)
    for session, name, amount in db.execute(query, values):
        found[session][name] = amount
    return found


def _score(entry: Entry, rows: list[list[Any]], baseline_vs_vendor: float | None) -> None:
    standings, audited, best = [], {}, 1.0
    for iteration, outcome, audit, failed_check in rows:
        status, speedup, verdict, leads = json.loads(outcome)
        figures = json.loads(audit) if audit else None
        is_rejected = bool(figures and (failed_check or figures[0] is None))
        standings.append(
            Standing(iteration, speedup if verdict == "faster" else None, bool(leads), is_rejected)
        )
        audited[iteration] = figures
        entry.correct += status == "ok"
        entry.rejected_leaders += is_rejected
        best = max(best, speedup) if verdict == "faster" and not is_rejected else best
        entry.leading.append(best)
    entry.submissions = len(rows)
    winner = pick_leader(standings)
    entry.speedup, against_vendor = (winner and audited[winner]) or (1.0, None)
    if winner == pick_leader([each._replace(is_rejected=False) for each in standings]):
        entry.speedup_without_fallback = entry.speedup
    entry.speedup_vs_vendor = against_vendor or (baseline_vs_vendor and baseline_vs_vendor * entry.speedup)
