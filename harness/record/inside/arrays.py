"""The task's buffers as PyTorch tensors or CuPy arrays, and the checks on those that a candidate returns."""

import importlib
import math
import sys
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, Protocol

from harness.record.inside.entry import Rejected


class Arrays(Protocol):
    """One library's arrays."""

    def view(self, buffer: Mapping[str, Any]) -> Any:
        """Return an array over a buffer's memory."""

    def settle(self, name: str, value: object, like: Any) -> Any:
        """Return a returned output laid out as `like` is, or raise `Rejected` if its type or shape differs."""

    def address(self, array: Any) -> int: ...

    def scratch(self) -> list[tuple[int, int]]:
        """Give freed memory back to the driver, and return the ranges of it that the library still holds."""


def _require_alike(name: str, value: Any, like: Any) -> None:
    if value.dtype != like.dtype:
        raise Rejected(f"run returned {name} as {value.dtype}, but the task's is {like.dtype}. Convert it.")
    shape, wanted = tuple(value.shape), tuple(like.shape)
    is_flat = min(len(shape), len(wanted)) <= 1 and math.prod(shape) == math.prod(wanted)
    if not is_flat and [side for side in shape if side != 1] != [side for side in wanted if side != 1]:
        raise Rejected(f"run returned {name} with the shape {list(shape)}, but the task's is {list(wanted)}.")


def _fills_as(value: Any, like: Any, strides: tuple[int, ...], wanted: tuple[int, ...], unit: int) -> bool:
    """Return whether a returned array lies in memory as a strided buffer does, and that has no gaps."""
    steps = [(size, stride) for size, stride in zip(like.shape, wanted, strict=True) if size > 1]
    is_dense = sum((size - 1) * stride for size, stride in steps) == (math.prod(like.shape) - 1) * unit
    return is_dense and steps == [(size, s) for size, s in zip(value.shape, strides, strict=True) if size > 1]


def _free_cupy_blocks() -> None:
    if cupy := sys.modules.get("cupy"):
        cupy.get_default_memory_pool().free_all_blocks()


class TorchArrays:
    """PyTorch's tensors, which Triton and Numba take too."""

    def __init__(self) -> None:
        self._torch: Any = importlib.import_module("torch")
        self._torch.set_grad_enabled(False)

    def view(self, buffer: Mapping[str, Any]) -> Any:
        torch, dtype = self._torch, getattr(self._torch, buffer["dtype"])
        view = buffer.get("view")
        if not buffer["nbytes"]:
            return torch.empty((view or buffer)["shape"], dtype=dtype, device="cuda")
        # Bytes first, because the interface has no names for bfloat16 and float8.
        interface = {
            "shape": (buffer["nbytes"],),
            "typestr": "|u1",
            "data": (buffer["address"], False),
            "version": 2,
        }
        raw = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")
        flat = raw.view(dtype)
        return flat.as_strided(view["shape"], view["strides"]) if view else flat.view(buffer["shape"])

    def settle(self, name: str, value: Any, like: Any) -> Any:
        torch = self._torch
        if not isinstance(value, torch.Tensor) and hasattr(value, "__cuda_array_interface__"):
            value = torch.as_tensor(value, device="cuda")
        if type(value) not in (torch.Tensor, torch.nn.Parameter):
            raise Rejected(f"run returned a {type(value).__name__} for {name}. Return a plain tensor.")
        if not value.is_cuda or value.layout != torch.strided:
            raise Rejected(
                f"run returned {name} as a {value.layout} tensor on {value.device}. Keep it dense, on the GPU."
            )
        _require_alike(name, value, like)
        value = value.resolve_neg()
        if like.is_contiguous():
            return value.contiguous().view(like.shape)
        is_ready = _fills_as(value, like, value.stride(), like.stride(), 1)
        return value.view(like.shape) if is_ready else like.copy_(value.reshape(like.shape))

    def address(self, array: Any) -> int:
        return int(array.data_ptr())

    def scratch(self) -> list[tuple[int, int]]:
        _free_cupy_blocks()
        self._torch.cuda.empty_cache()
        found = []
        for segment in self._torch.cuda.memory_snapshot():
            address = segment["address"]
            for block in segment["blocks"]:
                if block["state"] == "inactive":
                    found.append((address, block["size"]))
                address += block["size"]
        return found


class CuPyArrays:
    """CuPy's arrays, for a candidate that does not use PyTorch."""

    def __init__(self) -> None:
        self._cupy: Any = importlib.import_module("cupy")

    def view(self, buffer: Mapping[str, Any]) -> Any:
        cupy, name = self._cupy, buffer["dtype"]
        dtype = (
            getattr(importlib.import_module("ml_dtypes"), name) if name[:6] in ("bfloat", "float8") else name
        )
        view = buffer.get("view")
        shape = (view or buffer)["shape"]
        if not buffer["nbytes"]:
            return cupy.empty(shape, dtype)
        strides = [each * cupy.dtype(dtype).itemsize for each in view["strides"]] if view else None
        memory = cupy.cuda.UnownedMemory(buffer["address"], buffer["nbytes"], None, 0)
        return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0), strides)

    def settle(self, name: str, value: Any, like: Any) -> Any:
        if type(value) is not self._cupy.ndarray:
            raise Rejected(f"run returned a {type(value).__name__} for {name}. Return a CuPy array.")
        _require_alike(name, value, like)
        if like.flags.c_contiguous:
            return self._cupy.ascontiguousarray(value).reshape(like.shape)
        if _fills_as(value, like, value.strides, like.strides, like.itemsize):
            return value.reshape(like.shape)
        like[...] = value.reshape(like.shape)
        return like

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def scratch(self) -> list[tuple[int, int]]:
        _free_cupy_blocks()
        return []
