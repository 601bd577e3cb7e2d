"""How long edited host code waits for a timed verdict, beside a plain build and KernelBench's checker."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import KERNELS, arguments, print_table, timed
from harness.common.processes import python_command, python_environment
from harness.model.locked_task import LockedTask
from harness.record.native import find_nvcc
from harness.referee import Referee
from harness.task.store import load_locked_task

BLOCKS = (1024, 512, 256, 128)
"""An edit puts the next of these in place of the first."""
EDITS, PAUSE_S = 2, 5.0
_CALL_ONCE = (
    "import runpy, sys, torch; runpy.run_path(sys.argv[1])['run'](torch.ones(9, device='cuda')).cpu()"
)
_PROBLEM = """
import torch
class Model(torch.nn.Module):
    def forward(self, x): return ((0.25 * x + 0.5) * x - 2) * x + 1
def get_inputs(): return [torch.randn(10003)]
def get_init_inputs(): return []
"""
_MODEL_NEW = """
class ModelNew(torch.nn.Module):
    def forward(self, x): return run(x)
"""


def verdict_seconds(referee: Referee, lock: LockedTask, source: str) -> list[float]:
    """Return the times to build a candidate, to record it, and to check and time it."""
    seconds: list[float] = []
    with timed(seconds):
        compiled = referee.compile(load_locked_task(referee.store, lock), source)
    with timed(seconds):
        compiled = referee.rehearse(lock, compiled)
    if compiled.artifact is None:
        raise SystemExit(compiled.diagnostics[0].message)
    with timed(seconds):
        outcome = referee.evaluate(lock, compiled.artifact, "submit")
    if outcome.measurement is None:
        raise SystemExit(outcome.message)
    return seconds


def plain_seconds(file: Path, arch: str) -> float:
    """Time nvcc alone on a launcher, or a new Python that imports a file and calls it once, with empty caches."""
    nvcc, number, seconds = find_nvcc().program, arch.removeprefix("sm_"), list[float]()
    command = [sys.executable, "-c", _CALL_ONCE, str(file)]
    if file.suffix == ".cu":
        command = [str(nvcc), "--shared", "-O2", "-Xcompiler=-fPIC", f"-L{nvcc.parents[1]}/lib", str(file)]
        command.append(f"-gencode=arch=compute_{number},code={arch}")
    with tempfile.TemporaryDirectory() as folder, timed(seconds):
        environment = dict.fromkeys(("TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR"), folder)
        environment["CUDA_HOME"] = str(nvcc.parents[1])
        environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        subprocess.run(command, cwd=folder, env=os.environ | environment, check=True)
    return seconds[0]


def checker_seconds(checkout: Path, source: str, folder: Path) -> tuple[float, float]:
    """Time KernelBench's checker on a Python file: in a new process, and less that process's start and end.

    Its builds and Triton's cache stay in `folder`, so that it too redoes only what an edit has changed.
    """
    problem, solution, seconds = folder / "problem.py", folder / "solution.py", list[float]()
    problem.write_text(_PROBLEM)
    solution.write_text(source + _MODEL_NEW)
    words = ["check", checkout.resolve(), problem, solution, folder, folder / "gpu.lock", 600]
    command = [*python_command("benchmarks.published_peer"), *map(str, words)]
    with timed(seconds):
        environment = python_environment() | {"TRITON_CACHE_DIR": str(folder / "triton")}
        subprocess.run(command, env=environment, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    started, result = folder / "started", folder / "result.json"
    if "speedup" not in json.loads(result.read_bytes()):
        raise SystemExit(f"KernelBench's checker gave no time: {result.read_text()}")
    return seconds[0], result.stat().st_mtime - started.stat().st_mtime


@dataclass(frozen=True)
class Wait:
    """One version of a file, in seconds."""

    file: str
    edit: int
    parts: list[float]
    plain: float
    checker: tuple[float, float] | None


def measure(device: str, only: str, edits: int, pause_s: float, checkout: Path | None) -> list[Wait]:
    """Print a table of the waits for each file and its edits, and return them."""
    files = [file for file in sorted(KERNELS.glob("host/edits/*.*")) if re.search(only, file.name)]
    waits = []
    with Referee.temporary(device) as referee, tempfile.TemporaryDirectory() as scratch:
        lock = referee.lock(KERNELS / "host/tasks/cubic")
        for file in files:
            if reason := referee.lacking("python" if file.suffix == ".py" else "cuda"):
                print(f"{file.name} is left out. {reason}")
                continue
            plain_s = plain_seconds(file.resolve(), referee.device.arch)
            for edit, block in enumerate(BLOCKS[: 1 + edits]):
                time.sleep(pause_s if edit else 0)
                source = file.read_text().replace(f"{BLOCKS[0]}", f"{block}")
                parts, peer = verdict_seconds(referee, lock, source), None
                if checkout and file.suffix == ".py":
                    peer = checker_seconds(checkout, source, Path(scratch))
                waits.append(Wait(file.name, edit, parts, plain_s, peer))
        print(f"{referee.device.name}, in seconds\n")
    ours = ["build", "record", "check and time", "in all"]
    print_table(["file", "version", *ours, "plain", "KernelBench", "less its start"], map(_row, waits))
    return waits


def _row(wait: Wait) -> list[str]:
    figures = [f"{each:.2f}" for each in (*wait.parts, sum(wait.parts), wait.plain, *(wait.checker or ()))]
    return [
        wait.file,
        f"edit {wait.edit}" if wait.edit else "first",
        *figures,
        *["", ""] * (not wait.checker),
    ]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--only", default="", help="a regular expression over the files' names")
    parser.add_argument("--edits", type=int, default=EDITS, choices=range(1, len(BLOCKS)))
    parser.add_argument(
        "--pause", type=float, default=PAUSE_S, help="the seconds that an agent thinks before an edit"
    )
    parser.add_argument(
        "--kernelbench", type=Path, help="a checkout, whose checker runs each Python file too"
    )
    options = parser.parse_args()
    measure(options.device, options.only, options.edits, options.pause, options.kernelbench)


if __name__ == "__main__":
    main()
