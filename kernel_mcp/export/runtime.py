"""What an exported Python module needs to launch kernels. Its text is copied into each, less this docstring.

It uses only the standard library and the NVIDIA driver, and its names all begin with an underscore, so that
they cannot clash with a kernel's parameters.
"""

from __future__ import annotations

import base64
import ctypes
import functools
import math
import operator
import struct
import sys
import warnings
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

_FORMATS = {"bool": "?", "float16": "e", "float32": "f", "float64": "d"}
_FORMATS |= {"int8": "b", "int16": "h", "int32": "i", "int64": "q"}
_FORMATS |= {"uint8": "B", "uint16": "H", "uint32": "I", "uint64": "Q"}
# For a library that lacks one of these types, the plain bits will do.
_STAND_INS = {
    "bfloat16": ("uint16", "void16"),
    "float8_e4m3fn": ("uint8", "void8"),
    "float8_e5m2": ("uint8", "void8"),
}
_KINDS = {"f": "float", "i": "int", "u": "uint", "c": "complex", "V": "void"}
_min, _max = min, max


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def _divide(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _remainder(a: int, b: int) -> int:
    return a - _divide(a, b) * b


def _cast(value: float, dtype: str) -> Any:
    if dtype == "bool":
        return int(value != 0)
    if dtype == "bfloat16":
        exponent = max(math.frexp(value)[1] - 8, -133)
        return math.ldexp(round(math.ldexp(value, -exponent)), exponent) if math.isfinite(value) else value
    if "float" in dtype:
        return struct.unpack(_FORMATS[dtype], struct.pack(_FORMATS[dtype], value))[0]
    span = 1 << 8 * struct.calcsize(_FORMATS[dtype])
    lowest = 0 if dtype[0] == "u" else -span // 2
    return (int(value) - lowest) % span + lowest


def _packed(value: float, dtype: str) -> bytes:
    try:
        if dtype == "bfloat16":
            return struct.pack("<f", _cast(value, dtype))[2:]
        return struct.pack("<" + _FORMATS[dtype], int(value) if "int" in dtype else value)
    except (struct.error, OverflowError):
        raise ValueError(f"{value} does not fit in {dtype}.") from None


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _cu(function: str, *arguments: object) -> None:
    if code := getattr(_driver(), function)(*arguments):
        name = ctypes.c_char_p()
        _driver().cuGetErrorName(code, ctypes.byref(name))
        raise RuntimeError(f"{function} failed: {name.value.decode() if name.value else code}.")


def _made(kind: Any, function: str, *arguments: object) -> Any:
    result = kind()
    _cu(function, ctypes.byref(result), *arguments)
    return result


class _Attribute(ctypes.Structure):
    _fields_ = (("id", ctypes.c_uint64), ("value", ctypes.c_uint * 16))


class _Config(ctypes.Structure):
    _fields_ = (
        ("sizes", ctypes.c_uint * 7),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.POINTER(_Attribute)),
        ("count", ctypes.c_uint),
    )


class _Gpu:
    """One device's primary context, which PyTorch, CuPy and Numba share, and the kernels loaded in it."""

    def __init__(self, ordinal: int, cubins: dict[str, Sequence[str]]) -> None:
        _cu("cuInit", 0)
        device = _made(ctypes.c_int, "cuDeviceGet", ordinal)
        self.sm_count, major, minor = (
            _made(ctypes.c_int, "cuDeviceGetAttribute", n, device).value for n in (16, 75, 76)
        )
        suited = [f"sm_{major}{minor}{suffix}" for suffix in "af"] + [
            f"sm_{major}{n}" for n in range(minor, -1, -1)
        ]
        arch = next((each for each in suited if each in cubins), None)
        if arch is None:
            raise RuntimeError(
                f"This was built for {', '.join(cubins)}. Export it again with --arch sm_{major}{minor}."
            )
        self.context = _made(ctypes.c_void_p, "cuDevicePrimaryCtxRetain", device)
        self._cubins = cubins[arch]
        self._modules: dict[int, Any] = {}
        self._functions: dict[str, Any] = {}
        self._shared: dict[str, int] = {}

    def function(self, module: int, symbol: str, shared_bytes: int, cluster_blocks: int) -> Any:
        if module not in self._modules:
            image = zlib.decompress(base64.b64decode(self._cubins[module]))
            self._modules[module] = _made(ctypes.c_void_p, "cuModuleLoadData", image)
        if symbol not in self._functions:
            self._functions[symbol] = _made(
                ctypes.c_void_p, "cuModuleGetFunction", self._modules[module], symbol.encode()
            )
        if shared_bytes > self._shared.get(symbol, 0):
            _cu("cuFuncSetAttribute", self._functions[symbol], 8, shared_bytes)
            self._shared[symbol] = shared_bytes
        if cluster_blocks > 8:
            _cu("cuFuncSetAttribute", self._functions[symbol], 14, 1)
        return self._functions[symbol]


_GPUS: dict[int, _Gpu] = {}


class _Array(NamedTuple):
    address: int
    dtype: str
    shape: tuple[int, ...]
    nbytes: int
    is_contiguous: bool
    ordinal: int | None
    """None for an empty array whose library does not say which GPU it is on."""
    stream: int
    """The one on which its library is queueing work now."""


def _describe(name: str, array: Any) -> _Array:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and isinstance(array, torch.Tensor) and array.is_cuda:
        dtype, stream = (
            str(array.dtype).removeprefix("torch."),
            torch.cuda.current_stream(array.device).cuda_stream,
        )
        # A conjugated view holds other numbers in memory than it shows.
        is_plain = array.is_contiguous() and not (dtype.startswith("complex") and array.is_conj())
        layout = tuple(array.shape), array.numel() * array.element_size(), is_plain
        return _Array(array.data_ptr(), dtype, *layout, array.device.index, stream)
    if cupy and isinstance(array, cupy.ndarray):
        layout, stream = (
            (array.shape, array.nbytes, array.flags.c_contiguous),
            cupy.cuda.get_current_stream(array.device.id).ptr,
        )
        return _Array(array.data.ptr, array.dtype.name, *layout, array.device.id, stream)
    if not hasattr(array, "__cuda_array_interface__"):
        raise TypeError(
            f"{name} must be a PyTorch, CuPy or Numba array on the GPU, not {type(array).__name__}."
        )
    facts = array.__cuda_array_interface__
    kind, size, shape = facts["typestr"][1], int(facts["typestr"][2:]), tuple(facts["shape"])
    is_contiguous = all(
        stride == size * math.prod(shape[axis + 1 :]) or shape[axis] == 1
        for axis, stride in enumerate(facts.get("strides") or ())
    )
    address = int(facts["data"][0] or 0)
    pointer = ctypes.c_uint64(address)
    ordinal = _made(ctypes.c_int, "cuPointerGetAttribute", 9, pointer).value if all(shape) else None
    dtype = "bool" if kind == "b" else f"{_KINDS.get(kind, kind)}{8 * size}"
    return _Array(
        address, dtype, shape, size * math.prod(shape), is_contiguous, ordinal, facts.get("stream") or 0
    )


def _as_pairs(array: _Array) -> _Array:
    """Describe complex numbers as the pairs of floats that the kernel sees."""
    if not array.dtype.startswith("complex"):
        return array
    return array._replace(dtype=f"float{int(array.dtype[7:]) // 2}", shape=(*array.shape, 2))


def _current_ordinal() -> int:
    device = ctypes.c_int()
    _driver().cuCtxGetDevice(ctypes.byref(device))  # With no context it fails, and leaves the first GPU.
    return device.value


def _stream_handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        protocol = stream.__cuda_stream__
        return int((protocol() if callable(protocol) else protocol)[1])
    handle = next(
        (getattr(stream, name) for name in ("cuda_stream", "ptr", "handle") if hasattr(stream, name)), stream
    )
    return int(getattr(handle, "value", handle) or 0)


class _TensorMap(NamedTuple):
    buffer: str
    dtype: int
    offset: int
    dims: Sequence[int]
    strides: Sequence[int]
    box: Sequence[int]
    element_strides: Sequence[int]
    swizzle: int
    l2_promotion: int
    fills_with_nan: bool

    def encoded(self, address: int) -> bytes:
        room = ctypes.create_string_buffer(256)
        start = -ctypes.addressof(room) % 128
        wide, narrow = ctypes.c_uint64 * 5, ctypes.c_uint32 * 5
        _cu(
            "cuTensorMapEncodeTiled",
            *(ctypes.byref(room, start), self.dtype, len(self.dims), ctypes.c_void_p(address + self.offset)),
            *(wide(*self.dims), wide(*self.strides), narrow(*self.box), narrow(*self.element_strides), 0),
            *(
                (0, 32, 64, 128).index(self.swizzle),
                (0, 64, 128, 256).index(self.l2_promotion),
                self.fills_with_nan,
            ),
        )
        return room.raw[start : start + 128]


class _Moved(NamedTuple):
    buffer: str
    offset: int


class _Struct(NamedTuple):
    size: int
    members: dict[int, str | bytes | _Moved]
    """By their offsets."""


def _argument_bytes(argument: Any, places: dict[str, tuple[int, int]]) -> bytes:
    if isinstance(argument, _TensorMap):
        return argument.encoded(places[argument.buffer][0])
    if isinstance(argument, _Struct):
        whole = bytearray(argument.size)
        for offset, member in argument.members.items():
            part = _argument_bytes(member, places)
            whole[offset : offset + len(part)] = part
        return bytes(whole)
    if isinstance(argument, bytes):
        return argument
    buffer, offset = (argument, 0) if isinstance(argument, str) else argument
    return struct.pack("<Q", places[buffer][0] + offset)


class _Call:
    """One run of the launch rule. All is checked before anything is queued, which `run` does."""

    def __init__(
        self,
        cubins: dict[str, Sequence[str]],
        stream: Any,
        buffers: Sequence[tuple[str, Any, str, int, bool]],
        accepts_empty: bool = False,
    ) -> None:
        """Each buffer is its name, its array, its element type, its alignment, and whether it is written."""
        self._arrays = arrays = {name: _as_pairs(_describe(name, array)) for name, array, *_ in buffers}
        first = next(iter(arrays.values()))
        ordinals = [each.ordinal for each in arrays.values() if each.ordinal is not None]
        ordinal = ordinals[0] if ordinals else _current_ordinal()
        for name, _, dtype, alignment, is_written in buffers:
            own = arrays[name]
            if own.dtype != dtype and own.dtype not in _STAND_INS.get(dtype, ()):
                raise TypeError(f"{name} must be {dtype}, not {own.dtype}.")
            if not own.nbytes:
                continue
            if not own.is_contiguous or own.address % alignment:
                raise ValueError(f"{name} must be contiguous, and aligned to {alignment} bytes. Pass a copy.")
            if own.ordinal != ordinal:
                raise ValueError(f"{name} is on another GPU than the other arrays.")
            for other, each in arrays.items() if is_written else ():
                if (
                    other != name
                    and each.nbytes
                    and each.address < own.address + own.nbytes
                    and own.address < each.address + each.nbytes
                ):
                    raise ValueError(
                        f"{name} overlaps {other}, and the kernel was not checked so. Pass a copy."
                    )
        if ordinal not in _GPUS:
            _GPUS[ordinal] = _Gpu(ordinal, cubins)
        self._gpu = _GPUS[ordinal]
        self._stream = ctypes.c_void_p(first.stream if stream is None else _stream_handle(stream))
        self.sm_count = self._gpu.sm_count
        self.is_empty = not all(each.nbytes for each in arrays.values())
        """Whether an array has no element. A launch with an empty grid is then left out."""
        self._least_size = 0 if accepts_empty else 1
        self._given: dict[str, Any] = {}
        self._warnings: list[str] = []
        self._workspaces: dict[str, int] = {}
        self._steps: list[Any] = []

    def scalar(self, name: str, value: Any, dtype: str, *axes: tuple[str, int, int]) -> Any:
        """Where it is not given, it is the size of an axis: a buffer, which of its axes, and how many it has."""
        for buffer, axis, rank in axes if value is None else ():
            shape = self._arrays[buffer].shape
            if rank in (1, len(shape)):
                value = math.prod(shape) if rank == 1 else shape[axis]
                break
        if value is None:
            raise TypeError(f"launch() needs {name}.")
        value = operator.index(value) if "int" in dtype else value
        _packed(value, dtype)
        self._given[name] = value
        return _cast(value, dtype)

    def require_range(self, name: str, holds: Any, words: str) -> None:
        if not holds:
            raise ValueError(self._outside(name, words))

    def expect_range(self, name: str, holds: Any, words: str) -> None:
        """Warn of a scalar outside its range, if the call goes ahead."""
        if not holds:
            self._warnings.append(self._outside(name, words))

    def _outside(self, name: str, words: str) -> str:
        return f"{name} is {self._given[name]}, but the kernel was checked only for {words}."

    def require_shape(self, name: str, *wanted: int) -> None:
        given = self._arrays[name].shape
        long_given, long_wanted = ([size for size in shape if size != 1] for shape in (given, wanted))
        is_flat = min(len(long_given), len(long_wanted)) <= 1
        if min(wanted) < self._least_size or (
            math.prod(given) != math.prod(wanted) if is_flat else long_given != long_wanted
        ):
            rule = ", and no axis may be empty" if self._least_size else ""
            raise ValueError(f"{name} has shape {given}, but the scalars call for {wanted}{rule}.")

    def require(self, holds: Any, condition: str) -> None:
        if not holds:
            raise ValueError(f"The kernel was checked only where {condition}.")

    def workspace(self, name: str, size: int) -> None:
        self._workspaces[name] = max(size, 1)

    def moved(self, name: str, offset: int) -> _Moved:
        size = self._workspaces[name] if name in self._workspaces else self._arrays[name].nbytes
        if not 0 <= offset <= size:
            raise ValueError(f"For these sizes the launch rule points outside {name}.")
        return _Moved(name, offset)

    def zero(self, name: str) -> None:
        if name in self._workspaces or self._arrays[name].nbytes:
            self._steps.append(name)

    def launch(
        self,
        module: int,
        symbol: str,
        grid: Sequence[int],
        block: Sequence[int],
        shared_bytes: int,
        arguments: Sequence[str | bytes | _Moved | _Struct | _TensorMap],
        cluster: Sequence[int] = (),
        cooperative: bool = False,
    ) -> None:
        if not all(1 <= size < 1 << 31 for size in (*grid, *block, *cluster, shared_bytes + 1)):
            raise ValueError(f"The launch rule cannot launch these sizes: grid {grid}, block {block}.")
        attributes = [_Attribute(4, tuple(cluster))] * bool(cluster) + [_Attribute(2, (1,))] * cooperative
        config = _Config(
            (*grid, *block, shared_bytes), self._stream, (_Attribute * 2)(*attributes), len(attributes)
        )
        self._steps.append(((module, symbol, shared_bytes, math.prod(cluster)), config, arguments))

    def require_a_launch(self) -> None:
        """Raise if there is nothing to launch, and else give the warnings."""
        if not self.is_empty and all(isinstance(step, str) for step in self._steps):
            raise ValueError("The launch rule has no launch for these sizes.")
        for warning in self._warnings:
            warnings.warn(warning, RuntimeWarning, stacklevel=4)

    def run(self) -> None:
        self.require_a_launch()
        places = {name: (array.address, array.nbytes) for name, array in self._arrays.items()}
        _cu("cuCtxPushCurrent_v2", self._gpu.context)
        try:
            for name, size in self._workspaces.items():
                places[name] = (
                    _made(ctypes.c_uint64, "cuMemAllocAsync", ctypes.c_size_t(size), self._stream).value,
                    size,
                )
            for step in self._steps:
                self._queue(step, places)
        finally:
            for name in self._workspaces.keys() & places.keys():
                _driver().cuMemFreeAsync(ctypes.c_uint64(places[name][0]), self._stream)
            _made(ctypes.c_void_p, "cuCtxPopCurrent_v2")

    def _queue(self, step: Any, places: dict[str, tuple[int, int]]) -> None:
        if isinstance(step, str):
            _cu(
                "cuMemsetD8Async",
                ctypes.c_uint64(places[step][0]),
                0,
                ctypes.c_size_t(places[step][1]),
                self._stream,
            )
            return
        kernel, config, arguments = step
        values = [_argument_bytes(each, places) for each in arguments]
        pointers = (ctypes.c_char_p * len(values))(*values)
        _cu("cuLaunchKernelEx", ctypes.byref(config), self._gpu.function(*kernel), pointers, None)
