"""The operator's ways of giving an agent more. No tool leads here, and the evidence shows each use."""

import time

from sqlite_utils import Database

from budgets.limits import CLOSING, Limits
from kernel_mcp.errors import Refusal
from kernel_mcp.evidence import records
from kernel_mcp.evidence.database import Results
from kernel_mcp.evidence.records import SessionRow
from kernel_mcp.session.books import Books

NEW_TRIAL = "trial"


def current_trial(db: Database, agent: str, task: str) -> int:
    query = (
        "select coalesce(max(trial + exists(select 1 from grants where session = id and name = ?)), 1)"
        " from sessions where agent = ? and task = ?"
    )
    return int(db.execute(query, [NEW_TRIAL, agent, task]).fetchone()[0])


def current_session(db: Database, agent: str, task: str, trial: int | None = None) -> SessionRow | None:
    query = "select id from sessions where agent = ? and task = ? and trial = ?"
    found = db.execute(query, [agent, task, trial or current_trial(db, agent, task)]).fetchone()
    return records.find_session(db, found[0]) if found else None


def open_next_trial(results: Results, agent: str, task: str) -> int:
    """Makes the agent's next `start_session` a new session, unless it would be one anyway."""
    with results.write() as db:
        if used := current_session(db, agent, task):
            records.insert(
                db, "grants", session=used.id, at=time.time(), name=NEW_TRIAL, amount=1, reopened=False
            )
        return current_trial(db, agent, task)


def retry_failed_audit(books: Books) -> None:
    """Lets a session that failed for want of a working machine be closed properly."""
    with books.results.write() as db:
        if records.read_story(db, books.session).session.termination == "error":
            reason = "the operator ran the audit again"
            records.update_session(
                db,
                books.session,
                state="closing",
                termination="agent_stop",
                stop_reason=reason,
                failed_audits=0,
            )


def add_budget(books: Books, amounts: Limits) -> bool:
    """Adds to a session's limits, and reopens it if it had closed. Returns whether it had."""
    books.story()
    with books.results.holds.hold(f"{books.session}/closing"), books.results.write() as db:
        story, account = records.read_story(db, books.session), books.account(db)
        session, reopened = story.session, story.session.state != "open"
        if current_trial(db, session.agent, session.task) != session.trial:
            raise Refusal(
                f"{session.agent} has moved on from {session.id} to a later trial. Grant to that one."
            )
        for name, amount in amounts.items():
            if amount is None or story.usage[name].limit is None:
                raise Refusal(f"Cannot add to {name}: give a number, for a limit that {session.id} has.")
            account.grant(name, amount)
            records.insert(
                db, "grants", session=session.id, at=time.time(), name=name, amount=amount, reopened=reopened
            )
        if reopened:
            usage = account.usage((time.time() - session.started_at) / 60)
            if spent := [name for name in CLOSING if not usage[name].remaining]:
                raise Refusal(f"{session.id} would close again at once. Add --limit {spent[0]}=N as well.")
            records.update_session(
                db,
                session.id,
                state="open",
                ended_at=None,
                termination=None,
                stop_reason=None,
                failed_audits=0,
            )
    return reopened
