"""Adds cases whose floats show common mistakes: one sign, ties, masks, and very large or small magnitudes."""

import math
from collections.abc import Callable, Mapping

from harness.model.buffers import Buffer, Scalars
from harness.task.domain import span_of
from harness.task.values import Values, parse_values
from kernel_mcp.drafting.draft import Draft, DraftCase
from kernel_mcp.drafting.probing import Prober
from kernel_mcp.drafting.proposals import Proposer
from kernel_mcp.drafting.scalar_ranges import is_epsilon

_MOST_SINGLY = 6
"""How many buffers are tried one by one."""
_ONE_SIGN: dict[str, Callable[[float], str]] = {
    "only positive values": lambda size: f"uniform({size / 2:.3g}, {3 * size:.3g})",
    "only negative values": lambda size: f"uniform({-3 * size:.3g}, {-size / 2:.3g})",
}
FOR_EVERY_BUFFER: dict[str, Callable[[float], str]] = {
    "values that lean to one side": lambda size: f"uniform({-size:.3g}, {3 * size:.3g})",
    **_ONE_SIGN,
    "ties and zeros": lambda size: "integers(-2, 3)",
}


def add_float_values(draft: Draft, prober: Prober, proposer: Proposer, usual: DraftCase) -> None:
    """Add each such holdout that the starting kernel copes with, at the sizes of `usual`."""
    sizes = _typical_sizes(draft)
    counts = proposer.counts(draft.scored.scalars)
    largest = max((counts[name] for name in sizes), default=0)
    bulky = [name for name in sizes if counts[name] * 4 >= largest]
    main = bulky[:3]
    # An input of one element is a scalar in all but name. One draw of it must not decide what a case shows, so
    # it is kept away from 0.
    single = {name: size for name, size in sizes.items() if counts[name] == 1 and name not in main}
    for number, (reason, values_for) in enumerate(FOR_EVERY_BUFFER.items()):
        values = {n: values_for(size) for n, size in sizes.items() if n not in single or reason in _ONE_SIGN}
        add_values(prober, usual, values, reason, on_trust=number == 0)
    # Inputs of one sign make every product positive, which hides a maximum that starts from 0.
    if len(main) > 1:
        positive, negative = _ONE_SIGN.values()
        signs = {name: (negative if name == main[0] else positive)(sizes[name]) for name in main}
        prober.add(
            DraftCase("holdout", usual.scalars, usual.values | signs, reason="opposite signs"), usual=usual
        )
    pins = [
        {n: f"uniform({size * f:.3g}, {size * f * 1.5:.3g})" for n, size in single.items()} for f in (3, 0.25)
    ]
    # One at a time: a product of two large inputs is too sensitive for honest kernels to agree on.
    for name in main:
        size = sizes[name]
        for pinned in pins if single else [{}]:
            for spread in (400 * max(size, 1), 40 * size):
                large = {name: f"normal(0, {spread:.3g})"} | pinned
                if add_values(prober, usual, large, "large values", is_extreme=True):
                    break
        is_wide = draft.signature.pointers[name].dtype in ("float32", "float64")
        for mean in (1000 * size, 100 * size) if is_wide and name == main[0] else ():
            far = {name: f"normal({mean:.3g}, {size:.3g})"}
            if add_values(prober, usual, far, "values far from 0", is_extreme=True):
                break
    # An epsilon shows only beside values as small as itself.
    span = span_of(case.scalars for case in draft.cases)
    epsilons = {name: span[name].high for name, value in draft.scored.scalars.items() if is_epsilon(value)}
    tiny = {name: f"normal(0, {sizes[name] / 1000:.3g})" for name in bulky}
    for scalars in (usual.scalars, draft.scored.scalars) if epsilons else (usual.scalars,):
        add_values(
            prober, prober.case(scalars | epsilons, "usual"), {n: tiny[n] for n in main}, "tiny values"
        )
    # Such an input cannot take the tiny values, and its usual ones would hide an epsilon that is added to it.
    if zeros := dict.fromkeys(_never_negative(draft, sizes), "zeros"):
        reason = "zeros where values cannot be negative, beside tiny values"
        prober.add(
            DraftCase("holdout", usual.scalars, usual.values | tiny | zeros, reason=reason), usual=usual
        )
    if main and len(proposer.sizes) > 1:
        _add_masked(draft, prober, main[0], sizes[main[0]])


def _never_negative(draft: Draft, sizes: Mapping[str, float]) -> list[str]:
    """Return the inputs whose values start at about 0 and were negative in no case, as a variance's are."""
    names, scored = [], draft.save().performance_cases[0]
    for buffer in (each for each in scored.buffers if each.name in sizes):
        values = parse_values(str(draft.buffers[buffer.name].values), scored.scalars)
        negative = _ONE_SIGN["only negative values"](sizes[buffer.name])
        if values.kind == "uniform" and all(case.values.get(buffer.name) != negative for case in draft.cases):
            low, high = values.numbers(buffer, scored.scalars)
            names += [buffer.name] if 0 <= low <= high / 1000 else []
    return names


def _add_masked(draft: Draft, prober: Prober, name: str, size: float) -> None:
    """Add a case with minus infinity in this input, if the answers mostly stay finite, as those of a softmax do.

    The case is visible: an agent could not guess that it must handle infinities.
    """
    shown = next((case for case in draft.cases if case.is_proposed and case.purpose == "correctness"), None)
    # The larger share also masks whole windows, which shows a maximum that starts from a finite number.
    masks = ({name: f"normal_or_minus_inf(0, {size:.3g}, {share})"} for share in (0.75, 0.25))
    if shown and any(
        prober.add(DraftCase("correctness", shown.scalars, values, reason="masked values"), usual=shown)
        for values in masks
    ):
        draft.notes.append(f"One case has minus infinity in {name}, as the starting kernel copes with that.")


def add_values(
    prober: Prober,
    usual: DraftCase,
    values: Mapping[str, str],
    reason: str,
    *,
    is_extreme: bool = False,
    on_trust: bool = False,
) -> bool:
    """Add one holdout with as many of these values as the starting kernel copes with together."""

    def case(chosen: Mapping[str, str]) -> DraftCase:
        return DraftCase("holdout", usual.scalars, {**usual.values, **chosen}, reason=reason)

    if values and prober.add(case(values), usual=usual, is_extreme=is_extreme, on_trust=on_trust):
        return True
    kept: dict[str, str] = {}
    for name in list(values)[:_MOST_SINGLY] if len(values) > 1 else ():
        if prober.passes(case(kept | {name: values[name]}), usual=usual, is_extreme=is_extreme):
            kept[name] = values[name]
    return bool(kept) and prober.add(case(kept), usual=usual, is_extreme=is_extreme)


def _typical_sizes(draft: Draft) -> dict[str, float]:
    """Return the usual magnitude of each float input whose values may change."""
    sizes, scored = {}, draft.save().performance_cases[0]
    for buffer in scored.buffers:
        text = draft.buffers[buffer.name].values
        if not (text and buffer.element.is_float) or buffer.name in draft.fixed_buffers:
            continue
        if size := typical_size(buffer, parse_values(text, scored.scalars), scored.scalars):
            sizes[buffer.name] = size
    return sizes


def typical_size(buffer: Buffer, values: Values, scalars: Scalars) -> float | None:
    """Return the usual magnitude of some floats, or None if they are not to be changed."""
    numbers = [abs(number) for number in values.numbers(buffer, scalars)]
    # Whole numbers in a float buffer may be labels or a mask.
    if values.kind not in ("normal", "uniform", "constant", "zeros") or not all(map(math.isfinite, numbers)):
        return None
    return (max(numbers) / 2 if values.kind == "uniform" else sum(numbers)) or 1.0
