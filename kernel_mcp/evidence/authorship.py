"""Whether a task's reference is an agent's own work. Once it is, it stays so."""

import hashlib
from typing import Any

from sqlite_utils import Database

from harness.compile.lexer import scan
from harness.task import Task

MARK = "// An agent wrote this reference, through create_task. It is not independent."
"""It travels with the file, to other tasks and other results folders."""


def remember_authored(db: Database, task: Task) -> None:
    """For a copy from which the mark has been taken."""
    db.execute("insert or ignore into authored values (?)", [_code_hash(task.reference_source or "")])


def reference_fields(db: Database, task: Task) -> dict[str, Any]:
    source = task.reference_source
    is_agents = source is not None and (
        MARK in source
        or db.execute("select 1 from authored where code_hash = ?", [_code_hash(source)]).fetchone()
        is not None
    )
    kind = "cuda" if source is not None else "python" if task.reference else "saved outputs"
    return {"kind": kind, "author": "agent" if is_agents else "operator", "independent": not is_agents}


def _code_hash(source: str) -> str:
    return hashlib.sha256("".join(scan(source).code.replace("\\\n", "").split()).encode()).hexdigest()
