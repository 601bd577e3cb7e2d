"""A run's audited winner, as `export` and `gate` take it: from the record, never from an editable file."""

from dataclasses import dataclass
from typing import Self

from harness.outcome import Measurement
from harness.referee import altered_task_files, locked_task
from harness.task import Task
from kernel_mcp.errors import Refusal
from kernel_mcp.evidence.database import Results
from kernel_mcp.evidence.documents import Dossier
from kernel_mcp.evidence.records import CandidateRow, SessionRow


def require_unaltered(results: Results, session: SessionRow) -> None:
    if altered_task_files(results.store, session.lock):
        raise Refusal(f"The locked task of {session.id} was altered. `kernel-mcp verify` names the files.")


@dataclass(frozen=True)
class Winner:
    session: SessionRow
    task: Task
    candidate: CandidateRow
    measurement: Measurement

    @classmethod
    def of(cls, results: Results, run: str) -> Self:
        with results.read() as db:
            dossier = Dossier.read(db, run)
        story, session = dossier.story, dossier.story.session
        if session.state != "closed" or session.termination == "error":
            raise Refusal(f"{run} is not audited yet. Run `kernel-mcp finish {results.folder / run}` first.")
        if not (story.best and dossier.best):
            earlier = session.config.get("continued_from")
            step = (
                f"Use {earlier['run_id']}, which it started from."
                if earlier
                else "Give it more with `kernel-mcp grant`."
            )
            raise Refusal(
                f"{run} has no winner: nothing passed the audit as faster than its baseline. {step}"
            )
        require_unaltered(results, session)
        return cls(session, locked_task(results.store, session.lock), dossier.best, story.best)

    @property
    def has_independent_reference(self) -> bool:
        return bool(self.session.config.get("reference", {}).get("independent", True))
