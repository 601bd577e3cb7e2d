"""From a scan's folder and its sessions to a proven package, with its report."""

import base64
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.common.files import write_atomically
from kernel_mcp.models.accuracy import MOST_RATIO
from kernel_mcp.models.package import find_outcomes, import_package, part_of, write_package
from kernel_mcp.models.picture import draw_scan
from kernel_mcp.models.proof import Prover
from kernel_mcp.models.record import ModelScan
from kernel_mcp.models.summary import headline, payback_lines, proof_document, proof_tables
from kernel_mcp.models.user_model import UserModel
from kernel_mcp.report.decision import Terms
from kernel_mcp.report.pages import render
from kernel_mcp.store.database import ResultsStore

REPORT_FILE = "report.html"


def apply_winners(
    folder: Path,
    scan: ModelScan,
    results: ResultsStore,
    out: Path,
    load_model: Callable[[], UserModel] | None,
    terms: Terms,
    tell: Callable[[str], None],
    *,
    with_compile: bool = True,
) -> dict[str, Any]:
    """Write the package, and return its proof.json. Without `load_model`, every winner goes in unproven."""
    outcomes = find_outcomes(folder, scan, results)
    parts = {name: part_of(name, each, results) for name, each in outcomes.items() if each.winner}
    proof = None
    if load_model:
        with tempfile.TemporaryDirectory(prefix="kernel-mcp-") as trial:
            write_package(Path(trial), parts)
            proof = Prover(load_model(), import_package(Path(trial)), tell).prove(with_compile=with_compile)
        parts = {name: parts[name] for name in proof.kept}
    if parts:
        write_package(out, parts)
    document = proof_document(scan, outcomes, proof, terms)
    page = render(
        "model.html",
        document=document,
        headline=headline(document),
        tables=proof_tables(document),
        payback=payback_lines(document),
        accuracy=proof and proof.accuracy,
        most_ratio=MOST_RATIO,
        package=out.name,
        host_code=[name for name, part in parts.items() if part.has_host_code],
        picture=base64.b64encode(draw_scan(scan)).decode(),
    )
    write_atomically(out / "proof.json", json.dumps(document, indent=1).encode())
    write_atomically(out / REPORT_FILE, page)
    return document
