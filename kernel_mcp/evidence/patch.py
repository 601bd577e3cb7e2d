"""The patch that puts a run's winner into the user's own file. `report` makes it, and it is kept as a note."""

from dataclasses import dataclass
from typing import Self

from kernel_mcp.store.run_record import RunRecord

PATCH_FILE = "best.patch"


@dataclass(frozen=True)
class Patch:
    """A patch, or the reason why there is none."""

    file: str
    winner: str
    """The hash of the source that it was made from."""
    diff: str = ""
    """Empty if there is a `reason`, or if the file has the winner already."""
    steps: tuple[str, ...] = ()
    """What is left for the user to do."""
    reason: str = ""

    @classmethod
    def of(cls, record: RunRecord) -> Self | None:
        """Return the run's patch, unless another kernel has taken the lead since."""
        note = record.notes.get("patch")
        if not (note and record.best and note["winner"] == record.best.source_hash):
            return None
        return cls(note["file"], note["winner"], note["diff"], tuple(note["steps"]), note["reason"])

    @property
    def content(self) -> bytes:
        """The file for `git apply`, which skips the steps above the diff."""
        steps = "".join(f"To do: {' '.join(step.split())}\n" for step in self.steps)
        return f"{steps}\n{self.diff}".lstrip().encode(errors="surrogateescape")
