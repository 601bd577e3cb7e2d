"""An arena's state in the results database, from which it resumes. A match is one agent, task and trial."""

import dataclasses
import hashlib
import json
import re
import time
from collections.abc import Sequence
from typing import Any, Literal

from harness.model.device import DeviceInfo, model_of
from kernel_mcp.arena.plan import ArenaPlan, Contestant
from kernel_mcp.errors import Refusal
from kernel_mcp.identity import Identity
from kernel_mcp.store.database import ResultsStore, Transaction
from kernel_mcp.store.matches import (
    add_matches,
    begin_match,
    end_match,
    mark_running,
    read_matches,
    read_terms,
    remove_matches,
    save_terms,
)
from kernel_mcp.store.sessions import ARENA_SILENCE_S, find_session, ledger_account, list_sessions
from kernel_mcp.store.token_hashes import revoke_trial_tokens
from kernel_mcp.store.trials import INTERRUPTION, add_grant, current_session

MatchOutcome = Literal["finished", "abandoned", "timed_out", "failed", "never_connected", "our_fault"]
SCORED: tuple[MatchOutcome, ...] = ("finished", "abandoned", "timed_out", "failed")
"""The outcomes that count in a score. The others say nothing of the agent, and are retried on resuming."""
_SECRET = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|CREDENTIALS?)(_ID)?$", re.IGNORECASE)


class ArenaState:
    """Reads and writes an arena's terms and the progress of its matches."""

    def __init__(self, results: ResultsStore) -> None:
        self._results = results

    def terms(self) -> dict[str, Any]:
        """Return what the arena began with, or nothing if it has not begun."""
        with self._results.read() as db:
            return read_terms(db)

    def require_same_terms(self, plan: ArenaPlan) -> None:
        """Raise `Refusal` if the plan does not fit what this results folder already holds.

        Agents, tasks and repeats may be added. All else must stay, or some agents would get more than others.
        """
        earlier, place = self.terms(), f"Put it back, or give a new --results than {self._results.folder}."
        with self._results.read() as db:
            matches, rows = read_matches(db), list_sessions(db)
        sessions = [
            (each := Identity(row.agent, row.task, row.trial), row.id, each in matches) for row in rows
        ]
        planned = set(matches_of(plan))
        for who, run, is_ours in sessions:
            whose = f"{run} ({who.agent} on {who.task}, trial {who.trial})"
            if is_ours and who not in planned:
                raise Refusal(f"This arena has played {whose}, which the file now lacks. {place}")
            if not is_ours and (not earlier or (who.agent in plan.agents and who.task in plan.tasks)):
                raise Refusal(
                    f"{self._results.folder} holds {whose}, which is no part of an arena. Give a new --results."
                )
        played = {who.agent for who, _, is_ours in sessions if is_ours}
        if not played:
            return
        if changed := [name for name, amount in plan.limits.items() if earlier["limits"].get(name) != amount]:
            raise Refusal(
                f"This arena began with {changed[0]} = {earlier['limits'].get(changed[0])}. {place}"
            )
        if earlier["prompt"] != plan.prompt:
            raise Refusal(f"This arena began with another prompt. {place}")
        if (began := earlier.get("languages", ["device"])) != list(plan.languages):
            raise Refusal(f"This arena began with languages = {json.dumps(began)}. {place}")
        for name in played & plan.agents.keys():
            if earlier["agents"][name] != _digest(plan.agents[name]):
                raise Refusal(
                    f"The command or env of {name} has changed since it played. Give the new one a new name."
                )

    def require_same_device(self, device: DeviceInfo) -> None:
        """Raise `Refusal` if the arena began on another model of device."""
        with self._results.read() as db:
            first = next((row["run_id"] for row in read_matches(db).values() if row["run_id"]), None)
            session = find_session(db, first) if first else None
        if session and model_of(began := session.lock.device) != model_of(device):
            raise Refusal(
                f"This arena began on {began.name} (timer {began.timer}), and this is {device.name} (timer "
                f"{device.timer}). Resume it on the first, or give a new --results."
            )

    def enter(self, plan: ArenaPlan, locked: dict[str, str], refused: Sequence[str] = ()) -> None:
        """Save the plan's terms, add its matches, and revoke the tokens of earlier launches.

        `locked` has each task's folder in the store, and `refused` names those that could not be locked.
        """
        earlier = self.terms()
        terms: dict[str, Any] = {
            "limits": dict(plan.limits),
            "prompt": plan.prompt,
            "languages": list(plan.languages),
            "tasks": locked,
            "refused": list(refused),
            "agents": {name: _digest(agent) for name, agent in plan.agents.items()},
        }
        is_same = all(earlier.get(name) == terms[name] for name in ("limits", "prompt"))
        is_same = is_same and earlier.get("languages", ["device"]) == terms["languages"]
        kept = {
            who
            for who in matches_of(plan)
            if is_same and earlier["agents"].get(who.agent) == terms["agents"][who.agent]
        }
        # A match that opened no session is forgotten if its command or the terms have since changed.
        void = [who for who, row in self.outcomes().items() if not row["run_id"] and who not in kept]
        with self._results.write() as db:
            save_terms(db, terms)
            remove_matches(db, void)
            add_matches(db, matches_of(plan))
            revoke_trial_tokens(db)

    def outcomes(self) -> dict[Identity, dict[str, Any]]:
        """Return each match's row, with its outcome and its session's `run_id`."""
        with self._results.read() as db:
            return read_matches(db)

    def begin(self, who: Identity) -> None:
        """Record a launch of the match, giving a resumed session back the time for which it was stopped."""
        with self._results.write() as db:
            _catch_up(db, who, 0)
            begin_match(db, who)

    def still_running(self, who: Identity) -> None:
        """Record that the match is still being played, giving back the time of any long suspension."""
        with self._results.write() as db:
            _catch_up(db, who, ARENA_SILENCE_S)

    def end(self, who: Identity, outcome: MatchOutcome, detail: str, usage: dict[str, float]) -> None:
        """Record how the match ended, and the usage that the agent reported."""
        with self._results.write() as db:
            end_match(db, who, outcome, detail, usage)


def _catch_up(db: Transaction, who: Identity, longest_s: float) -> None:
    """Record that the arena is running, and give the open session back any gap of over `longest_s`."""
    now = time.time()
    last_seen = mark_running(db, who, now)
    if not last_seen or now - last_seen <= longest_s:
        return
    session = current_session(db, *dataclasses.astuple(who))
    if session and session.state == "open":
        minutes = round((now - max(last_seen, session.started_at)) / 60, 3)
        ledger_account(db, session.id).grant("wall_minutes", minutes)
        add_grant(db, session.id, INTERRUPTION, minutes)


def matches_of(plan: ArenaPlan) -> list[Identity]:
    """Return the plan's matches in playing order, with all agents side by side on each task and trial.

    That way they meet the same load, and an unfinished arena is still even.
    """
    trials = range(1, plan.repeats + 1)
    return [Identity(agent, task, trial) for trial in trials for task in plan.tasks for agent in plan.agents]


def _digest(agent: Contestant) -> str:
    """Hash an agent's command and environment.

    Variables that hold secrets are left out, as they may be renewed and must not be stored.
    """
    settings = sorted(item for item in agent.environment.items() if not _SECRET.search(item[0]))
    return hashlib.sha256(json.dumps([agent.command, settings]).encode()).hexdigest()
