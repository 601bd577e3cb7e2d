"""`kernel-mcp arena`."""

import asyncio
import dataclasses
from collections.abc import Callable
from pathlib import Path

import click
from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from kernel_mcp.arena import tables, tournament
from kernel_mcp.arena.entries import read_entries
from kernel_mcp.arena.match import Match
from kernel_mcp.arena.plan import ArenaPlan, read_plan
from kernel_mcp.arena.state import SCORED, ArenaState, MatchOutcome, matches_of
from kernel_mcp.arena.tournament import Progress
from kernel_mcp.cli import output
from kernel_mcp.cli.compare import compare_sessions, show_comparison
from kernel_mcp.cli.options import (
    artifacts_option,
    choose_devices,
    devices_option,
    json_option,
    ray_option,
    results_option,
    unconfined_option,
)
from kernel_mcp.errors import Refusal
from kernel_mcp.paths import writable_folder
from kernel_mcp.session.manager import SessionManager
from kernel_mcp.settings import Settings

_PUBLISHING_S = 3600.0
_INTERRUPTED = 130


@click.command("arena")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path), metavar="FILE.toml")
@click.option(
    "--parallel", type=click.IntRange(1, 256), metavar="N", help="Agents at a time.  [default: the file's]"
)
@click.option("--retry", is_flag=True, help="Also launch again those that failed before opening a session.")
@results_option
@devices_option
@ray_option
@artifacts_option
@unconfined_option
@json_option
def arena(
    file: Path,
    parallel: int | None,
    retry: bool,
    results: Path,
    device: str,
    ray: str | None,
    artifacts: Path | None,
    unconfined: bool,
    as_json: bool,
) -> None:
    """Run agents on the same tasks and budget, and compare them.

    The same command again resumes it.
    """
    plan = read_plan(file)
    plan = dataclasses.replace(plan, parallel=parallel or plan.parallel)
    tournament.require_programs(plan)
    settings = Settings(
        writable_folder(results),
        device=choose_devices(device, ray),
        limits=plan.limits,
        artifacts=artifacts,
        ray=ray,
        languages=plan.languages,
        unconfined=unconfined,
    )
    manager, is_complete = SessionManager(settings, is_shared=True), False
    store, console = manager.results, Console(stderr=True, soft_wrap=True)

    def say(text: str) -> None:
        console.print(Text(output.plain(text)))

    try:
        if store.locks.is_held("arena"):
            raise Refusal(
                f"An arena is running in {store.folder} already. Wait for it, or give another --results."
            )
        with store.locks.hold("arena"):
            plan = tournament.prepare(plan, manager, say)
            is_complete = _play(plan, manager, retry, console, say)
        for row in ArenaState(store).outcomes().values() if is_complete else ():
            if row["run_id"]:  # An interruption may have left some without their last heatmap and report.
                manager.publisher.soon(row["run_id"])
    finally:
        manager.close(_PUBLISHING_S if is_complete else 2)
    if not is_complete:
        say("Interrupted. The same command resumes it, and no agent loses budget or time.")
        raise SystemExit(_INTERRUPTED)
    with store.read() as db:
        entries, outside = read_entries(db)
    compared = compare_sessions(store, entries, outside)
    files = {
        "compare.html": tables.page,
        "compare.csv": tables.agents_csv,
        "sessions.csv": tables.sessions_csv,
    }
    for name, write in files.items():
        output.write_file(store.folder / name, write(compared))
    outcomes = ArenaState(store).outcomes()
    output.print_json(compared | {"matches": list(outcomes.values())}) if as_json else show_comparison(
        compared
    )
    say(
        f"The page is {store.folder / 'compare.html'}, and the transcripts are in {store.folder / 'transcripts'}."
    )
    if sessionless := sum(row["outcome"] in SCORED and not row["run_id"] for row in outcomes.values()):
        say(
            f"{sessionless} opened no session, and count as 1×. If the set-up was at fault, mend it and add --retry."
        )
    if unscored := [who for who in matches_of(plan) if outcomes[who]["outcome"] not in SCORED]:
        say(f"{len(unscored)} could not be scored. The same command tries again those that can be.")
        raise SystemExit(1)


def _play(
    plan: ArenaPlan, manager: SessionManager, retry: bool, console: Console, say: Callable[[str], None]
) -> bool:
    matches, total = tournament.remaining(plan, manager, retry), len(matches_of(plan))
    progress = Progress(total, total - len(matches))
    say(f"{len(matches)} of {total} sessions to play, {plan.parallel} at a time.")

    def tell(match: Match, outcome: MatchOutcome, detail: str) -> None:
        say(f"[{progress.done}/{total}] {_standing(match)}: {outcome.replace('_', ' ')}. {detail}".strip())

    def view() -> Group:
        return Group(
            *(Text(output.plain(f"  {_standing(match)}"), "dim") for match in list(progress.running.values()))
        )

    with Live(console=console, get_renderable=view, transient=True, refresh_per_second=1):
        return asyncio.run(tournament.play(plan, manager, matches, progress, tell))


def _standing(match: Match) -> str:
    who, state = match.who, match.state()
    name = f"{who.agent} on {who.task}, trial {who.trial}"
    if state is None:
        return name
    used, speedup = state.usage["submissions"], state.best.speedup.value if state.best else 1.0
    return f"{name} ({state.session.id}, {used.used:g} of {used.limit:g} submitted, {speedup:.2f}×)"
