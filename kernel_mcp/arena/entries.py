"""Scores each session of a results folder, for a comparison."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernel_mcp.arena.state import SCORED
from kernel_mcp.drafting.importers.differences import read_differences
from kernel_mcp.report.caveats import Caveats
from kernel_mcp.report.fast_p import counted_speedup
from kernel_mcp.store.database import Transaction
from kernel_mcp.store.ranking import Standing, pick_leader
from kernel_mcp.store.scores import read_score_rows
from kernel_mcp.store.sessions import find_session

LEFT_OPEN = "open"
"""The outcome of a session that is still open, with no arena to close it."""


@dataclass
class SessionScore:
    """The score of one session, or of a match in which the agent opened none."""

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
    is_unconfined: bool = False
    submissions: int = 0
    correct: int = 0
    rejected_leaders: int = 0
    speedup: float = 1.0
    """The winner's speed-up, as the audit measured it."""
    speedup_without_fallback: float = 1.0
    """The same, but 1 if the audit rejected the last leader."""
    speedup_vs_vendor: float | None = None
    leading: list[float] = field(default_factory=list)
    """The best speed-up after each submission, as measured then, without those that the audit rejected."""
    used: dict[str, float] = field(default_factory=dict)
    model_usage: dict[str, float] = field(default_factory=dict)
    correct_speedup: float | None = None
    """What it counts for in fast_p: its winner's speed-up, or else its best correct kernel's, if it has one."""
    is_unaudited: bool = False
    """Whether that kernel has passed only the gates."""

    @property
    def is_scored(self) -> bool:
        return self.outcome in SCORED


def read_entries(db: Transaction) -> tuple[list[SessionScore], int]:
    """Return the sessions' scores, and how many were left out for being no part of the folder's arena."""
    rows = read_score_rows(db)
    entries: dict[tuple[str, str, int], SessionScore] = {}
    vendors = {}
    for session, agent, task, trial, state, termination, seconds, lock, config in rows.sessions:
        outcome = LEFT_OPEN if state != "closed" else "our_fault" if termination == "error" else "finished"
        entries[agent, task, trial] = entry = SessionScore(agent, task, trial, outcome, session)
        task_hash, gpu, timer, baseline_vs_vendor = json.loads(lock)
        limits, entry.client, entry.trust, is_independent, languages, unconfined = json.loads(config)
        limits |= {name: limits[name] + amount for name, amount in rows.granted[session].items()}
        entry.terms = {"task hash": task_hash, "GPU model": gpu, "timer": timer, "budget": limits}
        entry.terms["languages"] = ", ".join(languages or ["device"])
        entry.is_independent, entry.is_unconfined = is_independent is not False, bool(unconfined)
        # Capped at the limit: a session's span also covers its audit, and the wait for an agent that hung.
        minutes = min(
            max(0, (seconds or 0) / 60 - rows.interrupted_minutes.get(session, 0)),
            limits.get("wall_minutes") or math.inf,
        )
        entry.used, vendors[task] = rows.used[session] | {"wall_minutes": minutes}, baseline_vs_vendor
        entry.model_usage = json.loads(rows.model_usage.get(session, "{}"))
        _score(entry, rows.submissions[session], baseline_vs_vendor)
    played = []
    for agent, task, trial, outcome, reported in rows.matches:
        usage_given = json.loads(reported or "{}")
        sessionless = SessionScore(
            agent, task, trial, "", speedup_vs_vendor=vendors.get(task), model_usage=usage_given
        )
        entry = entries.pop((agent, task, trial), sessionless)
        is_reopened = entry.outcome == LEFT_OPEN and outcome in SCORED  # A grant of more budget did that.
        entry.outcome = LEFT_OPEN if is_reopened else outcome or "unfinished"
        played.append(entry)
    return (played, len(entries)) if played else (list(entries.values()), 0)


def read_caveats(db: Transaction, store: Path, entries: Sequence[SessionScore]) -> dict[str, Caveats]:
    """Return each task's caveats, from one of its scored sessions. `store` holds the locked tasks."""
    runs = {entry.task: entry.run_id for entry in entries if entry.run_id and entry.is_scored}
    return {
        task: Caveats.of(row.lock, read_differences(store / row.lock.task_folder))
        for task, run in runs.items()
        if (row := find_session(db, run))
    }


def _score(entry: SessionScore, rows: list[list[Any]], baseline_vs_vendor: float | None) -> None:
    """Fill in an entry's counts and speed-ups from its submissions' rows."""
    standings, audited, best, correct = [], {}, 1.0, []
    for iteration, outcome, audit, failed_check, failed_first_sight in rows:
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
        # An audit that reached its measurement found the kernel right, even if no faster.
        if speedup and not (figures and (figures[0] is None or failed_first_sight)):
            correct.append(
                (counted_speedup(figures[0] if figures else speedup, is_faster=False), bool(figures))
            )
    entry.submissions = len(rows)
    winner = pick_leader(standings)
    entry.speedup, against_vendor = (winner and audited[winner]) or (1.0, None)
    if winner and audited[winner]:
        entry.correct_speedup = entry.speedup
    elif correct:
        entry.correct_speedup, was_audited = max(correct)
        entry.is_unaudited = not was_audited
    if winner == pick_leader([each._replace(is_rejected=False) for each in standings]):
        entry.speedup_without_fallback = entry.speedup
    entry.speedup_vs_vendor = against_vendor or (baseline_vs_vendor and baseline_vs_vendor * entry.speedup)
