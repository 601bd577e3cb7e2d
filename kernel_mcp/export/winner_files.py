"""The export of a run's winner, in whichever language, with its caveats."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.model.artifact import Artifact
from harness.model.device import target_arch
from harness.model.errors import HarnessError
from harness.model.outcome import Outcome
from harness.sources import Compiler, language_of
from harness.task.coverage import size_conditions, unvaried_scalars
from kernel_mcp.evidence.winner import Winner
from kernel_mcp.export.files import export_files
from kernel_mcp.export.host_files import HostExport
from kernel_mcp.export.model_files import CAVEATS, ModelExport
from kernel_mcp.export.scope import ExportScope, export_scope
from kernel_mcp.text import speedup


@dataclass(frozen=True)
class WinnerFiles:
    """An export that is yet to be written."""

    files: dict[str, bytes]
    archs: list[str]
    scope: ExportScope
    caveats: list[str]
    host: HostExport | None
    is_model: bool
    """Whether the winner is a `ModelNew`."""


def export_winner(
    winner: Winner, name: str, compiler: Compiler, archs: Sequence[str] = (), *, any_size: bool = False
) -> WinnerFiles:
    """Export under this identifier, for the judged architecture and for `archs`."""
    row, source = winner.session, winner.candidate.source
    targets = list(dict.fromkeys([row.lock.device.arch, *(target_arch(a, compiler.archs) for a in archs)]))
    sizes = size_conditions(winner.task)
    required = () if any_size else sizes
    scope = export_scope(winner.task, required, any_size=any_size)
    origin = f"It won {row.id}. The SHA-256 of its source is {winner.candidate.source_hash}."
    if row.lock.device.traits.is_hardware:
        gain = speedup(**winner.measurement.speedup.model_dump()).replace("×", "x")
        origin += f" On {row.lock.device.name} it was audited at {gain} its baseline."
    host = None if language_of(source) == "device" else HostExport(name, winner.task, source, targets)
    if model := ModelExport.of(name, winner.task, source):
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
    return WinnerFiles(files, targets, scope, caveats, host, model is not None)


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
