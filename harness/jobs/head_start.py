"""What a spare worker starts while it waits, since importing PyTorch takes seconds."""

import contextlib
import importlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from harness.backends.interface import SanitizingAhead
from harness.check.reference import HOST_STEP_S
from harness.measure.runner import Contender, has_host_code
from harness.model.artifact import Artifact
from harness.model.errors import MachineError
from harness.record.recorder import Recorder
from harness.seeded.keeper import keeper_for
from harness.task import Task
from harness.workers.context import WorkerContext


def has_spare_cores() -> bool:
    """Return whether starting processes early helps. With under four cores it only slows the job that is running."""
    return len(os.sched_getaffinity(0)) >= 4


@dataclass(frozen=True)
class HeadStart:
    """The processes that a task's jobs need. None of them loads the task, or runs anything on the device."""

    has_reference_process: bool
    host_code: Artifact | None
    include_dirs: tuple[Path, ...]
    sanitizes: bool = False
    library: str | None = None
    """A vendor's library to import."""

    @classmethod
    def of(
        cls, task: Task, baseline: Contender, *, sanitizes: bool = False, library: str | None = None
    ) -> Self | None:
        """Return the head start for a job like the last, or None if there is no use in one."""
        # Sending its libraries would wait for the spare to start.
        host_code = baseline.with_libraries({}) if has_host_code(baseline) else None
        is_useful = (task.is_seeded or host_code or sanitizes or library) and has_spare_cores()
        return (
            cls(task.is_seeded, host_code, (*task.include_dirs,), sanitizes, library) if is_useful else None
        )

    def __call__(self, worker: WorkerContext) -> None:
        with contextlib.suppress(MachineError, OSError):  # The job meets it again, and tells of it.
            if self.has_reference_process:
                keeper_for(worker.device)
            if self.host_code:
                Recorder(worker.device, self.include_dirs, 0).expect(self.host_code)
            if self.sanitizes and isinstance(worker.device, SanitizingAhead):
                worker.device.expect_sanitizing()
        if self.library:
            worker.heartbeat(HOST_STEP_S)
            with contextlib.suppress(Exception):
                importlib.import_module(self.library)
