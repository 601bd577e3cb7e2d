"""One placement of a case's buffers: all that a running kernel can reach."""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from harness.backends.compare import check_outputs
from harness.backends.gpu.driver import Gpu
from harness.backends.gpu.helper_kernels import BadElements, HelperKernels, MemoryOp, Operation, format_of
from harness.backends.gpu.layouts import fixed_sites, site_of
from harness.backends.gpu.memory import MappedRegion, PageAccess, download, page_bytes
from harness.backends.gpu.shared_memory import OpenValues, copied
from harness.backends.gpu.value_cache import CachedValues
from harness.backends.interface import Placement, Workload
from harness.backends.sharing import Keeper, NoRoom, keeper_of
from harness.model.buffers import Buffer, ValueSet
from harness.model.errors import MachineError
from harness.model.failure import Failure

if TYPE_CHECKING:
    from harness.model.dtypes import Array


@dataclass
class Slot:
    """A buffer inside its own region; the rest of the region is slack, full of poison."""

    buffer: Buffer
    region: MappedRegion
    offset: int
    seed: int = 0

    @property
    def address(self) -> int:
        return self.region.address + self.offset

    def over(self, operation: Operation, begin: int, end: int) -> MemoryOp:
        """Return an operation on the region's bytes from `begin` to `end`."""
        bits = self.buffer.element.poison_word
        return MemoryOp(self.region.address, 0, begin, end, self.seed, bits, operation=operation)

    def body(self, operation: Operation) -> MemoryOp:
        """Return an operation on the buffer itself."""
        return self.over(operation, self.offset, self.offset + self.buffer.span_bytes)

    def slack(self, operation: Operation) -> list[MemoryOp]:
        """Return operations on the slack before and after the buffer."""
        after = self.offset + self.buffer.span_bytes
        return [self.over(operation, 0, self.offset), self.over(operation, after, self.region.size)]

    def read(self) -> Array:
        return download(self.address, self.buffer.shape, self.buffer.element.numpy)


class GuardedBuffers:
    """A case's buffers and workspaces on the GPU, each surrounded by poison and unmapped pages.

    With `is_fixed`, the buffers lie at the addresses that recordings are made with, in the `AddressWindow`.
    """

    def __init__(
        self,
        gpu: Gpu,
        helpers: HelperKernels,
        workload: Workload,
        placement: Placement,
        is_fixed: bool = False,
    ) -> None:
        self._fixed = fixed_sites(workload.buffers, placement, page_bytes(gpu)) if is_fixed else {}
        self._gpu, self._helpers, self._workload = gpu, helpers, workload
        self.placement = placement
        self._holds: str | None = None
        self._keeper: Keeper | None = None
        self._buffers: list[Slot] = []
        self._workspaces: dict[tuple[str, int], Slot] = {}

    @property
    def nbytes(self) -> int:
        return sum(slot.region.size for slot in self._slots())

    def allocate(self, workspaces: Mapping[str, int]) -> dict[str, Slot]:
        """Return the slots of the buffers and of these workspaces, allocating them on first use."""
        for buffer in self._workload.buffers[len(self._buffers) :]:
            self._buffers.append(self._place(buffer))
        slots = {slot.buffer.name: slot for slot in self._buffers}
        for name, nbytes in workspaces.items():
            if (name, nbytes) not in self._workspaces:
                scratch = Buffer(name=name, dtype="uint8", shape=(nbytes,), direction="output")
                self._workspaces[name, nbytes] = self._place(scratch)
            slots[name] = self._workspaces[name, nbytes]
        return slots

    def lay_out(self, values: ValueSet, cached: CachedValues | OpenValues) -> None:
        """Restore the inputs and poison all else, including the workspaces of the other kernel in a pair."""
        # A read-only input that already holds these values cannot have changed.
        slots = [slot for slot in self._slots() if self._is_writable(slot) or values.key != self._holds]
        ops = []
        for slot in slots:
            slot.region.allow(PageAccess.WRITE)
            slot.seed = secrets.randbits(64)
            if slot.buffer.is_read:
                source = cached.inputs[slot.buffer.name]
                ops.append(MemoryOp(slot.address, source, end=slot.buffer.nbytes, operation=Operation.COPY))
                ops += slot.slack(Operation.POISON)
            else:
                ops.append(slot.over(Operation.POISON, 0, slot.region.size))
        self._helpers.do(ops)
        self._holds, self._keeper = values.key, keeper_of(values.inputs, values.expected)
        for slot in slots:
            if not self._is_writable(slot):
                slot.region.allow(PageAccess.READ)

    def inspect(self, values: ValueSet, cached: CachedValues | OpenValues) -> Failure | None:
        """Check all that a kernel could have written, and return any stray write or wrong result.

        Read-only memory needs no check, as the hardware guards it.
        """
        strays = [
            (slot, op)
            for slot in self._slots()
            if self._is_writable(slot)
            for op in self._stray_checks(slot, cached)
        ]
        answers = [
            (rule, _comparison(slot, rule, values, cached))
            for slot in self._buffers
            if slot.buffer.name in values.expected and not self._workload.canonicalize
            for rule in slot.buffer.rules
        ]
        demotions = [slot.body(Operation.DEMOTE) for slot in self._slots()]
        findings = self._helpers.do([op for _, op in (*strays, *answers)] + demotions)
        for (slot, op), found in zip(strays, findings, strict=False):
            if found.bad:
                return _stray_write(slot, op, found)
        counted = zip(answers, findings[len(strays) :], strict=False)
        if any(found.bad > rule.max_mismatches for (rule, _), found in counted):
            failure = self._compare_on_host(values)
            if failure is None:
                raise MachineError("The device and the host disagree on a result. Check the GPU's health.")
            return failure
        if self._workload.canonicalize:
            return check_outputs(self._workload, values, self.outputs(), {})
        return None

    def outputs(self) -> dict[str, Array]:
        return self._read([slot for slot in self._buffers if slot.buffer.is_written])

    def seal(self) -> None:
        """Put the earlier outputs out of reach, but keep the pages so that the next placement gets others."""
        for slot in self._slots():
            if slot.buffer.name in self._fixed:
                slot.region.unmap()
            else:
                slot.region.allow(PageAccess.NONE)

    def free(self) -> None:
        """Free the memory. `allocate` may be called again."""
        for slot in self._slots():
            slot.region.free()
        self._buffers, self._workspaces, self._holds = [], {}, None

    def _read(self, slots: list[Slot]) -> dict[str, Array]:
        """Copy these buffers to the host, or to where the answers are if those are on the device."""
        if self._keeper:
            return copied(self._keeper, [(slot.address, slot.buffer) for slot in slots])
        return {slot.buffer.name: slot.read() for slot in slots}

    def _slots(self) -> Iterator[Slot]:
        yield from self._buffers
        yield from self._workspaces.values()

    def _is_writable(self, slot: Slot) -> bool:
        return slot.buffer.is_written or self.placement == "open"

    def _place(self, buffer: Buffer) -> Slot:
        address, site = self._fixed.get(buffer.name) or (
            None,
            site_of(buffer, self.placement, page_bytes(self._gpu)),
        )
        return Slot(buffer, MappedRegion(self._gpu, site.size, address), site.offset)

    def _stray_checks(self, slot: Slot, cached: CachedValues | OpenValues) -> list[MemoryOp]:
        ops = slot.slack(Operation.CHECK_POISON)
        if not slot.buffer.is_written:
            source = cached.inputs[slot.buffer.name]
            ops.append(MemoryOp(slot.address, source, end=slot.buffer.nbytes, operation=Operation.CHECK_SAME))
        return ops

    def _compare_on_host(self, values: ValueSet) -> Failure | None:
        """Compare the outputs on the host, which is slow but can say where they are wrong.

        Laying the same poison again shows which elements were never written.
        """
        outputs = self.outputs()
        poisoned = [slot for slot in self._buffers if not slot.buffer.is_read]
        self._helpers.do([slot.body(Operation.POISON) for slot in poisoned])
        try:
            poison = self._read(poisoned)
        except NoRoom:  # The result is wrong all the same.
            poison = {}
        return check_outputs(self._workload, values, outputs, poison)


def _comparison(slot: Slot, buffer: Buffer, values: ValueSet, cached: CachedValues | OpenValues) -> MemoryOp:
    want = values.expected[buffer.name]
    return MemoryOp(
        slot.address,
        cached.expected[buffer.name],
        end=buffer.count,
        atol=buffer.atol,
        rtol=buffer.rtol,
        operation=Operation.CHECK_CLOSE,
        target_format=format_of(buffer.dtype, buffer.element.size),
        source_format=format_of(want.dtype.name, want.itemsize),
    )


def _stray_write(slot: Slot, op: MemoryOp, found: BadElements) -> Failure:
    buffer = slot.buffer
    if op.operation is Operation.CHECK_SAME:
        message = (
            f"The kernel wrote to the input {buffer.name}, first at element "
            f"{found.first // buffer.element.size}. Inputs are read-only: keep scratch data in a "
            "@workspace, or in memory that host code allocates."
        )
    else:
        side = "before the start" if found.first < slot.offset else "past the end"
        message = (
            f"The kernel wrote {side} of {buffer.name}, first at element "
            f"{(found.first - slot.offset) // buffer.element.size} of {buffer.count}. Check its bounds."
        )
    return Failure(status="runtime_error", message=message)
