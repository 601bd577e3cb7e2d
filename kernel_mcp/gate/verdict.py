"""Runs a pack again, and says whether it holds and, if not, whether the kernel or the machine changed."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from harness.model.errors import MachineError
from harness.model.outcome import CheckResult, Outcome
from harness.model.regression import RegressionResult, RegressionTerms, RegressionTiming, overall_slowdown
from harness.referee import Referee
from harness.task import load_task
from kernel_mcp.evidence.host_code import UNCONFINED
from kernel_mcp.gate.headers import Checkout, find_headers
from kernel_mcp.gate.own_file import as_candidate
from kernel_mcp.gate.pack import Environment, Manifest
from kernel_mcp.text import duration

_WORDS = {"gpu": "GPU", "sm_count": "number of multiprocessors", "arch": "architecture"}


@dataclass(frozen=True)
class Line:
    """One check of the gate, as a row of its table."""

    group: Literal["setup", "signature", "correctness", "speed"]
    name: str
    result: CheckResult
    detail: str = ""


@dataclass(frozen=True)
class Verdict:
    """The gate's result: its status, each check, and what is to blame for a failure."""

    status: Literal["passed", "bad_signature", "wrong_result", "slower", "error"]
    message: str
    lines: list[Line]
    cause: Literal["pack", "kernel", "environment"] | None = None
    kernel_changed: bool = False
    environment_changes: dict[str, tuple[object, object]] = field(default_factory=dict)
    """The old and the new value of each part of the environment that changed."""
    warnings: list[str] = field(default_factory=list)
    measurements: list[dict[int, RegressionTiming]] = field(default_factory=list)
    timer: str | None = None


def bad_signature(reason: str) -> Verdict:
    """Return the verdict for a pack that does not verify."""
    message = f"The pack's signature does not hold, so nothing was run. {reason}"
    return Verdict("bad_signature", message, [Line("signature", "pack", "failed", reason)], "pack")


def not_run(reason: str) -> Verdict:
    """Return the verdict for a gate that could not run."""
    return Verdict("error", f"The gate could not run. {reason}", [Line("setup", "gate", "failed", reason)])


def judge(
    referee: Referee,
    manifest: Manifest,
    folder: Path,
    checkout: Checkout | None,
    threshold: float,
    sanitize: bool,
) -> Verdict:
    """Check and time the pack unpacked in `folder`, or a checkout's kernel against it.

    A checkout's kernel is paired with the approved one. Without a checkout, the approved kernel is compared
    with its recorded times.
    """
    task, approved_source = (
        load_task(folder / manifest.task_folder),
        (folder / manifest.kernel_file).read_text(encoding="utf-8"),
    )
    referee.require_room(task)
    approved, changed, is_changed, remarks = referee.compile(task, approved_source), None, False, list[str]()
    if checkout:
        checkout, remarks = as_candidate(checkout, task, approved_source, folder / "cut")
        headers = find_headers(checkout, task, folder / "beside")
        changed = referee.compile(
            task.model_copy(update={"include_dirs": headers.include_dirs}), checkout.source
        )
        is_changed = checkout.source != approved_source or bool(headers.edited)
        remarks += [
            f"{name} is the pack's, so an edit to yours is not tested. Give its folder with --include."
            for name in headers.borrowed
        ]
    if any(each and each.confinement == "unconfined" for each in (approved, changed)):
        remarks.append(UNCONFINED)
    now = Environment.of(referee.device, approved.artifact.toolchain if approved.artifact else None)
    changes = {
        name: (old, getattr(now, name)) for name, old in manifest.environment if old != getattr(now, name)
    }
    recorded = (
        {} if "timer" in changes else {index: case.latency_ms for index, case in manifest.cases.items()}
    )
    if approved.artifact is None or (changed and changed.artifact is None):
        broken = changed if changed and approved.artifact else approved
        problem = Outcome.of_failed_build(broken.status, broken.diagnostics).message
        if broken.status == "unsupported":
            raise MachineError(problem)
        lines, found = [Line("correctness", "compile", "failed", problem)], None
        blames_kernel = broken is changed and is_changed
    else:
        limits = {index: case.scatter_limit for index, case in manifest.cases.items()}
        terms = RegressionTerms(
            recorded_ms=recorded, scatter_limits=limits, limit=1 + threshold, sanitize=sanitize
        )
        found = referee.check_regression(
            task, approved.artifact, changed.artifact if changed else None, terms
        )
        lines = [Line("correctness", check.name, check.result, check.detail) for check in found.checks]
        lines += _speed_lines(manifest, found, threshold)
        blames_kernel = is_changed and found.culprit != "approved"
    failed = next((line for line in lines if line.result == "failed"), None)
    return Verdict(
        "passed" if failed is None else "slower" if failed.group == "speed" else "wrong_result",
        f"{_conclusion(lines, failed, is_changed, blames_kernel)} {_describe(changes)}",
        [Line("signature", "pack", "passed"), *lines],
        None if failed is None else "kernel" if blames_kernel else "environment",
        is_changed,
        changes,
        remarks + _warnings(manifest, now, found, recorded if changed else {}, threshold),
        list(found.measurements) if found else [],
        now.timer,
    )


def _speed_lines(manifest: Manifest, found: RegressionResult, threshold: float) -> list[Line]:
    def line(name: str, slowdowns: list[float | None], time: str = "") -> Line:
        known = [each for each in slowdowns if each]
        if not known:
            return Line("speed", name, "not_run", "The pack's times were taken with another timer.")
        is_slower = len(known) == 2 and min(known) > 1 + threshold
        figures = ", then ".join(f"{each - 1:+.1%}" for each in known)
        return Line(
            "speed",
            name,
            "failed" if is_slower else "passed",
            f"{time}{figures}; the threshold is {threshold:.1%}.",
        )

    lines = []
    for index, case in manifest.cases.items() if found.measurements else ():
        timings = [measurement[index] for measurement in found.measurements]
        slowdowns = [timing.slowdown.value if timing.slowdown else None for timing in timings]
        lines.append(
            line(f"case {index} ({case.size_summary})", slowdowns, f"{duration(timings[0].latency_ms)}, ")
        )
    if len(lines) > 1:
        lines.append(
            line("all scored cases", [overall_slowdown(measurement) for measurement in found.measurements])
        )
    return lines


def _conclusion(lines: list[Line], failed: Line | None, is_changed: bool, blames_kernel: bool) -> str:
    if failed is None:
        is_timed = any(line.group == "speed" and line.result == "passed" for line in lines)
        speed = "within the threshold" if is_timed else "was not timed against the pack"
        return f"The {'changed' if is_changed else 'approved'} kernel is right, and {speed}."
    names_its_case = failed.detail.lower().startswith(f"{failed.name} ")
    where = f". {failed.detail}" if names_its_case else f", on {failed.name}: {failed.detail}"
    if blames_kernel:
        what = "is slower than the approved one beside it" if failed.group == "speed" else "fails"
        return f"The changed kernel {what}{where}"
    what = "is slower than it was" if failed.group == "speed" else "fails"
    return f"The approved kernel itself {what}{where}"


def _describe(changes: dict[str, tuple[object, object]]) -> str:
    if not changes:
        return "The GPU model, driver and toolkit are as approved."
    return " ".join(
        f"The {_WORDS.get(name, name)} changed from {old} to {new}." for name, (old, new) in changes.items()
    )


def _warnings(
    manifest: Manifest,
    now: Environment,
    found: RegressionResult | None,
    recorded: dict[int, float],
    threshold: float,
) -> list[str]:
    warnings = ["These times come from the simulator's model, and are no GPU's."] * (now.timer == "model")
    warnings += (
        [] if manifest.independent_reference else ["An agent wrote the reference, so it is not independent."]
    )
    warnings += ["The approved kernel won in a run whose host code had no jail."] * manifest.unconfined
    for index, timing in found.measurements[0].items() if found and found.measurements and recorded else ():
        if (drift := timing.approved_ms / recorded[index] - 1) > threshold:
            warnings.append(
                f"The approved kernel itself takes {drift:.1%} longer on case {index} than it did. That is the machine."
            )
    return warnings
