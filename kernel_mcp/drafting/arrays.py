"""The author's data files: which parameter each array is for, and a copy of it in the draft."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.model.buffers import Buffer
from harness.model.dtypes import ELEMENT_TYPES
from harness.model.errors import TaskError
from harness.model.items import Item
from harness.task.data import list_arrays, read_array
from harness.task.signature import Signature
from harness.task.table import show, suggest
from kernel_mcp.drafting.draft import Draft
from kernel_mcp.drafting.options import member_name, require_known
from kernel_mcp.paths import absolute_path

EXPECTED = ".expected"
_SAMPLE = 1 << 20


@dataclass(frozen=True)
class DataArray:
    """One array in one of the author's data files, not yet read."""

    path: Path
    key: str | None
    dtype: str
    shape: tuple[int, ...]
    item: Item | None = None
    """What its buffer holds, if not plain numbers. Shapes then count those."""

    def read(self, name: str, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
        shape = (*shape, self.item.lanes) if self.item else shape
        return read_array(self.path, self.key, Buffer(name=name, dtype=dtype, shape=shape, item=self.item))


def find_arrays(entries: Sequence[str], signature: Signature) -> dict[str, DataArray]:
    """Return the arrays that the entries name, by parameter.

    An entry is `FILE`, whose keys or stem name the parameters, or `NAME=FILE[:KEY]`.
    """
    types = {parameter.name: parameter.dtype for parameter in signature.parameters}
    types |= {f"{name}{EXPECTED}": each.dtype for name, each in signature.pointers.items()}
    found: dict[str, DataArray] = {}
    for entry in entries:
        name, path, key = _split(entry)
        arrays = list_arrays(path)
        if name is None:
            named = {key or path.stem: key for key in arrays if (key or path.stem) in types}
            if not named:
                keys = ", ".join(key or path.stem for key in arrays)[:300]
                raise TaskError(
                    f"{path.name} holds {keys}, and the kernel has no parameter of such a name. Say what it is "
                    f"for, as in {next(iter(signature.pointers), 'x')}={path.name}{'' if None in arrays else ':KEY'}."
                )
        else:
            require_known(name, types, "data")
            if key is None and (len(arrays) == 1 or name in arrays):
                key = name if name in arrays else next(iter(arrays))
            if key not in arrays:
                nearest = suggest(key or name, [each for each in arrays if each])
                raise TaskError(
                    f"{path.name} has no array {show(key or name)}. Write {name}=FILE:KEY. {nearest}"
                )
            named = {name: key}
        for name, key in named.items():
            if name in found:
                raise TaskError(
                    f"{name} is in both {found[name].path.name} and {path.name}. Give one set of data."
                )
            dtype, shape = arrays[key] or raw_layout(path, types[name])
            pointer = signature.pointers.get(name.removesuffix(EXPECTED))
            item = pointer.item if pointer else None
            if item and (shape or (1,))[-1] % item.lanes:
                raise TaskError(
                    f"{path.name} has the shape {list(shape)}, but each {item.name} of {name} takes {item.lanes} "
                    f"{item.dtype} elements. Its last axis must be a multiple of that."
                )
            found[name] = DataArray(path, key, dtype, item.counted(shape) if item else shape, item)
    return found


def raw_layout(path: Path, dtype: str) -> tuple[str, tuple[int, ...]]:
    """Return the element type and flat shape of a file of raw bytes."""
    count, rest = divmod(path.stat().st_size, ELEMENT_TYPES[dtype].size)
    if rest or not count:
        raise TaskError(
            f"{path.name} has {path.stat().st_size} bytes, which is no whole number of {dtype} elements."
        )
    return dtype, (count,)


def _split(entry: str) -> tuple[str | None, Path, str | None]:
    name, equals, rest = entry.partition("=")
    name = member_name(name.removesuffix(EXPECTED)) + EXPECTED * name.endswith(EXPECTED)
    is_named = equals and name.removesuffix(EXPECTED).isidentifier() and not Path(entry).is_file()
    file, key = rest if is_named else entry, None
    if is_named and ":" in file and not absolute_path(file).is_file():
        file, _, key = file.rpartition(":")
    path = Path(file).expanduser()
    if not absolute_path(path).is_file():
        raise TaskError(f"There is no data file {file!r}. Check its path.")
    return name if is_named else None, path, key


def keep(draft: Draft, name: str, array: np.ndarray) -> str:
    """Save the array in the draft, and return the `values` text that names it.

    The author's file is not copied, as it may hold a whole model.
    """
    (draft.folder / name).parent.mkdir(parents=True, exist_ok=True)
    np.save(draft.folder / name, array, allow_pickle=False)
    return f'file("{name}")'


def values_like(array: np.ndarray) -> str | None:
    """Return `values` text that draws from the array's range.

    Return None where no range is safe, as for integers that may be indices or offsets.
    """
    element = ELEMENT_TYPES[array.dtype.name]
    sample = array.reshape(-1)[:: 1 + array.size // _SAMPLE].astype(np.float64)
    if not element.is_float:
        return f"integers({int(sample.min())}, {int(sample.max()) + 1})" if element.size == 1 else None
    sample = sample[np.isfinite(sample)]
    if not sample.size:
        return None
    low, high = np.percentile(sample, (1, 99))  # An outlier must not set the scale, and so the tolerance.
    if math.isclose(low, high, rel_tol=1e-3):
        return f"constant({float(sample[0])!r})" if sample.min() == sample.max() else None
    return f"uniform({float(f'{low:.5g}')!r}, {float(f'{high:.5g}')!r})"
