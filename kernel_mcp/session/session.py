"""One agent's work on one locked task. Each tool is a method that returns its reply."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from urllib.parse import unquote

from budgets.ledger import Reservation
from harness.common.text import decode_text
from harness.model.artifact import Language
from harness.model.errors import MachineError
from harness.model.locked_task import LockedTask
from harness.model.outcome import Depth, Outcome
from harness.model.sweep import Sweep
from harness.referee import Referee
from harness.sources import clean_source, language_of, read_variants
from harness.task.store import load_locked_task
from kernel_mcp.errors import Refusal
from kernel_mcp.evidence.documents import Document, budget_fields, history, timer_fields
from kernel_mcp.report.publisher import Publisher
from kernel_mcp.session import closing, faults
from kernel_mcp.session.account import SessionAccount, SubmissionNote
from kernel_mcp.session.edits import apply_edits
from kernel_mcp.session.languages import Languages
from kernel_mcp.session.replies import feedback, next_steps
from kernel_mcp.session.replies.abridging import abridge
from kernel_mcp.session.replies.brief import brief
from kernel_mcp.session.replies.fields import (
    REPEATED,
    build_fields,
    candidate_fields,
    final_fields,
    outcome_fields,
    progress,
    short_timer_fields,
    submission_fields,
)
from kernel_mcp.session.replies.headers import MOST_LISTED, header_fields, included_headers, locked_headers
from kernel_mcp.session.replies.starting_code import KernelDefinition, find_definitions, kernels_first
from kernel_mcp.session.replies.truncation import source_from, truncate
from kernel_mcp.session.workspace import CANDIDATE_SUFFIXES, Workspace
from kernel_mcp.store import sessions
from kernel_mcp.store.ranking import SessionState
from kernel_mcp.store.rows import Build, CandidateRow, hash_source
from kernel_mcp.store.run_record import RunRecord

_RESUMED_HISTORY_BYTES = 1600


class Session:
    """The tools of one session.

    It holds no state, so any number of threads and servers may share a session.
    """

    def __init__(
        self,
        account: SessionAccount,
        lock: LockedTask,
        referee: Referee,
        publisher: Publisher,
        workspace: Workspace,
        languages: Languages,
    ) -> None:
        self.id, self.account, self.lock = account.session, account, lock
        self._results, self._referee, self._publisher = account.results, referee, publisher
        self._workspace, self._languages = workspace, languages
        self.task = load_locked_task(account.results.store, lock)

    def brief(self) -> Document:
        return self._brief()[0]

    def resume(self) -> Document:
        """Return the reply of `start_session`: the brief, and any progress so far."""
        state = self._require_open()
        so_far = progress(state, room=_RESUMED_HISTORY_BYTES) if state.submissions else {}
        described, definitions = self._brief(MOST_LISTED)
        reply = self._whole_reply(
            state, "ok", abridge(described, self.id) | so_far, next_steps.after_start(state)
        )
        return kernels_first(reply | timer_fields(self.lock.device), definitions)

    def compile(
        self,
        source: str | None = None,
        base: str | None = None,
        edits: Sequence[tuple[str, str]] = (),
        path: str | None = None,
    ) -> Document:
        """Compile a source, an edited candidate or a workspace file. A source seen before costs nothing."""
        if sum(way is not None for way in (source, base, path)) != 1 or (base is None) == bool(edits):
            raise Refusal(
                "Give either source (the whole file), or base (a candidate such as c0) with edits, or path."
            )
        if base is not None:
            source = apply_edits(self.candidate(base).source, edits)
        text = clean_source(
            self._workspace.read(path or "", CANDIDATE_SUFFIXES) if source is None else source
        )
        self._require_open()
        digest, language = hash_source(text), language_of(text)
        with self._results.locks.hold(f"{self.id}/compile/{digest}"):
            with self._results.read() as db:
                candidate = sessions.find_candidate(db, self.id, "source_hash", digest)
            is_new = candidate is None
            refusal = self._languages.refusal(text) if is_new else None
            if is_new and not refusal:
                build, candidate = self._build(text, language)
        if refusal:
            return self._refuse_language({"language": language, "error": refusal})
        if candidate is None:
            step = (
                next_steps.AFTER_NO_TOOLCHAIN
                if language == "device"
                else next_steps.AFTER_UNSUPPORTED_HOST_CODE
            )
            return self._conclude(
                "unsupported", {"language": language, "error": build.diagnostics[0].message}, step
            )
        fields = {"candidate": candidate.name} | build_fields(candidate.build) | ({} if is_new else REPEATED)
        return self._conclude(candidate.build.status, fields, next_steps.after_compile(candidate))

    def validate(self, candidate: str, sanitize: bool = False) -> Document:
        return self._evaluate("validate", candidate, "sanitize" if sanitize else "validate")

    def time(self, candidate: str) -> Document:
        return self._evaluate("time", candidate, "time")

    def profile(self, candidate: str, case: int | None = None) -> Document:
        visible = {each.index: each for each in self.task.visible_cases}
        chosen = feedback.scored_case(self.task) if case is None else visible.get(case)
        if chosen is None:
            raise Refusal(f"There is no visible case {case}. Choose from {', '.join(map(str, visible))}.")
        row = self.candidate(candidate)
        if nothing_to_run := self._unless_built(row):
            return nothing_to_run
        with self._metered("profile") as (reservation, state):
            report = f"profiles/{reservation.id}.ncu-rep"
            artifact, file = self._referee.artifact(self.lock, row.source), self._results.store / report
            profiled = self._referee.profile(self.lock, artifact, chosen, state.seconds_left, file)
            with self._results.write() as db:
                outcome = self.account.settle(db, reservation, profiled.outcome)
                why_out = faults.record_result(db, self.id, row, "profile", outcome)
                if profiled.profile:
                    sessions.add_profile(
                        db, self.id, row.number, profiled.profile, report if file.exists() else None
                    )
        extra = feedback.profile_fields(profiled.profile, chosen) if profiled.profile else {}
        return self._tell("profile", row, outcome, extra | self._disqualified(why_out))

    def tune(self, candidate: str, values: Sequence[str]) -> Document:
        """Sweep a candidate's constants, and add the fastest variant as a candidate."""
        row = self.candidate(candidate)  # It need not compile: other values may.
        variants, winner, why_out = read_variants(row.source, values), None, None
        self._require_open()
        with self._metered("tune", amount=variants.count) as (reservation, state):
            # The starting kernel may be in any language, and a constant's value can change a source's.
            refusals = (self._languages.refusal(variants.source_with(values)) for values in variants)
            if refusal := next(filter(None, refusals), None):
                sweep = Sweep(tried=(), source=None, outcome=Outcome(status="unsupported", message=refusal))
            else:
                original = self._referee.artifact(self.lock, row.source) if row.build.status == "ok" else None
                sweep = self._referee.sweep(self.lock, original, variants, state.seconds_left)
            source = sweep.source if sweep.outcome.status == "ok" else None
            is_allowed = source and not self._languages.refusal(source)
            build = Build.of(self._referee.compile(self.task, source)) if source and is_allowed else None
            with self._results.write() as db:
                outcome = self.account.settle(db, reservation, sweep.outcome)
                reasons = faults.record_sweep(db, self.id, row, variants, sweep)
                if source and build:
                    winner = sessions.add_candidate(db, self.id, source, build)
                    why_out = faults.record_result(db, self.id, winner, "tune", outcome)
        out = self._disqualified(*reasons, why_out)
        if refusal:
            return self._refuse_language({"candidate": row.name, "error": refusal})
        if outcome.status in ("unstable", "unsupported"):  # Refunded, so it must reveal no results.
            return self._tell("tune", row, outcome, out)
        if winner is None:
            return self._tell("tune", row, outcome, feedback.sweep_fields(sweep) | out)
        fields = {"candidate": winner.name, **feedback.sweep_fields(sweep)}
        fields |= outcome_fields(outcome, self.task, self.lock, rival="original") | out
        step = next_steps.after_fault(winner) if why_out else next_steps.after_sweep(row, winner)
        return self._conclude("ok", fields, step)

    def submit(self, candidate: str, summary: str = "", hypothesis: str = "") -> Document:
        """Spend a submission on a candidate, or repeat the verdict that it already has."""
        row = self.candidate(candidate)
        with self._publishing(), self._results.locks.hold(f"{self.id}/submit/{row.number}"):
            state = self.account.reconcile()
            # Looked for even in a closed session: the reply to the last submission may have been lost.
            submission = state.submission_of(row.number)
            repeated = REPEATED if submission else {}
            if submission is None:
                self._require_open(state)
                note = SubmissionNote(row.number, summary, hypothesis)
                with self._metered("submissions", note) as (reservation, state):
                    outcome = self._rank(row, state)
                    with self._results.write() as db:
                        outcome = self.account.settle(db, reservation, outcome)
                state = self.account.reconcile()
                submission = state.submission_of(row.number)
                if submission is None:  # It was refunded.
                    return self._tell("submit", row, outcome)
        fields = submission_fields(submission, self.task, self.lock) | repeated
        return self._conclude(submission.outcome.status, fields, next_steps.after_submit(submission), state)

    def status(
        self, candidate: str | None = None, line: int = 1, column: int = 1, start: int = 1
    ) -> Document:
        """Show the session's progress, or one candidate's results and source."""
        state = self.account.reconcile()
        if candidate is None:
            return self._reply(state, "ok", progress(state, start), next_steps.after_status(state))
        row = self.candidate(candidate)
        with self._results.read() as db:
            latest = sessions.latest_results(db, self.id, row.number)
        if submission := state.submission_of(row.number):
            latest["submit"] = submission.outcome
        fields = candidate_fields(row, latest) | source_from(row.source, line, column)
        return self._reply(state, "ok", fields, next_steps.after_status(state))

    def finish(self, reason: str = "") -> Document:
        """Audit the leader and close the session."""
        # This comes first: if a limit is already spent, that is the true reason for closing.
        state = self.account.reconcile()
        if state.leader and not state.leader.audit:
            self.account.require_device(self.lock.device, self._referee.device)
        with self._results.write() as db:
            self.account.begin_closing(db, "agent_stop", reason or "the agent finished")
        state = self._close()
        fields = final_fields(state, self._results.folder)
        return self._reply(state, "ok", fields, next_steps.after_close(state))

    def pending(self, next_step: str) -> Document:
        """Return the reply for a call that is still running."""
        return self._reply(self.account.reconcile(), "pending", {}, next_step)

    def budget(self) -> Document:
        return budget_fields(self.account.reconcile().usage)

    def document(self, name: str) -> object:
        """Return one of the session's resources: `brief`, `history`, the best kernel, the heatmap or a header."""
        if name.startswith("headers/"):
            headers, wanted = locked_headers(self.task, self.lock), unquote(name.removeprefix("headers/"))
            if wanted not in headers:
                raise Refusal(f"There is no header {wanted[:100]!r}. The brief lists the task's headers.")
            return decode_text(headers[wanted].read_bytes())
        if name == "brief":
            return self.brief() | timer_fields(self.lock.device)
        if name == "heatmap.png":
            return self._publisher.illustrate(self.id)
        with self._results.read() as db:
            record = RunRecord.read(db, self.id)
        if name == "history":
            return history(record, self.task)
        if record.best is None:
            raise Refusal(f"There is no {name}: this task has no starting kernel, and nothing leads yet.")
        if name != record.best_file:
            raise Refusal(
                f"There is no {name}, as the leader is in another language. Read {record.best_file}."
            )
        return record.best.source

    def candidate(self, name: str) -> CandidateRow:
        """Return the candidate with a name such as `c1`, or refuse and list those that there are."""
        match = re.fullmatch(r"c?([0-9]{1,9})", name.strip().lower())
        with self._results.read() as db:
            if match and (row := sessions.find_candidate(db, self.id, "number", int(match[1]))):
                return row
            first, last = int(not self.task.initial), sessions.last_candidate(db, self.id)
        known = "none" if last < first else f"c{first}{f' to c{last}' if last > first else ''}"
        raise Refusal(
            f"There is no candidate {name[:40]!r} in {self.id}, which has {known}. "
            "Use the name that compile returned."
        )

    def _brief(self, most_headers: int | None = None) -> tuple[Document, list[KernelDefinition]]:
        """Return the brief, and the definitions of the kernels that it names."""
        start, headers = (
            self.candidate("c0") if self.task.initial else None,
            locked_headers(self.task, self.lock),
        )
        included = included_headers(start.source, headers) if start else {}
        definitions = find_definitions(start.source, start.build.kernels, included) if start else []
        described = brief(
            self.task, self.lock, start.source if start else None, self._languages.allowed, definitions
        )
        return described | header_fields(headers, included, self.id, most_headers), definitions

    def _build(self, source: str, language: Language) -> tuple[Build, CandidateRow | None]:
        """Compile a new source, record any host code in it, and charge for both. What is `unsupported` is not kept."""
        with self.account.reserved("compile") as reservation, contextlib.ExitStack() as turn:
            compiled = self._referee.compile(self.task, source)
            if compiled.artifact and compiled.artifact.host:
                turn.enter_context(self._turn(reservation))
                compiled = self._referee.rehearse(self.lock, compiled)
            build = Build.of(compiled, language)
            with self._results.write() as db:
                ledger, is_kept = self.account.ledger(db), build.status != "unsupported"
                if compiled.busy_s:
                    ledger.spend_seconds(reservation, compiled.busy_s)
                ledger.settle(reservation, refund=not is_kept)
                return build, sessions.add_candidate(db, self.id, source, build) if is_kept else None

    def _refuse_language(self, fields: Document) -> Document:
        return self._conclude(
            "unsupported", fields, next_steps.after_refused_language(self._languages.allowed)
        )

    def _evaluate(self, tool: str, candidate: str, depth: Depth) -> Document:
        row = self.candidate(candidate)
        if nothing_to_run := self._unless_built(row):
            return nothing_to_run
        with self._metered(tool) as (reservation, state):
            artifact = self._referee.artifact(self.lock, row.source)
            outcome = self._referee.evaluate(self.lock, artifact, depth, None, state.seconds_left)
            with self._results.write() as db:
                outcome = self.account.settle(db, reservation, outcome)
                why_out = faults.record_result(db, self.id, row, tool, outcome)
        return self._tell(tool, row, outcome, self._disqualified(why_out))

    def _disqualified(self, *reasons: str | None) -> Document:
        """Return any reasons as a reply's field, and write the run's files again, as the leader may have changed."""
        if not any(reasons):
            return {}
        self._publisher.now(self.id)
        return {"disqualified": " ".join(filter(None, reasons))}

    def _unless_built(self, row: CandidateRow) -> Document | None:
        """Return an uncharged reply if the candidate did not compile, and None if it did."""
        self._require_open()
        if row.build.status == "ok":
            return None
        fields = {"candidate": row.name} | build_fields(row.build)
        return self._conclude(row.build.status, fields, next_steps.after_compile(row))

    @contextlib.contextmanager
    def _metered(
        self, limit: str, note: SubmissionNote | None = None, amount: int = 1
    ) -> Iterator[tuple[Reservation, SessionState]]:
        """Reserve a call's budget and wait for the session's turn on the device."""
        with self.account.reserved(limit, note, amount) as reservation, self._turn(reservation) as state:
            yield reservation, state

    @contextlib.contextmanager
    def _turn(self, reservation: Reservation) -> Iterator[SessionState]:
        """Wait for the session's turn on the device, and refund and refuse the call if no device time is left.

        One job runs at a time, so the state that this yields has the true leader and device seconds.
        """
        with self._results.locks.hold(f"{self.id}/turn"):
            state = self.account.reconcile()
            if not state.seconds_left:
                with self._results.write() as db:
                    self.account.ledger(db).settle(reservation, refund=True)
                raise self.account.closed_refusal(state)
            yield state

    @contextlib.contextmanager
    def _publishing(self) -> Iterator[None]:
        """Write the run's files on leaving, so that best.cu and the history are current when the reply goes.

        That holds for an error too, as a submission may have been charged and recorded before it.
        """
        try:
            yield
        finally:
            self._publisher.now(self.id)

    def _rank(self, row: CandidateRow, state: SessionState) -> Outcome:
        """Measure a candidate beside the leader. A leader that fails there is disqualified, and the next tried."""
        if row.build.status != "ok":
            return Outcome.of_failed_build(row.build.status, row.build.diagnostics)
        with self._results.read() as db:
            if fault := faults.known_fault(db, self.id, row):
                return fault
        artifact, busy_s = self._referee.artifact(self.lock, row.source), 0.0
        leader, allowance_s = state.leader, state.seconds_left
        while True:
            source = self.candidate(f"c{leader.candidate}").source if leader else None
            rival = self._referee.artifact(self.lock, source) if source else None
            outcome = self._referee.evaluate(self.lock, artifact, "submit", rival, allowance_s - busy_s)
            busy_s += outcome.busy_s
            if not (leader and outcome.leader_failed):
                return outcome.model_copy(update={"busy_s": busy_s})
            with self._results.write() as db:
                faults.disqualify(
                    db, self.id, leader.iteration, f"It failed a check when run beside {row.name}."
                )
                leader = sessions.read_session_state(db, self.id).leader

    def _require_open(self, state: SessionState | None = None) -> SessionState:
        """Refuse unless the session is open on this server's device. A closing that has begun is completed."""
        state = state or self.account.reconcile()
        if state.session.state == "closing":
            with contextlib.suppress(MachineError):
                state = self._close()
        if state.session.state != "open":
            raise self.account.closed_refusal(state)
        self.account.require_device(self.lock.device, self._referee.device)
        return state

    def _close(self) -> SessionState:
        self._publisher.warm_up()  # The client may leave at once, and the last heatmap has to be drawn by then.
        with self._publishing():
            return closing.close(self.account, self._referee)

    def _tell(
        self, tool: str, row: CandidateRow, outcome: Outcome, extra: Document | None = None
    ) -> Document:
        fields = {"candidate": row.name} | outcome_fields(outcome, self.task, self.lock) | (extra or {})
        is_out = "disqualified" in fields and outcome.status == "ok"
        step = next_steps.after_fault(row) if is_out else next_steps.after_outcome(tool, row, outcome)
        return self._conclude(outcome.status, fields, step)

    def _conclude(
        self, status: str, fields: Document, next_step: str, state: SessionState | None = None
    ) -> Document:
        """Reply to a call, first closing the session if the call spent the last of a limit."""
        state = state or self.account.reconcile()
        if state.session.state == "closing":
            try:
                state = self._close()
            except MachineError as error:  # The call's own result stands.
                next_step = str(error)
        if state.session.state == "closed":
            fields = fields | {"final": final_fields(state, self._results.folder)}
            next_step = next_steps.after_close(state)
        return self._reply(state, status, fields, next_step)

    def _reply(self, state: SessionState, status: str, fields: Document, next_step: str) -> Document:
        return truncate(self._whole_reply(state, status, fields, next_step))

    def _whole_reply(self, state: SessionState, status: str, fields: Document, next_step: str) -> Document:
        closing_fields = {
            **short_timer_fields(self.lock.device),
            "budget": budget_fields(state.usage),
            "next": next_step,
        }
        return {"status": status, "session": self.id, **fields, **closing_fields}
