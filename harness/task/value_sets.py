"""Value sets on disk: one folder a set, one raw little-endian file a buffer."""

import resource
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from harness.model.buffers import Buffer, ValueSet
from harness.model.errors import MachineError
from harness.task import Case

PRACTICE, RANKED, AUDIT = "practice", "ranked", "audit"
"""The pools of value sets. Only `submit` touches the ranked one, and an audit draws its own."""


def set_folder(pool: Path, case_index: int, number: int) -> Path:
    """Return the folder of one of a case's value sets in a pool."""
    return pool / f"case-{case_index}" / str(number)


def input_file(folder: Path, buffer: Buffer) -> Path:
    return folder / f"{buffer.name}.bin"


def expected_file(folder: Path, buffer: Buffer) -> Path:
    return folder / f"{buffer.name}.expected.bin"


def seed_file(folder: Path) -> Path:
    """Return the one file of a seeded task's value set."""
    return folder / "seed.json"


def write_set(folder: Path, buffers: Sequence[Buffer], values: ValueSet) -> None:
    folder.mkdir(parents=True)
    for buffer in buffers:
        for arrays, path in ((values.inputs, input_file), (values.expected, expected_file)):
            if buffer.name in arrays:
                with path(folder, buffer).open("wb") as file:
                    file.write(np.ascontiguousarray(arrays[buffer.name]).reshape(-1).view(np.uint8).data)


def read_set(folder: Path, buffers: Sequence[Buffer]) -> ValueSet:
    """Memory-map a value set's files, so that one which the device already holds costs nothing to read."""
    try:
        return ValueSet(
            key=f"{folder}@{folder.stat().st_mtime_ns}",
            inputs={b.name: map_array(input_file(folder, b), b) for b in buffers if b.is_read},
            expected={
                b.name: map_array(expected_file(folder, b), b, wide=True) for b in buffers if b.is_written
            },
        )
    except (OSError, ValueError) as error:
        raise damaged_values(folder) from error


def damaged_values(folder: Path) -> MachineError:
    return MachineError(
        f"The locked values in {folder} are missing or damaged. Restore the results folder from a copy."
    )


def set_folders(pool: Path, case: Case) -> list[Path]:
    # An empty pool is read as if it had one set, which reports the damage.
    count = max(1, len(list(set_folder(pool, case.index, 0).parent.glob("*"))))
    return [set_folder(pool, case.index, number) for number in range(count)]


def read_pool(pool: Path, case: Case) -> list[ValueSet]:
    """Return all of a case's value sets in a pool."""
    return [read_set(folder, case.buffers) for folder in set_folders(pool, case)]


def map_array(path: Path, buffer: Buffer, *, wide: bool = False) -> np.ndarray:
    """Memory-map a buffer's file, read-only.

    With `wide`, a float buffer's file may hold float64, which its size shows.
    """
    size = path.stat().st_size
    is_wide = wide and buffer.element.is_float and size == 8 * buffer.count
    if not is_wide and size != buffer.nbytes:
        raise ValueError(f"{path} has {size} bytes, but {buffer.name} needs {buffer.nbytes}")
    if not size:  # An empty file cannot be mapped.
        return np.empty(buffer.shape, buffer.element.numpy)
    # Each mapping holds a file open, and a task's sets may need more than the usual soft limit of 1,024.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    return np.memmap(path, np.float64 if is_wide else buffer.element.numpy, "r", shape=buffer.shape)
