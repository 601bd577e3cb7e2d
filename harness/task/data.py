"""Data files: .npy, .npz, .safetensors and raw bytes.

The headers are read here, not by NumPy, so that checking a task loads no array and can unpickle
nothing, and because `numpy.load` rejects the header that `numpy.save` writes for float8_e5m2.
"""

from __future__ import annotations

import ast
import json
import math
import os
import re
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from harness.model.buffers import Buffer
from harness.model.errors import TaskError
from harness.task.files import find_inside
from harness.task.strides import as_stored
from harness.task.table import located, show, suggest
from harness.task.values import Values

if TYPE_CHECKING:
    from harness.model.dtypes import Array

_MAX_NPY_HEADER = 10_000
_MAX_SAFETENSORS_HEADER = 16 << 20
_READ_BYTES = 16 << 20
_NOT_RAW = {".pt", ".pth", ".pkl", ".pickle", ".csv", ".tsv", ".txt", ".json", ".h5", ".hdf5", ".mat", ".gz"}
_NPY_KINDS = {"f": "float", "i": "int", "u": "uint"}
_UNTYPED = {"untyped 2-byte": ("bfloat16",), "untyped 1-byte": ("float8_e4m3fn", "float8_e5m2")}
_SAFETENSORS_TYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
# What the standard library's readers raise on a file that is cut short, corrupt or encrypted.
_DAMAGE = (
    *(ValueError, TypeError, LookupError, SyntaxError, EOFError, RuntimeError, OverflowError),
    *(zipfile.BadZipFile, zlib.error),
)


@dataclass(frozen=True)
class _Stored:
    """An array whose first byte is the next in `stream`."""

    stream: IO[bytes]
    dtype: str
    shape: tuple[int, ...]
    nbytes: int
    big_endian: bool = False
    fortran_order: bool = False
    has_lanes: bool = False
    """Whether the file's elements are complex numbers or records, whose parts make up the last axis of `shape`."""


def check_data(folder: Path, values: Values, buffer: Buffer) -> Path:
    """Return the path of the file that `values` names. Raise TaskError unless its header suits the buffer."""
    path = find_inside(folder, str(values.file))
    with _open(path, values.key, buffer.as_seen):
        return path


def list_arrays(path: Path) -> dict[str | None, tuple[str, tuple[int, ...]] | None]:
    """Return each array's element type and shape, by its key if it has one. Raw bytes have neither."""
    suffix = path.suffix.lower()
    with _reading(path) as (file, size):
        found: dict[str | None, _Stored] = {}
        if suffix == ".npz":
            with zipfile.ZipFile(file) as archive:
                for member in archive.infolist():
                    with archive.open(member) as stream:
                        found[member.filename.removesuffix(".npy")] = _npy(stream, member.file_size)
        elif suffix == ".safetensors":
            header, start = _safetensors_header(file)
            found = {key: _tensor(file, size, entry, start) for key, entry in header.items()}
        elif suffix == ".npy":
            found = {None: _npy(file, size)}
        else:
            return {None: None}
    return {key: (stored.dtype, stored.shape) for key, stored in found.items()}


def saved_output(folder: Path, values: Values, buffer: Buffer) -> Buffer:
    """Return the buffer with the type of its saved output, whose floats may be wider than the kernel's."""
    arrays = list_arrays(find_inside(folder, str(values.file)))
    stored = arrays.get(values.key) or (next(iter(arrays.values())) if len(arrays) == 1 else None)
    is_wider = stored and buffer.element.is_float and stored[0] in ("float32", "float64")
    return buffer.model_copy(update={"dtype": stored[0]}) if stored and is_wider else buffer


def sampled(folder: Path, values: Values, buffer: Buffer) -> Buffer:
    """Return a buffer that holds the whole of the array that `sample(...)` picks from."""
    path = find_inside(folder, str(values.file))
    with located(path.name):
        arrays = list_arrays(path)
        stored = arrays[None] if None in arrays else arrays[_pick(values.key, list(map(str, arrays)))]
        if stored is None or not math.prod(stored[1]) or buffer.item:
            raise TaskError("sample needs a .npy, .npz or .safetensors file with plain numbers in it.")
    return Buffer(name=buffer.name, dtype=buffer.dtype, shape=stored[1] or (1,))


def read_data(folder: Path, values: Values, buffer: Buffer) -> Array:
    """Read the array that a task's `file(...)` values name."""
    seen = read_array(find_inside(folder, str(values.file)), values.key, buffer.as_seen)
    stored: Array = as_stored(buffer, seen)
    return stored


def read_array(path: Path, key: str | None, buffer: Buffer) -> Array:
    """Read a file's array: C-ordered, in native byte order and in the buffer's shape."""
    import numpy as np

    with _open(path, key, buffer) as stored:
        raw = np.empty(buffer.nbytes, np.uint8)
        for start in range(0, raw.size, _READ_BYTES):
            part = raw[start : start + _READ_BYTES]
            part[:] = np.frombuffer(stored.stream.read(part.size), np.uint8).reshape(part.shape)
    words = raw.view(f"{'>' if stored.big_endian else '<'}u{buffer.element.size}")
    if stored.fortran_order and stored.has_lanes:
        words = np.moveaxis(words.reshape((stored.shape[-1], *stored.shape[:-1]), order="F"), 0, -1)
    else:
        words = words.reshape(stored.shape, order="F" if stored.fortran_order else "C")
    native: Array = np.ascontiguousarray(words, f"=u{buffer.element.size}")
    return native.reshape(buffer.shape).view(buffer.element.numpy)


@contextmanager
def _reading(path: Path) -> Iterator[tuple[IO[bytes], int]]:
    suffix = path.suffix.lower()
    with located(path.name):
        if suffix in _NOT_RAW:
            raise TaskError(f"{suffix} files are not read. Save the array with numpy.save, as a .npy file.")
        try:
            with path.open("rb") as file:
                yield file, os.fstat(file.fileno()).st_size
        except OSError as error:
            raise TaskError(f"cannot be read: {error.strerror or error}.") from None
        except _DAMAGE:
            raise TaskError(f"is damaged, or is not a {suffix or 'data'} file. Save it again.") from None


@contextmanager
def _open(path: Path, key: str | None, buffer: Buffer) -> Iterator[_Stored]:
    suffix = path.suffix.lower()
    with _reading(path) as (file, size):
        if key is not None and suffix not in (".npz", ".safetensors"):
            raise TaskError(f"only .npz and .safetensors files have keys. Remove {show(key)}.")
        if suffix == ".npz":
            with zipfile.ZipFile(file) as archive:
                members = {each.filename.removesuffix(".npy"): each for each in archive.infolist()}
                member = members[_pick(key, members)]
                with archive.open(member) as stream:
                    yield _checked(_npy(stream, member.file_size), buffer)
        elif suffix == ".npy":
            yield _checked(_npy(file, size), buffer)
        elif suffix == ".safetensors":
            header, start = _safetensors_header(file)
            yield _checked(_tensor(file, size, header[_pick(key, header)], start), buffer)
        else:
            yield _checked(_Stored(file, buffer.dtype, buffer.shape, size), buffer)


def _pick(key: str | None, keys: Collection[str]) -> str:
    if key is None and len(keys) == 1:
        return next(iter(keys))
    if key is None:
        raise TaskError(f'holds {len(keys)} arrays. Name one, as in file("...", "key"). {suggest("", keys)}')
    if key not in keys:
        raise TaskError(f"has no array named {show(key)}. {suggest(key, keys)}")
    return key


def _npy(stream: IO[bytes], size: int) -> _Stored:
    magic = stream.read(8)
    width = 2 if magic[6:7] == b"\1" else 4
    length = int.from_bytes(stream.read(width), "little")
    if not magic.startswith(b"\x93NUMPY") or length > _MAX_NPY_HEADER:
        raise ValueError("no .npy header")
    with warnings.catch_warnings(action="ignore"):
        header = ast.literal_eval(stream.read(length).decode().strip())
    shape, nbytes = _shape(header["shape"]), size - len(magic) - width - length
    if isinstance(header["descr"], list):
        dtype, lanes = _record_lanes(header["descr"])
        return _Stored(stream, dtype, (*shape, lanes), nbytes, False, header["fortran_order"], has_lanes=True)
    descr = re.fullmatch(r"([<>|=]?)([bfiuV](?=\d$)|c(?=8|16))(\d+)", str(header["descr"]))
    if descr is None:
        raise TaskError(f"holds {show(header['descr'])} elements, not plain numbers. Save a numeric array.")
    order, kind, itemsize = descr[1], descr[2], int(descr[3])
    if kind == "c":
        dtype, shape = f"float{4 * itemsize}", (*shape, 2)
    elif kind in _NPY_KINDS:
        dtype = "float8_e5m2" if (kind, itemsize) == ("f", 1) else f"{_NPY_KINDS[kind]}{8 * itemsize}"
    else:
        dtype = "bool" if kind == "b" else f"untyped {itemsize}-byte"
    return _Stored(stream, dtype, shape, nbytes, order == ">", header["fortran_order"], has_lanes=kind == "c")


def _record_lanes(descr: list[Any]) -> tuple[str, int]:
    """Return the type and the number of the lanes in a record: its numbers if they are all alike, or else its bytes."""
    from numpy.lib.format import descr_to_dtype

    record = descr_to_dtype(descr)
    members = [record[name] for name in record.names or ()]
    if (
        not members
        or any(each.base.kind not in "biufV" or each.base.names for each in members)
        or not all(each.base.isnative for each in members)
    ):
        raise TaskError(f"holds {show(descr)} elements, not plain numbers. Save a numeric array.")
    lane = members[0].base
    is_alike = {each.base for each in members} == {lane} and sum(
        e.itemsize for e in members
    ) == record.itemsize
    return (lane.name, record.itemsize // lane.itemsize) if is_alike else ("uint8", record.itemsize)


def _safetensors_header(stream: IO[bytes]) -> tuple[dict[str, Any], int]:
    """Return the tensors' entries, and the file position that their offsets count from."""
    length = int.from_bytes(stream.read(8), "little")
    if length > _MAX_SAFETENSORS_HEADER:
        raise ValueError("no safetensors header")
    header = dict(json.loads(stream.read(length)))
    return {name: entry for name, entry in header.items() if name != "__metadata__"}, 8 + length


def _tensor(stream: IO[bytes], size: int, entry: Any, origin: int) -> _Stored:
    start, end = (origin + offset for offset in _shape(entry["data_offsets"]))
    stream.seek(start)
    dtype = _SAFETENSORS_TYPES.get(entry["dtype"], show(entry["dtype"]))
    shape = _shape(entry["shape"])
    if entry["dtype"] == "C64":
        dtype, shape = "float32", (*shape, 2)
    return _Stored(stream, dtype, shape, max(0, min(end, size) - start))


def _shape(entries: Any) -> tuple[int, ...]:
    if len(entries) > 32 or not all(type(entry) is int and 0 <= entry < 1 << 63 for entry in entries):
        raise ValueError("not a list of sizes")
    return tuple(entries)


def _checked(stored: _Stored, buffer: Buffer) -> _Stored:
    if stored.dtype != buffer.dtype and buffer.dtype not in _UNTYPED.get(stored.dtype, ()):
        raise TaskError(
            f"holds {stored.dtype} elements, but {buffer.name} is {buffer.dtype} in the signature. "
            f"Save the array as {buffer.dtype}."
        )
    if not fits_buffer(stored.shape, buffer):
        raise TaskError(
            f"has shape {list(stored.shape)}, but {buffer.name} has shape {list(buffer.shape)}. "
            "Correct the file or the scalars, or give this case its own file under `values`."
        )
    if stored.nbytes != buffer.nbytes:
        raise TaskError(
            f"holds {stored.nbytes} bytes of data, but {buffer.name} ({buffer.dtype}, shape "
            f"{list(buffer.shape)}) needs {buffer.nbytes}. Save the file again, or correct the scalars."
        )
    return stored


def fits_buffer(given: tuple[int, ...], buffer: Buffer) -> bool:
    """Return whether an array of this shape can fill the buffer. Items may also be run together in its rows."""
    if buffer.item is None or not given:
        return shape_fits(given, buffer.shape)
    *outer, last = given
    items, rest = divmod(last, buffer.item.lanes)
    return not rest and shape_fits((*outer, items), buffer.shape[:-1])


def shape_fits(given: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    """Return whether reshaping is safe. It is not for a transposed array, though the counts agree."""
    long_given, long_wanted = ([size for size in shape if size != 1] for shape in (given, wanted))
    flat = len(long_given) <= 1 or len(long_wanted) <= 1
    return long_given == long_wanted or (flat and math.prod(given) == math.prod(wanted))
