"""`kernel-mcp init`."""

import functools
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from harness.common.command_lines import command_line
from harness.referee import Referee
from harness.task import Case
from harness.task.coverage import good_for
from kernel_mcp.cli import output
from kernel_mcp.cli.init_suites import SuiteRequest, import_suite, suite_options
from kernel_mcp.cli.options import choose_device, device_option, json_option
from kernel_mcp.drafting.draft import Draft
from kernel_mcp.drafting.importers.experiment import Configuration, InputCases
from kernel_mcp.drafting.importers.kernelbench import draft_problem
from kernel_mcp.drafting.make import Made, draft_kernel, make_task
from kernel_mcp.drafting.options import InitOptions, SourceFile
from kernel_mcp.drafting.probing import UnfitError
from kernel_mcp.errors import Refusal
from kernel_mcp.evidence.documents import timer_fields, vendor_fields
from kernel_mcp.paths import new_folder

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_TOLERANCE = click.FloatRange(min=0)
_FOR_A_PROBLEM = {"description", "values", "assume", "atol", "rtol", "fixed", "ranges", "statics"}
_NOT_FOR_A_MANIFEST = ("cases", "data", "holdout_data", "values", "outputs", "inouts")
_WAIT = "Trying the kernel on dozens of cases, which can take minutes. --range and --fixed make it quicker."


@click.command("init")
@click.argument("kernel", required=False, type=_FILE, metavar="[FILE]")
@click.option("--out", metavar="DIR", help="The task's new folder.  [default: the file's name]")
@click.option("--entry", metavar="NAME", help="The C++ or Python function that launches the kernels.")
@click.option("--kernel", "kernel_name", metavar="NAME", help="One kernel, such as 'scale<float, 4>'.")
@click.option(
    "--reference",
    "named_reference",
    metavar="FILE[::NAME]",
    help="In NumPy, PyTorch, C++ on the CPU, or CUDA.",
)
@click.option(
    "--bind", "binds", multiple=True, metavar="NAME=EXPR", help="An argument, as in block_size=256."
)
@click.option("-D", "--define", "defines", multiple=True, metavar="NAME[=VALUE]", help="A macro.")
@click.option("--options", "compile_options", multiple=True, metavar="TEXT", help="Such as --use_fast_math.")
@click.option(
    "--with",
    "sources",
    multiple=True,
    type=_FILE,
    metavar="FILE",
    help="A file that defines what FILE calls.",
)
@click.option("--setup", metavar="CALL", help="A call to make once before the launch, such as 'init(4)'.")
@click.option("--launch", multiple=True, metavar="RULE", help="Such as '<<<ceil_div(n, 256), 256>>>'.")
@click.option("--reference-launch", multiple=True, metavar="RULE", help="A CUDA reference's, if it differs.")
@click.option("--data", multiple=True, metavar="[NAME=]FILE[:KEY]", help="Inputs, and any saved outputs.")
@click.option(
    "--holdout-data", multiple=True, metavar="[NAME=]FILE[:KEY]", help="A second set, for the audit."
)
@click.option(
    "--shape", "shapes", multiple=True, metavar="NAME=A,B", help="A buffer's axes, as in x=rows,cols."
)
@click.option(
    "--type", "types", multiple=True, metavar="NAME=TYPE", help="What a void* points to, as in x=float."
)
@click.option("--case", "cases", multiple=True, metavar="N=V,...", help="A scored case's scalars.")
@click.option("--values", multiple=True, metavar="NAME=VALUES", help="Such as 'x=uniform(0, 1)'.")
@click.option("--output", "outputs", multiple=True, metavar="NAME", help="A buffer that is only written.")
@click.option("--inout", "inouts", multiple=True, metavar="NAME", help="A buffer that is read and written.")
@click.option(
    "--static", "statics", multiple=True, metavar="NAME", help="An input that is set once, as weights are."
)
@click.option("--assume", multiple=True, metavar="CONDITION", help="Such as 'cols % 8 == 0'.")
@click.option("--fixed", multiple=True, metavar="NAME", help="A scalar or an input that no holdout varies.")
@click.option("--range", "ranges", multiple=True, metavar="NAME=LO..HI", help="Such as cols=1..8192.")
@click.option("--atol", type=_TOLERANCE, metavar="X", help="[default: from the measured error]")
@click.option("--rtol", type=_TOLERANCE, metavar="X", help="[default: from the output's type]")
@click.option(
    "-I", "--include", "include_dirs", multiple=True, type=_FOLDER, metavar="DIR", help="A folder of headers."
)
@click.option("--vendor", type=_FILE, metavar="FILE", help="A library call to time beside the kernels.")
@click.option("--description", metavar="TEXT", help="What it computes, for the agent.")
@click.option("--signature", metavar="TEXT", help="[default: read from the kernel]")
@click.option("--initial-kernel", type=_FILE, metavar="FILE", help="The same as FILE.")
@click.option("--input-cases", type=_FILE, metavar="FILE", help="Agentic CUDA Optimizer's input_cases.json.")
@click.option("--config", type=_FILE, metavar="FILE", help="Agentic CUDA Optimizer's configuration.")
@click.option("--max-iterations", type=click.IntRange(min=1), metavar="N", help="For the printed next step.")
@suite_options
@device_option
@json_option
def init(
    kernel: Path | None,
    out: str | None,
    named_reference: str | None,
    vendor: Path | None,
    initial_kernel: Path | None,
    input_cases: Path | None,
    config: Path | None,
    max_iterations: int | None,
    device: str,
    as_json: bool,
    **asked: Any,
) -> None:
    """Make a checked task from a kernel, and shapes or data.

    \b
    kernel-mcp init scale.cu --entry run_scale --reference scale.cu::scale_cpu --case n=1000000
    kernel-mcp init scale.cu --launch '<<<ceil_div(n, 256), 256>>>' --case n=1000000
    """
    # So that `timeout` and `kill` remove the drafts, as Ctrl-C does.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    click.get_current_context().call_on_close(lambda: signal.signal(signal.SIGTERM, before))
    request = SuiteRequest.take(asked)
    kernelbench = request.kernelbench
    if kernel and initial_kernel:
        raise click.UsageError("Give the kernel once: as FILE, or with --initial-kernel.")
    path, _, asked["reference_name"] = (named_reference or "").partition("::")
    reference = _reference_file(path, kernel or initial_kernel) if named_reference else None
    saved = Configuration.read(config) if config else Configuration()
    kernel, reference = kernel or initial_kernel or saved.initial_kernel, reference or saved.reference
    manifest = InputCases.read(input_cases) if input_cases else saved.manifest
    asked |= {name: asked[name] or getattr(saved, name) for name in ("description", "signature")}
    files = {"kernel": kernel, "reference": reference, "vendor": vendor}
    asked.update({role: SourceFile.read(file) for role, file in files.items() if file})
    options = InitOptions(**asked)
    write: Callable[[Path], Draft]
    if request.is_unchecked and not manifest:
        import_suite(request, options, out, as_json)
        return
    if kernelbench or request.definition:
        if (
            not kernelbench
            or manifest
            or any(value for name, value in vars(options).items() if name not in _FOR_A_PROBLEM)
        ):
            raise click.UsageError("The problem gives the code, the shapes and the data.")
        write = functools.partial(
            draft_problem,
            kernelbench,
            options=options,
            sizes=request.sizes,
            shrink=request.shrink,
            reading=request.reading,
        )
    elif manifest and any(getattr(options, name) for name in _NOT_FOR_A_MANIFEST):
        raise click.UsageError(
            "With --input-cases, the manifest gives the cases, their data and their directions."
        )
    else:
        write = functools.partial(draft_kernel, options, manifest)
    named = kernelbench or kernel or reference
    if named is None:
        raise Refusal(
            "There is no kernel to start from. Run `kernel-mcp init KERNEL.cu`, or see `init --help`."
        )
    out = out or _default_folder(named)
    folder = new_folder(out)
    with Referee.temporary(choose_device(device)) as referee:
        if sys.stderr.isatty():
            click.echo(_WAIT, err=True)
        try:
            made = make_task(folder, options, write, referee)
        except UnfitError as error:
            output.print_json({"ok": False, "error": str(error)}) if as_json else output.say(
                f"Failed: {error}"
            )
            raise SystemExit(1) from None
    iterations = max_iterations or saved.max_iterations
    words = ["config", "claude-code", out]
    step = command_line(*words, *(["--max-iterations", iterations] if iterations else [])).strip("`")
    output.print_json(_document(made, step)) if as_json else _show(made, step)


def _reference_file(written: str, kernel: Path | None) -> Path:
    """Return the file that `--reference` names. `::NAME` alone is in the kernel's own file."""
    if not written and kernel:
        return kernel
    if not Path(written).is_file():
        raise click.BadParameter(f"File {written!r} does not exist.", param_hint="'--reference'")
    return Path(written)


def _document(made: Made, step: str) -> dict[str, Any]:
    task, lock = made.task, made.lock
    return {
        "ok": True,
        "task": task.name,
        "folder": str(task.folder),
        "checked": lock is not None,
        "domain": task.domain_fields,
        "assume": list(task.assume),
        "notes": made.notes,
        "warnings": list(lock.calibration.warnings) if lock else [],
        "baseline_ms": lock.calibration.baseline_ms if lock else {},
        **(timer_fields(lock.device) if lock else {}),
        "next": step,
    }


def _is_masked(case: Case) -> bool:
    return any(values.kind == "normal_or_minus_inf" for values in case.values.values())


def _show(made: Made, step: str) -> None:
    task, lock = made.task, made.lock
    buffers = [
        [b.name, b.direction, b.dtype, f"[{', '.join(task.shapes[b.name])}]"] for b in task.cases[0].buffers
    ]
    output.console().print(output.table(["Buffer", "Direction", "Type", "Shape"], buffers))
    times = lock.calibration.baseline_ms if lock else {}
    # An agent that runs this in a shell would read it, so a holdout's sizes stay in task.toml.
    cases = [
        [
            c.purpose,
            c.size_summary + ", masked" * _is_masked(c),
            output.duration(times[c.index]) if c.index in times else "",
        ]
        for c in task.visible_cases
    ]
    cases += [["holdout", f"({len(task.holdout_cases)} hidden)", ""]] if task.holdout_cases else []
    output.say()
    output.console().print(
        output.table(["Case", "Scalars", f"Baseline ({lock.device.timer})" if lock else ""], cases)
    )
    output.say()
    if task.domain:
        output.say(f"Domain: {good_for(task)} Change it with --range and --fixed.")
    for note in made.notes:
        output.say(note)
    if lock:
        if task.initial:
            output.say_vendor(vendor_fields(lock.vendor), lock.speedup_vs_vendor(1.0))
        for warning in lock.calibration.warnings:
            output.say(f"Warning: {warning}")
    output.say(
        f"Wrote {'and checked ' if lock else ''}{task.folder}. Read its task.toml, and then:\n  {step}"
    )


def _default_folder(source: Path) -> str:
    """Return the file's name, with `_task` added where that is taken, as by the file's own folder or its program."""
    same = Path(source.stem)
    is_taken = same.is_file() or (any(same.glob("*")) and not (same / "task.toml").exists())
    return f"{same}_task" if is_taken else str(same)
