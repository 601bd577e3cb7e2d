"""An arena's state in the results database, from which it resumes. A match is one agent, task and trial."""

import dataclasses
import hashlib
import json
import time
from typing import Any, Literal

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
        with self._results.read() as db:
            played = {row[0] for row in db.execute("select agent from matches natural join sessions")}
            query = "select agent, task, id from sessions natural left join matches where launches is null"
            foreign = [row for row in db.execute(query) if row[0] in plan.agents and row[1] in plan.tasks]
        if foreign:
            agent, task, run = foreign[0]
            raise Refusal(
                f"{agent} has worked on {task} here already, in {run}. Give the arena a new --results."
            )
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
                    f"The command of {name} has changed since it played. Give the new one a new name."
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
        terms = {
            "limits": dict(plan.limits),
            "prompt": plan.prompt,
            "tasks": earlier.get("tasks", {}) | locked,
            "agents": earlier.get("agents", {})
            | {name: _digest(agent) for name, agent in plan.agents.items()},
        }
        with self._results.write() as db:
            db.execute("insert or replace into arena values (1, ?)", [json.dumps(terms)])
            rows = [dataclasses.astuple(who) for who in matches_of(plan)]
            db.conn.executemany("insert or ignore into matches values (?, ?, ?, null, '', 0, null)", rows)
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
        now, key = time.time(), dataclasses.astuple(who)
        with self._results.write() as db:
            (last_seen,) = db.execute(f"select running_at from matches where {_MATCH}", key).fetchone()
            session = current_session(db, *key)
            if session and session.state == "open" and last_seen:
                minutes = round((now - max(last_seen, session.started_at)) / 60, 3)
                Account(db.conn, session.id).grant("wall_minutes", minutes)
                records.insert(
                    db,
                    "grants",
                    session=session.id,
                    at=now,
                    name=INTERRUPTION,
                    amount=minutes,
                    reopened=False,
                )
            changes = "outcome = null, detail = '', launches = launches + 1, running_at = ?"
            db.execute(f"update matches set {changes} where {_MATCH}", [now, *key])

    def still_running(self, who: Identity) -> None:
        with self._results.write() as db:
            db.execute(
                f"update matches set running_at = ? where {_MATCH}", [time.time(), *dataclasses.astuple(who)]
            )

    def end(self, who: Identity, outcome: Outcome, detail: str) -> None:
        with self._results.write() as db:
            db.execute(
                f"update matches set outcome = ?, detail = ? where {_MATCH}",
                [outcome, detail, *dataclasses.astuple(who)],
            )


def matches_of(plan: Plan) -> list[Identity]:
    """With the agents side by side, so that they meet the same load, and an unfinished arena is still even."""
    trials = range(1, plan.repeats + 1)
    return [Identity(agent, task, trial) for trial in trials for task in plan.tasks for agent in plan.agents]


def _digest(agent: Contestant) -> str:
    """Its variables are left out: they hold keys, which may be renewed and must not be stored."""
    return hashlib.sha256(json.dumps(agent.command).encode()).hexdigest()
