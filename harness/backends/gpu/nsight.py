"""Runs Nsight Compute on one trial."""

import json
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from harness.backends.gpu.nsight_csv import METRICS, read_counters
from harness.backends.gpu.toolkit import wait_for_all, watched_command, write_work
from harness.backends.interface import Trial, Workload
from harness.common.processes import find_tool, python_environment, temporary_folder
from harness.model.artifact import PYTHON_SOURCE_NAME, SOURCE_NAME
from harness.model.counters import Counted

TIME_LIMIT_S = 60
MOST_LAUNCHES = 6
_SECTIONS = (
    "SpeedOfLight",
    "LaunchStats",
    "Occupancy",
    "MemoryWorkloadAnalysis",
    "WarpStateStats",
    "SourceCounters",
)
_NO_PERMISSION = (
    "This account may not read the GPU's counters (ERR_NVGPUCTRPERM). The operator can allow it with the "
    "driver option NVreg_RestrictProfilingToAdminUsers=0, or in a container with --cap-add SYS_ADMIN."
)


def count(
    ordinal: int, workload: Workload, trial: Trial, report: Path | None, chosen: Sequence[int] = ()
) -> Counted:
    """Run the trial under Nsight Compute, and return its counters or the reason why there are none."""
    if os.environ.get("KERNEL_MCP_NCU") == "off":
        return Counted(missing_because="KERNEL_MCP_NCU turns Nsight Compute off.")
    ncu = find_tool("ncu")
    if ncu is None:
        return Counted(
            missing_because="Nsight Compute (ncu) is not installed. It comes with the CUDA toolkit."
        )
    with temporary_folder() as name:
        folder = Path(name)
        source_name = PYTHON_SOURCE_NAME if trial.compiled.artifact.language == "python" else SOURCE_NAME
        (folder / source_name).write_text(trial.compiled.artifact.source, "utf-8", "replace")
        made, notes_file = folder / "report.ncu-rep", folder / "notes"
        chosen = (chosen or range(len(trial.compiled.plan.launches)))[:MOST_LAUNCHES]
        launches = len(chosen)
        options = ["--clock-control", "none", "--launch-count", str(launches), "--metrics", ",".join(METRICS)]
        options += ["--cache-control", "all" if workload.cache == "cold" else "none"]
        options += [word for section in _SECTIONS for word in ("--section", section)]
        options += ["--import-source", "yes", "--source-folders", name, "--export", str(made)]
        options += ["--log-file", str(folder / "log")]  # Apart from the kernel's own printf.
        write_work(folder, [(workload, trial)])
        watched = [*watched_command(folder, ordinal), str(notes_file)]
        if trial.compiled.recordings:
            options += ["--profile-from-start", "off"]
            watched += map(str, chosen)
        process = _start([ncu, *options, *watched], Path(os.devnull))
        wait_for_all([process], TIME_LIMIT_S)
        if process.returncode == -signal.SIGKILL:
            reason = f"Nsight Compute took over {TIME_LIMIT_S} s. Profile a smaller case."
            return Counted(missing_because=reason, busy_s=TIME_LIMIT_S)
        busy_s = json.loads(_text(notes_file) or "{}").get("busy_s", 0.0)
        if process.returncode or not made.exists():
            return Counted(missing_because=_explain(_text(folder / "log")), busy_s=busy_s)
        raw, *sources = read_report(ncu, made, launches)
        counters = read_counters(raw, sources)
        if len(counters) != launches:
            return Counted(missing_because="This version's report cannot be read.", busy_s=busy_s)
        if report:
            report.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(made, report)
        return Counted(launches=counters, busy_s=busy_s)


def read_report(ncu: str, report: Path, launches: int) -> list[str]:
    """Return the raw page, then each launch's source page, as CSV.

    Each takes a second, so they are read in parallel.
    """
    source = ["--page", "source", "--print-source", "cuda,sass", "--launch-count", "1", "--launch-skip"]
    pages = [["--page", "raw"], *([*source, str(number)] for number in range(launches))]
    files = [report.with_suffix(f".{number}.csv") for number in range(len(pages))]
    command = [ncu, "--import", str(report), "--csv", "--print-units", "base"]
    wait_for_all([_start([*command, *page], file) for page, file in zip(pages, files, strict=True)], 30)
    return [_text(file) for file in files]


def _start(command: list[str], output: Path) -> subprocess.Popen[bytes]:
    environment = python_environment() | {"LC_ALL": "C"}  # Its numbers follow the locale.
    with output.open("wb") as file:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=file, stderr=subprocess.DEVNULL, env=environment
        )


def _text(file: Path) -> str:
    return file.read_text(errors="replace") if file.exists() else ""


def _explain(log: str) -> str:
    if "ERR_NVGPUCTRPERM" in log:
        return _NO_PERMISSION
    error = re.search(r"==ERROR== (.*)", log)
    return f"Nsight Compute does not work here: {error[1][:200] if error else 'it left no report.'}"
