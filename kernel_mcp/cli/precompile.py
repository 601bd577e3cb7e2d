"""`kernel-mcp precompile`."""

from pathlib import Path

import click

from harness.model.device import target_arch
from harness.model.errors import HarnessError
from harness.model.sweep import describe_values
from harness.sources import Compiler, language_of, precompiled, read_variants
from harness.task import load_task
from kernel_mcp.catalog import find_task
from kernel_mcp.cli import output
from kernel_mcp.cli.locate import read_kernel
from kernel_mcp.cli.options import json_option
from kernel_mcp.errors import Refusal
from kernel_mcp.evidence.documents import Document
from kernel_mcp.paths import writable_folder
from kernel_mcp.session.replies.fields import build_fields
from kernel_mcp.store.rows import Build

_MOST_VARIANTS = 1024


@click.command("precompile")
@click.argument(
    "files",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="FILE.cu...",
)
@click.option(
    "--arch", required=True, metavar="ARCH", help="The GPU host's, such as sm_90. `doctor` shows it."
)
@click.option(
    "--out",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where the artifacts go.",
)
@click.option("--task", metavar="TASK", help="The task, if it has include_dirs.")
@click.option(
    "--tune", "sweeps", multiple=True, metavar="NAME=A,B", help="Also build the variants of this sweep."
)
@json_option
def precompile(
    files: tuple[Path, ...], arch: str, out: Path, task: str | None, sweeps: tuple[str, ...], as_json: bool
) -> None:
    """Compile for a GPU host whose toolchain is older or offline.

    Copy DIR to the host, and give it to `serve` or `try` as --artifacts. No GPU is needed here.
    It takes only `device` candidates: CUDA with `// @launch` lines and no host code.
    """
    include_dirs = load_task(find_task(task)).include_dirs if task else ()
    sources = [(file, *variant) for file in files for variant in _variants(read_kernel(file), sweeps)]
    for file, _, source in sources:
        if (language := language_of(source)) != "device":
            raise Refusal(
                f"{file} is a `{language}` candidate, and precompile takes only `device` ones. Host code is built "
                "on the server's own machine: send it the source."
            )
    compiler = Compiler()
    arch, out = target_arch(arch, compiler.archs), writable_folder(out, "--out")
    reports: list[Document] = []
    for file, values, source in sources:
        compiled = compiler.compile(source, arch=arch, include_dirs=include_dirs)
        build = Build.of(compiled)
        try:
            saved = str(precompiled.save(out, compiled, include_dirs)) if compiled.artifact else None
        except OSError as error:
            raise HarnessError(f"Cannot write to {out}: {error.strerror}. Choose another --out.") from error
        identity = {"file": str(file), "values": values, "status": build.status, "arch": arch}
        reports.append({**identity, "artifact": saved, "toolchain": build.toolchain, **build_fields(build)})
        if not as_json:
            output.say_diagnostics(file, build.diagnostics)
            result = f"{saved} ({arch}, {build.toolchain})" if saved else build.status
            output.say(f"{f'{file} {describe_values(values)}'.strip()}: {result}")
            for name, kernel in build.kernels.items():
                output.say(
                    f"  {name}: {kernel.registers} registers, {kernel.spill_store_bytes} bytes spilled"
                )
    if as_json:
        output.print_json(reports)
    raise SystemExit(0 if all(report["artifact"] for report in reports) else 1)


def _variants(source: str, sweeps: tuple[str, ...]) -> list[tuple[dict[str, str], str]]:
    """Return the source itself and then each of its variants, with the values that made each."""
    if not sweeps:
        return [({}, source)]
    variants = read_variants(source, sweeps)
    if variants.count > _MOST_VARIANTS:
        raise HarnessError(f"--tune asks for {variants.count:,} variants. Keep to {_MOST_VARIANTS:,}.")
    made = [(values, variants.source_with(values)) for values in variants]
    return [({}, source), *(variant for variant in made if variant[1] != source)]
