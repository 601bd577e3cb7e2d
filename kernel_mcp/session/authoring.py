"""`create_task`: an agent drafts a task. Nothing of the agent's runs but device code, and the evidence says so."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from harness.referee import Referee
from harness.sources import clean_source, language_of
from kernel_mcp.catalog import AUTHORED_TASKS, authored_tasks
from kernel_mcp.drafting.draft import Draft
from kernel_mcp.drafting.make import draft_kernel, make_task
from kernel_mcp.drafting.options import InitOptions, SourceFile
from kernel_mcp.errors import Refusal
from kernel_mcp.evidence.authorship import MARK, remember_authored
from kernel_mcp.evidence.documents import Document, timer_fields
from kernel_mcp.session.replies.truncation import truncate
from kernel_mcp.session.workspace import Workspace
from kernel_mcp.store.database import ResultsStore
from kernel_mcp.store.sessions import has_session_on

MOST_TASKS = 50
_MOST_CASES = 8
_MOST_CASE_BYTES = 1 << 30


def create_task(
    results: ResultsStore,
    referee: Referee,
    workspace: Workspace,
    taken: Collection[str],
    *,
    name: str,
    reference: str | None,
    reference_path: str | None,
    initial: str | None,
    initial_path: str | None,
    description: str,
    signature: str | None,
    atol: float | None,
    rtol: float | None,
    **lists: Sequence[str],
) -> Document:
    """Draft and check a task from an agent's CUDA reference, and return the tool's reply."""
    if not re.fullmatch(r"[A-Za-z][\w-]{0,63}", name, re.ASCII):
        raise Refusal(f"{name[:80]!r} cannot be a task's name. Use up to 64 letters, digits, _ and -.")
    if len(lists["cases"]) > _MOST_CASES:
        raise Refusal(f"There are {len(lists['cases'])} cases. Give at most {_MOST_CASES}.")
    answers = _code(workspace, "reference", reference, reference_path)
    if answers is None:
        raise Refusal(
            "create_task needs reference, a plain CUDA kernel that is surely right, or reference_path."
        )
    options = InitOptions(
        _code(workspace, "initial", initial, initial_path),
        answers,
        description=description,
        signature=signature,
        atol=atol,
        rtol=rtol,
        **lists,  # type: ignore[arg-type]
    )
    out = results.folder / AUTHORED_TASKS / name
    with results.locks.hold("authoring"):
        with results.read() as db:
            is_used = has_session_on(db, name)
        if name in taken or is_used or out.exists():
            raise Refusal(f"There is a task {name} already. Choose another name.")
        if len(authored_tasks(results.folder)) >= MOST_TASKS:
            raise Refusal(
                f"{MOST_TASKS} tasks have been created. The operator can remove some from {out.parent}."
            )
        made = make_task(out, options, lambda folder: _draft(options, folder), referee)
        with results.write() as db:
            remember_authored(db, made.task)
    task = made.task
    return truncate(
        {
            "status": "ok",
            "task": name,
            "folder": str(out),
            "checked": made.lock is not None,
            "buffers": {
                b.name: {"direction": b.direction, "shape": task.shapes[b.name]}
                for b in task.cases[0].buffers
            },
            "cases": [{"purpose": case.purpose, "scalars": case.scalars} for case in task.visible_cases],
            "domain": task.domain_fields,
            "assume": list(task.assume),
            "notes": [*made.notes, *(made.lock.calibration.warnings if made.lock else ())],
            "independent_reference": False,
            **timer_fields(referee.device),
            "next": "Tell the user that the reference is yours, and ask them to read it. Then call start_session.",
        }
    )


def _code(workspace: Workspace, role: str, text: str | None, path: str | None) -> SourceFile | None:
    if text is not None and path is not None:
        raise Refusal(f"Give either {role} or {role}_path.")
    text = text if path is None else workspace.read(path)
    return None if text is None else SourceFile(f"{role}.cu", text)


def _draft(options: InitOptions, folder: Path) -> Draft:
    draft = draft_kernel(options, None, folder)
    for name, buffer in draft.buffers.items():
        if buffer.values and buffer.values.lstrip().lower().startswith(("file", "sample")):
            raise Refusal(
                f"{name} cannot come from a file here. The user can give data with `kernel-mcp init`."
            )
    if max(case.nbytes for case in draft.save().cases) > _MOST_CASE_BYTES:
        raise Refusal("A case's buffers take over 1 GiB. Use smaller sizes.")
    for file in ("reference.cu", "initial.cu"):
        draft.put(file, f"{draft.get(file)}\n{MARK}\n")
        if language_of(clean_source(draft.get(file))) != "device":
            raise Refusal(
                f"{file} has host code. create_task takes only CUDA kernels with a `// @launch` line."
            )
    return draft
