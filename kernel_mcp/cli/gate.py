"""`kernel-mcp gate`."""

import dataclasses
import tempfile
import zipfile
from pathlib import Path

import click

from harness.machine import resolve_device
from harness.model.errors import HarnessError, MachineError
from harness.referee import Referee
from kernel_mcp.cli import output
from kernel_mcp.cli.locate import find_run, read_kernel
from kernel_mcp.cli.options import (
    artifacts_option,
    choose_device,
    device_option,
    json_option,
    results_option,
    unconfined_option,
)
from kernel_mcp.errors import Refusal
from kernel_mcp.evidence.winner import Winner
from kernel_mcp.gate import keys, summaries
from kernel_mcp.gate.headers import Checkout
from kernel_mcp.gate.pack import MANIFEST, BadPack, open_pack, write_pack
from kernel_mcp.gate.verdict import Verdict, bad_signature, judge, not_run
from kernel_mcp.paths import writable_folder

_INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
_OUTPUT = click.Path(dir_okay=False, path_type=Path)


@click.group("gate")
def gate() -> None:
    """Sign a winner, and hold later kernels to it in CI."""


@gate.command("keygen")
@click.argument("file", type=_OUTPUT)
def keygen(file: Path) -> None:
    """Write a new Ed25519 private key to FILE, and its public key to FILE.pub."""
    public, key = keys.generate_keys(file)
    output.say(
        f"Wrote {file}, which signs packs: keep it secret. Give CI {public} (key {keys.fingerprint(key)})."
    )


@gate.command("approve")
@click.argument("run")
@click.option("--key", required=True, type=_INPUT, metavar="FILE", help="The private key.")
@click.option("--out", type=_OUTPUT, metavar="PACK", help="[default: the task's name, with .pack]")
@results_option
@json_option
def approve(run: str, key: Path, out: Path | None, results: Path, as_json: bool) -> None:
    """Sign a run's winner, cases, times and environment into one file."""
    store, row = find_run(run, results, to_read=True)
    out, private = out or Path(f"{row.task}.pack"), keys.read_private_key(key)
    writable_folder(out.parent, "--out")
    if out.exists() and not _is_pack(out):
        raise Refusal(f"{out} exists, and is no pack. Choose another --out.")
    manifest = write_pack(Winner.of(store, row.id), private, out)
    signer, place = keys.fingerprint(private.public_key()), manifest.environment
    if as_json:
        output.print_json(
            {"pack": str(out), "key": signer, **manifest.model_dump(mode="json", exclude={"files"})}
        )
    else:
        output.say(
            f"Wrote {out}: the winner of {row.id}, from {place.gpu} (timer: {place.timer}), signed by key {signer}."
        )


@gate.command("check")
@click.argument("pack", type=_INPUT)
@click.argument("kernel", required=False, type=_INPUT, metavar="[KERNEL]")
@click.option("--public-key", required=True, type=_INPUT, metavar="FILE", help="That of whoever may approve.")
@click.option(
    "--threshold", default="3%", show_default=True, metavar="PERCENT", help="The slowdown that fails."
)
@click.option(
    "--include",
    "include_dirs",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="A folder of KERNEL's headers.",
)
@click.option("--sanitize", is_flag=True, help="Also run the audit's memory and race checks.")
@click.option("--junit", type=_OUTPUT, metavar="FILE", help="Write JUnit XML here.")
@click.option("--summary", type=_OUTPUT, metavar="FILE", help="Write a Markdown summary here.")
@device_option
@artifacts_option
@unconfined_option
@json_option
def check(
    pack: Path,
    kernel: Path | None,
    public_key: Path,
    threshold: str,
    include_dirs: tuple[Path, ...],
    sanitize: bool,
    junit: Path | None,
    summary: Path | None,
    device: str,
    artifacts: Path | None,
    unconfined: bool,
    as_json: bool,
) -> None:
    """Run a pack again, or pair KERNEL against it: your own source file, or a candidate in any language.

    It exits 1 on a bad signature, a wrong result, or a slowdown past the threshold in two measurements,
    and also when the machine fails.
    """

    def record(verdict: Verdict) -> None:
        for path, write in ((junit, summaries.junit), (summary, summaries.markdown)):
            if path:
                output.write_file(path, write(verdict, pack.stem))

    try:
        if include_dirs and not kernel:
            raise click.UsageError("--include is for KERNEL. Give one, or leave it out.")
        checkout = Checkout(read_kernel(kernel), kernel.parent, include_dirs, kernel.name) if kernel else None
        verdict = _run(pack, public_key, checkout, _share(threshold), sanitize, device, artifacts, unconfined)
    except (HarnessError, click.ClickException) as error:
        record(not_run(str(error)))  # Or CI would show the last run's files as this one's.
        raise
    _tell(verdict, as_json)
    record(verdict)
    raise SystemExit(0 if verdict.status == "passed" else 1)


def _run(
    pack: Path,
    public_key: Path,
    checkout: Checkout | None,
    share: float,
    sanitize: bool,
    device: str,
    artifacts: Path | None,
    unconfined: bool,
) -> Verdict:
    key = keys.read_public_key(public_key)
    with tempfile.TemporaryDirectory(prefix="kernel-mcp-") as folder:
        try:
            manifest = open_pack(pack, key, Path(folder))
        except BadPack as error:
            return bad_signature(str(error))
        if device == "auto" and resolve_device(device) == "sim" and manifest.environment.timer != "model":
            raise MachineError(
                "The pack was approved on a GPU, and there is none here. To check results alone, add --device sim."
            )
        with Referee.temporary(
            choose_device(device), artifacts, spare=False, unconfined=unconfined
        ) as referee:
            return judge(referee, manifest, Path(folder), checkout, share, sanitize)


def _share(text: str) -> float:
    try:
        percent = float(text.strip().removesuffix("%"))
    except ValueError:
        percent = 0.0
    # 0.03 could mean 3% or 0.03%, and a wrong guess fails every build or none.
    if not 0 < percent <= 1000 or (percent < 1 and not text.strip().endswith("%")):
        raise click.BadParameter(
            f"{text!r} is no clear percentage. Write it as 3% or 0.5%.", param_hint="--threshold"
        )
    return percent / 100


def _is_pack(file: Path) -> bool:
    if not zipfile.is_zipfile(file):
        return False
    with zipfile.ZipFile(file) as archive:
        return MANIFEST in archive.namelist()


def _tell(verdict: Verdict, as_json: bool) -> None:
    if as_json:
        measurements = [
            {index: timing.model_dump() for index, timing in each.items()} for each in verdict.measurements
        ]
        output.print_json(
            {"ok": verdict.status == "passed", **dataclasses.asdict(verdict), "measurements": measurements}
        )
        return
    rows = [[line.group, line.name, line.result, output.one_line(line.detail)] for line in verdict.lines]
    output.console().print(output.table(["Check", "Of", "Result", "Detail"], rows))
    for warning in verdict.warnings:
        output.say(f"Warning: {warning}")
    output.say(f"{verdict.status}: {output.one_line(verdict.message)}")
