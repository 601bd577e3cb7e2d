"""`kernel-mcp export`."""

import re
from pathlib import Path

import click

from harness.common.files import write_atomically
from harness.model.artifact import Language
from harness.model.errors import MachineError
from harness.sources import Compiler, language_of
from kernel_mcp.cli import output
from kernel_mcp.cli.locate import find_run
from kernel_mcp.cli.options import artifacts_option, json_option, results_option
from kernel_mcp.evidence.winner import Winner
from kernel_mcp.export.host_files import HostExport
from kernel_mcp.export.winner_files import export_winner
from kernel_mcp.paths import new_folder


@click.command("export")
@click.argument("run")
@click.option("--out", metavar="DIR", help="A new folder.  [default: NAME-export]")
@click.option("--name", metavar="NAME", help="For the files and the C++ function.  [default: the task's]")
@click.option("--arch", "archs", multiple=True, metavar="ARCH", help="Also build for this, such as sm_80.")
@click.option("--any-size", is_flag=True, help="Warn of scalars that no case covers, but launch anyway.")
@artifacts_option
@results_option
@json_option
def export(
    run: str,
    out: str | None,
    name: str | None,
    archs: tuple[str, ...],
    any_size: bool,
    artifacts: Path | None,
    results: Path,
    as_json: bool,
) -> None:
    """Write the winner as a Python module and a C++ launcher.

    Neither needs kernel-mcp at run time. No GPU is needed here. A winner with host code is given as its
    source, behind the same checked call, and a Python winner has no C++ launcher.
    """
    store, row = find_run(run, results, to_read=True)
    winner = Winner.of(store, row.id)
    name = (
        name or re.sub(r"^(?=\d)", "k", re.sub(r"\W+", "_", row.task, flags=re.ASCII).strip("_")) or "kernel"
    )
    if not re.fullmatch(r"[A-Za-z]\w{0,99}", name, re.ASCII):
        raise click.BadParameter("use letters, digits and _, with a letter first.", param_hint="--name")
    folder = new_folder(out or f"{name}-export")
    language = language_of(winner.candidate.source)
    _refuse_unsuited_options(language, archs, artifacts)
    made = export_winner(
        winner, name, Compiler(store.store / "artifacts", artifacts), archs, any_size=any_size
    )
    files, targets, scope, caveats, host = made.files, made.archs, made.scope, made.caveats, made.host
    try:
        for file, content in files.items():
            write_atomically(folder / file, content)
    except OSError as error:
        raise MachineError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from error
    if as_json:
        output.print_json(
            {
                "run_id": row.id,
                "folder": str(folder),
                "files": list(files),
                "archs": targets,
                "good_for": scope.good_for,
                "warnings": caveats,
                "language": language,
                "build_command": host.build_command if host and host.is_cuda else None,
            }
        )
        return
    output.say(f"Wrote {folder}, for {', '.join(targets)}:")
    if made.is_model:
        output.say(f"  {name}_kernel.py: `from {name}_kernel import ModelNew`\n  source/: the source")
    else:
        _list_files(name, host)
    refusal = (
        " It refuses other values." if scope.refuses_outside and scope.ranges and not made.is_model else ""
    )
    output.say(f"It is good for {scope.good_for}.{refusal}")
    for caveat in caveats:
        output.say(f"Warning: {caveat}")


def _refuse_unsuited_options(language: Language, archs: tuple[str, ...], artifacts: Path | None) -> None:
    if language == "python" and archs:
        raise click.BadParameter(
            "the winner is Python, which is built for the GPU that it runs on. Leave this option out.",
            param_hint="--arch",
        )
    if language != "device" and artifacts:
        raise click.BadParameter(
            "the winner has host code, so it is exported as source and no binary is used. Leave this option out.",
            param_hint="--artifacts",
        )


def _list_files(name: str, host: HostExport | None) -> None:
    output.say(f"  {name}_kernel.py: `from {name}_kernel import launch`, for PyTorch, CuPy and Numba arrays")
    output.say(f"  {name}_operator.py: the same as a PyTorch operator, for torch.compile")
    if not host or host.is_cuda:
        output.say(f"  {name}_launcher.cu and .h: `launch_{name}(...)`, for nvcc")
    if not host:
        output.say(f"  {name}_kernel.cu: the source")
    elif host.is_cuda:
        output.say("  source/: the source, which entry/ calls")
        output.say(
            "The module builds it on first use. For C++, or to do that beforehand, run this in the folder:"
        )
        output.say(f"  {host.build_command}")
    else:
        output.say("  source/: the source. It is Python, so there is no C++ launcher.")
