"""Calls the operator's reference.py, and checks what it returns against the task's buffers."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from harness.model.buffers import Buffer
from harness.model.dtypes import ELEMENT_TYPES
from harness.model.errors import TaskError
from harness.model.items import Item
from harness.task.data import fits_buffer
from harness.task.items import as_items, as_lanes, shape_in_items
from harness.task.model import Case, Task
from harness.task.numbers import whole_range
from harness.task.python_modules import PrivateModules, accepted_arguments, blaming
from harness.task.strides import as_seen, as_stored
from harness.task.table import located, show, suggest
from harness.task.tensors import from_tensor, import_torch, to_tensor

if TYPE_CHECKING:
    from harness.model.dtypes import Array


class PythonReference:
    """A task's loaded reference.py. Whatever goes wrong in the operator's code comes out as a TaskError."""

    def __init__(self, task: Task) -> None:
        assert task.python_reference
        self._path, self._takes = task.python_reference, task.reference_takes
        with blaming(self._path, "while loading"):
            self._module = PrivateModules(self._path.parent).load(self._path)
        if not callable(getattr(self._module, "reference", None)):
            raise TaskError(f"{self._path} has no `def reference(**inputs_and_scalars)`. Add it.")
        self.canonicalize: Callable[[Mapping[str, Array]], dict[str, Array]] | None = (
            self._canonicalize if hasattr(self._module, "canonicalize") else None
        )
        """The file's `canonicalize`, if it has one, which keeps each output's shape and type.

        The caller must apply it, to the result of `outputs` too.
        """

    def outputs(self, case: Case, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Compute every output and inout buffer. Floats stay float64 if the reference returns them so."""
        written = {buffer.name: buffer for buffer in case.buffers if buffer.is_written}
        returned = self._returned(case, inputs)
        with located(f"{self._path}: reference(), for cases[{case.index}]"):
            if missing := [name for name in written if name not in returned]:
                raise TaskError(f"did not return {missing[0]}. Return every output and inout buffer.")
            return {
                name: as_stored(
                    each, _conform(returned[name], each.as_seen, keep_float64=True), inputs.get(name)
                )
                for name, each in written.items()
            }

    def output_shapes(self, case: Case, inputs: Mapping[str, Array]) -> dict[str, tuple[int, ...]]:
        """Return the shapes of the arrays that the reference returns, whatever the task declares."""
        items = {buffer.name: buffer.item for buffer in case.buffers}
        return {
            name: shape_in_items(array, items[name]) for name, array in self._returned(case, inputs).items()
        }

    def generate(self, case: Case, rng: np.random.Generator) -> dict[str, Array]:
        """Return the inputs that the file's `generate` makes, which may be only some of them."""
        read = {buffer.name: buffer for buffer in case.buffers if buffer.is_read}
        with case.in_progress():
            returned = self._call("generate", (rng,), case.scalars, read)
        with located(f"{self._path}: generate(), for cases[{case.index}]"):
            return {
                name: as_stored(read[name], _conform(array, read[name].as_seen))
                for name, array in returned.items()
            }

    def _returned(self, case: Case, inputs: Mapping[str, Array]) -> dict[str, Array]:
        with case.in_progress():
            with blaming(self._path, "while its inputs were made"):
                items = {buffer.name: buffer.item for buffer in case.buffers}
                arguments = {
                    name: self._argument(array, items[name]) for name, array in inputs.items()
                } | case.scalars
                arguments |= {
                    b.name: as_seen(b, arguments[b.name]) for b in case.buffers if b.is_read and b.view
                }
            return self._call("reference", (), arguments, [b.name for b in case.buffers if b.is_written])

    def _argument(self, array: Array, item: Item | None) -> object:
        # A copy, because a read-only flag does not stop the likes of `torch.from_numpy`.
        if self._takes == "numpy_float64" and ELEMENT_TYPES[array.dtype.name].is_float:
            return as_items(array.astype(np.float64, order="C"), item)
        if self._takes.startswith("numpy"):
            return as_items(array.copy(), item)
        tensor = to_tensor(array, widen=self._takes == "torch_float64")
        return import_torch().view_as_complex(tensor) if item and item.is_complex else tensor

    def _canonicalize(self, outputs: Mapping[str, Array]) -> dict[str, Array]:
        copies = {name: array.copy() for name, array in outputs.items()}
        returned = {**copies, **self._call("canonicalize", (dict(copies),), {}, outputs)}
        with located(f"{self._path}: canonicalize()"):
            return {
                name: _conform(returned[name], Buffer(name=name, dtype=array.dtype.name, shape=array.shape))
                for name, array in outputs.items()
            }

    def _call(
        self, name: str, positional: tuple[object, ...], named: Mapping[str, object], allowed: Collection[str]
    ) -> dict[str, Array]:
        with blaming(self._path, f"in {name}()"):
            function = getattr(self._module, name)
            returned = function(*positional, **accepted_arguments(function, named))
            if name == "reference":
                returned = named_outputs(returned, list(allowed))
            if isinstance(returned, Mapping):
                returned = {key: np.asarray(from_tensor(value)) for key, value in returned.items()}
        return require_named(self._path, name, returned, allowed)


def require_named(path: Path, function: str, returned: object, allowed: Collection[str]) -> dict[str, Any]:
    """Return what one of the file's functions returned, or raise unless that is a dict with allowed names."""
    with located(f"{path}: {function}()"):
        if not isinstance(returned, Mapping):
            example = f'{{"{next(iter(allowed), "name")}": array}}'
            raise TaskError(f"returned {type(returned).__name__}. Return a dict, as in {example}.")
        for key in returned:
            if key not in allowed:
                kind = "an input" if function == "generate" else "an output"
                raise TaskError(f"returned {show(key)}, which is not {kind}. {suggest(str(key), allowed)}")
    return dict(returned)


def named_outputs(returned: object, outputs: list[str]) -> object:
    """Turn a lone array, or a tuple in the signature's order, into a dict of outputs by name."""
    if len(outputs) == 1 and hasattr(returned, "shape"):
        return {outputs[0]: returned}
    if isinstance(returned, tuple) and len(returned) == len(outputs):
        return dict(zip(outputs, returned, strict=True))
    return returned


def _conform(array: Array, buffer: Buffer, *, keep_float64: bool = False) -> Array:
    """Return a C-ordered copy in the buffer's shape and type, as the operator's code may reuse its array."""
    with located(f"returned {buffer.name}"):
        is_paired = buffer.item is not None or buffer.shape[-1:] == (2,)
        array = as_lanes(array, buffer.item) if is_paired else array
    if not fits_buffer(array.shape, buffer):
        raise TaskError(f"returned {buffer.name} with shape {list(array.shape)}, not {list(buffer.shape)}.")
    if array.dtype.kind not in "biuf" and not array.dtype.name.startswith(("bfloat", "float8")):
        raise TaskError(f"returned {buffer.name} as {array.dtype.name}. Return an array of real numbers.")
    dtype = buffer.element.numpy
    if not buffer.element.is_float and array.dtype != dtype:
        array = _whole_numbers(array, buffer)
    elif keep_float64 and array.dtype.name == "float64":
        dtype = np.dtype(np.float64)
    elif array.dtype != dtype and array.dtype.itemsize <= 2:
        array = array.astype(np.float32)  # Not every pair of narrow types has a direct cast.
    with np.errstate(all="ignore"):
        return array.astype(dtype, order="C").reshape(buffer.shape)


def _whole_numbers(array: Array, buffer: Buffer) -> Array:
    if array.dtype.name.startswith(("float", "bfloat")):
        array = array.astype(np.float64, copy=False)
        if not (np.isfinite(array) & (array == np.trunc(array))).all():
            raise TaskError(f"returned fractions, NaN or infinity in {buffer.name}, which is {buffer.dtype}.")
    low, high = whole_range(buffer.element)
    for value in (int(array.min(initial=0)), int(array.max(initial=0))):
        if not low <= value <= high:
            raise TaskError(
                f"returned {show(value)} in {buffer.name}, but {buffer.dtype} holds {low} to {high}. "
                "If the kernel should wrap around, do that with .astype()."
            )
    return array
