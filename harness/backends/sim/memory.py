"""The address space. Each buffer and variable has a wide slot to itself, so no overrun lands in another.

Shared and local variables have 32-bit addresses. Generic addresses are the same numbers, so `cvta` is a move.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from harness.backends.sim.faults import Unsupported
from harness.backends.sim.formats import TYPES, literal
from harness.backends.sim.ptx import PtxModule
from harness.model.buffers import Buffer

if TYPE_CHECKING:
    from harness.model.dtypes import Array

MEMORY_BYTES = 64 << 20
WINDOW_SLOTS = range(1 << 10, 1 << 12)
_WINDOW_BITS, _WIDE_BITS = 20, 40
_FIRST_BUFFER_SLOT, _FIRST_VARIABLE_SLOT = 1 << 13, 1 << 16
ALLOCATION_SLOTS = range(1 << 14, _FIRST_VARIABLE_SLOT)
MOST_MODULES, MOST_VARIABLES = 4000, 2048
"""How many modules host code may load, and the variables of each, so that all addresses fit in 63 bits."""
_UNTYPED_POISON = 0x7FC0_7E00_7E00_7E00
"""Huge or NaN as a float of any width."""


def slot_of(address: int) -> int:
    """Return the number of the slot that an address lies in."""
    return address >> _WINDOW_BITS if address < 1 << 32 else (address >> _WIDE_BITS) + WINDOW_SLOTS.stop


def slots_of(addresses: Array) -> Array:
    """Return `slot_of` for each address in an array."""
    addresses = addresses.astype(np.uint64)
    return np.where(
        addresses < 1 << 32, addresses >> _WINDOW_BITS, (addresses >> _WIDE_BITS) + WINDOW_SLOTS.stop
    )


def middle_of(slot: int) -> int:
    """Return the address halfway through a slot, so that a region placed there has room on both sides."""
    if slot < WINDOW_SLOTS.stop:
        return (2 * slot + 1) << (_WINDOW_BITS - 1)
    return (2 * (slot - WINDOW_SLOTS.stop) + 1) << (_WIDE_BITS - 1)


def padded(size: int) -> int:
    """Round a size up to whole 32-byte sectors."""
    return -(-size // 32) * 32


@dataclass(eq=False)
class Region:
    """One buffer or variable in the address space, with its contents."""

    name: str
    space: str
    base: int
    size: int
    data: Array
    """Bytes. Shared memory has one copy for each block and local memory one for each thread."""
    stride: int = 0
    """The distance between those copies."""
    padding: int = 0
    is_writable: bool = True
    buffer: Buffer | None = None
    version: int = 0
    """Grows whenever the contents may have changed."""
    cached: Array | None = None
    """For the timing model: which sectors are in L2."""

    def describe(self, offset: int) -> str:
        """Name the element or byte at an offset, for a message."""
        if not self.buffer:
            return f"byte {offset} of {self.name}"
        element = offset // self.buffer.element.size
        return f"element {element} of {self.name}"

    @property
    def extent(self) -> str:
        """The region's size in words that suit a message."""
        if not self.buffer:
            return f"{self.size} bytes"
        shape = f" ({' × '.join(map(str, self.buffer.shape))})" if len(self.buffer.shape) > 1 else ""
        return f"{self.buffer.count} elements{shape}"


class PlacedModule:
    """A module's variables and functions, with their addresses. Those depend only on its `number`."""

    def __init__(self, module: PtxModule, number: int = 0) -> None:
        first = _FIRST_VARIABLE_SLOT + number * MOST_VARIABLES
        self.declared = dict(enumerate(module.variables.values(), start=first))
        """The variables, by slot."""
        self.functions = dict(enumerate(module.functions.values(), start=1))
        self.symbols = {variable.name: middle_of(slot) for slot, variable in self.declared.items()}
        self.symbols |= {function.name: address for address, function in self.functions.items()}

    def create(self, slot: int) -> Region:
        """Return the variable in a slot, with its initial value."""
        variable = self.declared[slot]
        name, data = f"the variable `{plain_name(variable.name)}`", np.zeros(padded(variable.size), np.uint8)
        elements = data.view(TYPES[variable.type])
        for place, text in enumerate(re.findall(r"[^\s,{}]+", variable.initial)):
            elements[place] = self._initial_value(text, variable.type)[0]
        writable = variable.space == "global"
        return Region(name, variable.space, middle_of(slot), variable.size, data, is_writable=writable)

    def _initial_value(self, text: str, type_name: str) -> Array:
        # An address: `generic(x)+4`, or one byte of it, as in `0xFF00(generic(x)+4)`.
        if match := re.fullmatch(r"(?:(0x\w+)\()?(?:generic\()?([a-zA-Z_$][\w$]*)\)?(?:\+(\d+))?\)?", text):
            address, mask = self.symbols[match[2]] + int(match[3] or 0), int(match[1] or "-1", 0)
            text = str((address & mask) // (mask & -mask))
        return literal(text, type_name)


class GlobalMemory:
    """A case's buffers, host code's allocations, and the modules' variables, which are made when first used.

    Each kind of region is kept by slot.
    """

    def __init__(self) -> None:
        self.buffers: dict[int, Region] = {}
        self.allocations: dict[int, Region] = {}
        self.variables: dict[int, Region] = {}
        self._modules: dict[int, PlacedModule] = {}
        self._owners: dict[int, PlacedModule] = {}
        self._random = np.random.default_rng()

    def load(self, module: PtxModule, number: int = 0) -> PlacedModule:
        """Give a module's variables their addresses, unless a module of this number has been loaded."""
        if number not in self._modules:
            loaded = self._modules[number] = PlacedModule(module, number)
            self._owners |= dict.fromkeys(loaded.declared, loaded)
        return self._modules[number]

    def add(self, name: str, size: int, data: Array, alignment: int = 256, space: str = "global") -> Region:
        """Place a buffer in a slot of its own, at an address with exactly the given alignment."""
        base = buffer_address(len(self.buffers), alignment)
        region = self.buffers[slot_of(base)] = Region(name, space, base, size, data)
        return region

    def add_buffer(self, buffer: Buffer) -> Region:
        """Place one of the task's buffers, full of poison."""
        data = self.poison(buffer.span_bytes + buffer.padding, buffer.element.poison_word)
        region = self.add(f"`{buffer.name}`", buffer.span_bytes, data, buffer.alignment)
        region.buffer, region.padding, region.is_writable = buffer, buffer.padding, buffer.is_written
        return region

    def allocate(self, slot: int, size: int) -> Region:
        """Place one of host code's allocations, full of poison, in one of `ALLOCATION_SLOTS`."""
        name = "an allocation of the host code"
        self.allocations[slot] = Region(name, "global", allocation_address(slot), size, self.poison(size))
        return self.allocations[slot]

    def poison(self, size: int, bits: int = _UNTYPED_POISON) -> Array:
        """Return random bytes in which each 64-bit word has `bits` set."""
        words: Array = self._random.bit_generator.random_raw(padded(size) // 8)
        words |= np.uint64(bits)
        return words.view(np.uint8)

    def writable_variables(self) -> list[Array]:
        """Return the bytes of every variable that a kernel may change, to read or to write."""
        slots = [slot for slot, module in self._owners.items() if module.declared[slot].space == "global"]
        return [region.data[: region.size] for region in map(self.find, slots) if region]

    def find(self, slot: int) -> Region | None:
        """Return the region in a slot, creating a variable on first use, or None."""
        if slot in self._owners and slot not in self.variables:
            held = sum(region.size for region in self.variables.values())
            if held + self._owners[slot].declared[slot].size > MEMORY_BYTES:
                raise Unsupported(f"a module with more than {MEMORY_BYTES >> 20} MiB of variables")
            self.variables[slot] = self._owners[slot].create(slot)
        return self.buffers.get(slot) or self.variables.get(slot) or self.allocations.get(slot)


def buffer_address(number: int, alignment: int) -> int:
    """Return the address of a case's buffer, by its position among them."""
    return middle_of(_FIRST_BUFFER_SLOT + number) + alignment


def allocation_address(slot: int) -> int:
    """Return the address of the allocation in a slot. It is aligned no better than cudaMalloc promises."""
    return middle_of(slot) + 256


def elements_of(buffer: Buffer, data: Array) -> Array:
    """Return a view of some bytes as a buffer's elements."""
    return data[: buffer.nbytes].view(buffer.element.numpy).reshape(buffer.shape)


def plain_name(symbol: str) -> str:
    """Return a variable's name in the source: the last length-prefixed word of its mangled name."""
    if symbol.startswith("_Z"):
        for match in reversed(list(re.finditer(r"(?=([1-9]\d*)([A-Za-z_]\w*))", symbol))):
            length, rest = int(match[1]), match[2]
            if len(rest) >= length and re.fullmatch(r"E?(_\d+)?", rest[length:]):
                return rest[:length]
    return symbol
