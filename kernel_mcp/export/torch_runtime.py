"""What an exported PyTorch operator needs. Its text is copied into each, less this docstring.

Its names all begin with an underscore, so that they cannot clash with a kernel's parameters.
"""

from __future__ import annotations

import ctypes
import functools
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


def _current_device() -> Any:
    return _torch.empty(0, device=_DEVICE).device


def _current_stream(index: int) -> int:
    return int(_torch._C._cuda_getCurrentRawStream(index))


def _is_tensor(value: Any, dtype: Any, rank: int) -> bool:
    """Return whether this is a plain tensor on a GPU, of this type and rank, that needs no gradient."""
    return (
        isinstance(value, _torch.Tensor)
        and value.dtype == dtype
        and value.layout == _torch.strided
        and value.dim() == rank
        and getattr(value, f"is_{_DEVICE}")
        and not (value.requires_grad and _torch.is_grad_enabled())
    )


def _has_layout(tensor: Any, shape: Sequence[Any], strides: Sequence[Any] | None) -> bool:
    if tensor.shape != tuple(shape):
        return False
    if strides is None:
        return bool(tensor.is_contiguous())
    return tensor.stride() == strides or all(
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
    """A checked call, kept so that the next one of the same sizes only allocates, fills in addresses and queues.

    The addresses lie in one array, in the order of `buffers` and then of the workspaces. Each launch's arguments
    point into it.
    """

    def __init__(
        self, kernel: Any, call: Any, buffers: Sequence[_Buffer], layouts: Sequence[_Layout], device: Any
    ) -> None:
        self.layouts = layouts
        self._kernel, self._context, self._device = kernel, call._gpu.context, device
        self._workspaces, self._index = [*call._workspaces.values()], device.index
        self._sizes = {name: array.nbytes for name, array in call._arrays.items()} | call._workspaces
        self._names = [*(each.name for each in buffers), *call._workspaces]
        self._addresses: Any = (ctypes.c_uint64 * len(self._names))()
        self._lock, self._popped = threading.Lock(), ctypes.byref(ctypes.c_void_p())
        self._derived: list[tuple[Any, int, Any]] = []
        """The arguments that are made from addresses, with their places."""
        # Encoding a tensor map costs more than a launch, and a model's addresses come round again.
        self._encoded = functools.lru_cache(_MOST_PLANS)(self._encode)
        call.require_a_launch()
        kernel._cu("cuCtxPushCurrent_v2", self._context)
        try:
            self._steps = [
                step if isinstance(step, str) else self._ready(call, *step) for step in call._steps
            ]
        finally:
            kernel._cu("cuCtxPopCurrent_v2", self._popped)

    def _ready(self, call: Any, kernel: Any, config: Any, arguments: Sequence[Any]) -> tuple[Any, ...]:
        pointers: Any = (ctypes.c_char_p * len(arguments))()
        for place, each in enumerate(arguments):
            if isinstance(each, str):
                pointers[place] = ctypes.addressof(self._addresses) + 8 * self._names.index(each)
            elif isinstance(each, bytes):
                pointers[place] = each
            else:
                self._derived.append((pointers, place, each))
        return call._gpu.function(*kernel), config, ctypes.byref(config), pointers

    def _encode(self, *addresses: int) -> list[bytes]:
        extents = {name: (address, 0) for name, address in zip(self._names, addresses, strict=True)}
        return [self._kernel._argument_bytes(each, extents) for _, _, each in self._derived]

    def queue(self, addresses: list[int]) -> None:
        cu, stream = self._kernel._cu, _current_stream(self._index)
        if self._workspaces:
            # PyTorch's own memory, which a CUDA graph keeps, and which is reused only in the stream's order.
            rooms = [_torch.empty(n, dtype=_torch.uint8, device=self._device) for n in self._workspaces]
            addresses += [room.data_ptr() for room in rooms]
        with self._lock:
            self._addresses[:] = addresses
            cu("cuCtxPushCurrent_v2", self._context)
            try:
                if self._derived:
                    for (pointers, place, _), data in zip(
                        self._derived, self._encoded(*addresses), strict=True
                    ):
                        pointers[place] = data
                for step in self._steps:
                    if isinstance(step, str):
                        where = ctypes.c_uint64(addresses[self._names.index(step)])
                        size = ctypes.c_size_t(self._sizes[step])
                        cu("cuMemsetD8Async", where, 0, size, ctypes.c_void_p(stream))
                        continue
                    function, config, reference, pointers = step
                    config.stream = stream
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
        outputs = [each.name for each in buffers if each.direction == "output"]
        self._takes = [name for name in parameters if name not in outputs]
        self._scalars = [name for name in parameters if all(each.name != name for each in buffers)]
        self._changes_inputs = any(each.direction == "inout" for each in buffers)
        self._has_host_code = not hasattr(kernel, "_plan")
        self._tensors = [place for place, name in enumerate(self._takes) if name not in self._scalars]
        self._sources = [self._source(each) for each in buffers]
        self._plans: dict[object, _Plan] = {}
        self._copies: dict[object, tuple[object, Any]] = {}

    def _source(self, buffer: _Buffer) -> tuple[_Buffer, int | None, int]:
        """Return a buffer, its place among the arguments, and its alignment if a copy may stand for it."""
        # Host code may keep the address of a static input, so `launch` checks that as it is.
        may_copy = buffer.direction == "input" and not (buffer.is_static and self._has_host_code)
        place = self._takes.index(buffer.name) if buffer.name in self._takes else None
        return buffer, place, buffer.alignment * may_copy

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

    def _named(self, arguments: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self._takes, arguments, strict=True))

    def _fake(self, *arguments: Any) -> Any:
        layouts = self._layouts(*map(self._named(arguments).get, self._scalars))
        device = arguments[self._tensors[0]].device if self._tensors else _current_device()
        return _result(
            [
                each._replace(alignment=1, padding=0).new(layout, device)
                for each, layout in zip(self._buffers, layouts, strict=True)
                if each.direction == "output"
            ]
        )

    def _run(self, *arguments: Any) -> Any:
        """Run the winner. A model calls this hundreds of times a pass, so a planned call does little else."""
        facts, device = list(arguments), None
        for index in self._tensors:
            each = arguments[index]
            facts[index] = each.shape, each.stride(), each.dtype, (device := each.device)
        if device is None:
            facts.append(device := _current_device())
        plan = self._plans.get(key := tuple(facts))
        layouts = plan.layouts if plan else self._checked_layouts(self._named(arguments))
        tensors, addresses = [], []
        outputs: list[Any] = []
        for number, (buffer, place, alignment) in enumerate(self._sources):
            if place is None:
                outputs.append(tensor := buffer.new(layouts[number], device))
            elif alignment and (buffer.padding or arguments[place].data_ptr() % alignment):
                tensor = buffer.new(layouts[number], device).copy_(arguments[place])
            else:
                tensor = arguments[place]
            tensors.append(tensor)
            addresses.append(tensor.data_ptr())
        if plan is None:
            given = self._named(arguments) | {b.name: e for b, e in zip(self._buffers, tensors, strict=True)}
            if self._has_host_code:
                self._host_code(given).launch(*self._for_launch(given, layouts))
                return _result(outputs)
            plan = self._new_plan(key, given, layouts, device)
        plan.queue(addresses)
        return _result(outputs)

    def _new_plan(self, key: object, given: dict[str, Any], layouts: Sequence[_Layout], device: Any) -> _Plan:
        arrays = [
            _interface(e) if isinstance(e, _torch.Tensor) else e for e in self._for_launch(given, layouts)
        ]
        plan = _Plan(self._kernel, self._kernel._plan(*arrays, 0), self._buffers, layouts, device)
        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()
        # The alignment and the overlaps of a buffer that is changed in place are not in the key.
        if not self._changes_inputs:
            self._plans[key] = plan
        return plan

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


def _result(outputs: Sequence[Any]) -> Any:
    return tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else None


def _interface(tensor: Any) -> Any:
    """Describe a contiguous tensor. PyTorch's own description refuses one that has a gradient, and some types."""
    name, size = str(tensor.dtype).removeprefix("torch."), tensor.dtype.itemsize
    kind = "V" if name.startswith(("bfloat", "float8")) else name[0]
    facts = {"data": (tensor.data_ptr(), False), "shape": tuple(tensor.shape), "typestr": f"<{kind}{size}"}
    return SimpleNamespace(__cuda_array_interface__=facts)
