"""results/run-NNN/: derived from the record, written atomically, and comparable with it at any time."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pydantic_core

from harness.common.files import PARTIAL_SUFFIX, write_atomically
from harness.model.errors import HarnessError
from harness.model.profile import Profile
from harness.task import Task
from harness.task.store import altered_task_files, load_locked_task
from kernel_mcp.evidence import documents
from kernel_mcp.evidence.calls_file import CALLS, append_calls, calls_problem
from kernel_mcp.evidence.documents import report_digest
from kernel_mcp.evidence.patch import PATCH_FILE, Patch
from kernel_mcp.evidence.requests import best_case
from kernel_mcp.store import run_files
from kernel_mcp.store.database import ResultsStore
from kernel_mcp.store.rows import SOURCE_SUFFIXES
from kernel_mcp.store.run_record import RunRecord
from kernel_mcp.store.sessions import read_profiles, read_session_state

REPORT = "report.html"
_BEST_FILES = frozenset(f"best{suffix}" for suffix in SOURCE_SUFFIXES)


@dataclass(frozen=True)
class Difference:
    """One file that does not agree with the record."""

    name: str
    problem: Literal["altered", "missing", "out of date", "not ours"]

    @property
    def in_store(self) -> bool:
        return self.name.startswith("../")


class RunFolder:
    """One run's folder, which it writes from the record and checks against it."""

    def __init__(self, results: ResultsStore, session: str) -> None:
        self._results, self._session = results, session
        self.path = results.folder / session

    def publish(self, *, thorough: bool = False, only_calls: bool = False) -> None:
        """Bring the files up to date. Data and sources never change, so only `thorough` reads them again.

        `only_calls` is for a run whose standings are published already. It leaves out what grows with them.
        """
        with self._results.explaining_failures(), self._results.locks.hold(f"{self._session}/folder"):
            only_calls = only_calls and (self.path / "history.json").exists()
            contents, copies = self._derive(only_calls=only_calls)
            for name, source in copies.items():
                if thorough or not (self.path / name).exists():
                    contents[name] = source.read_bytes()
            if not thorough and self.path.is_dir():
                for path in self.path.glob("candidate-*"):
                    contents.pop(path.name, None)
            changed = {name: content for name, content in contents.items() if self._read(name) != content}
            self._write(changed)
            append_calls(self._results, self._session, self.path / CALLS, afresh=thorough)
            if not only_calls:
                self._remove_stale_best(_BEST_FILES - contents.keys())
                self._remove_stale_best(frozenset({PATCH_FILE} - contents.keys()))
            for folder in {self.path, *((self.path / name).parent for name in changed)}:
                for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
                    leftover.unlink()

    def withdraw_report(self) -> None:
        """Remove the report until the next is drawn.

        If the server ends before then, having no report is better than having one with a wrong verdict.
        """
        with self._results.explaining_failures(), self._results.locks.hold(f"{self._session}/folder"):
            with self._results.write() as db:
                run_files.withdraw_report(db, self._session)
            (self.path / REPORT).unlink(missing_ok=True)

    def put_report(self, page: bytes, digest: str, state: str) -> None:
        """Write the report, unless the session has left the `state` that the page shows."""
        with self._results.explaining_failures(), self._results.locks.hold(f"{self._session}/folder"):
            with self._results.read() as db:
                if read_session_state(db, self._session).session.state != state:
                    return
            self._write({REPORT: page})
            with self._results.write() as db:
                run_files.save_report(db, self._session, digest)

    def differences(self) -> list[Difference]:
        """Return how the folder, and the locked task behind it, differ from the record."""
        with self._results.explaining_failures(), self._results.locks.hold(f"{self._session}/folder"):
            with self._results.read() as db:
                record = RunRecord.read(db, self._session)
                state = record.state
                shown = run_files.shown_report(db, self._session)
                drawn = run_files.find_plot(db, self._session)
                written = run_files.written_files(db, self._session)
            lock = state.session.lock
            if altered := altered_task_files(self._results.store, lock):
                return [Difference(f"../store/{lock.task_folder}/{name}", "altered") for name in altered]
            contents, copies = self._derive()
            found = self._altered_values(copies, written)
            if drawn is None or drawn.digest != documents.heatmap_digest(state):
                contents |= dict.fromkeys(("heatmap.png", "heatmap.svg"), b"")  # No file of ours equals that.
            if (
                shown is not None or "reference" in state.session.config
            ):  # An earlier release wrote no report.
                is_current = shown == report_digest(record)
                contents[REPORT] = (is_current and self._read(REPORT)) or b""
            for name in sorted(contents | copies):
                actual = self._read(name)
                if actual is None:
                    found.append(Difference(name, "missing"))
                elif (name, _digest(actual)) not in written:
                    found.append(Difference(name, "altered"))
                elif name in contents and actual != contents[name]:
                    found.append(Difference(name, "out of date"))
            if problem := calls_problem(self._results, self._session, self._read(CALLS)):
                found.append(Difference(CALLS, problem))
            present = {
                str(path.relative_to(self.path)) for path in self.path.rglob("[!.]*") if path.is_file()
            }
            stale = (_BEST_FILES | {PATCH_FILE}) & {name for name, _ in written}
            return found + [
                Difference(name, "out of date" if name in stale else "not ours")
                for name in sorted(present - {CALLS, *contents, *copies})
            ]

    def _remove_stale_best(self, unwanted: frozenset[str]) -> None:
        """Remove an earlier leader's file, if the present one is in another language or there is none."""
        if present := {name for name in unwanted if (self.path / name).exists()}:
            with self._results.read() as db:
                ours = {name for name, _ in run_files.written_files(db, self._session)}
            for name in present & ours:  # A best.py that we never wrote is the user's.
                (self.path / name).unlink(missing_ok=True)
        if unwanted == _BEST_FILES:  # The audit may have left a task with no starting kernel no leader.
            for path in self.path.glob("best-case-*.json"):
                path.unlink(missing_ok=True)

    def _write(self, files: dict[str, bytes]) -> None:
        if files:
            # Noted before writing, so that a crash in between never makes a file of ours look altered.
            with self._results.write() as db:
                hashes = {name: _digest(content) for name, content in files.items()}
                run_files.add_written_files(db, self._session, hashes)
        for name, content in files.items():
            write_atomically(self.path / name, content)

    def _altered_values(self, copies: dict[str, Path], written: set[tuple[str, str]]) -> list[Difference]:
        """Check the store's originals of data files and profiler reports.

        Rebuilding from a changed one would pass it off as ours.
        """
        found, copied = [], {name for name, _ in written}
        for name, source in copies.items():
            in_store = f"../{source.relative_to(self._results.folder)}"
            if not source.is_file():
                found.append(Difference(in_store, "missing"))
            elif name in copied and (name, _digest(source.read_bytes())) not in written:
                found.append(Difference(in_store, "altered"))
        return found

    def _derive(self, *, only_calls: bool = False) -> tuple[dict[str, bytes], dict[str, Path]]:
        """Return the files' contents, and the files to copy from the store, by name."""
        with self._results.read() as db:
            record = RunRecord.read(db, self._session, only_best=only_calls)
            plot = None if only_calls else run_files.find_plot(db, self._session)
            profiles = read_profiles(db, self._session)
        lock = record.state.session.lock
        task = load_locked_task(self._results.store, lock)
        contents, copies = ({}, {}) if only_calls else self._derive_standings(record, task)
        for row in profiles:
            stem, figures = f"profiles/profile-{row.number}", _profile_figures(row.profile)
            contents[f"{stem}.json"] = _json(
                {"candidate": f"c{row.candidate}", **figures, **documents.timer_fields(lock.device)}
            )
            if row.report:
                copies[f"{stem}.ncu-rep"] = self._results.store / row.report
        if plot:
            contents |= {"heatmap.png": plot.png, "heatmap.svg": plot.svg}
        contents["summary.json"] = _json(documents.summary(record, task))  # Last, as it sums up the others.
        return contents, copies

    def _derive_standings(self, record: RunRecord, task: Task) -> tuple[dict[str, bytes], dict[str, Path]]:
        """Return the files that change only with a submission, an audit or the session's state."""
        state = record.state
        submitted = {row.iteration: record.candidates[row.candidate] for row in state.submissions}
        contents = {
            f"candidate-{number}{row.suffix}": row.source.encode() for number, row in submitted.items()
        }
        copies: dict[str, Path] = {}
        if record.best and record.best_file:
            contents[record.best_file] = record.best.source.encode()
            for case in task.visible_cases:
                request, data = best_case(state, task, case, self._results.store, record.best_file)
                contents[f"best-case-{case.index}.json"] = _json(request)
                copies |= data
        if (patch := Patch.of(record)) and patch.diff:
            contents[PATCH_FILE] = patch.content
        contents |= {
            # It holds paths, which need not be valid Unicode.
            "config.json": f"{json.dumps(documents.config(state), indent=2)}\n".encode(),
            "device.json": _json(documents.device(state.session.lock)),
            "history.json": _json(documents.history(record, task)),
        }
        return contents, copies

    def _read(self, name: str) -> bytes | None:
        try:
            return (self.path / name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except IsADirectoryError as error:
            raise HarnessError(
                f"{self.path / name} is a folder where a file belongs. Move it away."
            ) from error


def _profile_figures(profile: Profile) -> documents.Document:
    """Return a profile's fields. Those that 0.2.0 lacked are left out if empty, so that its files still verify."""
    figures = profile.model_dump()
    for fields in (figures, *figures["launches"]):
        for name in ("launches_left_out", "time_ms", "library"):
            if fields.get(name) is None:
                fields.pop(name, None)
    return figures


def _json(document: object) -> bytes:
    # The standard library indents in pure Python, which would be most of the time that publishing takes.
    return pydantic_core.to_json(document, indent=2, ensure_ascii=True, inf_nan_mode="null") + b"\n"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
