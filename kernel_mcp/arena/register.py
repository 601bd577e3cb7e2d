"""An arena's state in the results database, from which it resumes. A match is one agent, task and trial."""

import dataclasses
import hashlib
import json
import re
import time
from typing import Any, Literal

from sqlite_utils import Database

from budgets.ledger import Account
from harness.device import DeviceInfo
from harness.workers.fleet import model_of
from kernel_mcp.arena.plan import Contestant, Plan
from kernel_mcp.errors import Refusal
from kernel_mcp.evidence import records
from kernel_mcp.evidence.database import Results
from kernel_mcp.identity import Identity
from kernel_mcp.session.grants import current_session

Outcome = Literal["finished", "abandoned", "timed_out", "failed", "never_connected", "our_fault"]
SCORED: tuple[Outcome, ...] = ("finished", "abandoned", "timed_out", "failed")
"""The others say nothing of the agent. They are left out of its score, and tried again on resuming."""
INTERRUPTION = "interruption_minutes"
"""A grant that gives back the wall time for which the arena was down. It is no extra budget."""
_SECRET = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|CREDENTIALS?)(_ID)?$", re.IGNORECASE)
_MATCH = "agent = ? and task = ? and trial = ?"


class Register:
    def __init__(self, results: Results) -> None:
        self._results = results

    def terms(self) -> dict[str, Any]:
        """What the arena began with. Empty if it has not."""
        with self._results.read() as db:
            row = db.execute("select terms from arena").fetchone()
        return dict(json.loads(row[0])) if row else {}

    def require_same_terms(self, plan: Plan) -> None:
        """Agents, tasks and repeats may be added. All else must stay, or some would get more than others."""
        earlier, place = self.terms(), f"Put it back, or give a new --results than {self._results.folder}."
        query = "select agent, task, trial, id, launches not null from sessions natural left join matches"
        with self._results.read() as db:
            sessions = [(Identity(*row[:3]), *row[3:]) for row in db.execute(query)]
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
        for name in played & plan.agents.keys():
            if earlier["agents"][name] != _digest(plan.agents[name]):
                raise Refusal(
                    f"The command or env of {name} has changed since it played. Give the new one a new name."
                )

    def require_same_device(self, device: DeviceInfo) -> None:
        with self._results.read() as db:
            first = db.execute("select id from sessions natural join matches").fetchone()
            session = records.find_session(db, first[0]) if first else None
        if session and model_of(began := session.lock.device) != model_of(device):
            raise Refusal(
                f"This arena began on {began.name} (timer {began.timer}), and this is {device.name} (timer "
                f"{device.timer}). Resume it on the first, or give a new --results."
            )

    def enter(self, plan: Plan, locked: dict[str, str]) -> None:
        """`locked` has each task's folder in the store."""
        earlier = self.terms()
        terms: dict[str, Any] = {
            "limits": dict(plan.limits),
            "prompt": plan.prompt,
            "tasks": locked,
            "agents": {name: _digest(agent) for name, agent in plan.agents.items()},
        }
        is_same = all(earlier.get(name) == terms[name] for name in ("limits", "prompt"))
        kept = {
            who
            for who in matches_of(plan)
            if is_same and earlier["agents"].get(who.agent) == terms["agents"][who.agent]
        }
        # A failure to open a session says nothing of another command, prompt or budget.
        void = [who for who, row in self.outcomes().items() if not row["run_id"] and who not in kept]
        with self._results.write() as db:
            db.execute("insert or replace into arena values (1, ?)", [json.dumps(terms)])
            db.conn.executemany(f"delete from matches where {_MATCH}", map(dataclasses.astuple, void))
            db.conn.executemany(
                "insert or ignore into matches (agent, task, trial, detail, launches) values (?, ?, ?, '', 0)",
                map(dataclasses.astuple, matches_of(plan)),
            )
            db.execute(
                "update tokens set revoked_at = ? where trial not null and revoked_at is null", [time.time()]
            )

    def outcomes(self) -> dict[Identity, dict[str, Any]]:
        query = (
            "select agent, task, trial, outcome, detail, launches, id as run_id"
            " from matches natural left join sessions order by matches.rowid"
        )
        with self._results.read() as db:
            return {Identity(row["agent"], row["task"], row["trial"]): row for row in db.query(query)}

    def begin(self, who: Identity) -> None:
        with self._results.write() as db:
            _catch_up(db, who, 0)
            changes = "outcome = null, detail = '', launches = launches + 1"
            db.execute(f"update matches set {changes} where {_MATCH}", dataclasses.astuple(who))

    def still_running(self, who: Identity) -> None:
        with self._results.write() as db:
            _catch_up(db, who, records.ARENA_SILENCE_S)

    def end(self, who: Identity, outcome: Outcome, detail: str, usage: dict[str, float]) -> None:
        with self._results.write() as db:
            db.execute(
                f"update matches set outcome = ?, detail = ?, usage = ? where {_MATCH}",
                [outcome, detail, json.dumps(usage), *dataclasses.astuple(who)],
            )


def _catch_up(db: Database, who: Identity, longest_s: float) -> None:
    """Notes that the arena is running, and gives back the time since it last did, if that is longer."""
    now, key = time.time(), dataclasses.astuple(who)
    (last_seen,) = db.execute(f"select running_at from matches where {_MATCH}", key).fetchone()
    session = current_session(db, *key) if last_seen and now - last_seen > longest_s else None
    if session and session.state == "open":
        minutes = round((now - max(last_seen, session.started_at)) / 60, 3)
        Account(db.conn, session.id).grant("wall_minutes", minutes)
        records.insert(
            db, "grants", session=session.id, at=now, name=INTERRUPTION, amount=minutes, reopened=False
        )
    db.execute(f"update matches set running_at = ? where {_MATCH}", [now, *key])


def matches_of(plan: Plan) -> list[Identity]:
    """With the agents side by side, so that they meet the same load, and an unfinished arena is still even."""
    trials = range(1, plan.repeats + 1)
    return [Identity(agent, task, trial) for trial in trials for task in plan.tasks for agent in plan.agents]


def _digest(agent: Contestant) -> str:
    """Without the variables that hold keys, which may be renewed and must not be stored."""
    settings = sorted(item for item in agent.environment.items() if not _SECRET.search(item[0]))
    return hashlib.sha256(json.dumps([agent.command, settings]).encode()).hexdigest()
