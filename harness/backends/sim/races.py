"""Finds shared-memory races and uninitialised reads, which running in lock-step would otherwise hide.

A clock ticks at every synchronisation. Each cell remembers its last write and two of its readers, and an
access races with one of them unless something has synchronised the two threads since.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from harness.backends.sim.faults import ThreadFault
from harness.backends.sim.footprint import Footprint
from harness.backends.sim.memory import Region
from harness.backends.sim.threads import LaneSet

if TYPE_CHECKING:
    from harness.model.dtypes import Array

Kind = Literal["plain", "speculative", "volatile", "strong", "async"]

# A write's stamp is clock << 32 | line << 11 | thread << 1 | is_strong. Zero means never written.
_CLOCK_MASK = (1 << 24) - 1
_IN_FLIGHT = _CLOCK_MASK
_LINE_MASK = (1 << 21) - 1
_MOST_LOGGED_READS, _MOST_LOGGED_LANES = 512, 5 << 20
_ADVICE = "Put __syncthreads() between them, or __syncwarp() within a warp."


class SyncHistory:
    """When the threads of a batch last synchronised with each other."""

    def __init__(self, blocks: int, warps_per_block: int, spend: Callable[[int], None]) -> None:
        self.spend = spend
        """Charges work to the trial."""
        self.clock = 1
        self.settled = 0
        """Every access before this time is ordered before everything to come."""
        self.warps_per_block = warps_per_block
        warps = blocks * warps_per_block
        self.barrier = np.zeros(blocks, np.int64)
        self.heard = np.zeros((warps, warps_per_block), np.int64)
        """For each warp, the time up to which it is ordered after each warp of its block."""
        self._heard_by_seat: Array | None = None
        self._released = np.zeros(warps, np.int64)
        self._acquired = np.zeros(warps, np.int64)

    def tick(self) -> int:
        """Advance the clock, and return the new time."""
        self.clock += 1
        return self.clock

    def sync_all(self) -> None:
        """Record a barrier that every living thread of the batch has passed."""
        self.barrier[:] = self.settled = self.tick()

    def sync_warps(self, warps: Array) -> None:
        """Record that each of these warps has synchronised all its threads."""
        self.heard[warps, warps % self.warps_per_block] = self.tick()

    def sync_seats(self, seats: Array, masks: Array) -> None:
        """Record that each of these threads has synchronised with those of its warp that its mask names."""
        if self._heard_by_seat is None:
            self._heard_by_seat = np.zeros((self._released.size * 32, 32), np.int32)
        members = np.unpackbits(masks.view(np.uint8), bitorder="little").reshape(-1, 32)
        self._heard_by_seat[seats] = np.maximum(self._heard_by_seat[seats], members * np.int32(self.tick()))

    def release(self, group: LaneSet) -> None:
        """Record a fence or a releasing write by the group's warps."""
        self._released[group.warps] = self.tick()

    def acquire(self, group: LaneSet) -> None:
        """Record an atomic or other strong read by the group's warps."""
        self._acquired[group.warps] = self.clock

    def has_acquired(self, group: LaneSet, who: Array, times: Array) -> Array:
        """Return whether each lane numbered in `who` has acquired since the matching time."""
        return self._acquired[group.warp_of[who]] >= times

    def unordered(self, group: LaneSet, who: Array, threads: Array, times: Array) -> Array:
        """Return which accesses by `threads` at `times` may race with the group's lanes numbered `who`."""
        self.spend(25_000 + 8 * who.size)
        blocks, warps = group.blocks[who], group.warp_of[who]
        found: Array = (threads != group.threads[who]) & (times >= self.barrier[blocks])
        if found.any():
            found &= times >= self.heard.take(warps * self.warps_per_block + (threads >> 5))
        if found.any():
            theirs = blocks * self.warps_per_block + (threads >> 5)
            # A fence on their side, and then an atomic or volatile read on ours, as in a lock.
            found &= times >= np.minimum(self._released[theirs], self._acquired[warps])
            if self._heard_by_seat is not None:
                found &= (theirs != warps) | (times >= self._heard_by_seat[group.seats[who], threads & 31])
        return found


class _Read(NamedTuple):
    """A logged read that has not yet been recorded in its cells."""

    blocks: Array
    threads: Array
    places: Array
    cells: list[int]
    low: int
    high: int
    clock: int


class Shadow:
    """The access history of one shared variable, in cells as wide as the narrowest access so far."""

    def __init__(self, region: Region, order: SyncHistory) -> None:
        self._region, self._order = region, order
        self._cell = 4
        self._writes = np.zeros(region.data.size // 4, np.int64)
        self._agreed: Array | None = None
        """A bit for each warp that wrote the cell's value at the same time as another thread did."""
        self._readers: Array | None = None
        """The highest and the lowest thread to have read each cell, as keys that sort that way."""
        self._readers_clock = 0
        # Most reads are followed by a barrier before any write, so they are only logged at first.
        self._log: list[_Read] = []

    def read(
        self, group: LaneSet, at: Footprint, start: int, size: int, elements: list[int], kind: Kind, lax: bool
    ) -> None:
        """Check and log a read, raising `ThreadFault` for a race or an uninitialised value.

        `elements` are `size` bytes each, numbered from byte `start`. `lax` lets them be uninitialised.
        """
        self._refine(size)
        order, index, width = self._order, at.index(group, self._region, self._cell), size // self._cell
        cells = [
            (start + element * size) // self._cell + part for element in elements for part in range(width)
        ]
        for cell in cells:
            stamps = self._writes[cell:].take(index)
            if not lax and stamps.min() == 0:
                # Part of an element may be a struct's padding.
                first = cell - (cell - cells[0]) % width
                blank = sum(self._writes[first + part :].take(index) for part in range(width)) == 0
                if np.any(blank):
                    who = int(np.argmax(blank))
                    text = f"reads {self._name(index[who] + cell)}, which is uninitialised."
                    advice = "No thread has written it. Write it first, with a barrier before the read."
                    raise ThreadFault(group.lanes[group.spread(np.asarray(blank))], f"{text} {advice}")
            if stamps.max() >> 32 >= max(order.settled, 1):
                self._check_read(group, index + cell, stamps, kind)
        if kind == "plain":
            if self._log and self._log[-1].clock < order.settled:
                self._log.clear()
            high = start + at.high - at.low + size * (elements[-1] + 1)
            self._log.append(_Read(group.blocks, group.threads, index, cells, start, high, order.clock))
            if len(self._log) > min(_MOST_LOGGED_READS, _MOST_LOGGED_LANES // group.count):
                self._record_reads(0, self._region.size)

    def _check_read(self, group: LaneSet, cells: Array, stamps: Array, kind: Kind) -> None:
        who = np.flatnonzero((stamps >> 1 & 1023 != group.threads) | (stamps >> 32 == _IN_FLIGHT))
        cells, stamps = cells[who], stamps[who]
        racing = self._order.unordered(group, who, stamps >> 1 & 1023, stamps >> 32) & (stamps != 0)
        if kind == "strong":
            racing &= stamps & 1 == 0
        elif kind == "volatile":
            # It is enough after waiting on a flag or lock. Otherwise it is just a read, even within a warp.
            racing &= (stamps & 1 == 0) | ~self._order.has_acquired(group, who, stamps >> 32)
        if self._agreed is not None:
            racing &= self._agreed[cells] >> (group.threads[who] >> 5) & 1 == 0
        self._report(group, who, cells, racing | (stamps >> 32 == _IN_FLIGHT), "reads", stamps)

    def write(
        self, group: LaneSet, at: Footprint, start: int, size: int, values: Array | None, kind: Kind
    ) -> Array:
        """Check a write of `size` bytes a lane for races, store the values, and return the cells written.

        An atomic passes no values, and does the storing itself.
        """
        self._refine(size)
        order, width = self._order, size // self._cell
        self._record_reads(start, start + at.high - at.low + size)
        cells = at.index(group, self._region, self._cell) + start // self._cell
        who = np.arange(group.count)
        if width > 1:
            cells, who = (cells[:, None] + np.arange(width)).reshape(-1), who.repeat(width)
        data, before = self._region.data.view(f"u{self._cell}"), self._writes[cells]
        changes = np.ones(1, bool)
        if values is not None:
            values = values.reshape(-1).view(data.dtype)
            # Writing the value that is already there harms no one.
            changes = (data[cells] != values) | (before == 0)
        overlaps = np.zeros(1, bool)
        if before.max() >> 32 >= max(order.settled, 1):
            overlaps = order.unordered(group, who, before >> 1 & 1023, before >> 32) & (before != 0)
            if kind == "strong":
                overlaps &= before & 1 == 0
            if kind != "async":
                self._report(group, who, cells, before >> 32 == _IN_FLIGHT, "writes", before)
            self._report(group, who, cells, overlaps & changes, "writes", before)
        if self._readers is not None and self._readers_clock >= order.settled:
            for keys, flip in zip(self._readers[:, cells], (0, 1023), strict=True):
                threads = ((keys >> 29 & 31) << 5 | keys & 31) ^ flip * (keys != 0)  # Zero means no reader.
                racing = order.unordered(group, who, threads, keys >> 5 & _CLOCK_MASK) & (keys != 0)
                self._report(group, who, cells, racing & changes, "writes", threads << 1, "read")
        stamp = (_IN_FLIGHT if kind == "async" else order.clock) << 32 | (kind == "strong")
        stamps = group.threads[who] << 1 | (stamp | ((group.batch.line or 0) & _LINE_MASK) << 11)
        if kind != "async" and not changes.all():
            stamps = np.where(changes, stamps, before)
        self._writes[cells] = stamps
        if self._agreed is not None:
            self._agreed[cells] *= ~changes
        if values is None:
            return cells
        data[cells] = values
        if kind != "strong":
            winners = self._writes[cells]
            lost = (winners != stamps) | (data[cells] != values)
            if lost.any():
                self._report(group, who, cells, lost & (data[cells] != values), "writes", winners)
                self._agree(cells[lost], winners[lost] >> 1 & 1023)
            if (shared := lost | overlaps).any():
                self._agree(cells[shared], group.threads[who][shared])
        return cells

    def land(self, cells: Array, cell_size: int) -> None:
        """Complete the asynchronous copies to these cells, as if they were ordinary writes made now."""
        finer = cell_size // self._cell
        cells = (cells[:, None] * finer + np.arange(finer)).reshape(-1)
        self._writes[cells] = self._writes[cells] & 0xFFFFFFFF | self._order.clock << 32

    def _agree(self, cells: Array, threads: Array) -> None:
        """Note that these threads' warps wrote the same value to these cells as another thread did."""
        if self._agreed is None:
            self._agreed = np.zeros(self._writes.size, np.int64)
        np.bitwise_or.at(self._agreed, cells, 1 << (threads >> 5))

    def _record_reads(self, low: int, high: int) -> None:
        """Move the logged reads that reach into a range of bytes from the log to their cells."""
        order, log, self._log = self._order, self._log, []
        for read in log:
            if read.clock < order.settled:
                continue
            if read.high <= low or read.low >= high:
                self._log.append(read)
                continue
            if self._readers is None:
                self._readers = np.zeros((2, self._writes.size), np.int64)
            self._readers_clock = max(self._readers_clock, read.clock)
            epoch = order.barrier[read.blocks]
            keys = epoch << 34 | (read.threads >> 5) << 29 | read.clock << 5 | read.threads & 31
            for readers, flip in zip(self._readers, (0, 31 << 29 | 31), strict=True):
                current = (keys ^ flip) * (read.clock >= epoch)
                for cell in read.cells:
                    np.maximum.at(readers[cell:], read.places, current)
            order.spend(20_000 + 5 * read.places.size * (1 + len(read.cells)))

    def _refine(self, size: int) -> None:
        """Split the cells, if they are wider than `size` bytes."""
        if size >= self._cell:
            return
        finer, self._cell = self._cell // size, size
        self._writes = self._writes.repeat(finer)
        self._agreed = None if self._agreed is None else self._agreed.repeat(finer)
        self._readers = None if self._readers is None else self._readers.repeat(finer, axis=1)
        self._log = [
            read._replace(
                places=read.places * finer, cells=[c * finer + i for c in read.cells for i in range(finer)]
            )
            for read in self._log
        ]

    @property
    def cell_size(self) -> int:
        return self._cell

    def _name(self, cell: int) -> str:
        return self._region.describe(int(cell) * self._cell % self._region.stride)

    def _report(
        self,
        group: LaneSet,
        who: Array,
        cells: Array,
        bad: Array,
        verb: str,
        stamps: Array,
        did: str = "wrote",
    ) -> None:
        """Raise a `ThreadFault` that describes the first race in `bad`, if there is one."""
        if not bad.any():
            return
        first = int(bad.argmax())
        stamp, lanes, place = int(stamps[first]), group.lanes[who[bad]], self._name(cells[first])
        other = f"thread {group.batch.thread_name(stamp >> 1 & 1023)}"
        line = f" at line {stamp >> 11 & _LINE_MASK}" if stamp >> 11 & _LINE_MASK else ""
        if stamp >> 32 == _IN_FLIGHT:
            text = f"shared-memory race: {verb} {place} while the cp.async of {other}{line} is in flight."
            raise ThreadFault(lanes, f"{text} Commit the copy and wait for it, then synchronise.")
        text = f"shared-memory race: {verb} {place}, which {other} {did}{line} with no barrier in between."
        raise ThreadFault(lanes, f"{text} {_ADVICE}")
