"""Ranks a model's pieces, and writes a task for each of the best."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from harness.common.files import write_atomically
from harness.model.errors import TaskError
from harness.referee import Referee
from harness.task.table import show, suggest
from kernel_mcp.models.calls import record_calls
from kernel_mcp.models.capture import Capturer
from kernel_mcp.models.costs import add_costs
from kernel_mcp.models.picture import draw_scan
from kernel_mcp.models.piece_task import binding_of, write_task
from kernel_mcp.models.ranking import ModelPiece, rank_pieces
from kernel_mcp.models.record import SCAN_FILE, ModelScan, PieceRow
from kernel_mcp.models.sites import find_sites
from kernel_mcp.models.user_model import UserModel

PICTURE_FILE = "scan.png"
_LEAST_SAVING = 0.01
_LEAST_SHOWN = 0.005
_FAR_FROM_ROOF = 0.75
"""A library's call that could save this much of its time has met a shape that the library is bad at."""


class Scanner:
    """One model, measured."""

    def __init__(self, user: UserModel) -> None:
        self._user, sites = user, find_sites(user.model)
        with user.alone():
            user.warm_up()  # What a model sets up in its first call is no part of its cost.
            calls = record_calls(user, sites)
            times = add_costs(user, sites, calls)
        self.scan = ModelScan(model_file=user.file, device=user.device_name, inputs=tuple(times), pieces=())
        self._pieces, self._capturer = rank_pieces(calls), Capturer(user, calls)

    def write(
        self, out: Path, referee: Referee, top: int, named: Sequence[str], tell: Callable[[str], None]
    ) -> ModelScan:
        """Write tasks for the pieces that are `named`, or else for the `top` ones, and the scan's own files."""
        known = {piece.name: piece for piece in self._pieces}
        if unknown := [name for name in named if name not in known]:
            raise TaskError(f"The model has no piece {show(unknown[0])}. {suggest(unknown[0], known)}")
        rows: dict[ModelPiece, PieceRow] = {}
        taken: list[ModelPiece] = []
        for piece in sorted(self._pieces, key=lambda piece: piece.name not in named):
            row = PieceRow(name=piece.name, instances=piece.instances, share=piece.share, saving=piece.saving)
            if reason := self._passed_over(piece, taken, top, named):
                rows[piece] = row.model_copy(update={"reason": reason})
                continue
            tell(f"Making a task of {piece.name}.")
            try:
                rows[piece] = self._with_task(piece, row, out, len(taken) + 1, referee)
                taken.append(piece)
            except TaskError as error:
                rows[piece] = row.model_copy(update={"reason": str(error).partition("\nIt was drafted")[0]})
        shown = [row for piece, row in rows.items() if row.share >= _LEAST_SHOWN or piece.name in named]
        scan = self.scan.model_copy(update={"pieces": tuple(sorted(shown, key=lambda row: -row.saving))})
        write_atomically(out / SCAN_FILE, scan.model_dump_json(indent=1).encode())
        write_atomically(out / PICTURE_FILE, draw_scan(scan))
        return scan

    def _passed_over(
        self, piece: ModelPiece, taken: Sequence[ModelPiece], top: int, named: Sequence[str]
    ) -> str | None:
        """Return why a piece is not tried as a task."""
        for other in taken:
            if piece.holds(other) or other.holds(piece):
                return f"It {'holds' if piece.holds(other) else 'is used in'} {other.name}."
        if named:
            return None if piece.name in named else "It was not named."
        if self.scan.is_host_bound:
            return "The host is the limit."
        if piece.is_library_call and piece.saving <= max(piece.share * _FAR_FROM_ROOF, 10 * _LEAST_SAVING):
            return "It is one call of a tuned library."
        if piece.own_saving < _LEAST_SAVING:
            is_in_parts = piece.saving >= 2 * _LEAST_SAVING
            return "The saving is in its parts." if is_in_parts else "There is little to save."
        return f"It is not in the top {top}." if len(taken) >= top else None

    def _with_task(
        self, piece: ModelPiece, row: PieceRow, out: Path, rank: int, referee: Referee
    ) -> PieceRow:
        with self._user.alone():
            captured = self._capturer.capture(piece)
        binding = binding_of(captured)
        covered = captured.seconds / sum(c.seconds for c in piece.calls)
        words = re.sub(
            r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[\W_]+", "_", piece.name, flags=re.ASCII
        )
        name = f"piece{rank}_{words.strip('_').lower()}"
        calls = "once" if len(captured.seen) == 1 else f"{len(captured.seen)} times"
        headline = (
            f"{covered * piece.share:.0%} of the model's {self.scan.cost_name}, of which "
            f"{covered * piece.saving:.0%} points could be saved: {piece.name}, called {calls}."
        ).replace("% points", " points")
        task = write_task(out / name, captured, headline, referee).task
        remarks = []
        if covered <= 0.995:
            remarks.append(f"The task fits {covered:.0%} of its cost. Other calls have other layouts.")
        if any(case.nbytes > referee.device.traits.quick_case_bytes for case in task.performance_cases):
            remarks.append("Its tolerance is a guess, as it is too large to try here. Scan again on a GPU.")
        return row.model_copy(update={"task": name, "binding": binding, "reason": " ".join(remarks)})
