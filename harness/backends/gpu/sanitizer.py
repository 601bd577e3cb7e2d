"""Runs compute-sanitizer's four tools side by side, and reads their findings."""

import contextlib
import itertools
import json
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from pathlib import Path

from harness.backends.gpu.sanitizer_installs import Sanitizer, installed_sanitizers
from harness.backends.gpu.toolkit import HOLD_FILE, wait_for_all, watched_command, write_work
from harness.backends.interface import SanitizerReport, Trial, Workload
from harness.common.file_locks import file_lock
from harness.common.processes import Heartbeat, python_environment, temporary_folder
from harness.model.artifact import PYTHON_SOURCE_NAME, SOURCE_NAME
from harness.model.audit import SANITIZER_TOOLS
from harness.model.failure import Finding

TIME_LIMIT_S = 120
_START_S = 30
_KEPT_FINDINGS = 5
_PREFIX = "========="


class _Tools:
    """One install's four tools, each watching a process that waits until it is let go."""

    def __init__(self, sanitizer: Sanitizer, watched: list[str], parent: Path) -> None:
        self._sanitizer, self._logs = sanitizer, Path(tempfile.mkdtemp(dir=parent))
        self._hold = contextlib.ExitStack()
        self._hold.enter_context(file_lock(self._logs / HOLD_FILE))
        self._started = {tool: _start(sanitizer, tool, watched, self._logs) for tool in SANITIZER_TOOLS}

    @property
    def are_waiting(self) -> bool:
        is_whole = (self._logs / HOLD_FILE).exists()  # Old files in /tmp get tidied away.
        return is_whole and all(process.poll() is None for process in self._started.values())

    def wait_until_ready(self) -> None:
        """Wait until each watched process has begun its notes, or has ended."""
        deadline = time.monotonic() + _START_S
        for tool, process in self._started.items():
            notes = self._logs / f"{tool}.json"
            while not notes.exists() and process.poll() is None and time.monotonic() < deadline:
                time.sleep(0.005)

    def run(self) -> list[SanitizerReport]:
        self._hold.close()
        wait_for_all(self._started.values(), TIME_LIMIT_S)
        return [
            _report(self._sanitizer, tool, self._logs, process.returncode)
            for tool, process in self._started.items()
        ]

    def close(self) -> None:
        wait_for_all(self._started.values(), 0)
        self._hold.close()


class Sanitizers:
    """Runs trials under compute-sanitizer on one GPU. `borrow` holds the GPU, which starting does not need."""

    def __init__(
        self,
        ordinal: int,
        heartbeat: Heartbeat,
        borrow: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext,
    ) -> None:
        self._ordinal, self._heartbeat, self._borrow = ordinal, heartbeat, borrow
        self._ahead: tuple[Generator[tuple[Path, _Tools]], Path, _Tools] | None = None

    def start_ahead(self) -> None:
        """Start the tools of the next `run`."""
        if not self._ahead and (first := next(installs := self._each_install(), None)):
            self._ahead = installs, *first

    def run(self, work: Sequence[tuple[Workload, Trial]]) -> list[SanitizerReport]:
        """Run the trials under each tool and return its report, or none if compute-sanitizer is not installed.

        An install that does not work with this driver gives way to the next.
        """
        reports: list[SanitizerReport] = []
        installs, started = self._take()
        with contextlib.closing(installs):
            for folder, tools in itertools.chain(started, installs):
                self._heartbeat(TIME_LIMIT_S + 60)
                write_work(folder, work)
                tools.wait_until_ready()
                with self._borrow():
                    self._heartbeat(TIME_LIMIT_S + 60)
                    reports = tools.run()
                if any(each.completed or each.findings or each.busy_s >= TIME_LIMIT_S for each in reports):
                    break
        return reports

    def _take(self) -> tuple[Generator[tuple[Path, _Tools]], list[tuple[Path, _Tools]]]:
        """Return the installs that are left to start, and any that has been started."""
        if self._ahead:
            (installs, folder, tools), self._ahead = self._ahead, None
            if tools.are_waiting:  # Else the kernel would be blamed for whatever ended one.
                return installs, [(folder, tools)]
            installs.close()
        return self._each_install(), []

    def _each_install(self) -> Generator[tuple[Path, _Tools]]:
        """Start each install's tools in turn, and yield them with the folder for their work."""
        with temporary_folder() as name:
            folder = Path(name)
            for sanitizer in installed_sanitizers(folder):
                with contextlib.closing(
                    _Tools(sanitizer, watched_command(folder, self._ordinal), folder)
                ) as tools:
                    yield folder, tools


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
