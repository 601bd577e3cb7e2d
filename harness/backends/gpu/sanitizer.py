"""Runs compute-sanitizer's four tools side by side, and reads their findings."""

import contextlib
import json
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from harness.backends.gpu.sanitizer_installs import Sanitizer, installed_sanitizers
from harness.backends.gpu.toolkit import HOLD_FILE, wait_for_all, watched_command
from harness.backends.interface import SanitizerReport, Trial, Workload
from harness.common.processes import Heartbeat, python_environment, temporary_folder
from harness.model.artifact import PYTHON_SOURCE_NAME, SOURCE_NAME
from harness.model.audit import SANITIZER_TOOLS
from harness.model.failure import Finding

TIME_LIMIT_S = 120
_START_S = 30
_KEPT_FINDINGS = 5
_PREFIX = "========="


def sanitize(
    ordinal: int,
    work: Sequence[tuple[Workload, Trial]],
    heartbeat: Heartbeat,
    borrow: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext,
) -> list[SanitizerReport]:
    """Run the trials under each tool and return its report, or none if compute-sanitizer is not installed.

    An install that does not work with this driver gives way to the next. `borrow` holds the GPU, which the tools
    need only once they have started.
    """
    reports: list[SanitizerReport] = []
    with temporary_folder() as name:
        folder = Path(name)
        watched = watched_command(folder, ordinal, work)
        for sanitizer in installed_sanitizers(folder):
            heartbeat(TIME_LIMIT_S + 60)
            logs = Path(tempfile.mkdtemp(dir=folder))
            (logs / HOLD_FILE).touch()
            started = {tool: _start(sanitizer, tool, watched, logs) for tool in SANITIZER_TOOLS}
            _wait_until_ready(started, logs)
            with borrow():
                heartbeat(TIME_LIMIT_S + 60)
                (logs / HOLD_FILE).unlink()
                wait_for_all(started.values(), TIME_LIMIT_S)
            reports = [_report(sanitizer, tool, logs, each.returncode) for tool, each in started.items()]
            if any(
                report.completed or report.findings or report.busy_s >= TIME_LIMIT_S for report in reports
            ):
                break
    return reports


def read_findings(log: str, names: Mapping[str, str]) -> tuple[Finding, ...]:
    """Parse a log into one finding for each kind of fault and line. `names` has buffers' names by address."""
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
        place = rf"(?:{re.escape(SOURCE_NAME)}|{re.escape(PYTHON_SOURCE_NAME)}):(\d+)"
        line = int(match[1]) if (match := re.search(place, text)) else None
        text = text.partition(" Device Frame:")[0]  # The frames only serve to find the candidate's own line.
        text = re.sub(rf"\bat (?:(?!\bat ).)*? in \S*?{place}", r"at line \1", text)
        text = re.sub(
            r"allocation at (0x[0-9a-f]+)", lambda m: f"buffer, {names.get(m[1], 'unnamed')},", text
        )
        text = re.sub(r"(?: Address| to| at)? 0x[0-9a-f]{6,}", "", text)
        findings.setdefault((" ".join(text.split()[:3]), line), Finding(line=line, message=text[:300]))
    return tuple(findings.values())[:_KEPT_FINDINGS]


def _start(sanitizer: Sanitizer, tool: str, watched: list[str], folder: Path) -> subprocess.Popen[bytes]:
    options = ["--tool", tool, "--log-file", str(folder / f"{tool}.log"), "--error-exitcode", "99"]
    options += ["--print-limit", "40", "--show-backtrace", "device", "--report-api-errors", "no"]
    if tool == "memcheck":  # Else an overrun that lands in the next allocation goes unseen.
        options += ["--padding", "4096"]
    command = [sanitizer.program, *options, *watched, str(folder / f"{tool}.json")]
    quiet = subprocess.DEVNULL
    return subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, env=python_environment())


def _wait_until_ready(started: Mapping[str, subprocess.Popen[bytes]], folder: Path) -> None:
    """Wait until each watched process has begun its notes, or has ended."""
    deadline = time.monotonic() + _START_S
    for tool, process in started.items():
        while (
            not (folder / f"{tool}.json").exists() and process.poll() is None and time.monotonic() < deadline
        ):
            time.sleep(0.005)


def _report(sanitizer: Sanitizer, tool: str, folder: Path, exit_code: int) -> SanitizerReport:
    log_file, notes_file = folder / f"{tool}.log", folder / f"{tool}.json"
    log = log_file.read_text(errors="replace") if log_file.exists() else ""
    notes = json.loads(notes_file.read_text() or "{}") if notes_file.exists() else {}
    findings = read_findings(log, notes.get("names", {}))
    completed = exit_code == 0 and notes.get("completed", False)
    trouble = " ".join(log.replace(_PREFIX, "").replace("COMPUTE-SANITIZER", "").split())[:300]
    is_late = exit_code == -signal.SIGKILL
    return SanitizerReport(
        tool=tool,
        version=sanitizer.version,
        completed=completed,
        findings=findings,
        log="" if completed else f"It was still running after {TIME_LIMIT_S} s." if is_late else trouble,
        busy_s=TIME_LIMIT_S if is_late else notes.get("busy_s", 0.0),
        stopped_after=notes.get("stopped_after"),
    )
