"""Runs a Python candidate as the jail does, but in this process and on the CPU's tensors."""

import contextlib
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

from harness.backends.compare import find_mismatch
from harness.record.inside import python_entry
from harness.record.inside.entry import SOURCES, Scene
from harness.sources import split_files
from harness.task import load_task
from harness.task.draw import draw_inputs
from harness.task.python_reference import PythonReference
from harness.task.strides import as_seen, as_stored
from harness.task.tensors import from_tensor, to_tensor


class CpuArrays:
    def __init__(self, tensors):
        self.tensors, self.returned = tensors, {}

    def view(self, buffer):
        return self.tensors[buffer["name"]]

    def settle(self, name, value, like):
        assert (value.dtype, value.numel()) == (like.dtype, like.numel()), name
        self.returned[name] = value.detach().reshape(like.shape).clone()
        return value

    def address(self, array):
        return 1


@contextlib.contextmanager
def as_in_a_jail(task, source):
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        mock.patch.object(sys, "path", list(sys.path)),
        mock.patch.object(sys, "dont_write_bytecode", True),
        mock.patch.dict(os.environ, CPATH=os.pathsep.join(map(str, task.include_dirs))),
    ):
        for name, text in split_files(source).items():
            Path(SOURCES, name).parent.mkdir(parents=True, exist_ok=True)
            Path(SOURCES, name).write_text(text)
        try:
            yield
        finally:
            for name in ("candidate", *(file.stem for file in task.include_dirs[0].glob("*.py"))):
                sys.modules.pop(name, None)


def faults(folder, source=None, case=0, calls=2, imports=1):
    """Return the buffers that a candidate, by default the baseline, gets wrong or should have left alone."""
    task = load_task(folder)
    case, reference, rng = task.cases[case], PythonReference(task), np.random.default_rng()
    first = draw_inputs(task, case, rng, reference)
    tensors = {
        b.name: as_seen(b, to_tensor(first.get(b.name, np.zeros(b.shape, b.element.numpy))))
        for b in case.buffers
    }
    arrays, found = CpuArrays(tensors), set()
    with (
        as_in_a_jail(task, source or task.initial_source),
        mock.patch.object(python_entry, "TorchArrays", return_value=arrays),
    ):
        buffers = [
            {"name": b.name, "direction": b.direction, "address": 0, "nbytes": 0} for b in case.buffers
        ]
        for call in range(calls * imports):
            if call % calls == 0:
                entry = python_entry.PythonEntry(case.scalars)
                entry.bind(Scene(buffers, case.scalars, []))
            inputs = draw_inputs(task, case, rng, reference) if call else first
            inputs |= {b.name: first[b.name] for b in case.buffers if b.static}
            for buffer in (b for b in case.buffers if b.is_read):
                tensors[buffer.name].copy_(as_seen(buffer, to_tensor(inputs[buffer.name])))
            arrays.returned.clear()
            entry.call()
            expected = inputs | reference.outputs(case, inputs)
            for buffer in case.buffers:
                got = from_tensor(arrays.returned.get(buffer.name, tensors[buffer.name]))
                if find_mismatch(
                    buffer, as_stored(buffer, got, inputs.get(buffer.name)), expected[buffer.name]
                ):
                    found.add(buffer.name)
    return found
