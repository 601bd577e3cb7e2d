"""Keeps a worker's device arrays while there is room, and has the reference's process make and examine them."""

from __future__ import annotations

import contextlib
import gc
import secrets
import weakref
from collections import OrderedDict
from collections.abc import Callable, Container, Iterable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from cachetools import LRUCache

from harness.backends.interface import Device
from harness.backends.sharing import Bundle, DeviceArray, Errors, Magnitudes, NoRoom, SharedBlock
from harness.common.activity import announcing, concerning
from harness.model.buffers import Buffer
from harness.model.errors import MachineError, TaskError
from harness.model.failure import Mismatch
from harness.seeded.messages import Answered, Place, WorkshopCall, replaced
from harness.seeded.process import ProcessEnded, ReferenceProcess
from harness.task import Task

if TYPE_CHECKING:
    from harness.model.dtypes import Array

_STEP_S = 900.0
WORKING_SHARE = 0.45
"""The share of the device's memory that is kept during a job, beyond what one trial needs."""
RESTING_SHARE = 0.1
"""The share that is kept while another process may use the device."""
_MOST_KEPT = 128
"""Each block takes a file descriptor."""
_COMPARING_SHARE = 0.02
_SAMPLES_BYTES = 128 << 20
_COST = ("inputs", "answers", "statics")
"""The roles, from the cheapest to make again."""


class ArrayKeeper:
    """The `Keeper` of one worker. A job that keeps over `RESTING_SHARE` holds the device's lock until its end."""

    def __init__(self, device: Device) -> None:
        self.lent: Callable[[], contextlib.AbstractContextManager[None]] = device.lent
        self.memory, self.heartbeat = device.shared_memory, device.heartbeat
        self._process = ReferenceProcess(self.memory)
        self._task: Task | None = None
        self._kept: OrderedDict[str, tuple[Bundle, SharedBlock]] = OrderedDict()
        self._alive = weakref.WeakValueDictionary[str, SharedBlock]()
        self._group = ""
        self._turn: contextlib.ExitStack | None = None
        self.samples: LRUCache[str, Array] = LRUCache(_SAMPLES_BYTES, lambda sample: 256 + sample.nbytes)
        self.peaks: LRUCache[str, int] = LRUCache(1024)
        """What the reference's process needed for each kind of bundle, when it last made one."""
        self.fingerprints: LRUCache[str, str] = LRUCache(1 << 16)

    def fetch(self, bundle: Bundle) -> SharedBlock:
        if bundle.role == "outputs":
            return bundle.make(bundle)
        self._group = bundle.group
        block = self._alive.get(bundle.key)
        if block is None:
            self._started()  # Before the lock is taken, as it takes seconds.
            with self.lent():
                block = self._alive[bundle.key] = bundle.make(bundle)
                self._keep(bundle, block)
        else:
            self._keep(bundle, block)
        return block

    def hold(self, arrays: Iterable[Array], spare_bytes: int = 0) -> dict[Bundle, SharedBlock]:
        bundles = dict.fromkeys(cast("DeviceArray", array).bundle for array in arrays)
        blocks = {bundle: self.fetch(bundle) for bundle in bundles}
        if spare_bytes:
            self._drop_until(lambda: self.memory.free_bytes() >= spare_bytes, {each.key for each in blocks})
        return blocks

    def blank(self, buffers: Sequence[Buffer]) -> Bundle:
        bundle = Bundle(self, secrets.token_hex(), "outputs", buffers, lambda _: block)
        self._drop_until(lambda: self.memory.free_bytes() >= bundle.nbytes + self._comparing_bytes)
        block = self.memory.allocate(bundle.nbytes)
        return bundle

    def make_way(self, spared: Iterable[Bundle] = ()) -> None:
        most = RESTING_SHARE * self.memory.capacity
        self._drop_until(lambda: self._kept_bytes <= most, {bundle.key for bundle in spared})

    def rest(self) -> None:
        """End a job: give back most of the memory, and then the device's lock."""
        self.make_way()
        if self._turn:
            gc.collect()  # The frames of a failure's traceback may hold blocks.
            self.memory.make_room()
            self._turn.close()
            self._turn = None

    def sample(self, array: DeviceArray) -> Array:
        if array.key not in self.samples:
            self.samples[array.key] = self._examine("sample", array=array)
        return self.samples[array.key]

    def magnitudes(self, array: Array) -> Magnitudes:
        return cast("Magnitudes", self._examine("magnitudes", array=array))

    def errors(self, buffer: Buffer, got: Array | float, want: Array, shares: Sequence[float] = ()) -> Errors:
        return cast("Errors", self._examine("errors", buffer=buffer, got=got, want=want, shares=shares))

    def mismatch(self, buffer: Buffer, got: Array, want: Array, poison: Array | None) -> Mismatch | None:
        found = self._examine("mismatch", buffer=buffer, got=got, want=want, poison=poison)
        return cast("Mismatch | None", found)

    def fill(self, bundle: Bundle, task: Task, method: str, **arguments: Any) -> tuple[SharedBlock, Answered]:
        """Have a method that runs the task's own code fill a new block with the bundle's `arrays`.

        It is tried again if it fails while memory can still be freed: a library has many words for running out.
        """
        kind = f"{bundle.group}/{bundle.role}"
        sources = self._held_in(arguments.values())
        guess = bundle.nbytes + (4 * sum(each.nbytes for each in sources) if bundle.role == "answers" else 0)
        needed, spared = bundle.nbytes + self.peaks.get(kind, guess), {each.key for each in sources}
        self._drop_until(lambda: self.memory.free_bytes() >= needed + self._comparing_bytes, spared)
        if self.memory.free_bytes() < needed:
            self.memory.make_room()
        step = f"{task.reference_name}, in {'reference' if method == 'answer' else 'generate'}()"

        def attempt() -> tuple[SharedBlock, Answered]:
            block = self.memory.allocate(bundle.nbytes)
            self._load(task)
            answered = self._call(
                method, arguments | {"arrays": bundle.arrays}, sources | {bundle: block}, step
            )
            self.peaks[kind] = answered.peak_bytes
            return block, answered

        try:
            return attempt()
        except (NoRoom, TaskError):
            free = self.memory.free_bytes()
            self._drop_until(lambda: False, spared)
            gc.collect()
            self.memory.make_room()
            if self.memory.free_bytes() <= free:
                raise
        return attempt()

    @property
    def _kept_bytes(self) -> int:
        return sum(block.size for _, block in self._kept.values())

    @property
    def _comparing_bytes(self) -> int:
        return int(_COMPARING_SHARE * self.memory.capacity)

    def _keep(self, bundle: Bundle, block: SharedBlock) -> None:
        self._kept[bundle.key] = bundle, block
        self._kept.move_to_end(bundle.key)
        most = WORKING_SHARE * self.memory.capacity
        in_use = {*list(self._kept)[-len(_COST) :]}
        self._drop_until(lambda: self._kept_bytes <= most and len(self._kept) <= _MOST_KEPT, in_use)
        if self._turn is None and self._kept_bytes > RESTING_SHARE * self.memory.capacity:
            self._turn = contextlib.ExitStack()
            self._turn.enter_context(self.lent())

    def _drop_until(self, is_enough: Callable[[], bool], spared: Container[str] = ()) -> None:
        """Drop the bundles of other cases first, then the cheapest, and among equals the one used longest ago."""
        if is_enough():
            return
        ranks = {k: (b.group == self._group, _COST.index(b.role)) for k, (b, _) in self._kept.items()}
        for key in sorted((key for key in ranks if key not in spared), key=ranks.__getitem__):
            del self._kept[key]
            if is_enough():
                return

    def _started(self) -> ReferenceProcess:
        self.heartbeat(_STEP_S)
        if not self._process.is_alive:
            self._process, self._task = ReferenceProcess(self.memory), None
        self._process.await_start()
        return self._process

    def _load(self, task: Task) -> None:
        if task is not self._task or not self._process.is_alive:
            self._task = None
            self._call("load", {"task": task}, {}, f"{task.reference_name}, while loading")
            self._task = task

    def _held_in(self, arguments: Iterable[Any]) -> dict[Bundle, SharedBlock]:
        flat = (each for a in arguments for each in (a.values() if isinstance(a, dict) else [a]))
        return self.hold(cast("Array", each) for each in flat if isinstance(each, DeviceArray))

    def _examine(self, method: str, **arguments: Any) -> Any:
        """Call a method that only reads arrays. One that is on the host is copied to the device for it."""
        blocks = self._held_in(arguments.values())
        with self.lent():
            for name, array in arguments.items():
                if isinstance(array, np.ndarray):
                    bundle = self.blank([Buffer(name=name, dtype=array.dtype.name, shape=array.shape)])
                    blocks[bundle], arguments[name] = self.fetch(bundle), bundle.arrays[name]
                    blocks[bundle].write(0, np.ascontiguousarray(array).reshape(-1).view(np.uint8))
            self._drop_until(lambda: self.memory.free_bytes() >= self._comparing_bytes)
            return self._call(method, arguments, blocks).value

    def _call(
        self, method: str, arguments: dict[str, Any], blocks: dict[Bundle, SharedBlock], step: str = ""
    ) -> Answered:
        """Make one call, under the device's lock. `step` names the task's own code, if the method runs any."""
        distinct = list(dict.fromkeys(blocks.values()))

        def placed(array: DeviceArray) -> Place:
            return Place(distinct.index(blocks[array.bundle]), array.offset, array.buffer.dtype, array.nbytes)

        request = WorkshopCall(
            method, replaced(arguments, DeviceArray, placed), [block.size for block in distinct]
        )
        process = self._started()
        try:
            with concerning(outputs_of=None), announcing(step) if step else contextlib.nullcontext():
                answered = process.call(request, [block.descriptor for block in distinct])
        except ProcessEnded as ended:
            if not step:
                raise MachineError(f"The reference's process ended unexpectedly ({ended}).") from None
            advice = "Look for a bad call into native code, or too much memory."
            raise TaskError(f"{step}, ended its process ({ended}). {advice}") from None
        if answered.error:
            raise answered.error(answered.value)
        return answered


_keepers: dict[int, ArrayKeeper] = {}


def keeper_for(device: Device) -> ArrayKeeper:
    """Return a device's keeper. The first call starts the reference's process, which then serves every task."""
    if id(device) not in _keepers:
        _keepers[id(device)] = ArrayKeeper(device)
    return _keepers[id(device)]


def end_job(device: Device) -> None:
    if id(device) in _keepers and not device.lost:
        _keepers[id(device)].rest()
