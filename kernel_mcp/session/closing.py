"""Closing a session: wait for the work in flight, audit leaders until one passes, and seal the record."""

import contextlib
import logging
import time

from harness.errors import HarnessError, MachineError
from harness.referee import Referee, altered_task_files, locked_task
from kernel_mcp.evidence import records
from kernel_mcp.evidence.authorship import remember_winner
from kernel_mcp.evidence.folder import RunFolder
from kernel_mcp.evidence.records import Story
from kernel_mcp.session.books import Books

_log = logging.getLogger(__name__)
AUDIT_TRIES = 3
"""After so many audits that the machine could not complete, the session fails and has no winner."""


def close(books: Books, referee: Referee) -> Story:
    """Completes a closing that has begun. Each verdict is stored as it comes, so a restart repeats none."""
    with books.results.holds.hold(f"{books.session}/closing"):
        story = _after_work_in_flight(books)
        if story.session.state != "closing":
            return story
        if not story.leader or story.leader.audit:
            return _seal(books)
        books.require_device(story.session.lock.device, referee.device)
        try:
            _audit(books, referee, story)
        except HarnessError as error:
            _log.warning("The audit of %s could not be completed: %s", books.session, error)
            failed = story.session.failed_audits + 1
            with books.results.write() as db:
                records.update_session(db, books.session, failed_audits=failed)
            if failed < AUDIT_TRIES:
                # Only our own messages are passed on: the task's may describe a holdout.
                cause = (
                    error if isinstance(error, MachineError) else "The task's reference failed on new values."
                )
                raise MachineError(
                    f"The audit could not be completed. {cause} Call finish to try again."
                ) from error
            reason = (
                f"the audit could not be completed in {failed} tries; {books.command('finish')} tries again"
            )
            return _seal(books, termination="error", stop_reason=reason)
        return _seal(books)


def _after_work_in_flight(books: Books) -> Story:
    while True:
        story = books.story()
        with books.results.read() as db:
            if story.session.state != "closing" or not books.account(db).reservations():
                return records.read_story(db, books.session)
        time.sleep(0.05)


def _audit(books: Books, referee: Referee, story: Story) -> None:
    lock = story.session.lock
    if lock.file_hashes.keys() & altered_task_files(books.results.store, lock):
        raise MachineError(f"The locked task was altered: {books.command('verify')} names the files.")
    with referee.auditing(lock, books.session) as audit:
        while (leader := story.leader) and not leader.audit:
            with books.results.read() as db:
                source = records.read_candidate(db, books.session, leader.candidate).source
            verdict = audit(referee.artifact(lock, source))
            with books.results.write() as db:
                records.record_audit(db, books.session, leader.iteration, verdict)
                story = records.read_story(db, books.session)


def _seal(books: Books, **columns: str) -> Story:
    with books.results.write() as db:
        records.update_session(db, books.session, state="closed", ended_at=time.time(), **columns)
        story = records.read_story(db, books.session)
        if story.leader:
            source = records.read_candidate(db, books.session, story.leader.candidate).source
            remember_winner(db, locked_task(books.results.store, story.session.lock), source)
    with contextlib.suppress(HarnessError):  # Publishing meets the same fault, and reports it.
        RunFolder(books.results, books.session).withdraw_report()
    return story
