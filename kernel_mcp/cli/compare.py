"""`kernel-mcp compare`."""

from collections.abc import Sequence
from pathlib import Path

import click

from harness.task.table import suggest
from kernel_mcp.arena import comparison, tables
from kernel_mcp.arena.entries import SessionScore, read_caveats, read_entries
from kernel_mcp.cli import output
from kernel_mcp.cli.locate import find_run
from kernel_mcp.cli.options import json_option, results_option
from kernel_mcp.errors import Refusal
from kernel_mcp.evidence.documents import Document
from kernel_mcp.report.result_tables import ResultTable
from kernel_mcp.store.database import ResultsStore
from kernel_mcp.store.matches import read_terms
from kernel_mcp.store.reading import open_for_reading

_OUTPUT = click.Path(dir_okay=False, path_type=Path)


@click.command("compare")
@click.option("--agent", "agents", multiple=True, metavar="NAME", help="Only these agents.")
@click.option("--task", "tasks", multiple=True, metavar="NAME", help="Only these tasks.")
@click.option("--without", multiple=True, metavar="RUN", help="Leave this session out. The result says so.")
@click.option("--html", type=_OUTPUT, metavar="FILE", help="Write a page.")
@click.option("--csv", type=_OUTPUT, metavar="FILE", help="Write a row for each agent.")
@click.option("--sessions-csv", type=_OUTPUT, metavar="FILE", help="Write a row for each session.")
@results_option
@json_option
def compare(
    agents: tuple[str, ...],
    tasks: tuple[str, ...],
    without: tuple[str, ...],
    html: Path | None,
    csv: Path | None,
    sessions_csv: Path | None,
    results: Path,
    as_json: bool,
) -> None:
    """Compare the agents in a results folder.

    It refuses to pool sessions that differ in their task's hash, languages, budget, GPU model or timer.
    """
    store = open_for_reading(results)
    with store.read() as db:
        entries, outside = read_entries(db)
    for field, chosen in (("agent", agents), ("task", tasks)):
        known = dict.fromkeys(getattr(entry, field) for entry in entries)
        if unknown := [name for name in chosen if name not in known]:
            missing = f"{field} {unknown[0]!r}{' in the arena' * bool(outside)}"
            raise Refusal(f"There is no session with the {missing}. {suggest(unknown[0], known)}")
        entries = [entry for entry in entries if not chosen or getattr(entry, field) in chosen]
    omitted = sorted({find_run(run, results, to_read=True)[1].id for run in without})
    if not (entries := [entry for entry in entries if entry.run_id not in omitted]):
        raise Refusal(f"There is no session to compare in {results}. Run an arena, or give --results.")
    compared = compare_sessions(store, entries, outside)
    compared["notes"] += [f"Left out on request: {', '.join(omitted)}."] if omitted else []
    wanted = ((html, tables.page), (csv, tables.agents_csv), (sessions_csv, tables.sessions_csv))
    for path, write in wanted:
        if path:
            output.write_file(path, write(compared))
    output.print_json(compared) if as_json else show_comparison(compared)


def compare_sessions(store: ResultsStore, entries: Sequence[SessionScore], outside: int) -> Document:
    """Compare these sessions, with what their results folder knows of the tasks."""
    with store.read() as db:
        caveats, refused = read_caveats(db, store.store, entries), read_terms(db).get("refused", ())
    return comparison.compare(entries, outside, store.folder, caveats, refused)


def show_comparison(compared: Document) -> None:
    show_tables(tables.tables(compared), compared)


def show_tables(shown: Sequence[ResultTable], document: Document) -> None:
    """Print tables, and then their document's device and notes."""
    for table in shown:
        output.say(f"\n{table.title}")
        output.console().print(output.table(table.headings, table.rows))
    output.say()
    if document["device"]:
        output.say(f"Measured on {document['device']}, timer: {document['timer']}.")
    for note in document["notes"]:
        output.say(note)
