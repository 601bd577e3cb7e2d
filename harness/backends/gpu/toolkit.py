"""Prepares and waits for the process that compute-sanitizer or Nsight Compute watches."""

import dataclasses
import pickle
import subprocess
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from harness.backends.interface import TIMED, Program, Trial, Workload
from harness.common.processes import kill_tree, python_command
from harness.model.buffers import ValueSet

HOLD_FILE = "hold"
"""While this file beside its notes is locked, the watched process neither reads its work nor uses the GPU."""


def watched_command(folder: Path, ordinal: int) -> list[str]:
    """Return a command that runs the folder's work on plain allocations, for a tool to watch.

    The caller appends the path of a file for its notes.
    """
    return [*python_command("harness.backends.gpu.sanitizer_target"), str(ordinal), str(folder / "work")]


def write_work(folder: Path, work: Sequence[tuple[Workload, Trial]]) -> None:
    """Leave the trials for `watched_command`, without their expected outputs."""
    runs = [
        (
            workload.buffers,
            _timed_only(trial.compiled),
            ValueSet(trial.values.key, {name: np.asarray(a) for name, a in trial.values.inputs.items()}, {}),
            trial.watched_s,
        )
        for workload, trial in work
    ]
    with (folder / "work").open("wb") as file:
        pickle.dump(runs, file, pickle.HIGHEST_PROTOCOL)


def _timed_only(program: Program) -> Program:
    return dataclasses.replace(program, recordings={TIMED: program.timed}) if program.recordings else program


def wait_for_all(processes: Iterable[subprocess.Popen[bytes]], seconds: float) -> None:
    """Wait for the processes, and kill those that are still running after so many seconds."""
    deadline = time.monotonic() + seconds
    for process in processes:
        try:
            process.wait(max(0.0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            kill_tree(process.pid)
            process.wait()
