"""`kernel-mcp doctor`."""

import importlib.util
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import click

from harness.common.installation import install_command, pip_command, version_of
from harness.common.processes import find_tool
from harness.machine import resolve_device
from harness.model.artifact import Language
from harness.model.audit import SANITIZER_TOOLS
from harness.model.device import WATCHDOG_NOTE, DeviceInfo
from harness.model.errors import HarnessError, MachineError
from harness.model.outcome import Outcome
from harness.referee import Referee
from harness.task import load_task
from kernel_mcp.cli import output
from kernel_mcp.cli.options import device_option, json_option, unconfined_option
from kernel_mcp.evidence.provenance import provenance

_TASK = Path(__file__).with_name("doctor_task")
_RUN = " Run: "
"""What comes before the command that ends a message."""
_HOST_LANGUAGES: dict[Language, str] = {
    "cuda": "CUDA C++ with a host launcher",
    "python": "Triton, PyTorch extensions and other Python",
}


class DoctorCheck(NamedTuple):
    """One row of the table that `doctor` prints."""

    check: str
    result: Literal["ok", "warning", "failed"]
    detail: str


@click.command("doctor")
@device_option
@unconfined_option
@json_option
def doctor(device: str, unconfined: bool, as_json: bool) -> None:
    """Check this machine, and say how to fix it."""
    with Referee.temporary(resolve_device(device), unconfined=unconfined) as referee:
        findings = list(_examine(referee, device, unconfined))
    is_well = all(finding.result != "failed" for finding in findings)
    if as_json:
        output.print_json({"ok": is_well, "checks": [finding._asdict() for finding in findings]})
    else:
        _print(findings)
    raise SystemExit(0 if is_well else 1)


def _print(findings: list[DoctorCheck]) -> None:
    """Print the table, and its commands below it, since one that is folded into a cell cannot be pasted."""
    rows, commands = [], {}
    for check, result, detail in findings:
        text, _, command = detail.partition(_RUN)
        rows.append((check, result, f"{text} Run the command below." if command else text))
        if command:
            commands[command] = check
    output.console().print(output.table(["Check", "Result", "Detail"], rows))
    for command, check in commands.items():
        output.say(f"\n# {check}\n{command}")


def _examine(referee: Referee, choice: str, unconfined: bool) -> Iterator[DoctorCheck]:
    yield DoctorCheck("kernel-mcp", "ok", "version {version}, Python {python}".format(**provenance()))
    can_compile = True
    try:
        yield from _compiler(referee)
    except MachineError as error:
        can_compile = False
        yield DoctorCheck("compiler", "failed", str(error))
    try:
        info = referee.device
    except MachineError as error:
        yield DoctorCheck("device", "failed", str(error))
        return
    yield from _device(info, choice)
    yield _nvcc(is_used=info.traits.is_hardware)
    yield from _languages(referee, can_compile, unconfined)
    if can_compile:
        try:
            yield from _trial(referee)
        except HarnessError as error:
            yield DoctorCheck("a test kernel", "failed", str(error))


def _compiler(referee: Referee) -> Iterator[DoctorCheck]:
    toolchain = referee.toolchain
    version = toolchain.nvrtc_version
    yield DoctorCheck("compiler", "ok", f"NVRTC {version} at {toolchain.library}")
    yield from (DoctorCheck("headers", "failed", problem) for problem in toolchain.problems)
    yield from (DoctorCheck("compiler", "warning", note) for note in toolchain.notes)
    if tuple(map(int, version.split("."))) < (13, 1):
        yield DoctorCheck("compiler", "warning", _slow_nvrtc(version))
    tile = toolchain.tile_version and f"tileiras {toolchain.tile_version}"
    yield DoctorCheck("CUDA Tile", "ok", tile or "Off: it needs CUDA 13 and the extra `tile`.")
    if toolchain.confinement == "landlock":
        yield DoctorCheck("confinement", "ok", "Landlock keeps the compiler to its headers.")


def _slow_nvrtc(version: str) -> str:
    advice = (
        f"NVRTC {version} addresses shared memory in 64 bits, where nvcc uses 32, so a win here may not hold "
        "in your own build. Use NVRTC 13.1 or newer"
    )
    if version.startswith("12."):
        return f"{advice} where you can: it needs driver 580 and the extra `cu13`."
    if version_of("torch"):
        return f"{advice}: PyTorch allows that from its release 2.15 on."
    return f"{advice}.{_RUN}{pip_command('cuda-toolkit[nvrtc,cudart,cccl,crt,cupti]>=13.1,<14')}"


def _device(info: DeviceInfo, choice: str) -> Iterator[DoctorCheck]:
    if notice := info.traits.notice:
        reason = "No NVIDIA GPU found. " if choice == "auto" else ""
        yield DoctorCheck("device", "warning", f"{reason}{notice}")
        return
    yield DoctorCheck("device", "ok", f"{info.name}, {info.arch}, driver {info.driver}")
    if WATCHDOG_NOTE in info.notes:
        yield DoctorCheck("device", "warning", WATCHDOG_NOTE)
    notes = " ".join(note for note in info.notes if note != WATCHDOG_NOTE)
    yield DoctorCheck("timer", "warning" if notes else "ok", notes or "CUPTI kernel records")
    yield from _optional_tools()


def _languages(referee: Referee, can_compile: bool, unconfined: bool) -> Iterator[DoctorCheck]:
    """Say which languages work here. Only `device` is needed, so the lack of another is a warning."""
    if can_compile:
        yield DoctorCheck("language device", "ok", "CUDA kernels with // @launch comments.")
    for language, description in _HOST_LANGUAGES.items():
        if lacking := referee.lacking(language):
            yield DoctorCheck(f"language {language}", "warning", f"Off. {lacking}")
        elif unconfined:
            yield DoctorCheck(f"language {language}", "warning", f"{description}, with no jail.")
        else:
            yield DoctorCheck(f"language {language}", "ok", f"{description}, in the jail.")


def _trial(referee: Referee) -> Iterator[DoctorCheck]:
    """Lock a small task, and check and time its kernel, as a session would."""
    lock, task = referee.lock(_TASK), load_task(_TASK)
    kernel = referee.artifact(lock, task.initial_source or "")
    outcome = referee.evaluate(lock, kernel, "time")
    if outcome.status != "ok":
        result: Literal["warning", "failed"] = "warning" if outcome.status == "unstable" else "failed"
        yield DoctorCheck("a test kernel", result, outcome.message)
        return
    yield DoctorCheck("a test kernel", "ok", f"It compiles for {kernel.arch}, runs right, and is timed.")
    if lock.device.traits.is_hardware:
        yield _sanitizer(referee.evaluate(lock, kernel, "sanitize"))


def _sanitizer(outcome: Outcome) -> DoctorCheck:
    name = "compute-sanitizer"
    if outcome.status != "ok":
        return DoctorCheck(
            name, "failed", f"It rejects a right kernel, so no audit can pass. {outcome.message}"
        )
    checks = [check for check in outcome.checks if check.name in SANITIZER_TOOLS]
    if not (skipped := [check for check in checks if check.result == "not_run"]):
        return DoctorCheck(name, "ok", f"{checks[0].checked_with} ran its four tools on the test kernel.")
    loss = f"Audits go without {', '.join(check.name for check in skipped)}."
    cause = (
        f" {skipped[0].detail}" if skipped[0].checked_with else f" It is missing.{_RUN}{install_command()}"
    )
    return DoctorCheck(name, "warning", loss + cause)


def _nvcc(is_used: bool) -> DoctorCheck:
    path = find_tool("nvcc") or (version_of("nvidia-cuda-nvcc") and "NVIDIA's wheel")
    if not is_used:
        return DoctorCheck("nvcc", "ok", f"{path or 'Not found'}. Here, only `cuda` candidates use it.")
    loss = "so no winner is compared with nvcc's build of the starting kernel"
    if not path:
        fix = "It comes with the extra `nvcc`, or with the CUDA toolkit: put it on PATH."
        return DoctorCheck("nvcc", "warning", f"Not found, {loss}. {fix}")
    if not shutil.which("gcc"):
        return DoctorCheck("nvcc", "warning", f"{path} has no gcc to work with, {loss}. Install g++.")
    return DoctorCheck("nvcc", "ok", path)


def _optional_tools() -> Iterator[DoctorCheck]:
    missing = "Not found, so profiles have no counters. It comes with the CUDA toolkit: put it on PATH."
    path = find_tool("ncu")
    yield DoctorCheck("ncu", "ok" if path else "warning", path or missing)
    if found := [name for name in ("torch", "cupy") if importlib.util.find_spec(name)]:
        yield DoctorCheck("vendor calls", "ok", f"Installed: {', '.join(found)}.")
    else:
        missing = (
            "None is timed, as neither torch nor cupy is installed. The examples need the extra `torch`."
        )
        yield DoctorCheck("vendor calls", "warning", missing)
