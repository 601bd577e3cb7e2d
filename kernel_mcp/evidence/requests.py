"""best-case-N.json for each visible case, and the data files that it points at."""

from pathlib import Path

from harness.model.plan import Plan
from harness.task import Case, Task
from harness.task.replay_request import BufferArgument, Comparison, ReplayRequest, ScalarArgument, SeededCase
from harness.task.signature import parse_signature
from harness.task.value_sets import PRACTICE, expected_file, input_file, seed_file, set_folder
from kernel_mcp.evidence.documents import Document, launch_request, timer_fields
from kernel_mcp.store.ranking import SessionState

_COPIED_BYTES = 64 << 20
"""A case's data is copied up to this size, so that the run folder replays anywhere.

A larger case's stays in the store.
"""


def best_case(
    state: SessionState, task: Task, case: Case, store: Path, source: str
) -> tuple[Document, dict[str, Path]]:
    """Return a case's replay request, and the files to copy beside it by their names in the run folder.

    `source` is the name of the best kernel's file.
    """
    session, lock = state.session, state.session.lock
    values = set_folder(store / lock.values_folder / PRACTICE, case.index, 0)
    signature = parse_signature(task.signature)
    copies: dict[str, Path] = {}

    def from_run(path: Path) -> str:
        return f"../{path.relative_to(store.parent)}"

    def data(file: Path) -> str | None:
        if task.is_seeded:
            return None
        if case.nbytes > _COPIED_BYTES:
            return from_run(file)
        copies[name := f"data/case-{case.index}/{file.name}"] = file
        return name

    buffers = {
        buffer.name: BufferArgument(
            **buffer.model_dump(include=set(BufferArgument.model_fields)),
            bytes=buffer.nbytes,
            input_file=data(input_file(values, buffer)) if buffer.is_read else None,
        )
        for buffer in case.buffers
    }
    request = ReplayRequest(
        id=f"{session.id}-case-{case.index}",
        source=source,
        arguments=tuple(
            buffers.get(parameter.name)
            or ScalarArgument(name=parameter.name, type=parameter.dtype, value=case.scalars[parameter.name])
            for parameter in signature.parameters
        ),
        comparisons=tuple(
            Comparison(
                output_index=index,
                dtype=buffer.dtype,
                absolute_tolerance=buffer.atol,
                relative_tolerance=buffer.rtol,
                max_mismatches=buffer.max_mismatches,
                max_error=buffer.max_error,
                expected_file=data(expected_file(values, buffer)),
            )
            for index, buffer in enumerate(buffer for buffer in case.buffers if buffer.is_written)
        ),
        warmup=3,
        iterations=30,
        cache=task.cache,
        launch_timeout_s=task.launch_timeout_s,
        task=from_run(task.folder)
        if task.include_dirs or task.may_canonicalize or task.is_seeded or not signature.is_plain
        else None,
        seeded=SeededCase(case=case.index, seed_file=from_run(seed_file(values))) if task.is_seeded else None,
    )
    mode = "benchmark" if case.purpose == "performance" else "run"
    context = {
        "mode": mode,
        "device": session.config["device_index"],
        "results_dir": ".",
        **timer_fields(lock.device),
    }
    fields = request.model_dump(mode="json", exclude=None if task.is_seeded else {"seeded"})
    for argument in fields["arguments"]:
        if not argument.get("static", True):  # Left out, so that an earlier release's files stay as they are.
            del argument["static"]
        if not argument.get("view", True):
            del argument["view"]
    for comparison in fields["comparisons"]:
        if comparison["max_error"] is None:
            del comparison["max_error"]
    return fields | launch_request(_plan(state, case)) | context, copies


def _plan(state: SessionState, case: Case) -> Plan | None:
    results = state.leader.outcome.cases if state.leader else state.session.lock.calibration.cases
    return next(result.plan for result in results if result.case_index == case.index)
