"""What a scan found, as its folder's model.json keeps it."""

from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from harness.model.frozen import Frozen
from kernel_mcp.errors import Refusal

SCAN_FILE = "model.json"
HOST_BOUND_BELOW = 0.5
"""If the GPU is busy for less than this share of a call, it waits for longer than all its kernels take."""
PARTLY_HOST_BOUND_BELOW = 0.8


class InputTime(Frozen):
    """The whole model's time on one set of inputs. The times are None if there was no GPU."""

    shapes: str
    wall_ms: float | None = None
    busy_ms: float | None = None
    """The sum of the GPU's kernels and copies."""

    @property
    def is_host_bound(self) -> bool:
        return self.busy_share < HOST_BOUND_BELOW

    @property
    def busy_share(self) -> float:
        return (self.busy_ms or 0) / self.wall_ms if self.wall_ms else 1.0


class Binding(Frozen):
    """How a call of a piece becomes a call of its task's kernel. The texts are Python, over `args` and `kwargs`."""

    instances: dict[str, str]
    """The fingerprint of each module whose calls were checked, by its path in the model."""
    names: tuple[str, ...]
    """For a function, the global names that lead to it from the module's `forward`."""
    conditions: tuple[str, ...]
    """What holds of a call that has the traced form. Each may rely on those before it."""
    tensors: dict[str, str]
    """Where each input buffer comes from."""
    scalars: dict[str, tuple[str, int]]
    """Each scalar's buffer and axis."""
    result: str
    """What the piece returns, over `outputs`."""
    code_hash: str
    """The SHA-256 of the task's public/piece.py."""


class PieceRow(Frozen):
    """One module class or function. The shares are of the whole model's cost."""

    name: str
    instances: int
    share: float
    saving: float
    """What would be saved if it ran at its roofline."""
    task: str | None = None
    reason: str = ""
    """Why it has no task."""
    binding: Binding | None = None


class ModelScan(Frozen):
    """A model's pieces, ranked by what could be saved."""

    schema_version: int = 1
    model_file: Path
    device: str
    inputs: tuple[InputTime, ...]
    pieces: tuple[PieceRow, ...]

    @property
    def is_timed(self) -> bool:
        return self.inputs[0].wall_ms is not None

    @property
    def is_host_bound(self) -> bool:
        return all(each.is_host_bound for each in self.inputs)

    @property
    def cost_name(self) -> str:
        return "GPU time" if self.is_timed else "estimated cost"

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return cls.model_validate_json((folder / SCAN_FILE).read_bytes())
        except (OSError, ValidationError):
            raise Refusal(
                f"{folder} has no readable {SCAN_FILE}. Name the folder that `kernel-mcp model scan` wrote."
            ) from None


def no_winner(folder: Path, results: Path) -> Refusal:
    return Refusal(
        f"No task of {folder} has an audited winner in {results}. Let an agent finish a session on one, "
        "or name the server's folder with --results."
    )


def layout_of(arguments: Any) -> str:
    """Describe the tensors among a call's arguments, such as `int64 16×1024`."""
    from kernel_mcp.drafting.importers.operators import tensors_in

    return ", ".join(
        f"{str(each.dtype).removeprefix('torch.')} {'×'.join(map(str, each.shape))}".strip()
        for each in tensors_in(arguments)
    )
