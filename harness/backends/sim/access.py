"""Loads, stores and asynchronous copies, and the checks that every access passes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from harness.backends.sim.batch import AsyncCopy
from harness.backends.sim.faults import ThreadFault
from harness.backends.sim.flow import STRONG, is_strong
from harness.backends.sim.footprint import Footprint
from harness.backends.sim.formats import TYPES, Modifiers
from harness.backends.sim.lanes import Group, Reader, Step, reader, writer
from harness.backends.sim.memory import Region, slot_of, slots_of
from harness.backends.sim.ptx import Instruction, Operand
from harness.backends.sim.races import Kind, Shadow
from harness.backends.sim.speculation import defer

if TYPE_CHECKING:
    from harness.model.dtypes import Array

_SPACES = ("global", "shared", "shared::cta", "local", "const", "param", "param::entry", "param::func")
_HINTS = {"weak", "cta", "gpu", "sys", "nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", *STRONG}

Action = Callable[[Group, Region, Footprint, int], None]
"""Performs an access that has passed its checks. The number is the lowest address's offset in the region."""


def take_space(m: Modifiers) -> str:
    """Consume the state space and return it, or an empty string for a generic address.

    Cache hints are consumed too, as they change no result.
    """
    m.left = [name for name in m.left if name not in _HINTS and not name.startswith(("L1::", "L2::"))]
    return m.take(*_SPACES).partition("::")[0]


def vector_length(m: Modifiers) -> int:
    """Consume a `.v2`, `.v4` or `.v8` suffix and return its length, or 1 if there is none."""
    return int(m.take("v2", "v4", "v8")[1:] or 1)


def checked(
    instruction: Instruction,
    address: Operand,
    space: str,
    size: int,
    writes: bool,
    action: Action,
    reach: int = 0,
) -> Step:
    """Return a step that checks an access's bounds, alignment and permission, and then runs `action`.

    The access is `size` bytes wide. If `reach` is given, only that many leading bytes must be in bounds.
    """
    base, offset, reach = address.items[0], address.offset, reach or size
    read_base = reader(base, f"u{base.bits or 64}")
    verb = "writes" if writes else "reads"

    def step(group: Group) -> None:
        at = group.footprint(read_base(group))
        low, high = at.low + offset, at.high + offset
        slot = slot_of(low)
        if slot != slot_of(high):
            slots = slots_of(at.addresses.astype(np.int64) + offset)
            if len(distinct := np.unique(slots)) > 1:
                for each in distinct:
                    group.run_on(slots == each, step, instruction)
                return
        region = group.batch.region(slot)
        if region is None or (
            space and space != region.space and not (space == "param" and region.space != "shared")
        ):
            kind = "a null pointer" if 0 <= low < 1 << 20 else f"in no {space or 'known'} buffer or variable"
            raise ThreadFault(
                group.lanes[0], f"out of bounds: {verb} address {low % 2**64:#x}, which is {kind}."
            )
        start, end = low - region.base, region.size + (0 if writes else region.padding)
        is_misaligned = (low | at.low_bits) & (size - 1)
        if (
            start < 0
            or high - region.base + reach > end
            or is_misaligned
            or (writes and not region.is_writable)
        ):
            raise _fault(group, region, at.relative + start, size, reach, end, verb)
        if writes and instruction.op != "atom":
            region.version += 1
        if instruction in group.batch.sources:
            group.batch.sources[instruction].add(region)
        action(group, region, at, start)

    return step


def _fault(
    group: Group, region: Region, offsets: Array, size: int, reach: int, end: int, verb: str
) -> ThreadFault:
    """Describe the first lane whose access is out of bounds or misaligned, or writes read-only memory."""
    outside, misaligned = (offsets < 0) | (offsets + reach > end), (offsets + region.base) % size != 0
    who = int(np.argmax(outside if outside.any() else misaligned))
    offset = int(offsets[who])
    if outside.any():
        place = region.describe(offset if offset < 0 else max(offset, end))
        wide = f" (in a {size}-byte access)" if 0 <= offset < end else ""
        text = (
            f"out of bounds: {verb} {place}{wide}, which has {region.extent}. Check the index and its guard."
        )
    elif misaligned.any():
        text = f"misaligned address: {verb} {size} bytes at {region.describe(offset)}, whose address is "
        text += f"not a multiple of {size}."
        if region.buffer and region.buffer.alignment < size:
            text += f" The task aligns it to {region.buffer.alignment} bytes only."
    else:
        kind = "an input" if region.buffer else "constant"
        text = f"writes {region.describe(offset)}, which is {kind} and must not be changed."
    return ThreadFault(group.lanes[who], text)


def load(m: Modifiers) -> Step:
    """Decode `ld` or `ldu`."""
    instruction, (name,) = m.instruction, m.types
    space, length, dtype = take_space(m), vector_length(m), TYPES[name]
    targets, size = instruction.operands[0].members, dtype.itemsize
    if len(targets) != length:
        raise m.refusal()
    # The compiler widens three neighbouring loads to a vector of four, and drops the spare element.
    used = [place for place, is_used in enumerate(instruction.used) if is_used] or [0]
    writers = [(place, writer(targets[place], name)) for place in used]
    kind: Kind = "strong" if is_strong(instruction) or instruction.is_peek else "plain"
    if "volatile" in instruction.modifiers and not instruction.is_peek:
        kind = "volatile"
    elif instruction.is_speculative and kind == "plain":
        kind = "speculative"
    reach = size * (used[-1] + 1 if space in ("shared", "local") else length)

    def check(shadow: Shadow, at: Footprint | None, start: int, places: list[int], group: Group) -> None:
        """Check the load for races and unwritten cells. With no footprint, every lane reads at `start`."""
        at = at or group.footprint(np.zeros(1, np.uint32))
        # CUB reads the unused slots of a partial tile on purpose. They hold junk.
        shadow.read(
            group, at, start, size, places, kind, lax=instruction.in_cub or group.batch.run.is_lenient
        )

    def action(group: Group, region: Region, at: Footprint, start: int) -> None:
        batch = group.batch
        if kind == "strong":
            batch.order.acquire(group)
        if shadow := batch.shadows.get(region):
            try:
                check(shadow, at, start, used, group)
            except ThreadFault:
                if at.low != at.high:
                    raise
                for place in used:
                    defer(group, targets[place].text, partial(check, shadow, None, start, [place]))
        if batch.meter:
            batch.meter.access(group, instruction, region, at, start, size * length)
        data, index = region.data.view(dtype), at.index(group, region, size)
        for place, write in writers:
            write(group, data[start // size + place :].take(index))

    return checked(instruction, instruction.operands[1], space, size * length, False, action, reach)


def store(m: Modifiers) -> Step:
    """Decode `st`."""
    instruction, (name,) = m.instruction, m.types
    space, length, dtype = take_space(m), vector_length(m), TYPES[name]
    readers, size = [reader(item, name) for item in instruction.operands[1].members], dtype.itemsize
    if len(readers) != length:
        raise m.refusal()
    kind: Kind = "strong" if is_strong(instruction) else "plain"
    releases = "release" in instruction.modifiers

    def action(group: Group, region: Region, at: Footprint, start: int) -> None:
        batch, values = group.batch, [group.spread(read(group)) for read in readers]
        if releases:
            batch.order.release(group)
        if batch.meter:
            batch.meter.access(group, instruction, region, at, start, size * length)
        if shadow := batch.shadows.get(region):
            rows = values[0] if length == 1 else np.stack(values, axis=1)
            shadow.write(group, at, start, size * length, rows, kind)
            return
        data, index = region.data.view(dtype), group.spread(at.index(group, region, size))
        for place, value in enumerate(values):
            data[start // size + place :][index] = value

    return checked(instruction, instruction.operands[0], space, size * length, True, action)


def asynchronous(m: Modifiers) -> Step:
    """Decode `cp.async`, or one of the instructions that commit such copies and wait for them."""
    if not m.take("async"):
        raise m.refusal()
    if m.take("commit_group"):
        return _commit
    if m.take("wait_all"):
        return lambda group: _wait(group, -1)
    if m.take("wait_group"):
        allowed = int(m.instruction.operands[0].text, 0)
        return lambda group: _wait(group, allowed)
    has_policy = "L2::cache_hint" in m.left
    if (take_space(m), take_space(m)) != ("shared", "global") or m.left:
        raise m.refusal()
    return _copy(m.instruction, m.instruction.operands[: -1 if has_policy else None])


def _copy(instruction: Instruction, operands: tuple[Operand, ...]) -> Step:
    """Return the step for one `cp.async`.

    The bytes move at once, but their cells count as in flight until the thread waits for them.
    """
    target, source, size = operands[0], operands[1], int(operands[2].text, 0)
    read_wanted: Reader = reader(operands[-1], "u32")
    if operands[-1].bits == 1:
        ignores = reader(operands[-1], "pred")
        read_wanted = lambda group: np.where(ignores(group), 0, size)  # noqa: E731

    def step(group: Group) -> None:
        batch, wanted = group.batch, read_wanted(group)
        rows = np.zeros((group.count, size), np.uint8)

        def rows_of(part: Group) -> Array | slice:
            return slice(None) if part is group else np.searchsorted(group.lanes, part.lanes)

        def fetch(part: Group, region: Region, at: Footprint, start: int) -> None:
            if batch.meter:
                batch.meter.access(part, instruction, region, at, start, size)
            found = region.data.reshape(-1, size)[start // size :].take(at.index(part, region, size), axis=0)
            rows[rows_of(part), :count] = found[:, :count]

        def deliver(part: Group, region: Region, at: Footprint, start: int) -> None:
            shadow = batch.shadows[region]
            if batch.meter:
                batch.meter.access(part, instruction, region, at, start, size)
            cells = shadow.write(part, at, start, size, rows[rows_of(part)], "async")
            cells, commits = cells.reshape(part.count, -1), batch.commits[part.lanes]
            batch.copies.append(AsyncCopy(shadow, part.lanes, cells, shadow.cell_size, commits))

        for count in map(int, np.unique(wanted)):
            if count > size:
                lane = group.lanes[np.argmax(wanted == count)]
                raise ThreadFault(lane, f"cp.async takes {count} bytes for a copy of {size}.")
            if count:  # The rest of a short copy is zeros, and is not read.
                fetching = checked(instruction, source, "global", size, False, fetch, count)
                group.run_on(wanted == count, fetching, instruction)
        checked(instruction, target, "shared", size, True, deliver)(group)

    return step


def _commit(group: Group) -> None:
    group.batch.commits[group.lanes] += 1


def _wait(group: Group, allowed: int) -> None:
    """Complete each lane's copies, except those in its last `allowed` commit groups. -1 completes all."""
    batch = group.batch
    finished = np.full(batch.count, -1)
    finished[group.lanes] = batch.commits[group.lanes] - allowed
    copies, batch.copies = batch.copies, []
    for copy in copies:
        done = copy.commits < finished[copy.lanes]
        copy.shadow.land(copy.cells[done].reshape(-1), copy.cell_size)
        if not done.all():
            left = ~done
            batch.copies.append(
                copy._replace(lanes=copy.lanes[left], cells=copy.cells[left], commits=copy.commits[left])
            )
        batch.run.spend(20_000 + 5 * copy.cells.size)
