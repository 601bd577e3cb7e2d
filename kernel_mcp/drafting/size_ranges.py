"""Finds the range of each size in which the starting kernel works, and adds the cases that probe it."""

import bisect
from collections.abc import Iterable, Iterator, Sequence

from harness.model.errors import TaskError
from harness.task import Purpose
from harness.task.domain import Bounds, span_of
from harness.task.numbers import evaluate
from kernel_mcp.drafting.draft import Draft
from kernel_mcp.drafting.options import Scalars
from kernel_mcp.drafting.pace import QUICK_CASE_S, TOO_SLOW
from kernel_mcp.drafting.probing import Prober, UnfitError
from kernel_mcp.drafting.proposals import SMALLEST_RAGGED, Proposer

_GROWTH = 10
"""No power of two, so that the top of a round size lies past a cache of 2, 4 or 8 times that size."""
_COSTLY_GROWTH = 4
_CHEAP_BYTES = 64 << 20
_LARGEST_TILE = 1 << 14
_BLOCK_THREADS = 1024
_OFFSET_LIMIT = 1 << 31
"""The bytes in a buffer at which an offset may overflow 32 bits."""
_RULED_OUT = "No assumption allows it."
_NO_FAILURES = {
    TOO_SLOW: "is too slow to simulate. On a GPU, init tries it.",
    _RULED_OUT: "is ruled out by an assumption or a shape.",
}


class SizeSearch:
    """Widens each size from its scored value for as long as the starting kernel copes."""

    def __init__(self, draft: Draft, prober: Prober, proposer: Proposer) -> None:
        self._draft, self._prober, self._proposer = draft, prober, proposer
        self._own = span_of(case.scalars for case in draft.cases)
        self._scored = draft.scored.scalars
        self._names = [
            name for name in proposer.sizes if proposer.limits[name].low < proposer.limits[name].high
        ]
        self._bases: list[Scalars] = []
        """Sizes that work, smallest first. One size at a time is moved away from them."""

    def search(self) -> Scalars:
        """Add the cases, and return small, hidden sizes for the holdouts that change something else."""
        proposer, scored = self._proposer, self._scored
        if not self._add_ragged(self._names, proposer.ragged_top, "correctness"):
            self._find_conditions()
            self._add_ragged(self._names, proposer.ragged_top, "correctness", tries=3)
        base = self._quickened(
            self._add_ragged(self._names, proposer.ragged_top, "holdout", tries=3)
            or self._cheap_round_sizes()
        )
        smallest = self._add_ragged(self._names, SMALLEST_RAGGED, "holdout")
        outermost = [name for name in proposer.outermost if name in self._names and len(self._names) > 1]
        # The real rows keep a fast path for them in play, in a case that is small enough to sanitize.
        self._add_ragged(outermost, 24, "correctness")
        self._add_ragged(outermost, 24, "holdout")
        self._bases = [*filter(None, [smallest]), base, scored]
        for name in self._names:
            self._find_low(name, [base, scored])
        for name in self._names:
            self._find_high(name, with_real_rows=name in outermost)
        self._add_corners()
        self._bound_offsets()
        return base if proposer.is_allowed(base) else scored

    def _add(self, scalars: Scalars | None, reason: str, purpose: Purpose = "holdout") -> bool:
        prober = self._prober
        return scalars is not None and prober.add(prober.case(scalars, reason, purpose), on_trust=True)

    def _add_ragged(
        self, names: Sequence[str], most: int, purpose: Purpose, tries: int = 1
    ) -> Scalars | None:
        for _ in range(tries if names else 0):
            scalars = self._proposer.ragged(self._scored, names, most)
            if self._add(scalars, "ragged sizes", purpose):
                return scalars
            if scalars and self._prober.was_slow and most > SMALLEST_RAGGED:
                return self._add_ragged(
                    names, min(most, int(max(scalars[n] for n in names))) // 2, purpose, tries
                )
        return None

    def _quickened(self, base: Scalars) -> Scalars:
        """Return smaller sizes that work, if the simulator would be slow to run many cases at these."""
        case_s = self._prober.pace.case_s
        most = int(max((base[name] for name in self._names), default=0))
        # Under an assumption, a draw may fall back on a scored size, so the least is drawn several times.
        for halvings in range(1, (most // SMALLEST_RAGGED).bit_length() + 4):
            if case_s(base) <= QUICK_CASE_S:
                break
            smaller = self._add_ragged(self._names, most >> halvings, "holdout")
            base = smaller if smaller and case_s(smaller) < case_s(base) else base
        return (
            self._scored
            if case_s(base) > QUICK_CASE_S and 0 < case_s(self._scored) < case_s(base) / 2
            else base
        )

    def _works(self, scalars: Scalars) -> bool:
        return self._proposer.is_allowed(scalars) and self._prober.passes(
            self._prober.case(scalars, "a trial")
        )

    def _cheap_round_sizes(self) -> Scalars:
        """Return the largest halving of the scored sizes that is cheap to run, if it works."""
        cheap = (
            s for s in self._proposer.halvings() if self._proposer.nbytes(s) <= self._prober.spare_bytes * 2
        )
        return next(
            (scalars for scalars in [next(cheap, None)] if scalars and self._works(scalars)), self._scored
        )

    def _find_conditions(self) -> None:
        """Find why ragged sizes fail: a size must be round, as large as another, or just what it is."""
        start = self._cheap_round_sizes()
        self._bases = [start]
        pending = list(self._names)
        while pending:
            name = pending.pop(0)
            equals = [other for other in pending if self._scored[other] == self._scored[name]]
            if self._find_step(start, [name]):
                continue
            problem = self._prober.problem
            if equals and self._find_step(start, [name, *equals]):
                pending = [other for other in pending if other not in equals]
                for other in equals:
                    self._assume(f"{other} == {name}", "they differ")
            elif name not in self._draft.asked_ranges:
                self._names.remove(name)
                self._proposer.limits[name] = self._own[name]
                self._draft.notes.append(f"{name} does not vary, as other values fail. {problem[:300]}")

    def _find_step(self, start: Scalars, names: Sequence[str]) -> bool:
        """Move these sizes together, assume as little of them as works, and return whether any move does."""
        name, value = names[0], int(start[names[0]])

        def works(size: int) -> bool:
            """A size that runs without a fault until it is stopped is no ground for an assumption."""
            scalars = start | dict.fromkeys(names, size)
            return self._proposer.is_allowed(scalars) and (self._works(scalars) or self._prober.was_slow)

        def odd_multiple(step: int) -> int | None:
            """A size outside the author's range is never run, so it would seem to fail."""
            sizes = (step * max(3, (value // step + offset) | 1) for offset in (-2, 0))
            return next(filter(self._proposer.limits[name].holds, sizes), None)

        below, above = max(1, (value * 3 // 4 - 1) | 1), (value + 1) | 1
        if below < value and works(below):
            return True
        if works(above):
            self._reach(
                name, below, value, [start], "a smaller size"
            )  # To find a size that it must not be below.
            return True
        trials = {2**p: size for p in range(1, 13) if value % 2**p == 0 and (size := odd_multiple(2**p))}
        steps = list(trials)
        if (place := bisect.bisect_left(list(trials.values()), True, key=works)) < len(steps):
            self._assume(f"{name} % {steps[place]} == 0", "it is not")
            return True
        if value & (value - 1) == 0 and (works(value // 2) or works(value * 2)):
            self._assume(f"({name} & ({name} - 1)) == 0", "it is no power of two")
            return True
        return value > 0 and works(value * 2) and self._assume(f"{name} % {value} == 0", "it is not")

    def _assume(self, condition: str, otherwise: str) -> bool:
        """Add an assumption, unless a case that works already breaks it."""
        draft = self._draft
        if not all(evaluate(condition, case.scalars) for case in draft.cases if not case.is_proposed):
            return False
        draft.cases = [case for case in draft.cases if evaluate(condition, case.scalars)]
        draft.add_assumption(condition, f"as the starting kernel fails where {otherwise}")
        return True

    def _reach(self, name: str, start: int, stop: int, bases: Iterable[Scalars], reason: str) -> bool:
        """Add a case with this size at the first allowed value from `start` towards `stop`, if one works."""
        proposer, bases, failed = self._proposer, list(bases), None
        points = [point for base in bases if (point := proposer.nearest(base, [name], start, stop))]
        paired = {
            other: point
            for other in self._names
            if other != name and (point := proposer.nearest(bases[0], [name, other], start, stop))
            if point[other] <= self._highest(other)
        }
        best = min((abs(point[name] - start) for point in (*points, *paired.values())), default=0)
        for point in (point for point in points if abs(point[name] - start) == best):
            if not failed or proposer.nbytes(point) <= self._prober.spare_bytes * 4:
                if self._add(point, reason):
                    return True
                if self._prober.was_slow and not failed:
                    return False
                failed = failed or (point, self._prober.problem)
        for other, point in paired.items():
            lesser, greater = (other, name) if start < stop else (name, other)
            is_related = not failed or failed[0][lesser] > failed[0][greater]
            is_related &= abs(point[name] - start) == best and self._scored[lesser] <= self._scored[greater]
            if is_related and self._add(point, reason):
                if failed:
                    self._assume(f"{lesser} <= {greater}", "it is not")
                return True
        self._prober.problem = failed[1] if failed else _RULED_OUT
        return False

    def _find_low(self, name: str, bases: Sequence[Scalars]) -> None:
        own, asked = int(self._own[name].low), self._draft.asked_ranges.get(name)
        # 0 is for a radius or the like. A size that would leave a buffer empty is not allowed.
        is_radius = name in self._proposer.shaping and self._proposer.is_allowed(self._scored | {name: 0})
        lows = (
            [int(asked.low)] if asked else [0] * is_radius + [2**power for power in range(own.bit_length())]
        )
        self._find_end(name, [low for low in lows if low < own], own, bases, "least")
        if asked and asked.low == 0:
            self._reach(name, 1, own, bases, f"the least {name} above 0")

    def _highest(self, name: str) -> int:
        """Return the high end to try first: several times the scored size, and past a block if that is near."""
        own, limit = int(self._own[name].high), int(self._proposer.limits[name].high)
        if name in self._draft.asked_ranges:
            return limit
        is_cheap = self._proposer.nbytes(self._bases[0] | {name: own}) * _GROWTH <= _CHEAP_BYTES
        high = max((_GROWTH if is_cheap else _COSTLY_GROWTH) * own, 8)
        return min(_BLOCK_THREADS * 5 // 4 if _BLOCK_THREADS // 2 <= high <= _BLOCK_THREADS else high, limit)

    def _find_high(self, name: str, *, with_real_rows: bool) -> None:
        own, highest, proposer = int(self._own[name].high), self._highest(name), self._proposer
        fallbacks = (
            () if name in self._draft.asked_ranges else (_COSTLY_GROWTH * own, _BLOCK_THREADS, 2 * own)
        )
        highs = sorted({high for high in (highest, *fallbacks) if own < high <= highest}, reverse=True)
        self._find_end(name, highs, own, self._bases, "greatest")
        high = int(self._span()[name].high)
        self._add_one_past_a_tile(name, high)
        if high <= own:
            return
        least = max(own + 1, high * 7 // 8)
        near_top = {name: Bounds(least, max(least, high - 2))}
        limits, proposer.limits[name] = proposer.limits[name], Bounds(own + 1, high)
        ragged = next(
            filter(None, (proposer.between(base, near_top) for base in self._uncrowded(name))), None
        )
        proposer.limits[name] = limits
        self._add(ragged, f"a ragged {name} past the scored one")
        real = self._scored | {name: min(high, _COSTLY_GROWTH * own)}
        if with_real_rows and proposer.is_allowed(real):
            is_cheap = proposer.nbytes(real) <= self._prober.spare_bytes
            if is_cheap or max(proposer.buffer_bytes(real)) >= _OFFSET_LIMIT:
                self._prober.add(self._prober.case(real, f"a large {name}, at the other scored sizes"))

    def _add_one_past_a_tile(self, name: str, high: int) -> None:
        """Add a case whose size fills tiles of every width exactly, and leaves the least tail that it may."""
        full = min(1 << max(high - 1, 1).bit_length() - 1, _LARGEST_TILE)
        span = self._span()
        least = self._scored | {each: span[each].low for each in self._names}
        for bases in (self._bases, [least]):
            points = (self._proposer.nearest(base, [name], full + 1, high) for base in bases)
            point = next(filter(None, points), None)
            # The range keeps its top, so a case that is only too slow is tried again with less work.
            if not point or self._add(point, f"{name} just past a power of two") or not self._prober.was_slow:
                return

    def _uncrowded(self, name: str) -> Iterator[Scalars]:
        """Yield the scalars of the cases that have this size at its greatest."""
        high = self._span()[name].high
        return (case.scalars for case in self._draft.cases if case.scalars[name] == high)

    def _find_end(
        self, name: str, tries: Sequence[int], own: int, bases: Sequence[Scalars], end: str
    ) -> None:
        """Add a case at the first of these values that works, and say so if that is not the first of all."""
        problem = ""
        for value in tries:
            if self._reach(name, value, own, bases, f"the {end} {name}"):
                break
            why = _NO_FAILURES.get(self._prober.problem, f"fails. {self._prober.problem[:300]}")
            problem = problem or f"{name}={value} {why}"
        if problem and name in self._draft.asked_ranges:
            raise UnfitError(f"{problem} Narrow its range, or mend the starting kernel.")
        if problem:
            self._draft.notes.append(f"The range of {name} is narrowed, as {problem}")

    def _span(self) -> dict[str, Bounds]:
        return span_of(case.scalars for case in self._draft.cases)

    def _add_corners(self) -> None:
        proposer, span = self._proposer, self._span()
        affordable = max(self._prober.spare_bytes, *(proposer.nbytes(c.scalars) for c in self._draft.cases))
        for end, word in enumerate(("least", "greatest")):
            corner = self._scored | {name: span[name][end] for name in self._names}
            if proposer.is_allowed(corner) and proposer.nbytes(corner) <= affordable:
                self._prober.add(self._prober.case(corner, f"every size at its {word}"))

    def _bound_offsets(self) -> None:
        """Keep each buffer under 2 GiB, or under the size at which a case has shown its offsets to be right."""
        draft, proposer = self._draft, self._proposer
        corner = self._scored | {name: bounds.high for name, bounds in self._span().items()}
        try:
            at_corner = zip(proposer.counts(corner).items(), proposer.buffer_bytes(corner), strict=True)
        except TaskError:
            return
        bounds: dict[str, int] = {}
        for (name, count), nbytes in at_corner:
            tried = max(proposer.counts(case.scalars)[name] for case in draft.cases)
            if count > (most := max(tried, (_OFFSET_LIMIT - 1) * count // max(nbytes, 1))):
                axes = draft.buffers[name].shape
                product = " * ".join(
                    axis if axis.isalnum() or axis.isidentifier() else f"({axis})" for axis in axes
                )
                bounds[product] = min(most, bounds.get(product, most))
        for product, most in bounds.items():
            draft.add_assumption(f"{product} <= {most}", "as no case shows that larger offsets work")
