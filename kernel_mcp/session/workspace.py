"""Reads the files that an agent names by `path`, from the one folder that the operator opened."""

import os
import re
import stat
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from harness.model.errors import TaskError
from harness.task.files import read_text
from kernel_mcp.errors import Refusal

CUDA_SUFFIXES = (".cu", ".cuh")
CANDIDATE_SUFFIXES = (*CUDA_SUFFIXES, ".py")
_ENTRY_POINT = re.compile(r"^(?:def run\(|run *=|class ModelNew\b)", re.MULTILINE)


@dataclass(frozen=True)
class Workspace:
    """The folder whose kernels an agent may name. With no `root`, every path is refused."""

    root: Path | None
    private: Callable[[], Collection[Path]]
    """Files and folders that no agent may read, though they may lie in the workspace."""
    own: Path | None = None
    """The agent's own run folder, which it may read even though it is private."""
    why_secret: Callable[[Path], str | None] = lambda path: None
    """Says why a file of a task may not be read, if it may not."""
    is_task_python: Callable[[str], bool] = lambda text: False
    """Says whether a text is that of a task's own Python, wherever it was found."""

    def read(self, written: str, suffixes: tuple[str, ...] = CUDA_SUFFIXES) -> str:
        """Return the text of a kernel's file, refusing one that is private or outside the workspace."""
        if self.root is None:
            raise Refusal(
                "This server reads no files, so send the text itself. On stdio, the operator can allow paths "
                "with `serve --workspace DIR`."
            )
        shown = repr(written[:200])
        try:
            path = (self.root / written.replace("\\", "/")).resolve()
            self._require_allowed(
                path, shown, suffixes
            )  # Before opening, so that nothing is learnt of other files.
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except (OSError, ValueError, RuntimeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is no path"
            raise Refusal(f"Cannot read {shown}: {cause}. Paths start at {self.root}.") from None
        try:
            opened = Path(f"/proc/self/fd/{descriptor}")
            path = opened.readlink()  # A link may have been swapped in meanwhile.
            self._require_allowed(path, shown, suffixes)
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise Refusal(f"{shown} is not a plain file. Name a .cu file.")
            text = read_text(opened, shown)
            if path.suffix.lower() == ".py":
                self._require_candidate(text, shown)
            return text
        except TaskError as error:
            raise Refusal(str(error)) from None
        finally:
            os.close(descriptor)

    def _require_candidate(self, text: str, shown: str) -> None:
        """Refuse any other Python: a project is full of it, and the original of a task's reference may be there."""
        if not _ENTRY_POINT.search(text):
            raise Refusal(
                f"{shown} is no candidate, as it has no `def run(...)`. Add that, or name another file."
            )
        if self.is_task_python(text):
            raise Refusal(f"{shown} has the text of a task's own Python. Name a kernel of your own.")

    def _require_allowed(self, path: Path, shown: str, suffixes: tuple[str, ...]) -> None:
        assert self.root
        if not path.is_relative_to(self.root):
            raise Refusal(
                f"{shown} leads outside the workspace, {self.root}. Move the file in, or send its text."
            )
        if path.suffix.lower() not in suffixes:
            raise Refusal(f"{shown} is not a {' or '.join(suffixes)} file. Name one.")
        if self.own and path.is_relative_to(self.own):
            return
        if any(map(path.is_relative_to, self.private())):
            raise Refusal(f"{shown} is a task's reference, or another run's. Name a kernel of your own.")
        if reason := self.why_secret(path):
            raise Refusal(f"{shown} {reason}")
