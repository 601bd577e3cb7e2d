"""Go or no-go: whether a run has earned an integration test, and what it would take to know."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from harness.common.command_lines import command_line
from harness.model.frozen import Frozen
from harness.task.coverage import Hidden
from kernel_mcp.evidence.documents import nvcc_of
from kernel_mcp.evidence.remarks import fails_to_beat_nvcc, nvcc_remark

Result = Literal["passed", "failed", "missing"]
_MS_IN_AN_HOUR = 3_600_000


class Terms(Frozen):
    """The prices and volumes that only the user knows. Each is an option of `report`, in any one currency."""

    calls_per_month: float | None = None
    gpu_hour_price: float | None = None
    engineer_hours: float | None = None
    hourly_rate: float | None = None
    model_cost: float | None = None
    saved_ms: float | None = None
    """The time saved on each call, measured end to end in the application."""
    payback_limit: float | None = None
    """The longest acceptable payback, in months."""
    model_tokens: int | None = None


@dataclass(frozen=True)
class Economics:
    """A pilot's costs, savings and payback. A figure is None until all that it follows from is given."""

    engineer_cost: float | None
    model_cost: float | None
    gpu_cost: float | None
    pilot_cost: float | None
    gpu_hours_saved_per_month: float | None
    saving_per_month: float | None
    payback_months: float | None
    """The months until the savings cover the cost. Also None if nothing is saved, as it never pays back."""


@dataclass(frozen=True)
class Condition:
    """One of the conditions for a go, with its result."""

    name: str
    title: str
    result: Result
    detail: str


@dataclass(frozen=True)
class Decision:
    """The go/no-go verdict, the conditions behind it, and the options that are still to be given."""

    verdict: Literal["go", "no-go", "undecided"]
    conditions: tuple[Condition, ...]
    economics: Economics
    missing_options: tuple[str, ...]


def decide(summary: dict[str, Any], terms: Terms, hidden: Hidden, results: Path | None = None) -> Decision:
    """Judge a run by its summary: no-go if a condition fails, else undecided if one is missing, else go.

    `results` is the folder that holds the run. Leave it out for a page, which may be moved with the run.
    """
    unaudited = _unaudited(summary, results)
    figures = work_out(terms, summary["cost"]["device_seconds"])
    missing = tuple(
        f"--{name.replace('_', '-')}" for name, value in terms if value is None and name != "model_tokens"
    )
    conditions = (
        Condition("independent_reference", "An independent reference", *_reference(summary)),
        Condition("holdout", "A passed holdout", *_holdout(summary, hidden, unaudited)),
        Condition("significant_win", "A significant win, measured on a GPU", *_win(summary, unaudited)),
        Condition("payback", "Payback within the limit", *_payback(terms, figures, missing)),
    )
    found = {condition.result for condition in conditions}
    return Decision(
        "no-go" if "failed" in found else "undecided" if "missing" in found else "go",
        conditions,
        figures,
        missing,
    )


def work_out(terms: Terms, gpu_seconds: float) -> Economics:
    """Compute the costs, savings and payback that the terms allow."""
    engineer = _product(terms.engineer_hours, terms.hourly_rate)
    gpu = _product(gpu_seconds / 3600, terms.gpu_hour_price)
    cost = (
        None
        if engineer is None or gpu is None or terms.model_cost is None
        else engineer + terms.model_cost + gpu
    )
    saved_ms = _product(terms.saved_ms, terms.calls_per_month)
    hours = None if saved_ms is None else saved_ms / _MS_IN_AN_HOUR
    saving = _product(hours, terms.gpu_hour_price)
    months = cost / saving if cost is not None and saving is not None and saving > 0 else None
    months = None if months == math.inf else months
    return Economics(engineer, terms.model_cost, gpu, cost, hours, saving, months)


def _product(first: float | None, second: float | None) -> float | None:
    return None if first is None or second is None else first * second


def _reference(summary: dict[str, Any]) -> tuple[Result, str]:
    if summary.get("reference", {}).get("independent", True):
        return "passed", "The reference is the operator's own code, and no agent's."
    return (
        "failed",
        "An agent wrote the reference, or handed its code in. Make the task again with `kernel-mcp init` and a "
        "reference of other code, such as your own in NumPy or PyTorch.",
    )


def _holdout(summary: dict[str, Any], hidden: Hidden, unaudited: str | None) -> tuple[Result, str]:
    audit = summary["audit"]
    if hidden == "nothing":
        step = 'Add a case with purpose = "holdout", and run a new trial.'
        return "missing", f"The task has none that differs from its visible cases. {step}"
    if unaudited:
        return "missing", unaudited
    if audit["checks"]["holdout"] == "passed":
        if hidden == "values":
            return (
                "passed",
                "The winner is right on new values. It was tried only at the sizes that the agent saw.",
            )
        return "passed", "The winner is right on cases that the agent never saw."
    if any(
        "failed" in (r["checks"]["holdout"], r["checks"]["holdout_values"]) for r in audit["rejected_leaders"]
    ):
        return "failed", "A leader was wrong on cases that the agent never saw, and no other kernel won."
    return "missing", "There is no winner to try on it."


def _win(summary: dict[str, Any], unaudited: str | None) -> tuple[Result, str]:
    if unaudited:
        return "missing", unaudited
    if summary["timer"] == "model":
        return "missing", "These times come from the simulator's model. Run the session on a GPU."
    if summary["audit"]["status"] != "passed":
        return "failed", "No kernel passed the audit as faster than the baseline."
    interval = (
        "{speedup_vs_baseline:.2f}× the baseline (95% interval {speedup_low:.2f} to {speedup_high:.2f})"
    )
    win = f"{interval.format(**summary)}, on {summary['device']['name']}."
    nvcc = nvcc_of(summary)
    if nvcc is None:
        return "passed", win
    detail = f"{win} {nvcc_remark(nvcc)}"
    if nvcc["status"] == "failed":
        return "missing", f"{detail} Submit {summary.get('best_file', 'best.cu')} in a new trial."
    return "failed" if fails_to_beat_nvcc(nvcc) else "passed", detail


def _unaudited(summary: dict[str, Any], results: Path | None) -> str | None:
    if summary["status"] == "complete":
        return None
    state = (
        "The session is still open" if summary["status"] == "running" else "The audit could not be completed"
    )
    if results is None:
        return f"{state}. In the run's folder, run `kernel-mcp finish .`."
    return f"{state}. Run {command_line('finish', results / summary['run_id'])}."


def _payback(terms: Terms, figures: Economics, missing: tuple[str, ...]) -> tuple[Result, str]:
    if any(value is not None and value <= 0 for value in (terms.saved_ms, terms.calls_per_month)):
        return "failed", "The application saves nothing, so the pilot never pays back."
    if terms.gpu_hour_price == 0 or (not missing and figures.payback_months is None):
        return "failed", "The GPU hours saved are worth nothing at that price, so the pilot never pays back."
    if figures.payback_months is None or terms.payback_limit is None:
        how = " Measure --saved-ms end to end in the application, not in the kernel." * (
            "--saved-ms" in missing
        )
        return "missing", f"Give `kernel-mcp report` {', '.join(missing)}.{how}"
    detail = (
        f"It pays back in {figures.payback_months:,.2f} months, and the limit is {terms.payback_limit:g}."
    )
    return "passed" if figures.payback_months <= terms.payback_limit else "failed", detail
