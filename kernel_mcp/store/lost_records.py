"""Notices a database that has lost what the run folders show. Going on would give spent budgets back."""

import json
import re
from pathlib import Path

from sqlite_utils import Database

from harness.model.errors import MachineError
from kernel_mcp.settings import DATABASE_NAME
from kernel_mcp.store.rows import SOURCE_SUFFIXES

_SUBMITTED = "select id, (select count(*) from submissions where session = id) from sessions"


def require_database(folder: Path) -> None:
    """Refuse a results folder that has runs, but whose database is missing or empty. Nothing is written."""
    file = folder / DATABASE_NAME
    if not (file.is_file() and file.stat().st_size) and (runs := _runs(folder)):
        raise _lost(folder, f"is {'empty' if file.exists() else 'missing'}, but {runs[-1]} is beside it")


def require_whole_record(db: Database, folder: Path) -> None:
    """Refuse a database that is older than the run folders, as one from a backup or without its log may be.

    Call it in a write transaction. A folder is written only after its record, so it is then never ahead.
    """
    submitted = dict(db.execute(_SUBMITTED).fetchall())
    # Only the last counts: earlier releases went on after a loss, and those folders must still open.
    if (runs := _runs(folder)) and runs[-1] not in submitted:
        raise _lost(folder, f"has no record of {runs[-1]}")
    for run, count in submitted.items():
        sources = (folder / run / f"candidate-{count + 1}{suffix}" for suffix in SOURCE_SUFFIXES)
        if any(map(Path.exists, sources)) and _attempts(folder / run) > count:
            raise _lost(folder, f"has no record of submission {count + 1} of {run}")


def _attempts(run: Path) -> int:
    try:
        return int(json.loads((run / "summary.json").read_bytes())["attempt_count"])
    except (OSError, ValueError, LookupError, TypeError):  # That is for `verify` to report.
        return 0


def _runs(folder: Path) -> list[str]:
    names = (file.parent.name for file in folder.glob("run-*/summary.json"))
    return sorted(
        (name for name in names if re.fullmatch(r"run-[0-9]+", name)), key=lambda name: int(name[4:])
    )


def _lost(folder: Path, problem: str) -> MachineError:
    return MachineError(
        f"The database {folder / DATABASE_NAME} {problem}, so what was spent is unknown. Restore it from a copy, "
        "with its -wal file if it has one. To start afresh instead, the operator can choose another --results "
        "folder, or move away what the database lacks. The runs' own files, such as best.cu, are unharmed."
    )
