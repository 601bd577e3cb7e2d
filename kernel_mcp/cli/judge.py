"""`kernel-mcp judge`."""

import contextlib
import json
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from budgets.limits import resolve_limits
from harness.task import Task, load_task
from kernel_mcp.catalog import find_tasks
from kernel_mcp.cli import output
from kernel_mcp.cli.compare import show_tables
from kernel_mcp.cli.options import (
    choose_devices,
    devices_option,
    json_option,
    ray_option,
    results_option,
    unconfined_option,
)
from kernel_mcp.errors import Refusal
from kernel_mcp.judging import tables
from kernel_mcp.judging.batch import SolutionBatch, default_builds
from kernel_mcp.judging.finding import find_solutions
from kernel_mcp.judging.model import UNREACHED, Ruling, Solution
from kernel_mcp.judging.peer_files import peer_files
from kernel_mcp.judging.summary import summarize
from kernel_mcp.paths import writable_folder
from kernel_mcp.settings import Settings

_INTERRUPTED = 130


@click.command("judge")
@click.argument("tasks")
@click.argument("solutions", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--builds",
    type=click.IntRange(1, 256),
    metavar="N",
    help="Builds at a time.  [default: two for three cores]",
)
@click.option(
    "--workers",
    type=click.IntRange(1, 16),
    default=1,
    metavar="N",
    help="Workers on each GPU. More are quicker, if their tasks fit its memory together.  [default: 1]",
)
@click.option(
    "--device-seconds", metavar="N", help="The device time that one solution may take.  [default: 600]"
)
@click.option(
    "--retry",
    is_flag=True,
    help="Also judge again what timed out, was unsupported or not installed, or had its task refused.",
)
@results_option
@devices_option
@ray_option
@unconfined_option
@json_option
def judge(
    tasks: str,
    solutions: tuple[Path, ...],
    builds: int | None,
    workers: int,
    device_seconds: str | None,
    retry: bool,
    results: Path,
    device: str,
    ray: str | None,
    unconfined: bool,
    as_json: bool,
) -> None:
    """Judge solutions that already exist, with no agent.

    TASKS is a task, a folder of tasks or a quoted glob. SOLUTIONS are files or folders: KernelBench's generations,
    FlashInfer's or SOL-ExecBench's solution files, or candidates named after their tasks. The same command again
    resumes it.
    """
    if ray and workers > 1:
        raise Refusal("A cluster has one worker on each GPU. Leave out --workers.")
    loaded = _load_tasks(tasks, solutions)
    found = find_solutions(solutions, loaded)
    limits = resolve_limits(settings=[f"device_seconds={device_seconds}"] if device_seconds else [])
    settings = Settings(
        writable_folder(results),
        device=choose_devices(device, ray),
        limits=limits,
        ray=ray,
        unconfined=unconfined,
    )
    output.tell(f"Solutions: {len(found.solutions)}. Tasks: {len(loaded)}.")
    batch = SolutionBatch(settings, loaded, builds or default_builds(), workers)
    rulings = _judge(batch, found.solutions, retry)
    if all(ruling is UNREACHED for ruling in rulings):
        output.tell("Interrupted. The same command resumes it.")
        raise SystemExit(_INTERRUPTED)
    summary = summarize(batch.caveats(found.solutions, rulings), found, rulings)
    is_complete = UNREACHED not in rulings
    files = {
        "verdicts.html": tables.page(summary),
        "verdicts.csv": tables.solutions_csv(summary),
        "verdicts.json": f"{json.dumps(summary, indent=2)}\n".encode(),
    }
    if is_complete:  # The peers' formats cannot say that a solution is still to be judged.
        files |= peer_files(loaded, list(zip(found.solutions, rulings, strict=True)))
    for name, content in files.items():
        output.write_file(settings.results / name, content)
    page = settings.results / "verdicts.html"
    if not is_complete:
        output.tell(f"Interrupted. The same command resumes it. The verdicts so far are in {page}.")
        raise SystemExit(_INTERRUPTED)
    if as_json:
        output.print_json(summary)
    else:
        show_tables([tables.solutions_table(summary), *tables.agent_tables(summary)], summary)
    output.tell(f"The page is {page}.")
    raise SystemExit(any(ruling.verdict == "error" for ruling in rulings))


def _judge(batch: SolutionBatch, solutions: Sequence[Solution], retry: bool) -> list[Ruling]:
    """Return the rulings, printing each new one. An interruption leaves the rest `UNREACHED`."""
    rulings = [UNREACHED] * len(solutions)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with (
            contextlib.suppress(KeyboardInterrupt),
            batch,
            contextlib.closing(batch.judge(solutions, retry=retry)) as judged,
        ):
            for done, (place, ruling, is_new) in enumerate(judged, 1):
                rulings[place], each = ruling, solutions[place]
                if is_new:
                    whose = f"[{done}/{len(solutions)}] {each.agent} on {each.task} ({each.name})"
                    output.tell(f"{whose}: {ruling.verdict}. {tables.brief_reason(ruling.reason)}")
    finally:
        signal.signal(signal.SIGTERM, before)
    return rulings


def _load_tasks(text: str, solutions: tuple[Path, ...]) -> Mapping[str, Task]:
    tasks: dict[str, Task] = {}
    folders = find_tasks(text)
    # An unquoted glob leaves one task here, and the others among the solutions.
    if (
        len(solutions) > 1
        and (solutions[0] / "task.toml").is_file()
        and solutions[0].resolve() not in folders
    ):
        raise Refusal(f"{solutions[0]} is a task, not a solution. Put a glob of tasks in quotes.")
    for folder in folders:
        if (twin := tasks.setdefault(folder.name, load_task(folder))).folder != folder:
            raise Refusal(f"{twin.folder} and {folder} have one name. Leave one out, or rename it.")
    return tasks
