"""The worker's end of the pipes that carry device arrays to and from a jail, so that none is written to disk.

The jail is untrusted: it gets only what was offered, by name, and can hold the worker only until the deadline.
"""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import os
import select
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from harness.backends.sharing import Bundle, DeviceArray, Keeper
from harness.model.buffers import Buffer
from harness.record.inside.feed import CHUNK_BYTES, REPLIES, REQUESTS

if TYPE_CHECKING:
    from harness.model.dtypes import Array

_PIPE_BYTES = 1 << 20
_LONGEST_REQUEST = 4096
_POLL_S = 0.01
_OUTPUTS_SHARE = 0.2
_SLOWEST_BYTES_PER_S = 20e6
"""Each byte that is offered or expected adds to the jail's time at this rate. One may be asked for several times."""


class _Over(Exception):
    """The jail has ended, has run out of time, or has asked for what it may not."""


class Feed:
    """Serves one jail. With nothing offered or expected, it makes no pipes and only waits."""

    def __init__(self, folder: Path, undo: contextlib.ExitStack) -> None:
        self._folder, self._undo = folder, undo
        self._keeper: Keeper | None = None
        self._offered: dict[str, DeviceArray] = {}
        self._beside: dict[str, frozenset[Bundle]] = {}
        self._expected: dict[str, tuple[Buffer, bool]] = {}
        self._turns: dict[int, list[list[str]]] = {}
        self._received: dict[str, Mapping[str, Array]] = {}

    def offer(self, keeper: Keeper, arrays: Mapping[str, Array]) -> None:
        """Let the jail ask for one set of device arrays, by these names."""
        self._open(keeper)
        own = cast("Mapping[str, DeviceArray]", arrays)
        self._offered |= own
        self._beside |= dict.fromkeys(own, frozenset(array.bundle for array in own.values()))

    def expect(self, scene: int, turns: int, buffers: Sequence[Buffer]) -> None:
        """Take a scene's outputs through the pipe, if its inputs go that way.

        Only the last turns are kept, if all would take over `_OUTPUTS_SHARE` of the device's memory.
        """
        if self._keeper:
            nbytes = max(1, sum(buffer.nbytes for buffer in buffers))
            kept = max(1, int(_OUTPUTS_SHARE * self._keeper.memory.capacity) // nbytes)
            self._turns[scene] = [[] for _ in range(turns)]
            for turn, (place, buffer) in itertools.product(range(turns), enumerate(buffers)):
                self._expected[name := f"output-{scene}-{turn}-{place}"] = buffer, turn >= turns - kept
                self._turns[scene][turn].append(name)

    def outputs(self, scene: int) -> list[Mapping[str, Array]]:
        """Return each turn's outputs, or none of a turn that was not kept. Raise ValueError if any did not come."""
        turns = self._turns.get(scene, [])
        if any(name not in self._received for names in turns for name in names):
            raise ValueError(scene)
        return [
            {key: each for name in names for key, each in self._received[name].items()} for names in turns
        ]

    def prepare(self) -> None:
        """Leave the jail room on the device, and make its first values while it starts."""
        if self._keeper:
            self._keeper.make_way()
            self._keeper.memory.make_room()
            for bundle in list(dict.fromkeys(array.bundle for array in self._offered.values()))[:2]:
                self._keeper.fetch(bundle)

    def serve(self, ends_within: Callable[[float], bool], seconds: float) -> None:
        """Answer requests until the jail ends, or has had so many seconds beside the time that its data takes."""
        if self._keeper is None:
            ends_within(seconds)
            return
        nbytes = sum(array.nbytes for array in self._offered.values())
        nbytes += sum(buffer.nbytes for buffer, _ in self._expected.values())
        self._deadline = time.monotonic() + seconds + nbytes / _SLOWEST_BYTES_PER_S
        self._ends_within = ends_within
        with contextlib.suppress(_Over):
            while True:
                verb, _, name = self._read_line().partition(" ")
                if verb == "get" and name in self._offered:
                    self._keeper.make_way(self._beside[name])
                    self._send(self._offered[name])
                elif verb == "put" and name in self._expected:
                    self._receive(name, *self._expected.pop(name))
                else:
                    return

    def _open(self, keeper: Keeper) -> None:
        """Make the pipes, and open them before the jail can put anything else in their place."""
        if self._keeper is None:
            self._keeper, self._requests, self._replies = keeper, self._pipe(REQUESTS), self._pipe(REPLIES)

    def _pipe(self, name: str) -> int:
        os.mkfifo(self._folder / name, 0o600)
        descriptor = os.open(self._folder / name, os.O_RDWR | os.O_NONBLOCK)
        self._undo.callback(os.close, descriptor)
        with contextlib.suppress(OSError):  # A small pipe is only slower.
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        return descriptor

    def _send(self, array: DeviceArray) -> None:
        block = array.keeper.fetch(array.bundle)
        self._write(f"{array.nbytes}\n".encode())
        with block.opened():
            for start in range(0, array.nbytes, CHUNK_BYTES):
                self._write(block.read(array.offset + start, min(CHUNK_BYTES, array.nbytes - start)).data)

    def _receive(self, name: str, buffer: Buffer, is_kept: bool) -> None:
        assert self._keeper
        bundle = self._keeper.blank([buffer]) if is_kept else None
        block = self._keeper.fetch(bundle) if bundle else None
        with block.opened() if block else contextlib.nullcontext():
            for start in range(0, buffer.nbytes, CHUNK_BYTES):
                data = self._read(min(CHUNK_BYTES, buffer.nbytes - start))
                if block:
                    block.write(start, np.frombuffer(data, np.uint8))
        self._received[name] = bundle.arrays if bundle else {}

    def _read_line(self) -> str:
        line = b""
        while not line.endswith(b"\n") and len(line) < _LONGEST_REQUEST:
            line += self._read(1)
        return line[:-1].decode(errors="replace")

    def _read(self, nbytes: int) -> bytearray:
        rest = memoryview(data := bytearray(nbytes))
        while rest:
            self._await(self._requests, select.POLLIN)
            with contextlib.suppress(BlockingIOError):  # The jail may read its own pipe.
                rest = rest[os.readv(self._requests, [rest]) :]
        return data

    def _write(self, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            self._await(self._replies, select.POLLOUT)
            with contextlib.suppress(BlockingIOError):
                rest = rest[os.write(self._replies, rest) :]

    def _await(self, descriptor: int, event: int) -> None:
        assert self._keeper
        pipe = select.poll()
        pipe.register(descriptor, event)
        while time.monotonic() < self._deadline:
            self._keeper.heartbeat(120)
            if pipe.poll(1000 * _POLL_S):
                return
            if self._ends_within(0) and not pipe.poll(0):
                break
        raise _Over
