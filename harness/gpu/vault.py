"""Value sets kept on the device, out of every candidate's reach."""

from collections import OrderedDict
from dataclasses import dataclass

from harness.buffers import ValueSet
from harness.gpu.driver import Gpu, call, cu
from harness.gpu.memory import Access, Region, round_up, upload


@dataclass(frozen=True)
class Deposit:
    """A value set's addresses on the device."""

    region: Region
    inputs: dict[str, int]
    expected: dict[str, int]


class Vault:
    def __init__(self, gpu: Gpu, capacity_bytes: int) -> None:
        self._gpu = gpu
        self._capacity = capacity_bytes
        self._deposits: OrderedDict[str, Deposit] = OrderedDict()
        self._open: Deposit | None = None

    def open(self, values: ValueSet) -> Deposit:
        """Makes this set, and only this set, readable until `close`."""
        deposit = self._deposits.get(values.key) or self._store(values)
        self._deposits.move_to_end(values.key)
        if deposit is not self._open:
            self.close()
            deposit.region.allow(Access.READ)
            self._open = deposit
        return deposit

    def close(self) -> None:
        if self._open:
            self._open.region.allow(Access.NONE)
            self._open = None

    def make_room(self, nbytes: int) -> None:
        """Drops the sets unused for longest, until `nbytes` more would fit within the capacity."""
        self.close()
        while (
            self._deposits and nbytes + sum(d.region.size for d in self._deposits.values()) > self._capacity
        ):
            self._deposits.popitem(last=False)[1].region.free()

    def _store(self, values: ValueSet) -> Deposit:
        arrays = [*values.inputs.values(), *values.expected.values()]
        nbytes = sum(round_up(array.nbytes, 256) for array in arrays)
        self.make_room(nbytes)
        deposit = Deposit(Region(self._gpu, nbytes), {}, {})
        address = deposit.region.address
        for source, addresses in ((values.inputs, deposit.inputs), (values.expected, deposit.expected)):
            for name, array in source.items():
                upload(address, array)
                addresses[name] = address
                address += round_up(array.nbytes, 256)
        call(cu.cuCtxSynchronize())  # A copy from pageable memory may return before it has landed.
        self._deposits[values.key] = deposit
        return deposit
