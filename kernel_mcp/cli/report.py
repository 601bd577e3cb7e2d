"""`kernel-mcp report`."""

import dataclasses
from pathlib import Path
from typing import Any

import click

from harness.task import Task
from harness.task.store import load_locked_task
from kernel_mcp.cli import output
from kernel_mcp.cli.locate import find_run
from kernel_mcp.cli.options import given_terms, json_option, payback_options, results_option
from kernel_mcp.drafting.origin import Origin
from kernel_mcp.errors import Refusal
from kernel_mcp.evidence.documents import timer_fields
from kernel_mcp.evidence.patch import PATCH_FILE, Patch
from kernel_mcp.evidence.winner import Winner, require_unaltered
from kernel_mcp.export.patching.patch import make_patch
from kernel_mcp.report.contents import decision_of, note_of_terms, terms_of
from kernel_mcp.report.illustrations import refresh
from kernel_mcp.session.account import SessionAccount
from kernel_mcp.store import sessions
from kernel_mcp.store.database import ResultsStore, is_writable, open_results
from kernel_mcp.store.run_record import RunRecord
from kernel_mcp.text import one_line


@click.command("report")
@click.argument("run")
@click.option(
    "--saved-ms",
    type=click.FloatRange(-1e18, 1e18),
    metavar="MS",
    help="For each call, measured end to end. Never the kernel's.",
)
@payback_options
@click.option("--model-tokens", type=click.IntRange(0, 10**15), metavar="N", help="For the record.")
@click.option(
    "--source",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="FILE",
    help="The file to write a patch for.  [default: the one that init was given]",
)
@results_option
@json_option
def report(run: str, source: Path | None, results: Path, as_json: bool, **terms: Any) -> None:
    """Decide go or no-go, and update the run's report.html.

    Figures are kept with the run, so each need be given only once. If the task was made from your own file, it also
    writes best.patch, which puts the winner there.
    """
    given = given_terms(terms)
    store, row = find_run(run, results, to_read=True)
    require_unaltered(store, row)
    task = load_locked_task(store.store, row.lock)
    if source and not task.origin:
        raise click.BadParameter(
            "this task has no [origin], as init did not make it from a file.", param_hint="--source"
        )
    if given or source or is_writable(store.folder):
        store = open_results(store.folder)
        SessionAccount(store, row.id).reconcile()
        made = _make_patch(store, row.id, task, source)
        with store.write() as db:
            sessions.add_to_note(db, row.id, "patch", dataclasses.asdict(made) if made else {})
            sessions.add_to_note(db, row.id, "terms", note_of_terms(RunRecord.read(db, row.id), given))
        refresh(store, row.id)
    else:
        click.echo(f"{store.folder} is read-only, so report.html stays as it is.", err=True)
    with store.read() as db:
        record = RunRecord.read(db, row.id)
    decision = decision_of(record, task, store.folder)
    file, money = store.folder / row.id / "report.html", decision.economics
    patch, patch_file = Patch.of(record), file.with_name(PATCH_FILE)
    if as_json:
        facts = {
            "terms": terms_of(record).model_dump(),
            "report": str(file),
            "patch": patch
            and {
                "file": patch.file,
                "path": str(patch_file) if patch.diff else None,
                "steps": patch.steps,
                "reason": patch.reason,
            },
            **timer_fields(row.lock.device),
        }
        output.print_json({"run_id": row.id, **dataclasses.asdict(decision), **facts})
        return
    output.say(
        f"{row.id}: {decision.verdict}{'. Go on to an integration test.' * (decision.verdict == 'go')}"
    )
    for condition in decision.conditions:
        output.say(f"  {condition.result:<8}{condition.title}. {condition.detail}")
    if money.pilot_cost is not None:
        parts = (
            f"engineer {money.engineer_cost:,.2f}, model {money.model_cost:,.2f}, GPU {money.gpu_cost:,.2f}"
        )
        output.say(f"The pilot cost {money.pilot_cost:,.2f} ({parts}).")
    if money.gpu_hours_saved_per_month is not None:
        output.say(f"It saves {money.gpu_hours_saved_per_month:,.2f} GPU hours a month.")
    if patch:
        _tell_of_patch(patch, patch_file)
    elif task.origin and record.state.best and record.state.session.state == "closed":
        output.say(f"For a patch to {task.origin['file']}, run this in its repository, or give --source.")
    output.say(f"Report: {file}")


def _make_patch(store: ResultsStore, run: str, task: Task, source: Path | None) -> Patch | None:
    """Return None if there is no audited winner, or the user's file is not here."""
    origin = Origin.of(task)
    if not (origin and (path := source or origin.find())):
        return None
    try:
        winner = Winner.of(store, run)
    except Refusal:
        if source:
            raise
        return None
    return make_patch(winner, origin, path)


def _tell_of_patch(patch: Patch, file: Path) -> None:
    if patch.reason:
        output.say(f"There is no patch for {patch.file}. {one_line(patch.reason)}")
    else:
        output.say(
            f"Patch for {patch.file}: {file}" if patch.diff else f"{patch.file} has the winner already."
        )
    for step in patch.steps:
        output.say(f"  {one_line(step)}")
