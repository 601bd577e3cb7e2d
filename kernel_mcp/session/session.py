"""One agent's work on one locked task. Each tool is a method that returns its reply."""

import contextlib
import re
from collections.abc import Iterator, Sequence

from budgets.ledger import Reservation
from harness.audit import Audit
from harness.compile import clean_source
from harness.errors import MachineError
from harness.evaluate import Depth
from harness.lock import Lock
from harness.outcome import Check, Outcome
from harness.referee import Referee, locked_task
from harness.tune.sweep import Sweeper
from harness.tune.variants import read_variants
from kernel_mcp.errors import Refusal
from kernel_mcp.evidence import records
from kernel_mcp.evidence.documents import Document, Dossier, budget_fields, history, timer_fields
from kernel_mcp.evidence.publisher import Publisher
from kernel_mcp.evidence.records import Build, CandidateRow, Story, SubmissionRow
from kernel_mcp.session import closing, feedback, replies
from kernel_mcp.session.books import Books, Entry
from kernel_mcp.session.brief import brief
from kernel_mcp.session.edits import apply_edits
from kernel_mcp.session.fitting import fit, source_from
from kernel_mcp.session.workspace import Workspace


class Session:
    """Holds no state of its own: any number of threads and servers may act on one session."""

    def __init__(
        self, books: Books, lock: Lock, referee: Referee, publisher: Publisher, workspace: Workspace
    ) -> None:
        self.id, self.books, self.lock = books.session, books, lock
        self._results, self._referee, self._publisher = books.results, referee, publisher
        self._workspace = workspace
        self.task = locked_task(books.results.store, lock)

    def brief(self) -> Document:
        return brief(self.task, self.lock, self.candidate("c0").source if self.task.initial else None)

    def resume(self) -> Document:
        self._require_open()
        story = self.books.story()
        progress = replies.progress(story) if story.submissions else {}
        return self._reply(story, "ok", self.brief() | progress, replies.after_start(story))

    def compile(
        self,
        source: str | None = None,
        base: str | None = None,
        edits: Sequence[tuple[str, str]] = (),
        path: str | None = None,
    ) -> Document:
        if sum(way is not None for way in (source, base, path)) != 1 or (base is None) == bool(edits):
            raise Refusal(
                "Give either source (the whole file), or base (a candidate such as c0) with edits, or path."
            )
        if base is not None:
            source = apply_edits(self.candidate(base).source, edits)
        text = clean_source(self._workspace.read(path or "") if source is None else source)
        self._require_open()
        digest = records.hash_source(text)
        with self._results.holds.hold(f"{self.id}/compile/{digest}"):
            with self._results.read() as db:
                candidate = records.find_candidate(db, self.id, "source_hash", digest)
            is_new = candidate is None
            if candidate is None:
                with self.books.reserved("compile") as reservation:
                    build = Build.of(self._referee.compile(self.task, text))
                    with self._results.write() as db:
                        self.books.account(db).settle(reservation, refund=build.status == "unsupported")
                        if build.status != "unsupported":
                            candidate = records.add_candidate(db, self.id, text, build)
        if candidate is None:
            return self._conclude(
                "unsupported", {"error": build.diagnostics[0].message}, replies.AFTER_NO_TOOLCHAIN
            )
        fields = (
            {"candidate": candidate.name}
            | replies.build_fields(candidate.build)
            | ({} if is_new else replies.REPEATED)
        )
        return self._conclude(candidate.build.status, fields, replies.after_compile(candidate))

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
        with self._metered("profile") as (reservation, allowance_s):
            report = f"profiles/{reservation.id}.ncu-rep"
            artifact, file = self._referee.artifact(self.lock, row.source), self._results.store / report
            profiled = self._referee.profile(self.lock, artifact, chosen, allowance_s, file)
            with self._results.write() as db:
                outcome = self.books.settle(db, reservation, profiled.outcome)
                records.add_result(db, self.id, row.number, "profile", outcome)
                if profiled.profile:
                    records.add_profile(
                        db, self.id, row.number, profiled.profile, report if file.exists() else None
                    )
        extra = feedback.profile_fields(profiled.profile, chosen) if profiled.profile else {}
        return self._tell("profile", row, outcome, extra)

    def tune(self, candidate: str, values: Sequence[str]) -> Document:
        row = self.candidate(candidate)  # It need not compile: other values may.
        variants, winner = read_variants(row.source, values), None
        self._require_open()
        with self._metered("tune", amount=variants.count) as (reservation, allowance_s):
            original = self._referee.artifact(self.lock, row.source) if row.build.status == "ok" else None
            sweep = Sweeper(self._referee, self.lock, allowance_s).sweep(original, variants)
            source = sweep.source if sweep.outcome.status == "ok" else None
            build = Build.of(self._referee.compile(self.task, source)) if source else None
            with self._results.write() as db:
                outcome = self.books.settle(db, reservation, sweep.outcome)
                if source and build:
                    winner = records.add_candidate(db, self.id, source, build)
                    records.add_result(db, self.id, winner.number, "tune", outcome)
        if outcome.status in ("unstable", "unsupported"):  # Refunded, so it must teach nothing.
            return self._tell("tune", row, outcome)
        if winner is None:
            return self._tell("tune", row, outcome, feedback.sweep_fields(sweep))
        fields = {"candidate": winner.name, **feedback.sweep_fields(sweep)}
        fields |= replies.outcome_fields(outcome, self.task, self.lock, rival="original")
        return self._conclude("ok", fields, feedback.after_sweep(row, winner))

    def submit(self, candidate: str, summary: str = "", hypothesis: str = "") -> Document:
        row = self.candidate(candidate)
        with self._results.holds.hold(f"{self.id}/submit/{row.number}"):
            # Looked for even in a closed session: the reply to the last submission may have been lost.
            submission = self._submission_of(row)
            repeated = replies.REPEATED if submission else {}
            if submission is None:
                self._require_open()
                entry = Entry(row.number, summary, hypothesis)
                with self._metered("submissions", entry) as (reservation, allowance_s):
                    outcome = self._rank(row, allowance_s)
                    with self._results.write() as db:
                        outcome = self.books.settle(db, reservation, outcome)
                self._publisher.soon(self.id)
                submission = self._submission_of(row)
                if submission is None:
                    return self._tell("submit", row, outcome)
        fields = replies.submission_fields(submission, self.task, self.lock) | repeated
        return self._conclude(submission.outcome.status, fields, replies.after_submit(submission))

    def status(self, candidate: str | None = None, line: int = 1, column: int = 1) -> Document:
        story = self.books.story()
        if candidate is None:
            return self._reply(story, "ok", replies.progress(story), replies.after_status(story))
        row = self.candidate(candidate)
        with self._results.read() as db:
            latest = records.latest_results(db, self.id, row.number)
        if submission := self._submission_of(row):
            latest["submit"] = submission.outcome
        fields = replies.candidate_fields(row, latest) | source_from(row.source, line, column)
        return self._reply(story, "ok", fields, replies.after_status(story))

    def finish(self, reason: str = "") -> Document:
        story = self.books.story()  # This comes first: a limit that is already spent is the true reason.
        if story.leader and not story.leader.audit:
            self.books.require_device(self.lock.device, self._referee.device)
        with self._results.write() as db:
            self.books.begin_closing(db, "agent_stop", reason or "the agent finished")
        story = self._close()
        return self._reply(
            story, "ok", replies.final_fields(story, self._results.folder), replies.AFTER_CLOSE
        )

    def pending(self, next_step: str) -> Document:
        return self._reply(self.books.story(), "pending", {}, next_step)

    def budget(self) -> Document:
        return budget_fields(self.books.story().usage)

    def document(self, name: str) -> object:
        """One of the session's resources: `brief`, `history`, `best.cu` or `heatmap.png`."""
        if name == "brief":
            return self.brief() | timer_fields(self.lock.device)
        if name == "heatmap.png":
            return self._publisher.illustrate(self.id)
        with self._results.read() as db:
            dossier = Dossier.read(db, self.id)
        if name == "history":
            return history(dossier, self.task)
        if dossier.best is None:
            raise Refusal("There is no best.cu: this task has no starting kernel, and nothing leads yet.")
        return dossier.best.source

    def candidate(self, name: str) -> CandidateRow:
        match = re.fullmatch(r"c?([0-9]{1,9})", name.strip().lower())
        with self._results.read() as db:
            if match and (row := records.find_candidate(db, self.id, "number", int(match[1]))):
                return row
            first, last = int(not self.task.initial), records.last_candidate(db, self.id)
        known = "none" if last < first else f"c{first}{f' to c{last}' if last > first else ''}"
        raise Refusal(
            f"There is no candidate {name[:40]!r} in {self.id}, which has {known}. "
            "Use the name that compile returned."
        )

    def _evaluate(self, tool: str, candidate: str, depth: Depth) -> Document:
        row = self.candidate(candidate)
        if nothing_to_run := self._unless_built(row):
            return nothing_to_run
        with self._metered(tool) as (reservation, allowance_s):
            artifact = self._referee.artifact(self.lock, row.source)
            outcome = self._referee.evaluate(self.lock, artifact, depth, None, allowance_s)
            with self._results.write() as db:
                outcome = self.books.settle(db, reservation, outcome)
                records.add_result(db, self.id, row.number, tool, outcome)
        return self._tell(tool, row, outcome)

    def _unless_built(self, row: CandidateRow) -> Document | None:
        """The uncharged reply about a candidate that did not compile."""
        self._require_open()
        if row.build.status == "ok":
            return None
        fields = {"candidate": row.name} | replies.build_fields(row.build)
        return self._conclude(row.build.status, fields, replies.after_compile(row))

    @contextlib.contextmanager
    def _metered(
        self, limit: str, entry: Entry | None = None, amount: int = 1
    ) -> Iterator[tuple[Reservation, float]]:
        """One job at a time, so that each knows the true leader and the device seconds that are left."""
        with (
            self.books.reserved(limit, entry, amount) as reservation,
            self._results.holds.hold(f"{self.id}/turn"),
        ):
            story = self.books.story()
            allowance_s = story.usage["device_seconds"].remaining
            if not allowance_s:
                with self._results.write() as db:
                    self.books.account(db).settle(reservation, refund=True)
                raise self.books.closed_refusal(story)
            yield reservation, allowance_s

    def _rank(self, row: CandidateRow, allowance_s: float) -> Outcome:
        if row.build.status != "ok":
            return Outcome.of_failed_build(row.build.status, row.build.diagnostics)
        artifact, busy_s = self._referee.artifact(self.lock, row.source), 0.0
        while True:
            leader = self.books.story().leader
            source = self.candidate(f"c{leader.candidate}").source if leader else None
            rival = self._referee.artifact(self.lock, source) if source else None
            outcome = self._referee.evaluate(self.lock, artifact, "submit", rival, allowance_s - busy_s)
            busy_s += outcome.busy_s
            if not (leader and outcome.leader_failed):
                return outcome.model_copy(update={"busy_s": busy_s})
            check = Check(
                name="measurement", result="failed", detail=f"It failed a check when run beside {row.name}."
            )
            with self._results.write() as db:
                records.record_audit(db, self.id, leader.iteration, Audit.of([check]))

    def _submission_of(self, row: CandidateRow) -> SubmissionRow | None:
        return next((each for each in self.books.story().submissions if each.candidate == row.number), None)

    def _require_open(self) -> None:
        story = self.books.story()
        if story.session.state == "closing":
            with contextlib.suppress(MachineError):
                story = self._close()
        if story.session.state != "open":
            raise self.books.closed_refusal(story)
        self.books.require_device(self.lock.device, self._referee.device)

    def _close(self) -> Story:
        self._publisher.warm_up()  # The client may leave at once, and the last heatmap has to be drawn by then.
        try:
            return closing.close(self.books, self._referee)
        finally:
            self._publisher.now(self.id)

    def _tell(
        self, tool: str, row: CandidateRow, outcome: Outcome, extra: Document | None = None
    ) -> Document:
        fields = (
            {"candidate": row.name} | replies.outcome_fields(outcome, self.task, self.lock) | (extra or {})
        )
        return self._conclude(outcome.status, fields, replies.after_outcome(tool, row, outcome))

    def _conclude(self, status: str, fields: Document, next_step: str) -> Document:
        """The reply to a call that may have spent the last of a limit, and so has to close the session."""
        story = self.books.story()
        if story.session.state == "closing":
            try:
                story = self._close()
            except MachineError as error:  # The call's own result stands.
                next_step = str(error)
        if story.session.state == "closed":
            fields = fields | {"final": replies.final_fields(story, self._results.folder)}
            next_step = replies.AFTER_CLOSE
        return self._reply(story, status, fields, next_step)

    def _reply(self, story: Story, status: str, fields: Document, next_step: str) -> Document:
        closing_fields = {
            **timer_fields(self.lock.device),
            "budget": budget_fields(story.usage),
            "next": next_step,
        }
        return fit({"status": status, "session": self.id, **fields, **closing_fields})
