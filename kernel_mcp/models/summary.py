"""Words a scan and a proof as tables, for the terminal and for the report."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from kernel_mcp.models.package import TaskResult
from kernel_mcp.models.proof import Pairing, Proof
from kernel_mcp.models.record import ModelScan
from kernel_mcp.report.decision import Terms, work_out
from kernel_mcp.report.pages import amount
from kernel_mcp.report.result_tables import ABSENT, ResultTable
from kernel_mcp.text import duration, speedup


def scan_table(scan: ModelScan) -> ResultTable:
    rows = [
        [
            row.name,
            str(row.instances),
            f"{row.share:.0%}",
            f"{row.saving:.0%}",
            f"{row.task or ''} {row.reason}".strip(),
        ]
        for row in scan.pieces
    ]
    headings = ["Piece", "Instances", f"Share of {scan.cost_name}", "Could save", "Task"]
    return ResultTable("Pieces", "A piece includes those that it calls.", headings, rows)


def proof_document(
    scan: ModelScan, outcomes: Mapping[str, TaskResult], proof: Proof | None, terms: Terms
) -> dict[str, Any]:
    """Return proof.json. `proof` is None if it was skipped."""
    eager = proof.eager if proof else None
    terms = terms.model_copy(update={"saved_ms": eager and eager.before_ms - eager.after_ms})
    pieces = []
    for name, outcome in outcomes.items():
        winner, trial = outcome.winner, proof.trials.get(name) if proof else None
        pieces.append(
            {
                "task": name,
                "piece": outcome.row.name,
                "share": outcome.row.share,
                "run_id": winner and winner.session.id,
                "timer": winner and winner.measurement.timer,
                "kernel_speedup": winner and winner.measurement.speedup.model_dump(),
                "in_the_model": trial.pairing.model_dump() if trial and trial.pairing else None,
                "left_out": (trial.reason or None)
                if trial
                else None
                if winner
                else "It has no audited winner.",
            }
        )
    money = work_out(terms, sum(each.device_seconds for each in outcomes.values()))
    return {
        "status": "unproven" if proof is None else "faster" if eager else "no_gain",
        "model_file": str(scan.model_file),
        "pieces": pieces,
        **(proof.model_dump(exclude={"trials"}) if proof else {}),
        "terms": terms.model_dump(),
        "economics": dataclasses.asdict(money),
    }


def headline(document: Mapping[str, Any]) -> str:
    if document["status"] == "unproven":
        return "Unproven: the winners were not tried in the model."
    if document["status"] == "no_gain":
        return "No winner makes the model faster and leaves it right, so there is no patch."
    gain = speedup(**document["eager"]["speedup"])
    return f"The patched model is {gain} as fast, in eager mode on {document['device']}."


def proof_tables(document: Mapping[str, Any]) -> list[ResultTable]:
    def alone(piece: Mapping[str, Any]) -> str:
        gain = piece["kernel_speedup"]
        return f"{gain['value']:.2f}×{', simulated' * (piece['timer'] == 'model')}" if gain else ABSENT

    rows = [
        [
            each["piece"],
            each["run_id"] or ABSENT,
            f"{each['share']:.0%}",
            alone(each),
            speedup(**each["in_the_model"]["speedup"]) if each["in_the_model"] else ABSENT,
            f"Left out. {each['left_out']}" if each["left_out"] else "Patched.",
        ]
        for each in document["pieces"]
    ]
    words = "Each winner was added to those kept above it, and the whole model was timed with and without it."
    tables = [
        ResultTable(
            "Pieces", words, ["Piece", "Run", "Share", "Gain alone", "Gain of the whole", "Result"], rows
        )
    ]
    modes = {"eager": document.get("eager"), "torch.compile": document.get("compiled")}
    pairings = {mode: Pairing.model_validate(each) for mode, each in modes.items() if each}
    if rows := [
        [mode, duration(each.before_ms), duration(each.after_ms), speedup(**each.speedup.model_dump())]
        for mode, each in pairings.items()
    ]:
        words = "The time of one call, with the host's part. The two were timed in turn."
        tables.insert(
            0, ResultTable("The whole model", words, ["Mode", "Original", "Patched", "Speed-up"], rows)
        )
    return tables


def payback_lines(document: Mapping[str, Any]) -> list[str]:
    terms, money = document["terms"], document["economics"]
    if not terms["saved_ms"]:
        return []
    lines = [f"A call saves {duration(terms['saved_ms'])}, as measured in eager mode."]
    if money["gpu_hours_saved_per_month"] is not None:
        lines.append(f"That is {amount(money['gpu_hours_saved_per_month'])} GPU hours a month.")
    needed = ("calls_per_month", "gpu_hour_price", "engineer_hours", "hourly_rate", "model_cost")
    if missing := [f"--{name.replace('_', '-')}" for name in needed if terms[name] is None]:
        return [*lines, f"For the payback, give {', '.join(missing)}."]
    months, limit = money["payback_months"], terms["payback_limit"]
    if months is None:
        return [*lines, "At those figures it never pays back."]
    verdict = (
        ""
        if limit is None
        else f", which is {'within' if months <= limit else 'past'} the limit of {limit:g}"
    )
    return [
        *lines,
        f"The pilot cost {amount(money['pilot_cost'])}, and pays back in {amount(months)} months{verdict}.",
    ]
