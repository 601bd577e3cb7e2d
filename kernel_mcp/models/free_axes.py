"""Finds which axes of a piece's tensors may take other sizes, and names them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch.utils import _pytree as pytree

from harness.model.errors import TaskError
from kernel_mcp.drafting.importers.operators import tensors_in
from kernel_mcp.models.calls import PieceCall, record_calls
from kernel_mcp.models.ranking import ModelPiece
from kernel_mcp.models.user_model import UserModel


def _is_tokens(tensor: Any) -> bool:
    return bool(tensor.dim() == 2 and not tensor.is_floating_point())


class AxisFinder:
    """Works on the recorded calls of one model."""

    def __init__(self, user: UserModel, calls: Sequence[PieceCall]) -> None:
        self._user, self._calls = user, calls

    def free_axes(self, piece: ModelPiece) -> dict[tuple[int, int], str]:
        """Return the axes that differ between calls, or that follow the size of the model's own input."""
        leading = [tensors_in(self._user.inputs[call.input_set])[0] for call in piece.calls]
        batches, first = [each.shape[:1].numel() for each in leading], piece.calls[0]
        lengths: dict[str, list[int]] = {}
        if all(map(_is_tokens, leading)):
            lengths = {"tokens": [each.shape[1] for each in leading], "rows": [e.numel() for e in leading]}
        activations, free = len(first.shapes) - len(first.site.weights), {}
        for number, shape in enumerate(first.shapes):
            for axis in range(len(shape)):
                sizes = [call.shapes[number][axis] for call in piece.calls]
                names = ["batch"] * (axis == 0 and sizes == batches)
                names += [
                    n for n, own in lengths.items() if own == sizes and self._may_follow(first, number, axis)
                ]
                if names and number < activations:
                    free[number, axis] = names[0]
                elif len(set(sizes)) > 1:
                    free[number, axis] = repr(sizes)
        return free

    def _may_follow(self, call: PieceCall, number: int, axis: int) -> bool:
        """Return False for an axis that equals the input's length by chance, as a head's width may."""
        shorter = self._shorter.get(call)
        return not shorter or shorter.shapes[number][axis] != call.shapes[number][axis]

    @cached_property
    def _shorter(self) -> dict[PieceCall, PieceCall]:
        """Each call as it is made with one token fewer. It is empty if the model cannot be asked that."""
        for first, *others in map(tensors_in, self._user.inputs):
            # A tensor of another shape may hold the index of the last token.
            if not _is_tokens(first) or first.shape[1] < 2 or any(e.shape != first.shape for e in others):
                return {}
        inputs = pytree.tree_map_only(
            torch.Tensor, lambda each: each[..., :-1].contiguous(), self._user.inputs
        )
        try:
            shorter = record_calls(self._user, [*dict.fromkeys(call.site for call in self._calls)], inputs)
        except TaskError:
            return {}
        if list(map(_outline, shorter)) != list(map(_outline, self._calls)):
            return {}
        return dict(zip(self._calls, shorter, strict=True))


def _outline(call: PieceCall) -> object:
    return call.site, list(map(len, call.shapes))
