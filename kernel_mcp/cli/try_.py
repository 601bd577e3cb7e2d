"""`kernel-mcp try`."""

from pathlib import Path

import click

from harness.model.audit import Audit
from harness.model.locked_task import LockedTask
from harness.model.outcome import Outcome
from harness.task import Task
from kernel_mcp.api import Judge
from kernel_mcp.catalog import find_task
from kernel_mcp.cli import output
from kernel_mcp.cli.locate import read_kernel
from kernel_mcp.cli.options import (
    artifacts_option,
    choose_device,
    device_option,
    json_option,
    unconfined_option,
)
from kernel_mcp.evidence.documents import Document, nvcc_fields, timer_fields, vendor_fields
from kernel_mcp.evidence.host_code import UNCONFINED, host_fields, host_remarks
from kernel_mcp.evidence.remarks import margin_remark, nvcc_remark
from kernel_mcp.session.replies.fields import build_fields, outcome_fields
from kernel_mcp.store.rows import Build


@click.command("try")
@click.argument("task")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--audit", "with_audit", is_flag=True, help="Also run the final audit, with its details.")
@device_option
@artifacts_option
@unconfined_option
@json_option
def try_(
    task: str,
    file: Path,
    with_audit: bool,
    device: str,
    artifacts: Path | None,
    unconfined: bool,
    as_json: bool,
) -> None:
    """Compile, check and time one file, outside any budget."""
    folder, source = find_task(task), read_kernel(file)
    with Judge(folder, choose_device(device), artifacts=artifacts, unconfined=unconfined) as judge:
        found = judge.judge(source, audit=with_audit)
        lock = judge.locked_task if found.build.status == "ok" else None
    build, outcome, audit = found.build, found.outcome, found.audit
    if as_json:
        report: Document = {"status": outcome.status, **build_fields(build)}
        report |= outcome_fields(outcome, judge.task, lock) | timer_fields(found.device)
        if audit:
            report |= {"audit": [check.model_dump() for check in audit.checks], **nvcc_fields(audit)}
        output.print_json(report)
    else:
        _report(file, judge.task, lock, build, outcome, audit)
    raise SystemExit(0 if outcome.status == "ok" and (audit is None or audit.passed) else 1)


def _report(
    file: Path, task: Task, lock: LockedTask | None, build: Build, outcome: Outcome, audit: Audit | None
) -> None:
    output.say_diagnostics(file, build.diagnostics)
    if build.is_precompiled:
        output.say(f"Precompiled with {build.toolchain}.")
    if build.language != "device":
        output.say(f"Language: {build.language}.{f' {UNCONFINED}' * (build.confinement == 'unconfined')}")
    if outcome.printed:
        output.say(outcome.printed.rstrip("\n"))
    measurement = outcome.measurement
    if measurement is None:
        output.say(
            f"{outcome.status}: {outcome.message}"
            if build.status == "ok" or not build.diagnostics
            else outcome.status
        )
        return
    rows = [
        [
            task.cases[case.case_index].size_summary,
            output.duration(case.latency_ms),
            output.duration(case.baseline_ms),
            f"{case.speedup.value:.2f}×",
        ]
        for case in measurement.cases
    ]
    output.console().print(output.table(["Case", file.name, "Baseline", "Speed-up"], rows))
    gain = output.speedup(**measurement.speedup.model_dump())
    output.say(f"ok, {measurement.verdict}: {gain}; timer: {measurement.timer}, cache: {measurement.cache}")
    for sentence in host_remarks(host_fields(measurement)):
        output.say(sentence)
    if remark := margin_remark(measurement):
        output.say(remark)
    if lock and lock.vendor:
        output.say_vendor(vendor_fields(lock.vendor), lock.speedup_vs_vendor(measurement.speedup.value))
    if audit:
        rows = [[check.name, check.result, check.detail] for check in audit.checks]
        output.console().print(output.table(["Audit", "Result", "Detail"], rows))
    if nvcc := nvcc_fields(audit).get("nvcc"):
        output.say(nvcc_remark(nvcc))
    if audit and not audit.passed:
        if audit.measurement and not audit.fault:
            output.say("The audit found no fault, but it is not faster, so it cannot win.")
        else:
            output.say("It failed the audit, so it cannot win.")
