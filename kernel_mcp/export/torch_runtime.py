"""What an exported PyTorch operator needs. Its text is copied into each, less this docstring.

Its names all begin with an underscore, so that they cannot clash with a kernel's parameters.
"""

from __future__ import annotations

import ctypes
import importlib.util
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch as _torch

_DEVICE = "cuda"
_MOST_PLANS = 1024
_Layout = tuple[Sequence[Any], Sequence[Any] | None]
"""A shape, and its strides unless it is contiguous."""


def _load(file: str) -> Any:
    """Return a new copy of the module in this file, which lies beside this one."""
    spec: Any = importlib.util.spec_from_file_location(Path(file).stem, Path(__file__).with_name(file))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _current_stream(index: int) -> int:
    return int(_torch._C._cuda_getCurrentRawStream(index))


def _is_tensor(value: Any, dtype: Any, rank: int) -> bool:
    """Return whether this is a plain tensor on a GPU, of this type and rank, that needs no gradient."""
    return (
        isinstance(value, _torch.Tensor)
        and value.dtype == dtype
        and value.layout == _torch.strided
        and value.dim() == rank
        and value.device.type == _DEVICE
        and not (value.requires_grad and _torch.is_grad_enabled())
    )


def _has_layout(tensor: Any, shape: Sequence[Any], strides: Sequence[Any] | None) -> bool:
    if tensor.shape != tuple(shape):
        return False
    if strides is None:
        return bool(tensor.is_contiguous())
    return all(
        size == 1 or own == stride for size, own, stride in zip(shape, tensor.stride(), strides, strict=True)
    )


class _Buffer(NamedTuple):
    name: str
    dtype: Any
    direction: str
    alignment: int
    padding: int
    is_static: bool

    def new(self, layout: _Layout, device: Any) -> Any:
        shape, strides = layout
        if strides is None and self.alignment <= 256 and not self.padding:
            return _torch.empty(shape, dtype=self.dtype, device=device)
        strides = strides or _torch.empty(shape, device="meta").stride()
        if self.alignment <= 256 and not self.padding:
            return _torch.empty_strided(shape, strides, dtype=self.dtype, device=device)
        size = self.dtype.itemsize
        room = _torch.empty(
            _span(shape, strides) + (self.alignment + self.padding) // size + 1,
            dtype=self.dtype,
            device=device,
        )
        return room.as_strided(shape, strides, -room.data_ptr() % self.alignment // size)


def _span(shape: Sequence[int], strides: Sequence[int]) -> int:
    return all(shape) * (1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)))


def _memory_of(tensor: Any, layout: _Layout) -> Any:
    """Return the tensor as `launch` takes it, which for a strided one is its flat memory."""
    return tensor if layout[1] is None else tensor.as_strided((_span(layout[0], layout[1]),), (1,))


class _Plan:
    """A checked call, kept so that the next one of the same sizes only fills in addresses and queues."""

    def __init__(self, kernel: Any, call: Any) -> None:
        self._kernel, self._context, self._workspaces = kernel, call._gpu.context, call._workspaces
        self._sizes = {name: array.nbytes for name, array in call._arrays.items()} | call._workspaces
        self._lock, self._popped = threading.Lock(), ctypes.byref(ctypes.c_void_p())
        call.require_a_launch()
        kernel._cu("cuCtxPushCurrent_v2", self._context)
        try:
            self._steps = [
                step if isinstance(step, str) else self._ready(call, *step) for step in call._steps
            ]
        finally:
            kernel._cu("cuCtxPopCurrent_v2", self._popped)

    @staticmethod
    def _ready(call: Any, kernel: Any, config: Any, arguments: Sequence[Any]) -> tuple[Any, ...]:
        slots = (ctypes.c_uint64 * len(arguments))()
        pointers: Any = (ctypes.c_char_p * len(arguments))()
        addresses, others = [], []
        for place, each in enumerate(arguments):
            if isinstance(each, str):
                pointers[place] = ctypes.addressof(slots) + 8 * place
                addresses.append((place, each))
            elif isinstance(each, bytes):
                pointers[place] = each
            else:
                others.append((place, each))
        return call._gpu.function(*kernel), config, ctypes.byref(config), slots, pointers, addresses, others

    def queue(self, places: dict[str, int], device: Any) -> None:
        cu, stream = self._kernel._cu, _current_stream(device.index)
        # PyTorch's own memory, which a CUDA graph keeps, and which is reused only in the stream's order.
        rooms = {
            n: _torch.empty(size, dtype=_torch.uint8, device=device) for n, size in self._workspaces.items()
        }
        for name, room in rooms.items():
            places[name] = room.data_ptr()
        with self._lock:
            cu("cuCtxPushCurrent_v2", self._context)
            try:
                for step in self._steps:
                    if isinstance(step, str):
                        where = ctypes.c_uint64(places[step])
                        cu(
                            "cuMemsetD8Async",
                            where,
                            0,
                            ctypes.c_size_t(self._sizes[step]),
                            ctypes.c_void_p(stream),
                        )
                        continue
                    function, config, reference, slots, pointers, addresses, others = step
                    config.stream = stream
                    for place, name in addresses:
                        slots[place] = places[name]
                    for place, each in others:
                        extents = {name: (address, 0) for name, address in places.items()}
                        pointers[place] = self._kernel._argument_bytes(each, extents)
                    cu("cuLaunchKernelEx", reference, function, pointers, None)
            finally:
                cu("cuCtxPopCurrent_v2", self._popped)


class _Operator:
    """A winner as an operator. It takes the buffers that are read and the scalars, and returns the outputs."""

    def __init__(
        self,
        kernel: Any,
        parameters: Sequence[str],
        buffers: Sequence[_Buffer],
        layouts: Callable[..., Sequence[_Layout]],
    ) -> None:
        """`layouts` takes the scalars, and gives one for each of `buffers`."""
        self._kernel, self._parameters, self._buffers, self._layouts = kernel, parameters, buffers, layouts
        self._outputs = [each.name for each in buffers if each.direction == "output"]
        self._takes = [name for name in parameters if name not in self._outputs]
        self._scalars = [name for name in parameters if all(each.name != name for each in buffers)]
        self._changes_inputs = any(each.direction == "inout" for each in buffers)
        self._has_host_code = not hasattr(kernel, "_plan")
        self._plans: dict[object, tuple[Sequence[_Layout], _Plan]] = {}
        self._copies: dict[object, tuple[object, Any]] = {}

    def register(self, name: str, schema: str) -> Any:
        """Define `torch.ops.kernel_mcp.NAME`, with underscores added if that is taken, and return it."""
        while hasattr(_torch.ops.kernel_mcp, name):
            name += "_"
        self._library = library = _torch.library.Library("kernel_mcp", "FRAGMENT")
        tags = [_torch.Tag.needs_exact_strides, *[_torch.Tag.cudagraph_unsafe] * self._has_host_code]
        library.define(name + schema, tags=tags)
        library.impl(name, self._run, "CompositeExplicitAutograd")
        _torch.library.register_fake(f"kernel_mcp::{name}", self._fake, lib=library)
        return getattr(_torch.ops.kernel_mcp, name).default

    def _result(self, given: dict[str, Any]) -> Any:
        outputs = [given[name] for name in self._outputs]
        return tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else None

    def _fake(self, *arguments: Any) -> Any:
        given = dict(zip(self._takes, arguments, strict=True))
        device = next(each.device for each in arguments if isinstance(each, _torch.Tensor))
        for each, layout in zip(self._buffers, self._layouts(*map(given.get, self._scalars)), strict=True):
            if each.direction == "output":
                given[each.name] = each._replace(alignment=1, padding=0).new(layout, device)
        return self._result(given)

    def _run(self, *arguments: Any) -> Any:
        given, key, device = dict(zip(self._takes, arguments, strict=True)), [], None
        for each in arguments:
            if isinstance(each, _torch.Tensor):
                device = each.device
                key.append((each.shape, each.stride(), each.dtype, device))
            else:
                key.append(each)
        layouts, plan = self._plans.get(tuple(key)) or (self._checked_layouts(given), None)
        for buffer, layout in zip(self._buffers, layouts, strict=True):
            if buffer.direction == "output":
                given[buffer.name] = buffer.new(layout, device)
            elif buffer.is_static and self._has_host_code:
                continue  # The host code may keep its address, so `launch` checks it as it is.
            elif buffer.direction == "input" and (
                buffer.padding or given[buffer.name].data_ptr() % buffer.alignment
            ):
                given[buffer.name] = buffer.new(layout, device).copy_(given[buffer.name])
        if self._has_host_code:
            self._host_code(given).launch(*self._for_launch(given, layouts))
            return self._result(given)
        # The alignment and the overlaps of a buffer that is changed in place are not in the key.
        if plan is None or self._changes_inputs:
            arrays = [
                _interface(e) if isinstance(e, _torch.Tensor) else e for e in self._for_launch(given, layouts)
            ]
            plan = _Plan(self._kernel, self._kernel._plan(*arrays, 0))
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            self._plans[tuple(key)] = layouts, plan
        plan.queue({buffer.name: given[buffer.name].data_ptr() for buffer in self._buffers}, device)
        return self._result(given)

    def _checked_layouts(self, given: dict[str, Any]) -> Sequence[_Layout]:
        layouts = self._layouts(*map(given.get, self._scalars))
        for buffer, (shape, strides) in zip(self._buffers, layouts, strict=True):
            tensor = given.get(buffer.name)
            if tensor is None:
                continue
            if (tensor.dtype, tensor.device.type) != (buffer.dtype, _DEVICE):
                raise TypeError(
                    f"{buffer.name} must be {buffer.dtype} on a GPU, not {tensor.dtype} on {tensor.device}."
                )
            if not _has_layout(tensor, shape, strides):
                wanted = f"have the strides {tuple(strides)}" if strides else "be contiguous"
                raise ValueError(f"{buffer.name} must have the shape {tuple(shape)}, and {wanted}.")
        return layouts

    def _for_launch(self, given: dict[str, Any], layouts: Sequence[_Layout]) -> list[Any]:
        memory = {b.name: _memory_of(given[b.name], e) for b, e in zip(self._buffers, layouts, strict=True)}
        return [memory.get(name, given[name]) for name in self._parameters]

    def _host_code(self, given: dict[str, Any]) -> Any:
        """Return the module for these static inputs. Each set has its own, as host code may keep state."""
        statics = [given[each.name] for each in self._buffers if each.is_static]
        if not statics:
            return self._kernel
        key = tuple((each.data_ptr(), each.shape) for each in statics)
        versions = [0 if each.is_inference() else each._version for each in statics]
        if self._copies.get(key, (None,))[0] != versions:
            if len(self._copies) >= _MOST_PLANS:
                self._copies.clear()
            self._copies[key] = versions, _load(Path(self._kernel.__file__).name)
        return self._copies[key][1]


def _interface(tensor: Any) -> Any:
    """Describe a contiguous tensor. PyTorch's own description refuses one that has a gradient, and some types."""
    name, size = str(tensor.dtype).removeprefix("torch."), tensor.dtype.itemsize
    kind = "V" if name.startswith(("bfloat", "float8")) else name[0]
    facts = {"data": (tensor.data_ptr(), False), "shape": tuple(tensor.shape), "typestr": f"<{kind}{size}"}
    return SimpleNamespace(__cuda_array_interface__=facts)
