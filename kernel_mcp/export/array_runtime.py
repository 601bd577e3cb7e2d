"""The arrays that an exported `python` winner works on. Its text follows that of `host_runtime.py`."""

from __future__ import annotations

import contextlib
import importlib
import math
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from kernel_mcp.export.host_runtime import _DEFAULT_STREAMS, _HostCall


class _TorchArrays:
    """PyTorch's tensors."""

    can_hand_over = True
    """Whether an array that was allocated on the default stream can be made safe to use on another."""

    def __init__(self) -> None:
        self._torch: Any = importlib.import_module("torch")

    def view(self, call: _HostCall, name: str) -> Any:
        """Return a given buffer with the task's own type and shape, and with no copy."""
        torch, array, shape = self._torch, call.given[name], call.shapes[name]
        dtype, (address, nbytes) = getattr(torch, call.dtypes[name]), call.extent(name)
        if not nbytes:
            return torch.empty(shape, dtype=dtype, device="cuda")
        if not isinstance(array, torch.Tensor):
            # Bytes first, because the interface has no names for bfloat16 and float8.
            facts = {"shape": (nbytes,), "typestr": "|u1", "data": (address, False), "version": 2}
            array = torch.as_tensor(
                SimpleNamespace(__cuda_array_interface__=facts, owner=array), device="cuda"
            )
        elif array.dtype == dtype and array.shape == shape and not array.requires_grad:
            return array
        return array.detach().view(-1).view(dtype).view(shape)

    def empty(self, call: _HostCall, name: str, alignment: int, padding: int) -> Any:
        torch, shape = self._torch, call.shapes[name]
        dtype = getattr(torch, call.dtypes[name])
        nbytes = math.prod(shape) * dtype.itemsize
        if not nbytes or (alignment <= 256 and not padding):
            return torch.empty(shape, dtype=dtype, device="cuda")
        room = torch.empty(alignment + nbytes + padding, dtype=torch.uint8, device="cuda")
        start = -room.data_ptr() % alignment
        return room[start : start + nbytes].view(dtype).view(shape)

    def settle(self, call: _HostCall, name: str, value: Any) -> Any:
        """Return what `run` returned for an output, as an array of the task's shape."""
        torch = self._torch
        if not isinstance(value, torch.Tensor) and hasattr(value, "__cuda_array_interface__"):
            value = torch.as_tensor(value, device="cuda")
        if not isinstance(value, torch.Tensor) or not value.is_cuda:
            raise RuntimeError(f"run returned no tensor on the GPU for {name}.")
        shape = _require_alike(call, name, str(value.dtype).removeprefix("torch."), tuple(value.shape))
        return value.resolve_neg().reshape(shape)

    def strided(self, flat: Any, shape: list[int], strides: list[int]) -> Any:
        return flat.as_strided(shape, strides)

    def contiguous(self, array: Any) -> Any:
        return array.contiguous()

    def copy(self, array: Any) -> Any:
        return array.clone(memory_format=self._torch.contiguous_format)

    def address(self, array: Any) -> int:
        return int(array.data_ptr())

    def hand_over(self, call: _HostCall, array: Any) -> None:
        """Keep the allocator from reusing a new output while the caller's stream may still read it."""
        if call.stream not in _DEFAULT_STREAMS:
            current = self._torch.cuda.current_stream()
            is_current = current.cuda_stream == call.stream
            array.record_stream(current if is_current else self._torch.cuda.ExternalStream(call.stream))

    @contextlib.contextmanager
    def as_judged(self) -> Iterator[None]:
        """Make the default stream current, and turn off gradients and autocast."""
        torch = self._torch
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.no_grad())
            stack.enter_context(torch.cuda.stream(torch.cuda.default_stream()))
            if torch.is_autocast_enabled():
                stack.enter_context(torch.autocast("cuda", enabled=False))
            if cupy := sys.modules.get("cupy"):
                stack.enter_context(cupy.cuda.Stream.null)
            yield


class _CuPyArrays:
    """CuPy's arrays, for a winner that does not use PyTorch. The methods are those of `_TorchArrays`."""

    can_hand_over = False

    def __init__(self) -> None:
        self._cupy: Any = importlib.import_module("cupy")

    def _dtype(self, call: _HostCall, name: str) -> Any:
        dtype = call.dtypes[name]
        is_narrow = dtype.startswith(("bfloat", "float8"))
        return self._cupy.dtype(getattr(importlib.import_module("ml_dtypes"), dtype) if is_narrow else dtype)

    def view(self, call: _HostCall, name: str) -> Any:
        cupy, array, shape = self._cupy, call.given[name], call.shapes[name]
        dtype, (address, nbytes) = self._dtype(call, name), call.extent(name)
        if isinstance(array, cupy.ndarray) and array.dtype == dtype and array.shape == shape:
            return array
        if not nbytes:
            return cupy.empty(shape, dtype)
        memory = cupy.cuda.UnownedMemory(address, nbytes, array, call.ordinal)
        return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))

    def empty(self, call: _HostCall, name: str, alignment: int, padding: int) -> Any:
        cupy, shape, dtype = self._cupy, call.shapes[name], self._dtype(call, name)
        if alignment <= 256 and not padding:
            return cupy.empty(shape, dtype)
        room = cupy.cuda.alloc(alignment + math.prod(shape) * dtype.itemsize + padding)
        return cupy.ndarray(shape, dtype, room + -room.ptr % alignment)

    def settle(self, call: _HostCall, name: str, value: Any) -> Any:
        if not isinstance(value, self._cupy.ndarray):
            raise RuntimeError(f"run returned no CuPy array for {name}.")
        return value.reshape(_require_alike(call, name, value.dtype.name, value.shape))

    def strided(self, flat: Any, shape: list[int], strides: list[int]) -> Any:
        return self._cupy.ndarray(
            tuple(shape), flat.dtype, flat.data, tuple(s * flat.itemsize for s in strides)
        )

    def contiguous(self, array: Any) -> Any:
        return self._cupy.ascontiguousarray(array)

    def copy(self, array: Any) -> Any:
        return array.copy()

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def hand_over(self, call: _HostCall, array: Any) -> None:
        """Do nothing: where the caller is on another stream, its outputs were allocated there."""

    def as_judged(self) -> Any:
        return self._cupy.cuda.Stream.null


def _require_alike(call: _HostCall, name: str, dtype: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape that the task gives an output, unless what `run` returned for it does not fit that."""
    wanted = tuple(call.strided[name][0]) if name in call.strided else call.shapes[name]
    is_flat = min(len(shape), len(wanted)) <= 1 and math.prod(shape) == math.prod(wanted)
    fits = is_flat or [side for side in shape if side != 1] == [side for side in wanted if side != 1]
    if dtype != call.dtypes[name] or not fits:
        raise RuntimeError(f"run returned {name} as {dtype} {shape}, not as {call.dtypes[name]} {wanted}.")
    return wanted
