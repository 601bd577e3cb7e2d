"""Whether a task's tolerances tell right answers from wrong ones."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from harness.backends.compare import tolerance_used, wrong_elements
from harness.backends.sharing import DeviceArray, sample_of
from harness.check.bias import bias_of
from harness.model.buffers import Buffer, ValueSet
from harness.task.numbers import round_up

if TYPE_CHECKING:
    from harness.model.dtypes import Array

_GLANCE = 1 << 16


def worst_use(
    buffers: Sequence[Buffer], got: Mapping[str, Array], want: Mapping[str, Array]
) -> tuple[float, Buffer]:
    """Return the largest share of its tolerance or its `max_bias` that any output uses, and that output."""
    shares = [(tolerance_used(b, got[b.name], want[b.name]), b) for b in buffers if b.is_written]
    shares += [(bias_of(b, got[b.name], want[b.name])[0] / b.max_bias, b) for b in buffers if b.max_bias < 1]
    return max(shares, key=lambda share: share[0])


def workable_tolerance(buffer: Buffer, got: Array, want: Array) -> str | None:
    """Suggest tolerances of which `got` would use a quarter at most. None if rounding is not the cause."""
    used = tolerance_used(buffer, got, want)
    if math.isfinite(used):
        return f"atol = {round_up(4 * used * buffer.atol):g}, rtol = {round_up(4 * used * buffer.rtol):g}"
    error = tolerance_used(buffer.model_copy(update={"atol": 1.0, "rtol": 0.0}), got, want)
    return f"atol = {round_up(4 * error):g}" if buffer.element.is_float and math.isfinite(error) else None


def trivial_answer(buffer: Buffer, buffers: Sequence[Buffer], sets: Sequence[ValueSet]) -> str | None:
    """Describe an output that takes no work and passes on every value set, if there is one."""
    wants = [values.expected[buffer.name] for values in sets]
    for description, guesses in _guesses(buffer, buffers, sets, wants):
        if all(passes(buffer, guess, want) for guess, want in zip(guesses, wants, strict=True)):
            return description
    return None


def answers_agree(outputs: Sequence[Buffer], sets: Sequence[ValueSet]) -> bool:
    """Return whether the first set's answer passes for every set."""
    return all(passes(b, sets[0].expected[b.name], each.expected[b.name]) for b in outputs for each in sets)


def passes(buffer: Buffer, got: Array | float, want: Array) -> bool:
    """Return whether `got`, or one number everywhere, is within tolerance.

    A part is checked first, which rejects nearly every wrong answer without reading the rest.
    """
    if isinstance(want, DeviceArray):
        if not passes(buffer, got if isinstance(got, float) else sample_of(got), sample_of(want)):
            return False
        return sample_of(want).size == want.size or want.keeper.errors(buffer, got, want).used <= 1
    if isinstance(got, float):
        got = np.broadcast_to(np.asarray(got).astype(want.dtype), want.size)
    got, want = got.reshape(-1), want.reshape(-1)
    return all(
        wrong_elements(buffer, got[:count], want[:count]).sum() <= buffer.max_mismatches
        for count in (_GLANCE, None)
    )


def inputs_vary(sets: Sequence[ValueSet]) -> bool:
    """Return whether the first two value sets differ in any input."""
    first, second = sets[0].inputs, sets[1].inputs
    if isinstance(next(iter(first.values()), None), DeviceArray):
        drawn = (name for name in first if cast("DeviceArray", first[name]).bundle.role != "statics")
        return any(sample_of(first[name]).tobytes() != sample_of(second[name]).tobytes() for name in drawn)
    return any(
        not np.array_equal(
            first[name].reshape(-1).view(np.uint8)[:count], second[name].reshape(-1).view(np.uint8)[:count]
        )
        for count in (_GLANCE, None)
        for name in first
    )


def share_not_finite(array: Array) -> float:
    """Return the share of a sample of the elements that are NaN or infinite."""
    sample = sample_of(array).astype(np.float64)
    return 1 - float(np.isfinite(sample).mean()) if sample.size else 0.0


def with_ten_mantissa_bits(array: Array) -> Array:
    """Round float32 values to the precision of TF32 and half."""
    return np.asarray(((array.view(np.uint32) + np.uint32(0x1000)) & np.uint32(0xFFFF_E000)).view(np.float32))


def _guesses(
    buffer: Buffer, buffers: Sequence[Buffer], sets: Sequence[ValueSet], wants: list[Array]
) -> Iterator[tuple[str, Sequence[Array | float]]]:
    def everywhere(value: float) -> list[float]:
        return [float(value)] * len(wants)

    yield "an all-zero output", everywhere(0)
    varies = inputs_vary(sets)
    if varies or buffer.count > 1:
        parts = [
            sample_of(want)
            if isinstance(want, DeviceArray)
            else want.reshape(-1)[:: 1 + want.size // _GLANCE]
            for want in wants
        ]
        sample = np.concatenate(parts).astype(np.float64)
        sample = sample[np.isfinite(sample)]
        for value in ((sample.min() + sample.max()) / 2, np.median(sample)) if sample.size else ():
            yield f"the constant {value:.3g}", everywhere(value)
    for source in buffers:
        if source.is_read and source.count == buffer.count:
            description = "leaving it unchanged" if source is buffer else f"a copy of {source.name}"
            yield description, [values.inputs[source.name] for values in sets]
    if varies:
        yield "the answer for other values", [wants[0]] * len(wants)
