"""What the reference's process can be asked to do. Each array comes as a flat tensor over shared memory."""

import hashlib
import inspect
import random
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np
import torch

from harness.backends.sharing import sample_step
from harness.model.buffers import Buffer
from harness.model.errors import TaskError
from harness.seeded.inside import comparing, drawing
from harness.seeded.inside.comparing import Tensor, bits_of, chunks
from harness.task import Case, Task
from harness.task.data import fits_buffer, read_data, sampled
from harness.task.draw import draw_declared
from harness.task.numbers import whole_range
from harness.task.python_modules import PrivateModules, accepted_arguments, blaming
from harness.task.python_reference import named_outputs, require_named
from harness.task.strides import as_seen
from harness.task.table import located, show
from harness.task.tensors import from_tensor, to_tensor

_FINGERPRINT_ELEMENTS = 256


class Workshop:
    """Draws and answers for the task that was loaded last, and compares arrays."""

    _task: Task
    _module: ModuleType
    errors, mismatch = staticmethod(comparing.errors), staticmethod(comparing.mismatch)
    magnitudes = staticmethod(comparing.magnitudes)

    def __init__(self, device: str) -> None:
        self.device = device

    def load(self, task: Task) -> None:
        assert task.python_reference
        self._task, self._path = task, task.python_reference
        torch.set_default_dtype(torch.float32)
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        if self.device != "cpu":
            torch.cuda.set_device(self.device)
        with blaming(self._path, "while loading"):
            self._module = PrivateModules(self._path.parent).load(self._path)
        if hasattr(self._module, "canonicalize"):
            raise TaskError(
                f'{self._path} has `canonicalize`, which needs reference_on = "host". Remove one.'
            )

    def sample(self, array: Tensor) -> Any:
        return from_tensor(bits_of(array)[:: sample_step(len(array))].clone().view(array.dtype))

    def draw(self, case: Case, seed: int, is_decoy: bool, arrays: dict[str, Tensor]) -> str:
        """Fill the arrays with the values of this seed, and return a fingerprint of those that `generate` made."""
        rng, buffers = np.random.default_rng(seed), {each.name: each for each in case.buffers}
        generator = torch.Generator(self.device).manual_seed(int(rng.integers(1 << 63)))
        arrays = {name: tensor for name, tensor in arrays.items() if len(tensor)}
        generated = {name: arrays[name] for name in arrays if case.values[name].kind == "generated"}
        marks = self._generate(case, rng, generated)
        fixed = [name for name in arrays if case.values[name].kind == "file"]
        if is_decoy:
            fixed += [
                name for name, mark in self._generate(case, rng, generated).items() if mark == marks[name]
            ]
        row_orders: dict[int, Any] = {}
        for name, tensor in arrays.items():
            buffer, values = buffers[name], case.values[name]
            numbers = values.numbers(buffer, case.scalars)
            if drawing.can_draw(values, numbers):
                drawing.draw(tensor, buffer, values.kind, numbers, generator)
            elif values.kind == "sample":
                pool = read_data(self._task.folder, values, sampled(self._task.folder, values, buffer))
                drawing.pick(tensor, buffer, to_tensor(pool), generator)
            elif name not in generated:
                drawn = draw_declared(self._task, case, buffer, rng, row_orders)
                tensor.copy_(to_tensor(drawn).view(-1)[: len(tensor)])
            if values.rescale:
                drawing.rescale(tensor, buffer, values.rescale, generator)
            if is_decoy and name in fixed:
                drawing.resample(tensor, generator)
        return hashlib.sha256(repr(marks).encode()).hexdigest()

    def answer(
        self, case: Case, inputs: dict[str, Tensor], rounded: bool, arrays: dict[str, Tensor]
    ) -> dict[str, Any]:
        """Fill the arrays with the reference's answer, and return a sample of each."""
        widen = self._task.reference_takes == "torch_float64" and not case.in_own_types
        written = [buffer for buffer in case.buffers if buffer.is_written]
        _seed_globally(np.random.default_rng())  # A random reference then shows, by giving two answers.
        with blaming(self._path, "in reference()"):
            function = self._module.reference
            taken = accepted_arguments(function, inputs)
            copies = {
                b.name: _copy(b, taken[b.name], widen, rounded) for b in case.buffers if b.name in taken
            }
            returned = function(**copies, **accepted_arguments(function, case.scalars))
            del copies
            self._finish()
        returned = require_named(self._path, "reference", named_outputs(returned, list(arrays)), arrays)
        with located(f"{self._path}: reference(), for cases[{case.index}]"):
            for buffer in written:
                if buffer.name not in returned:
                    raise TaskError(f"did not return {buffer.name}. Return every output and inout buffer.")
                if buffer.view and buffer.is_read:  # Its gaps must stay as they were.
                    arrays[buffer.name].copy_(inputs[buffer.name])
                _deliver(buffer, returned[buffer.name], arrays[buffer.name])
        return {name: self.sample(tensor) for name, tensor in arrays.items()}

    def _finish(self) -> None:
        """Wait for the GPU, so that a fault or a failed assertion is blamed on the code that queued it."""
        if self.device != "cpu":
            torch.cuda.synchronize(self.device)

    def _generate(
        self, case: Case, rng: np.random.Generator, arrays: Mapping[str, Tensor]
    ) -> dict[str, bytes]:
        """Have `generate` fill the arrays, and return a few bytes of each."""
        if not arrays:
            return {}
        read = {buffer.name: buffer for buffer in case.buffers if buffer.is_read}
        _seed_globally(rng)
        with blaming(self._path, "in generate()"):
            function = self._module.generate
            offered = {"device": self.device, "wanted": frozenset(arrays)}
            named = {
                name: offered[name] for name in offered if name in inspect.signature(function).parameters
            }
            returned = function(rng, **named | dict(accepted_arguments(function, case.scalars)))
            self._finish()
        returned = require_named(self._path, "generate", returned, read)
        marks = {}
        with located(f"{self._path}: generate(), for cases[{case.index}]"):
            for name, tensor in arrays.items():
                if name not in returned:
                    raise TaskError(f"did not return {name}. Return it, or give it `values` in task.toml.")
                if read[name].view:
                    bits_of(tensor).zero_()
                _deliver(read[name], returned[name], tensor)
                marks[name] = (
                    bits_of(tensor)[:: 1 + len(tensor) // _FINGERPRINT_ELEMENTS | 1].cpu().numpy().tobytes()
                )
        return marks


def _seed_globally(rng: np.random.Generator) -> None:
    seed = int(rng.integers(1 << 63))
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(divmod(seed, 1 << 32))


def _copy(buffer: Buffer, stored: Tensor, widen: bool, rounded: bool) -> Tensor:
    """Return an input for the reference. It is a copy, so the reference may change it or keep it."""
    copy = stored.to(torch.float64 if widen and buffer.element.is_float else stored.dtype, copy=True)
    if rounded and buffer.dtype == "float32":
        for part in chunks(len(stored)):
            copy[part] = ((bits_of(stored[part]) + 0x1000) & -0x2000).view(torch.float32)
    seen = as_seen(buffer, copy.view(buffer.shape))
    return torch.view_as_complex(seen) if buffer.item and buffer.item.is_complex else seen


def _deliver(buffer: Buffer, value: Any, stored: Tensor) -> None:
    """Check what the task's code returned for a buffer, and copy it to where that is kept."""
    if not torch.is_tensor(value):
        array = np.asarray(value)
        if array.dtype.kind not in "biuf" and not array.dtype.name.startswith(("bfloat", "float8")):
            raise TaskError(f"returned {buffer.name} as {array.dtype.name}. Return a tensor of real numbers.")
        value = to_tensor(np.atleast_1d(array))
    shape = buffer.as_seen.shape
    if value.is_complex():
        if shape[-1:] != (2,):
            raise TaskError(f"returned {buffer.name} as {value.dtype}. Return a tensor of real numbers.")
        value = torch.view_as_real(value.resolve_conj())
    if not fits_buffer(tuple(value.shape), buffer.as_seen):
        raise TaskError(f"returned {buffer.name} with shape {list(value.shape)}, not {list(shape)}.")
    if not buffer.count:
        return
    if not buffer.element.is_float and value.dtype != stored.dtype:
        _require_whole(buffer, value)
    as_seen(buffer, stored.view(buffer.shape)).copy_(value.reshape(shape))


def _require_whole(buffer: Buffer, value: Tensor) -> None:
    value = value.double() if value.is_floating_point() else value.long()
    if value.is_floating_point() and not (value.isfinite() & (value == value.trunc())).all():
        raise TaskError(f"returned fractions, NaN or infinity in {buffer.name}, which is {buffer.dtype}.")
    low, high = whole_range(buffer.element)
    for end in map(int, value.aminmax()):
        if not low <= end <= high:
            raise TaskError(
                f"returned {show(end)} in {buffer.name}, but {buffer.dtype} holds {low} to {high}."
            )
