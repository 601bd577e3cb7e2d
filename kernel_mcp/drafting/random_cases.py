"""Adds the holdouts that lie inside the domain, with every scalar drawn on its own."""

import itertools
import math
from collections.abc import Iterator, Mapping

from harness.task.domain import Bounds, span_of
from harness.task.numbers import evaluate
from kernel_mcp.drafting.draft import Draft
from kernel_mcp.drafting.options import Scalars
from kernel_mcp.drafting.probing import Prober
from kernel_mcp.drafting.proposals import Proposer, secret
from kernel_mcp.drafting.scalar_ranges import is_epsilon, varying_scalars

_EDGES = (*(round(2 ** (half / 2)) for half in range(6, 21)), *(4**power for power in range(6, 32)))
"""Where one band of sizes ends and the next begins. The bands are narrow up to 1,024, where kernels choose
their block by the size. Below 8 many honest kernels lose precision by chance, and other cases go there."""
_STEPS = (1, 2, 4, 1, 8, 32)
"""The sizes of one case after another are odd multiples of these, to meet the tail of every width of vector."""
_SMALL_BYTES = 256 << 10
_TRIES = 12


class RandomCases:
    """Adds cases until each size has had a value in every band of its range that is cheap to reach."""

    def __init__(self, draft: Draft, prober: Prober, proposer: Proposer) -> None:
        self._draft, self._prober, self._proposer = draft, prober, proposer
        self._domain = domain = span_of(case.scalars for case in draft.cases)
        self._others = [n for n in varying_scalars(draft, proposer) if domain[n].low < domain[n].high]
        sizes = [name for name in proposer.sizes if domain[name].low < domain[name].high and draft.can_resize]
        self._bands = {name: _bands(domain[name]) for name in sizes}
        self._steps = itertools.cycle(_STEPS)
        self._failures: list[tuple[Scalars, str]] = []
        self._least_powers = dict.fromkeys(sizes, 0)
        """For each size, the power of two below which its odd multiples have failed."""

    def add(self) -> None:
        draft, prober, proposer = self._draft, self._prober, self._proposer
        if self._others:
            usual = prober.case(draft.scored.scalars, "usual")
            prober.add(prober.case(self._drawn(), "random scalars"), usual=usual, on_trust=True)
        proposer.limits |= {name: self._domain[name] for name in proposer.sizes}
        smallest = min(proposer.nbytes(case.scalars) for case in draft.cases)
        cheap = max(_SMALL_BYTES, min(4 * smallest, prober.spare_bytes // 8))
        for name, bands in self._bands.items():
            for band in reversed(bands):
                if band in self._unmet(name):
                    points = self._points({name: band}, cheap)
                    if not self._add(first := next(points, None)):
                        self._add_rounder(name, band, cheap)
                    elif first and prober.was_slow:
                        self._add(min(points, key=proposer.nbytes, default=None))
        if len(self._bands) > 1:
            self._add_large_in_every_size()
        self._account_for_failures()

    def _add_large_in_every_size(self) -> None:
        """Add cases with many tiles along each axis. There are several, as only some ratios of sizes round badly."""
        shares = [each / 32 for each in range(32, 0, -1)]
        for most_bytes in (self._prober.spare_bytes // 8, *[_SMALL_BYTES] * 3):
            for share in shares:
                tops = {name: round(self._domain[name].high ** share) for name in self._bands}
                point = self._proposer.between(self._drawn(), {n: Bounds(t // 2, t) for n, t in tops.items()})
                if point and self._proposer.nbytes(point) <= most_bytes:
                    if self._add(point) and self._prober.was_slow:
                        shares = [each for each in shares if each <= share * 0.8]
                    break

    def _unmet(self, name: str) -> list[Bounds]:
        """Return the bands in which this size has had no value but a power of two, which shows little."""
        met = [size for case in self._draft.cases if int(size := case.scalars[name]).bit_count() > 1]
        return [band for band in self._bands[name] if not any(map(band.holds, met))]

    def _points(self, wanted: Mapping[str, Bounds], most_bytes: int) -> Iterator[Scalars]:
        """Yield allowed scalars with the wanted sizes. The other sizes try their unmet bands first."""
        step = next(self._steps)
        for attempt in range(_TRIES):
            bands = {}
            for name, every in self._bands.items():
                unmet = self._unmet(name) if attempt < _TRIES // 2 else []
                # The last tries are for sizes that must be as small as can be, or as large as the wanted one.
                last = {_TRIES - 2: every[:1], _TRIES - 1: list(wanted.values())}.get(attempt)
                bands[name] = wanted.get(name) or secret.choice(last or unmet or every)
            point = self._proposer.between(self._drawn(), bands, step)
            if point and self._proposer.nbytes(point) <= most_bytes:
                yield point

    def _add(self, point: Scalars | None) -> bool:
        """Add a case. Return False if the starting kernel fails it, which a slow run does not show."""
        prober = self._prober
        if not point or prober.add(prober.case(point, "random sizes")) or prober.was_slow or prober.unchecked:
            return True
        self._failures.append((point, prober.problem))
        return False

    def _add_rounder(self, name: str, band: Bounds, most_bytes: int) -> None:
        """Fill a band whose case failed with its least round size that works, beside round other sizes."""
        proposer = self._proposer
        for power in range(self._least_powers[name], int(band.high).bit_length()):
            size = max(3, math.ceil(band.low / 2**power) | 1) << power
            points = filter(proposer.is_allowed, (base | {name: size} for base in proposer.halvings()))
            point = next((each for each in points if proposer.nbytes(each) <= most_bytes), None)
            if point and band.holds(size):
                if self._add(point):
                    return
                self._least_powers[name] = power + 1

    def _account_for_failures(self) -> None:
        """Assume what every case meets and a failed one does not. Say so if a failure still lies in the domain."""
        draft, failures = self._draft, self._failures
        for name in self._bands:
            sizes = [int(case.scalars[name]) for case in draft.cases]
            common = math.gcd(*sizes)
            conditions = [f"({name} & ({name} - 1)) == 0"] * all(size.bit_count() <= 1 for size in sizes)
            for condition in (*conditions, f"{name} % {common & -common} == 0"):
                left = [(point, problem) for point, problem in failures if evaluate(condition, point)]
                if len(left) < len(failures):
                    draft.add_assumption(condition, "as no case that breaks it worked")
                failures = left
        for point, problem in failures[:1]:
            scalars = ", ".join(f"{name}={value}" for name, value in point.items())
            draft.notes.append(
                f"The case {scalars} lies in the domain, but was left out. If no caller has such sizes, exclude "
                f"them with --assume. {problem[:300]}"
            )

    def _drawn(self) -> Scalars:
        scored = self._draft.scored.scalars
        return scored | {name: _draw(self._domain[name], scored[name]) for name in self._others}


def _bands(bounds: Bounds) -> list[Bounds]:
    cut = (Bounds(max(low, bounds.low), min(end - 1, bounds.high)) for low, end in itertools.pairwise(_EDGES))
    return [band for band in cut if band.low <= band.high] or [Bounds(max(bounds.low, 1), bounds.high)]


def _draw(bounds: Bounds, scored: int | float) -> int | float:
    low, high = bounds
    if not isinstance(scored, float):
        return type(scored)(secret.randint(int(low), int(high)))
    if not math.isfinite(high - low):
        return scored
    if is_epsilon(scored) and low > 0:
        value = math.exp(secret.uniform(math.log(low), math.log(high)))
    else:  # Away from 0, where a divisor would magnify every error.
        value = max((secret.uniform(low, high) for _ in range(2)), key=abs)
    value = float(f"{value:.3g}")
    return value if low < value < high else scored
