"""Finds a run from what a person typed: its id, or its folder."""

from pathlib import Path

from kernel_mcp.errors import Refusal
from kernel_mcp.evidence import records
from kernel_mcp.evidence.database import Results
from kernel_mcp.evidence.records import SessionRow
from kernel_mcp.settings import DATABASE_NAME


def open_results(folder: Path) -> Results:
    if not (folder.expanduser() / DATABASE_NAME).is_file():
        raise Refusal(f"There is no {DATABASE_NAME} in {folder}. Give the server's folder with --results.")
    return Results(folder)


def find_run(run: str, results_folder: Path) -> tuple[Results, SessionRow]:
    """The run's own folder need not exist: the database can rebuild it."""
    path = Path(run).expanduser()
    is_beside = Path(DATABASE_NAME).is_file() and not (results_folder.expanduser() / DATABASE_NAME).is_file()
    if "/" in run or run == "." or is_beside:
        results_folder, run = path.resolve().parent, path.resolve().name
    results = open_results(results_folder)
    with results.read() as db:
        row = records.find_session(db, f"run-{int(run):03d}" if run.isascii() and run.isdigit() else run)
    if row is None:
        raise Refusal(f"There is no run {run!r} in {results.folder}. `kernel-mcp runs` lists them.")
    return results, row
