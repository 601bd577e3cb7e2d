"""`kernel-mcp model`."""

import keyword
from pathlib import Path
from typing import Any

import click

from harness.common.command_lines import command_line
from harness.machine import resolve_device
from harness.referee import Referee
from harness.task.tensors import import_torch
from kernel_mcp.cli import output
from kernel_mcp.cli.options import (
    device_option,
    given_terms,
    json_option,
    payback_options,
    results_option,
    unconfined_option,
)
from kernel_mcp.errors import Refusal
from kernel_mcp.models.record import ModelScan, no_winner
from kernel_mcp.paths import absolute_path, new_folder
from kernel_mcp.report.decision import Terms
from kernel_mcp.report.result_tables import ResultTable
from kernel_mcp.settings import DATABASE_NAME
from kernel_mcp.store.reading import open_for_reading

_FILE = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)


@click.group("model")
def model() -> None:
    """Find a PyTorch model's slow pieces, and swap winners in."""


@model.command("scan")
@click.argument("file", type=_FILE, metavar="MODEL.py")
@click.option("--out", required=True, metavar="DIR", help="A new folder, for the tasks.")
@click.option(
    "--top", type=click.IntRange(0, 9), default=3, show_default=True, help="How many tasks to write."
)
@click.option("--piece", "pieces", multiple=True, metavar="NAME", help="Write this one, whatever its rank.")
@device_option
@unconfined_option
@json_option
def scan(
    file: Path, out: str, top: int, pieces: tuple[str, ...], device: str, unconfined: bool, as_json: bool
) -> None:
    """Rank a model's pieces by what could be saved, and write the best as tasks.

    MODEL.py is your own trusted code. It defines get_model(), and get_inputs(), which returns a tuple of the
    model's arguments or a list of such tuples.
    """
    folder, device = new_folder(out), resolve_device(device)
    import_torch()
    from kernel_mcp.models.picture import verdict_lines
    from kernel_mcp.models.scan import PICTURE_FILE, Scanner
    from kernel_mcp.models.summary import scan_table
    from kernel_mcp.models.user_model import UserModel

    scanner = Scanner(UserModel(file, device))
    for line in verdict_lines(scanner.scan):
        output.tell(line) if as_json else output.say(line)
    with Referee.temporary(device, unconfined=unconfined) as referee:
        found = scanner.write(folder, referee, top, pieces, output.tell)
    if as_json:
        document = found.model_dump(mode="json", exclude={"pieces": {"__all__": {"binding"}}})
        output.print_json(document | {"host_bound": found.is_host_bound, "folder": str(folder)})
        return
    _show(scan_table(found))
    output.say(f"Picture: {folder / PICTURE_FILE}")
    if found.is_host_bound:
        output.say(
            "A faster kernel cannot help while the GPU waits for the host. Try a larger batch, or CUDA graphs. "
            "--piece NAME writes a task all the same."
        )
    if any(row.task for row in found.pieces):
        if not found.is_timed:
            output.say("The tasks need a GPU, where a session checks each before it starts.")
        output.say(f"Next: give an agent the tasks with {command_line('config', 'claude-code', folder)}.")


@model.command("apply")
@click.argument("folder", metavar="DIR")
@click.option("--out", required=True, metavar="PACKAGE", help="A new folder, named as Python will import it.")
@click.option("--model", "file", type=_FILE, metavar="MODEL.py", help="If it has moved since the scan.")
@click.option("--no-compile", is_flag=True, help="Do not time the model under torch.compile.")
@click.option("--no-proof", is_flag=True, help="Patch every winner in, untried. It needs no GPU.")
@payback_options
@results_option
@device_option
@json_option
def apply(
    folder: str,
    out: str,
    file: Path | None,
    no_compile: bool,
    no_proof: bool,
    results: Path,
    device: str,
    as_json: bool,
    **terms: Any,
) -> None:
    """Write a package that swaps the audited winners in, and prove it on the whole model.

    DIR is what `model scan` wrote. A winner is kept only if the model stays as accurate and gets faster. The
    host code of a winner that has any runs unconfined here, so read it first.
    """
    package, device, prices = new_folder(out), resolve_device(device), Terms(**given_terms(terms))
    if not package.name.isidentifier() or keyword.iskeyword(package.name):
        raise click.BadParameter("Python must import it, so use letters, digits and _.", param_hint="--out")
    if device == "sim" and not no_proof:
        raise Refusal("The proof needs a GPU. Run this on one, or pass --no-proof for an untried package.")
    found = ModelScan.read(absolute_path(folder))
    if not any(row.task for row in found.pieces):
        raise Refusal(f"The scan wrote no task in {folder}. Scan again, and name a piece with --piece.")
    if not (absolute_path(results) / DATABASE_NAME).exists():
        raise no_winner(absolute_path(folder), absolute_path(results))
    import_torch()
    from kernel_mcp.models.apply import REPORT_FILE, apply_winners
    from kernel_mcp.models.summary import headline, payback_lines, proof_tables
    from kernel_mcp.models.user_model import UserModel

    def load_model() -> UserModel:
        if not (file or found.model_file).is_file():
            raise Refusal(f"{found.model_file} is gone. Give its new place with --model.")
        return UserModel(file or found.model_file, device)

    document = apply_winners(
        absolute_path(folder),
        found,
        open_for_reading(results),
        package,
        None if no_proof else load_model,
        prices,
        output.tell,
        with_compile=not no_compile,
    )
    if as_json:
        output.print_json(document | {"folder": str(package)})
    else:
        for table in proof_tables(document):
            _show(table)
        for line in filter(
            None, [headline(document), document.get("compile_remark"), *payback_lines(document)]
        ):
            output.say(line)
        output.say(f"Report: {package / REPORT_FILE}")
    raise SystemExit(1 if document["status"] == "no_gain" else 0)


def _show(table: ResultTable) -> None:
    output.console().print(output.table(table.headings, table.rows))
