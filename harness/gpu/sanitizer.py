"""Runs compute-sanitizer's four tools side by side, and reads their findings."""

import json
import os
import pickle
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from harness.artifact import SOURCE_NAME
from harness.buffers import ValueSet
from harness.device import SANITIZER_TOOLS, Finding, SanitizerReport, Trial, Workload
from harness.workers.process import kill_tree, python_command, python_environment

TIME_LIMIT_S = 120
_KEPT_FINDINGS = 5
_PREFIX = "========="


def find_sanitizer() -> str | None:
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    folders = [os.environ.get("PATH", ""), *(f"{home}/bin" for home in homes if home)]
    return shutil.which("compute-sanitizer", path=os.pathsep.join(folders))


def sanitize(ordinal: int, work: Sequence[tuple[Workload, Trial]]) -> list[SanitizerReport]:
    """One report for each tool, or none where compute-sanitizer is not installed."""
    sanitizer = find_sanitizer()
    if sanitizer is None:
        return []
    with tempfile.TemporaryDirectory(prefix="kernel-mcp-") as name:
        folder = Path(name)
        runs = [(workload.buffers, trial.program, _inputs_of(trial.values)) for workload, trial in work]
        (folder / "work").write_bytes(pickle.dumps((ordinal, runs)))
        processes = {tool: _start(sanitizer, tool, folder) for tool in SANITIZER_TOOLS}
        deadline = time.monotonic() + TIME_LIMIT_S
        for process in processes.values():
            try:
                process.wait(max(0.0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                kill_tree(process.pid)
                process.wait()
        return [_report(tool, folder, process.returncode) for tool, process in processes.items()]


def read_findings(log: str, names: Mapping[str, str]) -> tuple[Finding, ...]:
    """One finding for each kind of fault and source line. `names` gives buffers' names by address."""
    blocks: list[list[str]] = []
    for row in log.splitlines():
        text = row.removeprefix(_PREFIX)
        if text.startswith("  ") and blocks:
            blocks[-1].append(text.strip())
        elif text.strip():
            blocks.append([text.strip()])
    findings: dict[tuple[str, int | None], Finding] = {}
    for block in blocks:
        text = " ".join(block)
        if not re.search(
            r"\+0x[0-9a-f]+|\bby thread \(", text
        ):  # A banner, a summary or the tool's own trouble.
            continue
        place = rf"{re.escape(SOURCE_NAME)}:(\d+)"
        line = int(match[1]) if (match := re.search(place, text)) else None
        text = text.partition(" Device Frame:")[0]  # The frames only serve to find the candidate's own line.
        text = re.sub(rf"\bat (?:(?!\bat ).)*? in \S*?{place}", r"at line \1", text)
        text = re.sub(
            r"allocation at (0x[0-9a-f]+)", lambda m: f"buffer, {names.get(m[1], 'unnamed')},", text
        )
        text = re.sub(r"(?: Address| to| at)? 0x[0-9a-f]{6,}", "", text)
        findings.setdefault((" ".join(text.split()[:3]), line), Finding(line=line, message=text[:300]))
    return tuple(findings.values())[:_KEPT_FINDINGS]


def _inputs_of(values: ValueSet) -> ValueSet:
    return ValueSet(values.key, {name: np.array(array) for name, array in values.inputs.items()}, {})


def _start(sanitizer: str, tool: str, folder: Path) -> subprocess.Popen[bytes]:
    options = ["--tool", tool, "--log-file", str(folder / f"{tool}.log"), "--error-exitcode", "99"]
    options += ["--print-limit", "40", "--show-backtrace", "device", "--report-api-errors", "no"]
    watched = [*python_command("harness.gpu.plain"), str(folder / "work"), str(folder / f"{tool}.json")]
    quiet = subprocess.DEVNULL
    return subprocess.Popen(
        [sanitizer, *options, *watched], stdin=quiet, stdout=quiet, stderr=quiet, env=python_environment()
    )


def _report(tool: str, folder: Path, exit_code: int) -> SanitizerReport:
    log_file, notes_file = folder / f"{tool}.log", folder / f"{tool}.json"
    log = log_file.read_text(errors="replace") if log_file.exists() else ""
    notes = json.loads(notes_file.read_text() or "{}") if notes_file.exists() else {}
    findings = read_findings(log, notes.get("names", {}))
    completed = exit_code == 0 and notes.get("completed", False)
    trouble = " ".join(log.replace(_PREFIX, "").replace("COMPUTE-SANITIZER", "").split())[:300]
    return SanitizerReport(
        tool=tool,
        completed=completed,
        findings=findings,
        log="" if completed else trouble,
        busy_s=TIME_LIMIT_S if exit_code == -signal.SIGKILL else notes.get("busy_s", 0.0),
    )
