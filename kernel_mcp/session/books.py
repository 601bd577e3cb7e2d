"""A session's state in the record: what it may still do, and the charging of each call."""

import contextlib
import json
import secrets
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from sqlite_utils import Database

from budgets.ledger import FORGIVEN_FAULTS, Account, Exhausted, Reservation
from harness.device import DeviceInfo
from harness.errors import MachineError
from harness.outcome import Outcome
from kernel_mcp.errors import Refusal
from kernel_mcp.evidence import records
from kernel_mcp.evidence.database import Results
from kernel_mcp.evidence.records import Story, Termination

NO_VERDICT = "No verdict was reached."
_NOT_REFUNDED = f"It was charged: the server's faults are refunded {FORGIVEN_FAULTS} times a session."


@dataclass(frozen=True)
class Entry:
    """What a submission will be recorded with. It rides on the reservation, to outlive a crash."""

    candidate: int
    summary: str
    hypothesis: str


class Books:
    def __init__(self, results: Results, session: str) -> None:
        self.results, self.session = results, session

    def account(self, db: Database) -> Account:
        return Account(db.conn, self.session)

    def command(self, name: str, options: str = "") -> str:
        """A command line about this session, for the person to run."""
        words = ["kernel-mcp", name, shlex.quote(str(self.results.folder / self.session)), options]
        return f"`{' '.join(words).strip()}`"

    def story(self) -> Story:
        """The present state, once any crash is settled and any spent limit has begun the closing."""
        with self.results.read() as db:
            story = records.read_story(db, self.session)
            if not self.account(db).orphans(self.results.holds) and not self._spent_limit(db, story):
                return story
        with self.results.write() as db:
            self._reconcile(db)
            return records.read_story(db, self.session)

    def begin_closing(self, db: Database, termination: Termination, reason: str) -> None:
        if records.read_story(db, self.session).session.state == "open":
            records.update_session(
                db, self.session, state="closing", termination=termination, stop_reason=reason
            )

    def closed_refusal(self, story: Story) -> Refusal:
        used = story.usage["submissions"]
        why = (
            "the agent finished it"
            if story.session.termination == "agent_stop"
            else story.session.stop_reason
        )
        return Refusal(
            f"Session {self.session} is closed ({why}; {used.used:g} of {used.limit:g} submissions used). "
            f"Call finish for its result. Only the operator can give more, with "
            f"{self.command('grant', '--submissions N')} or, to start afresh, the same with --new-trial."
        )

    def require_device(self, locked: DeviceInfo, ours: DeviceInfo) -> None:
        if (locked.name, locked.timer) != (ours.name, ours.timer):
            raise Refusal(
                f"Session {self.session} is measured on {locked.name} (timer {locked.timer}), but this server has "
                f"{ours.name} (timer {ours.timer}), and their times cannot be compared. The operator can serve "
                f"it on that device, or start afresh with {self.command('grant', '--new-trial')}."
            )

    @contextlib.contextmanager
    def reserved(self, limit: str, entry: Entry | None = None, amount: int = 1) -> Iterator[Reservation]:
        """The body settles the reservation; if it raises instead, the fault is the server's."""
        reservation = Reservation(
            secrets.token_hex(8), limit, json.dumps(vars(entry)) if entry else "", amount
        )
        with self.results.holds.hold(reservation.id):
            with self.results.write() as db:
                self._reconcile(db)
                story = records.read_story(db, self.session)
                refusal = (
                    self._reserve(db, reservation)
                    if story.session.state == "open"
                    else self.closed_refusal(story)
                )
            if refusal:  # Raised out here, so that what was reconciled is committed.
                raise refusal
            try:
                yield reservation
            except MachineError as error:
                with self.results.write() as db:
                    remark = self.settle_fault(db, [reservation], str(error))
                raise MachineError(f"{error} {remark}") from error

    def settle(self, db: Database, reservation: Reservation, outcome: Outcome) -> Outcome:
        """Charges or refunds by the outcome, records a charged submission, and returns what to tell."""
        account = self.account(db)
        account.spend_seconds(reservation, outcome.busy_s)
        if outcome.status == "unstable":
            remark = self.settle_fault(db, [reservation], outcome.message)
            return outcome.model_copy(update={"message": f"{outcome.message} {remark}"})
        account.settle(reservation, refund=outcome.status == "unsupported")
        if reservation.note and outcome.status != "unsupported":
            records.add_submission(db, self.session, outcome, **json.loads(reservation.note))
        return outcome

    def settle_fault(self, db: Database, reservations: list[Reservation], cause: str) -> str:
        """One fault, however many calls it spoiled. Returns a sentence on what became of the charge."""
        account = self.account(db)
        is_forgiven = account.forgive(cause)
        for reservation in reservations:
            account.settle(reservation, refund=is_forgiven)
            if reservation.note and not is_forgiven:  # Every charged submission has its line in the evidence.
                outcome = Outcome(status="runtime_error", message=f"{NO_VERDICT} {cause} {_NOT_REFUNDED}")
                records.add_submission(db, self.session, outcome, **json.loads(reservation.note))
        return "Nothing was charged: try again." if is_forgiven else _NOT_REFUNDED

    def _reserve(self, db: Database, reservation: Reservation) -> Refusal | None:
        try:
            self.account(db).reserve(reservation)
        except Exhausted as spent:
            others = "Ask for less." if spent.usage.remaining else "The other tools still work."
            if spent.name == "submissions":
                others = "Call finish for the result."
            grant = self.command("grant", f"--limit {spent.name}=N")
            return Refusal(f"{spent} {others} Only the operator can give more, with {grant}.")
        return None

    def _reconcile(self, db: Database) -> None:
        if orphans := self.account(db).orphans(self.results.holds):
            self.settle_fault(db, orphans, "The server stopped, or could not write, before the call ended.")
        if limit := self._spent_limit(db, records.read_story(db, self.session)):
            termination: Termination = "iteration_limit" if limit == "submissions" else "budget_exhausted"
            self.begin_closing(db, termination, f"the {limit} budget is spent")

    def _spent_limit(self, db: Database, story: Story) -> str | None:
        is_open = story.session.state == "open"
        return self.account(db).closing_limit(story.usage["wall_minutes"].used) if is_open else None
