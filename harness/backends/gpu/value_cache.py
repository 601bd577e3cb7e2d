"""Value sets kept on the device, out of every candidate's reach."""

from collections import OrderedDict
from dataclasses import dataclass

from harness.backends.gpu.driver import Gpu, call, cu
from harness.backends.gpu.memory import MappedRegion, PageAccess, round_up, upload
from harness.backends.gpu.shared_memory import OpenValues
from harness.backends.sharing import keeper_of
from harness.model.buffers import ValueSet


@dataclass(frozen=True)
class CachedValues:
    """A value set's addresses on the device."""

    region: MappedRegion
    inputs: dict[str, int]
    expected: dict[str, int]


class ValueCache:
    """Keeps recently used value sets on the GPU, unreadable except for the one that is open."""

    def __init__(self, gpu: Gpu, capacity_bytes: int) -> None:
        self._gpu = gpu
        self._capacity = capacity_bytes
        self._sets: OrderedDict[str, CachedValues] = OrderedDict()
        self._open: CachedValues | OpenValues | None = None

    def open(self, values: ValueSet) -> CachedValues | OpenValues:
        """Make this set, and only this set, readable until `close`. Upload it first if needed."""
        cached: CachedValues | OpenValues
        if keeper := keeper_of(values.inputs, values.expected):
            cached = OpenValues(keeper, values)
        else:
            cached = self._sets.get(values.key) or self._store(values)
            self._sets.move_to_end(values.key)
        if cached is not self._open:
            self.close()
            cached.region.allow(PageAccess.READ)
            self._open = cached
        return cached

    def close(self) -> None:
        if self._open:
            self._open.region.allow(PageAccess.NONE)
            self._open = None

    def make_room(self, nbytes: int) -> None:
        """Drop the least recently used sets, until `nbytes` more would fit within the capacity."""
        self.close()
        while self._sets and nbytes + sum(d.region.size for d in self._sets.values()) > self._capacity:
            self._sets.popitem(last=False)[1].region.free()

    def _store(self, values: ValueSet) -> CachedValues:
        arrays = [*values.inputs.values(), *values.expected.values()]
        nbytes = sum(round_up(array.nbytes, 256) for array in arrays)
        self.make_room(nbytes)
        cached = CachedValues(MappedRegion(self._gpu, nbytes), {}, {})
        address = cached.region.address
        for source, addresses in ((values.inputs, cached.inputs), (values.expected, cached.expected)):
            for name, array in source.items():
                upload(address, array)
                addresses[name] = address
                address += round_up(array.nbytes, 256)
        call(cu.cuCtxSynchronize())  # A copy from pageable memory may return before it has landed.
        self._sets[values.key] = cached
        return cached
