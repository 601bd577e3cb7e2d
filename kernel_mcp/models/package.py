"""Finds the winners of a scan's tasks, and writes them as a package that patches the model."""

import importlib.util
import sys
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from harness.common.files import write_atomically
from harness.sources import Compiler
from harness.task import Task, load_task
from kernel_mcp.evidence.winner import Winner
from kernel_mcp.export.files import runtime_text
from kernel_mcp.export.winner_files import export_winner
from kernel_mcp.models.call_form import literal
from kernel_mcp.models.piece_task import PIECE_FILE
from kernel_mcp.models.record import Binding, ModelScan, PieceRow, no_winner
from kernel_mcp.store import sessions
from kernel_mcp.store.database import ResultsStore


@dataclass(frozen=True)
class Part:
    """A piece's winner, exported."""

    binding: Binding
    files: Mapping[str, bytes]
    has_host_code: bool


@dataclass(frozen=True)
class TaskResult:
    """What the sessions on one task came to."""

    row: PieceRow
    winner: Winner | None
    device_seconds: float
    """Of all its sessions."""


def find_outcomes(folder: Path, scan: ModelScan, results: ResultsStore) -> dict[str, TaskResult]:
    """Return each task's fastest audited winner, by the task's name. One from a GPU beats one from the simulator."""
    with results.read() as db:
        states = [sessions.read_session_state(db, each.id) for each in sessions.list_sessions(db)]
    found = {}
    for row in scan.pieces:
        if not (row.task and row.binding):
            continue
        own = [s for s in states if s.session.lock.file_hashes.get(PIECE_FILE) == row.binding.code_hash]
        won = [
            s.session
            for s in own
            if s.best and s.session.state == "closed" and s.session.termination != "error"
        ]
        task = load_task(folder / row.task)
        winners = [w for w in (Winner.of(results, each.id) for each in won) if _terms(w.task) == _terms(task)]
        best = min(
            winners,
            key=lambda each: (not each.session.lock.device.traits.is_hardware, each.measurement.latency_ms),
            default=None,
        )
        found[row.task] = TaskResult(row, best, sum(each.usage["device_seconds"].used for each in own))
    if not any(each.winner for each in found.values()):
        raise no_winner(folder, results.folder)
    return dict(sorted(found.items()))


def _terms(task: Task) -> object:
    return task.signature, task.shapes, task.views


def part_of(name: str, outcome: TaskResult, results: ResultsStore) -> Part:
    assert outcome.winner
    assert outcome.row.binding
    made = export_winner(outcome.winner, name, Compiler(results.store / "artifacts"))
    files = {file: content for file, content in made.files.items() if not file.startswith(f"{name}_launcher")}
    return Part(outcome.row.binding, files, made.host is not None)


def write_package(folder: Path, parts: Mapping[str, Part]) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["literal"] = literal
    runtime = runtime_text(Path(__file__).with_name("patch_runtime.py"))
    text = environment.get_template("package.py.jinja").render(
        package=folder.name, pieces=parts, runtime=runtime
    )
    write_atomically(folder / "__init__.py", text.encode())
    for name, part in parts.items():
        for file, content in part.files.items():
            write_atomically(folder / name / file, content)


def import_package(folder: Path) -> Any:
    """Import a package that was just written, under a name of its own."""
    spec: Any = importlib.util.spec_from_file_location(f"patch_{uuid.uuid4().hex}", folder / "__init__.py")
    sys.modules[spec.name] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package
