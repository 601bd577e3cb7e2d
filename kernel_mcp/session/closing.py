"""Closing a session: wait for the work in flight, audit leaders until one passes, and seal the record."""

import contextlib
import logging
import time

from harness.model.errors import HarnessError, MachineError
from harness.referee import Referee
from harness.task.store import altered_task_files, load_locked_task
from kernel_mcp.evidence.authorship import remember_winner
from kernel_mcp.evidence.folder import RunFolder
from kernel_mcp.session.account import SessionAccount
from kernel_mcp.session.vendor_times import keep_promise
from kernel_mcp.store import sessions
from kernel_mcp.store.ranking import SessionState

_log = logging.getLogger(__name__)
AUDIT_TRIES = 3
"""After so many audits that the machine could not complete, the session fails and has no winner."""


def close(account: SessionAccount, referee: Referee) -> SessionState:
    """Complete a closing that has begun. Each verdict is stored as it comes, so a restart repeats none."""
    with account.results.locks.hold(f"{account.session}/closing"):
        state = _after_work_in_flight(account)
        if state.session.state != "closing":
            return state
        keep_promise(account.results, referee, account.session, state.session.lock)
        state = account.reconcile()
        if not state.leader or state.leader.audit:
            return _seal(account, referee)
        account.require_device(state.session.lock.device, referee.device)
        try:
            _audit(account, referee, state)
        except HarnessError as error:
            referee.warm_up()  # Raises if we are shutting down, which costs the session none of its tries.
            _log.warning("The audit of %s could not be completed: %s", account.session, error)
            failed = state.session.failed_audits + 1
            with account.results.write() as db:
                sessions.update_session(db, account.session, failed_audits=failed)
            if failed < AUDIT_TRIES:
                # Only our own messages are passed on: the task's may describe a holdout.
                cause = (
                    error if isinstance(error, MachineError) else "The task's reference failed on new values."
                )
                raise MachineError(
                    f"The audit could not be completed. {cause} Call finish to try again."
                ) from error
            reason = (
                f"the audit could not be completed in {failed} tries; {account.command('finish')} tries again"
            )
            return _seal(account, referee, termination="error", stop_reason=reason)
        return _seal(account, referee)


def _after_work_in_flight(account: SessionAccount) -> SessionState:
    while True:
        state = account.reconcile()
        with account.results.read() as db:
            if state.session.state != "closing" or not account.ledger(db).reservations():
                return sessions.read_session_state(db, account.session)
        time.sleep(0.05)


def _audit(account: SessionAccount, referee: Referee, state: SessionState) -> None:
    lock = state.session.lock
    if lock.file_hashes.keys() & altered_task_files(account.results.store, lock):
        raise MachineError(f"The locked task was altered: {account.command('verify')} names the files.")
    with referee.auditing(lock, account.session) as audit:
        while (leader := state.leader) and not leader.audit:
            with account.results.read() as db:
                source = sessions.read_candidate(db, account.session, leader.candidate).source
            follows_a_fault = any(row.audit and row.audit.fault for row in state.submissions)
            verdict = audit(referee.artifact(lock, source), follows_a_fault)
            with account.results.write() as db:
                sessions.record_audit(db, account.session, leader.iteration, verdict)
                state = sessions.read_session_state(db, account.session)


def _seal(account: SessionAccount, referee: Referee, **columns: str) -> SessionState:
    with account.results.write() as db:
        sessions.update_session(db, account.session, state="closed", ended_at=time.time(), **columns)
        state = sessions.read_session_state(db, account.session)
        referee.forget(sessions.proposed_sources(db, account.session))
        if state.leader:
            source = sessions.read_candidate(db, account.session, state.leader.candidate).source
            remember_winner(db, load_locked_task(account.results.store, state.session.lock), source)
    with contextlib.suppress(HarnessError):  # Publishing meets the same fault, and reports it.
        RunFolder(account.results, account.session).withdraw_report()
    return state
