"""results/run-NNN/: derived from the record, written atomically, and comparable with it at any time."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pydantic_core

from harness.errors import HarnessError
from harness.files import PARTIAL_SUFFIX, write_atomically
from harness.referee import altered_task_files, locked_task
from kernel_mcp.evidence import documents
from kernel_mcp.evidence.database import Results
from kernel_mcp.evidence.documents import Dossier
from kernel_mcp.evidence.records import read_profiles, read_story
from kernel_mcp.evidence.report import report_digest
from kernel_mcp.evidence.requests import best_case

REPORT = "report.html"


@dataclass(frozen=True)
class Difference:
    name: str
    problem: Literal["altered", "missing", "out of date", "not ours"]

    @property
    def in_store(self) -> bool:
        return self.name.startswith("../")


class RunFolder:
    def __init__(self, results: Results, session: str) -> None:
        self._results, self._session = results, session
        self.path = results.folder / session

    def publish(self, *, thorough: bool = False) -> None:
        """Brings the files up to date. Only `thorough` reads data and sources again: they never change."""
        with self._results.explaining_failures(), self._results.holds.hold(f"{self._session}/folder"):
            contents, copies = self._derive()
            for name, source in copies.items():
                if thorough or not (self.path / name).exists():
                    contents[name] = source.read_bytes()
            if not thorough and self.path.is_dir():
                for path in self.path.glob("candidate-*.cu"):
                    contents.pop(path.name, None)
            changed = {name: content for name, content in contents.items() if self._read(name) != content}
            self._write(changed)
            if "best.cu" not in contents:  # The audit may have left a task with no starting kernel no leader.
                for path in (self.path / "best.cu", *self.path.glob("best-case-*.json")):
                    path.unlink(missing_ok=True)
            for folder in {self.path, *((self.path / name).parent for name in changed)}:
                for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
                    leftover.unlink()

    def withdraw_report(self) -> None:
        """If the server ends before it draws the next, no report is better than one with a wrong verdict."""
        with self._results.explaining_failures(), self._results.holds.hold(f"{self._session}/folder"):
            with self._results.write() as db:
                db.execute("update reports set digest = '' where session = ?", [self._session])
            (self.path / REPORT).unlink(missing_ok=True)

    def put_report(self, page: bytes, digest: str, state: str) -> None:
        """Unless the session has left the `state` that the page shows."""
        with self._results.explaining_failures(), self._results.holds.hold(f"{self._session}/folder"):
            with self._results.read() as db:
                if read_story(db, self._session).session.state != state:
                    return
            self._write({REPORT: page})
            with self._results.write() as db:
                db.execute("insert or replace into reports values (?, ?)", [self._session, digest])

    def differences(self) -> list[Difference]:
        """How the folder, and the locked task behind it, differ from the record."""
        with self._results.explaining_failures(), self._results.holds.hold(f"{self._session}/folder"):
            with self._results.read() as db:
                dossier = Dossier.read(db, self._session)
                story = dossier.story
                shown = db.execute("select digest from reports where session = ?", [self._session]).fetchone()
                drawn = db.execute("select digest from plots where session = ?", [self._session]).fetchone()
                written = set(
                    db.execute("select name, sha256 from written where session = ?", [self._session])
                )
            lock = story.session.lock
            if altered := altered_task_files(self._results.store, lock):
                return [Difference(f"../store/{lock.task_folder}/{name}", "altered") for name in altered]
            contents, copies = self._derive()
            found = self._altered_values(copies, written)
            if drawn is None or drawn[0] != documents.heatmap_digest(story):
                contents |= dict.fromkeys(("heatmap.png", "heatmap.svg"), b"")  # No file of ours equals that.
            if shown or "reference" in story.session.config:  # An earlier release wrote no report.
                is_current = shown and shown[0] == report_digest(dossier)
                contents[REPORT] = (is_current and self._read(REPORT)) or b""
            for name in sorted(contents | copies):
                actual = self._read(name)
                if actual is None:
                    found.append(Difference(name, "missing"))
                elif (name, _digest(actual)) not in written:
                    found.append(Difference(name, "altered"))
                elif name in contents and actual != contents[name]:
                    found.append(Difference(name, "out of date"))
            present = {
                str(path.relative_to(self.path)) for path in self.path.rglob("[!.]*") if path.is_file()
            }
            return found + [Difference(name, "not ours") for name in sorted(present - {*contents, *copies})]

    def _write(self, files: dict[str, bytes]) -> None:
        if files:
            # Noted before writing, so that a crash in between never makes a file of ours look altered.
            with self._results.write() as db:
                rows = [(self._session, name, _digest(content)) for name, content in files.items()]
                db.conn.executemany("insert or ignore into written values (?, ?, ?)", rows)
        for name, content in files.items():
            write_atomically(self.path / name, content)

    def _altered_values(self, copies: dict[str, Path], written: set[tuple[str, str]]) -> list[Difference]:
        """The originals of data files and reports: rebuilding from a changed one would pass it off as ours."""
        found, copied = [], {name for name, _ in written}
        for name, source in copies.items():
            in_store = f"../{source.relative_to(self._results.folder)}"
            if not source.is_file():
                found.append(Difference(in_store, "missing"))
            elif name in copied and (name, _digest(source.read_bytes())) not in written:
                found.append(Difference(in_store, "altered"))
        return found

    def _derive(self) -> tuple[dict[str, bytes], dict[str, Path]]:
        with self._results.read() as db:
            dossier = Dossier.read(db, self._session)
            calls = db.execute(
                "select line from calls where session = ? order by id", [self._session]
            ).fetchall()
            plot = db.execute("select png, svg from plots where session = ?", [self._session]).fetchone()
            profiles = read_profiles(db, self._session)
        story, lock = dossier.story, dossier.story.session.lock
        task = locked_task(self._results.store, lock)
        contents = {
            f"candidate-{row.iteration}.cu": dossier.candidates[row.candidate].source.encode()
            for row in story.submissions
        }
        if dossier.best:
            contents["best.cu"] = dossier.best.source.encode()
        copies: dict[str, Path] = {}
        for case in task.visible_cases if dossier.best else ():
            request, data = best_case(story, task, case, self._results.store)
            contents[f"best-case-{case.index}.json"] = _json(request)
            copies |= data
        for row in profiles:
            stem, figures = f"profiles/profile-{row.number}", row.profile.model_dump()
            contents[f"{stem}.json"] = _json(
                {"candidate": f"c{row.candidate}", **figures, **documents.timer_fields(lock.device)}
            )
            if row.report:
                copies[f"{stem}.ncu-rep"] = self._results.store / row.report
        if plot:
            contents |= {"heatmap.png": plot[0], "heatmap.svg": plot[1]}
        contents |= {
            "calls.jsonl": "".join(f"{line}\n" for (line,) in calls).encode(),
            # It holds paths, which need not be valid Unicode.
            "config.json": f"{json.dumps(documents.config(story), indent=2)}\n".encode(),
            "device.json": _json(documents.device(lock)),
            "history.json": _json(documents.history(dossier, task)),
            "summary.json": _json(documents.summary(dossier, task)),  # Last: it speaks for the others.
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


def _json(document: object) -> bytes:
    # The standard library indents in pure Python, which would be most of the time that publishing takes.
    return pydantic_core.to_json(document, indent=2, ensure_ascii=True, inf_nan_mode="null") + b"\n"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
