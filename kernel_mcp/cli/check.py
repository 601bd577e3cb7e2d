"""`kernel-mcp check`."""

import click

from harness.model.artifact import LANGUAGES
from harness.model.errors import TaskError
from harness.referee import Referee
from harness.task import load_task
from harness.task.domain import describe_domain
from harness.task.signature import parse_signature
from kernel_mcp.catalog import find_task
from kernel_mcp.cli import output
from kernel_mcp.cli.options import choose_device, device_option, json_option, unconfined_option
from kernel_mcp.evidence.documents import timer_fields, vendor_fields


@click.command("check")
@click.argument("task")
@device_option
@unconfined_option
@json_option
def check(task: str, device: str, unconfined: bool, as_json: bool) -> None:
    """Check that a task is a fair question.

    The reference must be repeatable, the starting kernel must pass with headroom, and outputs that take
    no work must fail. Starting a session runs the same checks.
    """
    loaded = load_task(find_task(task))
    with Referee.temporary(choose_device(device), unconfined=unconfined) as referee:
        try:
            lock = referee.lock(loaded.folder)
        except TaskError as error:
            if as_json:
                output.print_json({"ok": False, "task": loaded.name, "error": str(error)})
            else:
                output.say(f"Failed: {error}")
            raise SystemExit(1) from None
        named = loaded.languages if loaded.languages != LANGUAGES else ()
        lacking = {language: reason for language in named if (reason := referee.lacking(language))}
    found = lock.calibration
    if as_json:
        figures = found.model_dump(mode="json", include={"tolerance_used", "baseline_ms", "warnings"})
        figures |= {
            "languages": list(loaded.languages),
            "vendor": vendor_fields(lock.vendor),
            "vendor_ms": lock.vendor.case_ms if lock.vendor else {},
        }
        output.print_json(
            {"ok": True, "task": loaded.name, "hash": lock.task_hash, **figures, **timer_fields(lock.device)}
        )
        return
    output.say(f"{loaded.name} is fair: the reference repeats itself, and outputs that take no work fail.")
    output.say(
        f"{loaded.baseline_name} passes every case, using {found.tolerance_used:.0%} of the tolerance."
    )
    if loaded.domain:
        output.say(f"Domain: {describe_domain(loaded.domain, parse_signature(loaded.signature))}.")
    for language, reason in lacking.items():
        output.say(f"It takes {language} candidates, but this machine cannot judge them. {reason}")
    for index, milliseconds in found.baseline_ms.items():
        size = loaded.cases[index].size_summary
        output.say(f"Case {index} ({size}): {output.duration(milliseconds)}, timer: {lock.device.timer}")
    output.say_vendor(vendor_fields(lock.vendor), lock.speedup_vs_vendor(1.0))
    for warning in found.warnings:
        output.say(f"Warning: {warning}")
