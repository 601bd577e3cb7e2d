"""Traces a piece, checks the trace on every call that the model makes of it, and keeps samples of their values."""

import contextlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from harness.model.errors import TaskError
from harness.task.domain import Bounds, Domain, span_of
from harness.task.numbers import evaluate
from kernel_mcp.drafting.importers.operators import tensors_in
from kernel_mcp.models.call_form import CallForm, is_dense
from kernel_mcp.models.calls import PieceCall
from kernel_mcp.models.free_axes import AxisFinder
from kernel_mcp.models.ranking import ModelPiece
from kernel_mcp.models.sites import CallSite, intercepting
from kernel_mcp.models.tracing import Layout, Traced, caller, trace
from kernel_mcp.models.user_model import UserModel, run

_SAMPLE_ELEMENTS = 1 << 18
_FEWEST_ROWS = 64
Visit = Callable[[PieceCall, tuple[Any, ...], dict[str, Any]], None]


@dataclass(frozen=True)
class Seen:
    """One call on which the trace gave the piece's own result."""

    call: PieceCall
    scalars: dict[str, int]
    samples: dict[str, Any]
    """Some of each input's values, on the host."""
    peak: float
    """The largest magnitude in its activations."""


@dataclass
class Captured:
    """A traced piece, with the calls that it stands for."""

    traced: Traced
    seen: list[Seen] = field(default_factory=list)
    domain: Domain = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return sum(each.call.seconds for each in self.seen)


class Capturer:
    """Runs the model again for each piece that is to be a task."""

    def __init__(self, user: UserModel, calls: Sequence[PieceCall]) -> None:
        self._user, self._calls, self._axes = user, calls, AxisFinder(user, calls)

    def capture(self, piece: ModelPiece) -> Captured:
        """Raise TaskError with the reason if the piece cannot be a task."""
        costs = Counter[str]()
        for call in piece.calls:
            costs[repr(call.shapes)] += call.seconds  # type: ignore[assignment]
        by_cost = sorted(piece.calls, key=lambda call: -costs[repr(call.shapes)])
        if len(by_cost[0].shapes) == 0:
            raise TaskError("It takes no tensor.")
        free = self._axes.free_axes(piece)
        # Export fixes any size that is 1, so the trace of the costliest call may not fit the others.
        widest = min(by_cost, key=lambda call: sum(call.shapes[number][axis] == 1 for number, axis in free))
        found = [self._capture_from(by_cost[0], piece, free)]
        if widest is not by_cost[0]:
            with contextlib.suppress(TaskError):
                found.append(self._capture_from(widest, piece, free))
        return max(found, key=lambda each: each.seconds)

    def _capture_from(
        self, first: PieceCall, piece: ModelPiece, free: Mapping[tuple[int, int], str]
    ) -> Captured:
        kept: list[tuple[Any, Any]] = []
        self._visit([first], lambda _, args, kwargs: kept.append(_copied((args, kwargs))))
        with torch.no_grad():
            captured = Captured(traced := trace(first.site, *kept[0], free))
        refused: set[CallSite] = set()

        def check(call: PieceCall, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            form = CallForm.of(call.site, args, kwargs)
            if (scalars := _scalars_of(traced, form.tensors)) is None:
                return
            if _agrees(traced, lambda: call.site.function(*args, **kwargs), form.tensors):
                captured.seen.append(_seen(call, scalars, traced, form.tensors))
            else:
                refused.add(call.site)

        self._visit(piece.calls, check)
        captured.seen = [each for each in captured.seen if each.call.site not in refused]
        if not captured.seen:
            raise TaskError(
                "Its trace does not repeat its result. It may keep state, or take another path when traced."
            )
        with torch.no_grad():
            captured.domain = _domain(captured, caller(first.site, *kept[0]))
        return captured

    def _visit(self, wanted: Sequence[PieceCall], visit: Visit) -> None:
        """Run the model, and call back before each of these calls."""
        sites, chosen = {call.site for call in wanted}, set(wanted)

        def around(site: CallSite, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if (call := next(order, None)) and call in chosen:
                visit(call, args, kwargs)
            return site.function(*args, **kwargs)

        for number in {call.input_set for call in wanted}:
            order = (call for call in self._calls if call.site in sites and call.input_set == number)
            with intercepting(sites, around), self._user.running():
                run(self._user.model, self._user.inputs[number])


def _copied(arguments: Any) -> Any:
    """Copy the tensors with their strides, since the model may change or reuse their memory later."""

    def copy(tensor: Any) -> Any:
        if not is_dense(tensor):  # No task takes one.
            return tensor
        layout = tensor.storage_offset(), tensor.shape, tensor.stride()
        return tensor.new_empty(0).set_(tensor.untyped_storage().clone(), *layout)

    return torch.utils._pytree.tree_map_only(torch.Tensor, copy, arguments)


def _fits(layout: Layout, tensor: Any, scalars: Mapping[str, int]) -> bool:
    if tuple(tensor.shape) != tuple(evaluate(size, scalars) for size in layout.shape):
        return False
    if layout.strides is None:
        return bool(tensor.is_contiguous())
    steps = zip(tensor.shape, tensor.stride(), layout.strides, strict=True)
    return all(size == 1 or own == evaluate(stride, scalars) for size, own, stride in steps)


def _scalars_of(traced: Traced, tensors: Mapping[str, Any]) -> dict[str, int] | None:
    """Return the sizes of a call, or None if its shapes and strides are not the traced ones."""
    scalars = {scalar: int(tensors[name].shape[axis]) for scalar, (name, axis) in traced.scalars.items()}
    fits = all(_fits(layout, tensors[name], scalars) for name, layout in traced.inputs.items())
    return scalars if fits and all(scalars.values()) else None


def _agrees(traced: Traced, original: Callable[[], Any], tensors: Mapping[str, Any]) -> bool:
    """Return whether the trace gives the piece's own results, to within a rounding."""
    try:
        got = traced.forward(**{name: tensors[name] for name in traced.inputs})
        torch.testing.assert_close(list(got.values()), tensors_in(original()), equal_nan=True)
    except Exception:  # Either may refuse other sizes.
        return False
    return True


def _seen(call: PieceCall, scalars: dict[str, int], traced: Traced, tensors: Mapping[str, Any]) -> Seen:
    samples = {name: _sample(tensors[name]) for name in traced.inputs}
    activations = [
        each.double().nan_to_num(0, 0, 0) for n, each in samples.items() if n not in traced.form.weights
    ]
    return Seen(call, scalars, samples, max(float(each.abs().max()) for each in activations))


def _sample(tensor: Any) -> Any:
    """Return some of a tensor's rows, with the one that has its largest magnitude. A vector is one column."""
    has_columns = tensor.dim() > 1 and tensor.numel() >= _FEWEST_ROWS * tensor.shape[-1]
    rows = tensor.detach().reshape(-1, tensor.shape[-1] if has_columns else 1)
    picks = torch.randperm(len(rows), device=rows.device)[
        : max(_SAMPLE_ELEMENTS // rows.shape[1], _FEWEST_ROWS)
    ]
    picks[0] = rows.float().nan_to_num(0, 0, 0).abs().amax(1).argmax()
    return rows[picks].cpu()


def _domain(captured: Captured, call: Callable[..., Any]) -> Domain:
    """Return each size's range: up to the largest seen, and down as far as the trace still agrees with the piece."""
    traced, domain = captured.traced, span_of(each.scalars for each in captured.seen)
    tensors = traced.form.tensors
    own = _scalars_of(traced, tensors) or {}

    def agrees_at(scalar: str, size: int) -> bool:
        smaller = dict(tensors)
        for name, layout in traced.inputs.items():
            sizes = [int(evaluate(text, own | {scalar: size})) for text in layout.shape]
            part = tensors[name][tuple(slice(max(each, 0)) for each in sizes)]
            strides = [int(evaluate(text, own | {scalar: size})) for text in layout.strides or ()]
            smaller[name] = (
                part.new_empty_strided(part.shape, strides).copy_(part) if strides else part.contiguous()
            )
        return _agrees(traced, lambda: call(*smaller.values()), smaller)

    for scalar, (low, high) in domain.items():
        if scalar.startswith("size"):  # It differs between layers, which are all known.
            continue
        # Export takes every size to be at least 2, and does not say whether 1 goes another way.
        least = traced.least[scalar]
        between = {size for size in (least, least + 1, own[scalar] - 1) if least <= size < own[scalar]}
        if all(agrees_at(scalar, size) for size in between):
            low = min(low, 1 if least == 2 and agrees_at(scalar, 1) else least)
        domain[scalar] = Bounds(low, high)
    return domain
