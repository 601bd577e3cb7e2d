"""`kernel-mcp export`."""

import re
from pathlib import Path

import click

from harness.common.files import write_atomically
from harness.model.artifact import Artifact, Language
from harness.model.device import target_arch
from harness.model.errors import HarnessError, MachineError
from harness.model.outcome import Outcome
from harness.sources import Compiler, language_of
from harness.task.coverage import size_conditions, unvaried_scalars
from kernel_mcp.cli import output
from kernel_mcp.cli.locate import find_run
from kernel_mcp.cli.options import artifacts_option, json_option, results_option
from kernel_mcp.evidence.winner import Winner
from kernel_mcp.export.files import export_files
from kernel_mcp.export.host_files import HostExport
from kernel_mcp.export.model_files import CAVEATS, ModelExport
from kernel_mcp.export.scope import ExportScope, export_scope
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
    compiler = Compiler(store.store / "artifacts", artifacts)
    language = language_of(winner.candidate.source)
    _refuse_unsuited_options(language, archs, artifacts)
    targets = list(dict.fromkeys([row.lock.device.arch, *(target_arch(a, compiler.archs) for a in archs)]))
    sizes = size_conditions(winner.task)
    required = () if any_size else sizes
    scope = export_scope(winner.task, required, any_size=any_size)
    origin = f"It won {row.id}. The SHA-256 of its source is {winner.candidate.source_hash}."
    if row.lock.device.traits.is_hardware:
        gain = output.speedup(**winner.measurement.speedup.model_dump()).replace("×", "x")
        origin += f" On {row.lock.device.name} it was audited at {gain} its baseline."
    host = None if language == "device" else HostExport(name, winner.task, winner.candidate.source, targets)
    if model := ModelExport.of(name, winner.task, winner.candidate.source):
        caveats = [*CAVEATS, *_doubts(winner)]
        files = model.files([f"It is good for {scope.good_for}.", origin, *caveats])
    elif host:
        origin += f" It was judged with {winner.candidate.build.toolchain}."
        caveats = [*host.caveats, *_caveats(winner, None, targets, sizes, scope, any_size)]
        files = host.files([origin, *caveats], required, any_size=any_size)
    else:
        built = [_build(compiler, winner, arch) for arch in targets]
        caveats = _caveats(winner, built[0].toolchain, targets, sizes, scope, any_size)
        files = export_files(name, winner.task, built, [origin, *caveats], required, any_size=any_size)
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
    if model:
        output.say(f"  {name}_kernel.py: `from {name}_kernel import ModelNew`\n  source/: the source")
    else:
        _list_files(name, host)
    refusal = " It refuses other values." if scope.refuses_outside and scope.ranges and not model else ""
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


def _build(compiler: Compiler, winner: Winner, arch: str) -> Artifact:
    compiled = compiler.compile(winner.candidate.source, arch=arch, include_dirs=winner.task.include_dirs)
    if compiled.artifact is None:
        cause = Outcome.of_failed_build(compiled.status, compiled.diagnostics).message
        raise HarnessError(f"Cannot export for {arch}. {cause}")
    return compiled.artifact


def _caveats(
    winner: Winner,
    built_with: str | None,
    archs: list[str],
    sizes: list[str],
    scope: ExportScope,
    any_size: bool,
) -> list[str]:
    judged_with = winner.candidate.build.toolchain
    elsewhere = "may be wrong or unsafe" if any_size else "refuses to launch, unless exported with --any-size"
    unvaried = ", ".join(
        f"{name} = {value:.9g}" if isinstance(value, float) else f"{name} = {value}"
        for name, value in unvaried_scalars(winner.task).items()
    )
    cause = "It was exported with --any-size" if any_size else "The task states no [domain]"
    spans = ", ".join(each.words for each in scope.ranges)
    only_warns = bool(spans) and not scope.refuses_outside
    if scope.refuses_outside:  # A size that the domain fixes is no caveat.
        sizes = [condition for condition in sizes if condition in scope.conditions]
    remarks = {
        f"It was judged as built by {judged_with}, but this is built by {built_with}.": built_with
        not in (None, judged_with),
        f"Its builds for {', '.join(archs[1:])} were never run.": len(archs) > 1,
        f"It was checked only where {' and '.join(sizes)}. At other sizes it {elsewhere}.": bool(sizes),
        f"Every case has {unvaried}, so it may be wrong for other values.": bool(unvaried) and only_warns,
        f"{cause}, so outside what the cases span ({spans}) a call warns, and may be wrong.": only_warns,
    }
    return [*_doubts(winner), *(remark for remark, applies in remarks.items() if applies)]


def _doubts(winner: Winner) -> list[str]:
    """Return the caveats about how the winner was judged."""
    is_on_hardware = winner.session.lock.device.traits.is_hardware
    remarks = {
        "It has run only on the simulator, and no GPU has checked or timed it.": not is_on_hardware,
        "The reference that it agrees with was written by an agent.": not winner.has_independent_reference,
    }
    return [remark for remark, applies in remarks.items() if applies]
