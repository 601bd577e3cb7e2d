"""Runs a batch: splits groups at branches, merges them where paths meet, and holds them at barriers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from harness.backends.sim import barriers, loops, speculation, warp
from harness.backends.sim.barriers import Barrier
from harness.backends.sim.batch import Batch
from harness.backends.sim.decode import DecodedModule
from harness.backends.sim.faults import Stop, ThreadFault, Unsupported
from harness.backends.sim.flow import Block, callee
from harness.backends.sim.lanes import Frame, Group, reader
from harness.backends.sim.ptx import Function, Instruction
from harness.backends.sim.warp import Collective

if TYPE_CHECKING:
    from harness.model.dtypes import Array

Position = tuple[int, ...]
_ROUNDS_PER_TURN = 256
_MOST_NESTED_CALLS = 200


class Parked(NamedTuple):
    """A group that is not running, and the basic block at which it stopped."""

    group: Group
    block: Block


class Scheduler:
    """Runs one batch's threads through a kernel, always advancing the group that is furthest behind."""

    def __init__(
        self, batch: Batch, code: DecodedModule, kernel: Function, parameters: dict[str, Array]
    ) -> None:
        self.batch, self._code = batch, code
        self._frames: dict[tuple[Frame, Block, Function], Frame] = {}
        """The calls in progress, by caller, call site and callee."""
        self._ready: dict[Position, Parked] = {}
        """Groups that can run, each at the start of its block."""
        self._meeting: dict[Position, Parked] = {}
        """Groups that wait at the barrier or collective that ends their block."""
        self._polling: list[tuple[Parked, int | None]] = []
        """Groups that yielded at the end of a loop. One with a memory version waits until that changes."""
        frame = Frame(batch, kernel)
        frame.symbols |= parameters
        self._park(self._ready, Group(frame, np.arange(batch.count)), self._code.blocks(kernel)[0])

    def run(self) -> Literal["done", "waiting", "stuck"]:
        """Run the batch for one turn, and return its state. Raises `Stop` for a thread's fault.

        `waiting` gives other batches a turn. `stuck` means that nothing here can move by itself.
        """
        batch, state = self.batch, "stuck"
        try:
            for _ in range(_ROUNDS_PER_TURN):
                while self._ready or (self._meeting and self._meet()):
                    state = "waiting"
                    self._run_group(*self._ready.pop(min(self._ready)))
                if not batch.alive_count:
                    return "done"
                if not self._wake():
                    return "stuck" if state == "stuck" else "waiting"
        except ThreadFault as fault:
            message = f"{batch.place(fault.lanes[0], batch.line)}: {fault.text}"
            raise Stop("runtime_error", message, batch.line) from None
        return "waiting"

    @property
    def is_polling(self) -> bool:
        return bool(self._polling)

    def deadlock(self) -> Stop:
        """Return the error that says what a stuck batch is waiting for."""
        if self._polling:
            (group, block), _ = self._polling[0]
            return self._never_ends(group, block, "it waits for a value that no running thread will write")
        waiting = sorted(
            self._meeting.values(), key=lambda p: isinstance(self._code.meetings[p.block], Barrier)
        )
        group, block = waiting[0]
        line = block.end.line if block.end else None
        if isinstance(self._code.meetings[block], Barrier):
            text = "waits at a barrier that other threads of its block never reach."
        else:
            text = "waits in a warp function for lanes that its mask names, but that never make the call."
        return Stop("timeout", f"{self.batch.place(group.lanes[0], line)}: deadlock: it {text}", line)

    def _never_ends(self, group: Group, latch: Block, reason: str) -> Stop:
        line = (latch.closes and latch.closes.line) or self.batch.line
        return Stop("timeout", f"{self.batch.place(group.lanes[0], line)}: endless loop: {reason}.", line)

    def _run_group(self, group: Group, block: Block) -> None:
        """Run a group until it splits, waits, ends, or is no longer the furthest behind."""
        batch, meter, spend, pop = self.batch, self.batch.meter, self.batch.run.spend, group.pop
        path, marks, limit = group.frame.path, group.frame.marks, min(self._ready, default=None)
        steps = self._code.steps
        while True:
            spend(block.work[0] + block.work[1] * group.count // 4)
            for instruction, step, dying in steps[block]:
                batch.line = instruction.line or batch.line
                if marks:
                    speculation.follow(group, instruction)
                step(group)
                for name in dying:
                    pop(name, None)
            if marks and block.end:
                speculation.follow(group, block.end)
            if meter:
                meter.block(group, self._code.costs[block])
            following = self._finish(group, block)
            if following is None:
                return
            if following.heads and not block.closes:
                group.frame.watches.pop(following.heads, None)
            block = following
            if limit is not None and (*path, block.rank) >= limit:
                self._park(self._ready, group, block)
                return

    def _finish(self, group: Group, block: Block) -> Block | None:
        """Run the end of a block. Return the next block, or None if the group does not go on as it is."""
        end = block.end
        if loop := block.closes:
            verdict = loops.go_round(group, block, loop)
            if verdict == "endless":
                raise self._never_ends(
                    group, block, "it keeps coming back to the same state. Check its condition"
                )
            if verdict != "run":
                version = loops.memory_version(self.batch, loop) if verdict == "blocked" else None
                self._polling.append((Parked(group, block), version))
                return None
        if end is None or (end.op == "bra" and not end.guard):
            return block.successors[0]
        self.batch.line = end.line or self.batch.line
        if end.op in ("bra", "brx"):
            return self._branch(group, block, end)
        if end.op == "call":
            self._call(group, block, end)
        elif end.op in ("ret", "exit"):
            self._leave(group, end)
        elif self._passes(group, self._code.meetings[block]):
            return block.successors[0]
        else:
            self._park(self._meeting, group, block)
        return None

    def _branch(self, group: Group, block: Block, end: Instruction) -> Block | None:
        if end.guard:
            choice = group[end.guard.text]
            count = np.count_nonzero(choice)
            targets = block.successors if end.guard.negated else block.successors[::-1]
            ways = [0, 1] if 0 < count < choice.size else [int(count > 0)]
        else:
            choice, targets = reader(end.operands[0], "u32")(group), block.successors
            ways = np.unique(choice).tolist()
        if self.batch.meter:
            self.batch.meter.branch(group, choice if len(ways) > 1 else None)
        if len(ways) == 1:
            return targets[ways[0]]
        group.save(block.live_at_end)
        for way in ways:
            self._send(Group(group.frame, group.lanes[choice == way]), targets[way])
        return None

    def _call(self, group: Group, block: Block, end: Instruction) -> None:
        batch, caller, target = self.batch, group.frame, callee(end)
        place = end.operands.index(target)
        actuals = [item for operand in end.operands[: place + 2] for item in operand.items]
        addresses = reader(target, "u64")(group)
        group.save(block.live_at_end)
        for address in np.unique(addresses):
            lanes = group.lanes[group.spread(addresses == address)]
            if not (function := batch.run.loaded.functions.get(int(address))):
                raise ThreadFault(lanes[0], f"calls address {int(address):#x}, which is not a function.")
            if len(caller.path) > 2 * _MOST_NESTED_CALLS:
                raise Unsupported(f"calls nested more than {_MOST_NESTED_CALLS} deep", batch.line)
            if not (frame := self._frames.get((caller, block, function))):
                frame = self._frames[caller, block, function] = Frame(
                    batch, function, (caller, block), int(address)
                )
                for formal, actual in zip(function.results + function.parameters, actuals, strict=True):
                    frame.symbols[formal.name] = caller.address(actual.text)
            frame.inside += lanes.size
            self._send(Group(frame, lanes), self._code.blocks(function)[0])

    def _leave(self, group: Group, end: Instruction) -> None:
        batch, frame = self.batch, group.frame
        group.save(())
        if end.op == "exit" or not frame.caller:
            batch.exit(group)
            return
        frame.inside -= group.count
        if not frame.inside:
            batch.free(self._frames.pop((*frame.caller, frame.function)).regions)
        self._send(Group(frame.caller[0], group.lanes), frame.caller[1].successors[0])

    def _passes(self, group: Group, meeting: Barrier | Collective) -> bool:
        """Run a barrier or collective if the group need not wait at it, and return whether it did."""
        if isinstance(meeting, Collective):
            if warp.absent(group, meeting).any():
                return False
            warp.perform([(group, meeting)])
        elif not meeting.waits:
            barriers.arrive(group, meeting)
        else:
            return barriers.passes_at_once(group, meeting)
        return True

    def _meet(self) -> bool:
        """Release the lanes whose partners have all arrived or exited. Return whether there were any."""
        at_barriers: list[tuple[Parked, Barrier]] = []
        by_opcode: dict[str, list[tuple[Parked, Collective]]] = {}
        for parked in self._meeting.values():
            meeting = self._code.meetings[parked.block]
            self.batch.run.spend(50_000 + 10 * parked.group.count)
            if isinstance(meeting, Barrier):
                at_barriers.append((parked, meeting))
            elif parked.block.end:
                by_opcode.setdefault(parked.block.end.opcode, []).append((parked, meeting))
        for waiting in by_opcode.values():
            self._meet_in_warps(waiting)
        # Lanes that were just let go may be on their way to the same barrier.
        if at_barriers and not self._ready:
            released = barriers.release(
                self.batch, [(parked.group, barrier) for parked, barrier in at_barriers]
            )
            for (parked, _), going in zip(at_barriers, released, strict=True):
                if going.any():
                    self._send(self._take(parked, going), parked.block.successors[0])
        return bool(self._ready)

    def _meet_in_warps(self, waiting: list[tuple[Parked, Collective]]) -> None:
        """Run the warp collectives whose lanes have all arrived.

        A mask that is complete at one instruction goes first. Only if there is none may lanes at different
        instructions pair up.
        """
        going = [p.group.spread(warp.absent(p.group, collective) == 0) for p, collective in waiting]
        if len(waiting) > 1 and not any(mask.any() for mask in going):
            masks = np.concatenate([p.group.spread(collective.mask(p.group)) for p, collective in waiting])
            seats = np.concatenate([parked.group.seats for parked, _ in waiting])
            met = warp.teams(seats, masks) == masks & self.batch.alive_masks[seats >> 5]
            going = np.split(met, np.cumsum([parked.group.count for parked, _ in waiting])[:-1])
        parts = [
            (self._take(p, mask), c, p.block)
            for (p, c), mask in zip(waiting, going, strict=True)
            if mask.any()
        ]
        if parts:
            warp.perform([(group, collective) for group, collective, _ in parts])
        for group, _, block in parts:
            self._send(group, block.successors[0])

    def _take(self, parked: Parked, going: Array) -> Group:
        """Take the `going` lanes away from a barrier or collective, and leave the others waiting."""
        group, block = self._meeting.pop((*parked.group.frame.path, parked.block.rank))
        if going.all():
            return group
        group.save(block.live_at_end)
        self._park(self._meeting, Group(group.frame, group.lanes[~going]), block)
        return Group(group.frame, group.lanes[going])

    def _wake(self) -> bool:
        """Make the polling groups ready, except those still blocked. Return whether any group is ready."""
        polling, self._polling = self._polling, []
        for (group, block), version in polling:
            if block.closes and version == loops.memory_version(self.batch, block.closes):
                self._polling.append((Parked(group, block), version))
            else:
                self._park(self._ready, group, block.successors[0])
        return bool(self._ready)

    def _send(self, group: Group, block: Block) -> None:
        """Queue a group to run from a block, forgetting any earlier run of a loop that starts there."""
        if block.heads:
            group.frame.watches.pop(block.heads, None)
        self._park(self._ready, group, block)

    def _park(self, queue: dict[Position, Parked], group: Group, block: Block) -> None:
        """Put a group in a queue, merging it with any that is already at the same position."""
        position = (*group.frame.path, block.rank)
        if position in queue:
            other, live = queue[position].group, block.live_in if queue is self._ready else block.live_at_end
            group.save(live)
            other.save(live)
            lanes = np.concatenate([group.lanes, other.lanes])
            lanes.sort(kind="stable")  # Two sorted runs, which this sort merges in linear time.
            group = Group(group.frame, lanes)
            self.batch.run.spend(10_000 + 4 * lanes.size)
        queue[position] = Parked(group, block)
