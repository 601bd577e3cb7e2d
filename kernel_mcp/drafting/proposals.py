"""Chooses the scalars of cases that the author did not give, within the task's shapes and assumptions."""

import math
import random
from collections.abc import Collection, Iterator, Mapping

from harness.model.dtypes import ELEMENT_TYPES
from harness.model.errors import TaskError
from harness.sources import parse_expression
from harness.task.domain import Bounds, Domain
from harness.task.numbers import evaluate, finite_range
from kernel_mcp.drafting.draft import Draft
from kernel_mcp.drafting.layout import size_scalars
from kernel_mcp.drafting.options import Scalars

SMALLEST_RAGGED = 9
"""Ragged sizes are drawn from below this, at least. Anything smaller may be too small for two threads to meet."""
_ELEMENTS = 20_000
"""In a ragged case's largest buffer: several blocks' worth, and few enough for every sanitizer."""
_TRIES = 400
secret = random.SystemRandom()  # Whoever reads this file must not learn the holdouts.


class Proposer:
    """Finds scalars that a draft allows: ragged ones, random ones, or those nearest to a target."""

    def __init__(self, draft: Draft) -> None:
        self._draft, signature = draft, draft.signature
        self._element_sizes = {
            n: (each.item or ELEMENT_TYPES[each.dtype]).size for n, each in signature.pointers.items()
        }
        self.limits: Domain = {
            name: Bounds(*finite_range(ELEMENT_TYPES[each.dtype])) for name, each in signature.scalars.items()
        }
        """What each scalar's type holds, or the author's range for it."""
        self.limits |= draft.asked_ranges
        axes = [[parse_expression(axis).names for axis in each.shape] for each in draft.buffers.values()]
        shaping = {name for shape in axes for names in shape for name in names}
        self.shaping = [name for name in signature.scalars if name in shaping]
        """The scalars that some buffer's shape depends on."""
        self.sizes = [n for n in size_scalars(signature) if n in shaping or draft.scored.scalars[n] > 1]
        """The integer scalars, less switches. One that shapes nothing may still be a stride or a window."""
        inner = {name for shape in axes for names in shape[1:] for name in names}
        self.outermost = [name for name in self.sizes if name in shaping - inner][:1]
        rank = max(sum(len(names & {*self.sizes}) for names in shape) for shape in axes)
        self.ragged_top = round(_ELEMENTS ** (1 / max(rank, 1)))

    def counts(self, scalars: Scalars) -> dict[str, int]:
        """Return each buffer's number of elements."""
        buffers = self._draft.buffers.items()
        return {name: math.prod(int(evaluate(axis, scalars)) for axis in b.shape) for name, b in buffers}

    def buffer_bytes(self, scalars: Scalars) -> list[int]:
        return [count * self._element_sizes[name] for name, count in self.counts(scalars).items()]

    def nbytes(self, scalars: Scalars) -> int:
        return sum(self.buffer_bytes(scalars))

    def is_allowed(self, scalars: Scalars) -> bool:
        """Return whether the scalars meet every limit and assumption, and give every buffer a shape."""
        draft = self._draft
        least = int(not any(scalars[name] == 0 for name in draft.asked_ranges if name in self.sizes))
        try:
            axes = (evaluate(axis, scalars) for buffer in draft.buffers.values() for axis in buffer.shape)
            return (
                all(self.limits[name].holds(scalars[name]) for name in self.sizes)
                and all(evaluate(condition, scalars) for condition in draft.assume)
                and all(least <= size < 2**63 and size == int(size) for size in axes)
            )
        except TaskError:
            return False

    def nearest(self, base: Scalars, names: Collection[str], start: int, stop: int) -> Scalars | None:
        """Return `base` with these sizes set to the allowed value that is nearest to `start`, short of `stop`."""
        way = 1 if stop > start else -1
        own = int(self._draft.scored.scalars[next(iter(names))])
        steps = [2**power for power in range(1, 40)]
        values = {*range(start, start + way * 200, way), *(-way * (-way * start // s) * s for s in steps)}
        values |= {each for factor in range(1, 9) for each in (own * factor, own // factor)}
        between = sorted((v for v in values if way * start <= way * v < way * stop), reverse=way < 0)
        return next(filter(self.is_allowed, (base | dict.fromkeys(names, value) for value in between)), None)

    def ragged(self, base: Scalars, names: Collection[str], most: int) -> Scalars | None:
        """Return `base` with these sizes as odd as is allowed, and near `most` or their own value if less."""
        tops = {name: max(min(most, int(base[name])), SMALLEST_RAGGED) for name in names}
        return self.between(base, {name: Bounds(top // 2, top - 1) for name, top in tops.items()})

    def between(self, base: Scalars, ranges: Mapping[str, Bounds], step: int = 1) -> Scalars | None:
        """Return new scalars whose sizes are odd multiples of `step` near these ranges, or rounder if need be."""
        taken = [case.scalars for case in self._draft.cases]
        tries = (base | self._sizes_in(ranges, step, attempt) for attempt in range(_TRIES))
        return next((scalars for scalars in tries if scalars not in taken and self.is_allowed(scalars)), None)

    def _sizes_in(self, ranges: Mapping[str, Bounds], step: int, attempt: int) -> Scalars:
        scored, sizes = self._draft.scored.scalars, Scalars()
        for name, bounds in ranges.items():
            least, most = map(int, self.limits[name])
            low, high = (min(max(int(end), least), most) for end in bounds)
            # Odd sizes first, then ever rounder ones, until the task's conditions are met.
            unit = min(step, 1 << max((high - low) // 2, 1).bit_length() - 1)
            unit *= 2 ** secret.randint(0, attempt // 40)
            size = unit * (secret.randint(low, high) // unit | 1)
            size += 2 * unit * ((size < low) - (size > high and size - 2 * unit >= low))
            equals = [sizes[other] for other in sizes if scored[other] == scored[name]]
            if attempt < 20 or secret.random() < 0.7:
                sizes[name] = size if least <= size <= most else secret.randint(low, high)
            else:
                sizes[name] = secret.choice(
                    [scored[name], 1 << max(high, 1).bit_length() - 1, *equals, *equals]
                )
        return sizes

    def halvings(self) -> Iterator[Scalars]:
        """Yield the scored case's scalars, and then ever smaller ones that are as round as can be."""
        scalars = self._draft.scored.scalars
        yield scalars
        while self._draft.can_resize:
            largest = max((scalars[name] for name in self.sizes), default=0)
            large = [name for name in self.sizes if scalars[name] >= max(32, largest / 4)]
            halves = [{name: int(scalars[name]) // 2 for name in group} for group in (large, *zip(large))]
            allowed = (scalars | half for half in halves if half and self.is_allowed(scalars | half))
            if not (scalars := next(allowed, {})):
                return
            yield scalars
