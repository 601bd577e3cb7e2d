"""Opens a new session: locks its task, and records all that it starts with."""

import logging
import re
import time
from pathlib import Path

from sqlite_utils import Database

from budgets.ledger import Account
from harness.compile import clean_source
from harness.errors import HoldoutError, TaskError
from harness.lock import Lock
from harness.referee import Referee, locked_task
from harness.task import load_task
from kernel_mcp.evidence import records
from kernel_mcp.evidence.authorship import reference_fields
from kernel_mcp.evidence.database import Results
from kernel_mcp.evidence.documents import Document
from kernel_mcp.evidence.provenance import provenance
from kernel_mcp.evidence.records import Build
from kernel_mcp.identity import Identity
from kernel_mcp.session.grants import current_trial
from kernel_mcp.settings import Settings

_log = logging.getLogger(__name__)


def lock_for_agent(results: Results, referee: Referee, folder: Path) -> Lock:
    is_loaded = False
    try:
        load_task(folder)
        is_loaded = True
        with results.explaining_failures():
            return referee.lock(folder)
    except TaskError as error:
        if is_loaded and not isinstance(error, HoldoutError):
            raise
        # The message may quote a holdout, so it goes to the operator's log alone.
        _log.error("%s", error)
        raise TaskError(
            f"The task {folder.name} cannot be used. `kernel-mcp check {folder}` tells the operator why."
        ) from None


def open_session(
    results: Results,
    referee: Referee,
    settings: Settings,
    who: Identity,
    lock: Lock,
    folder: Path,
    facts: Document,
) -> str:
    """`facts` go into config.json."""
    task = locked_task(results.store, lock)
    source = clean_source(task.initial_source) if task.initial_source else None
    build = Build.of(referee.compile(task, source)) if source else None
    ordinal = re.match(r"cuda:(\d+)", settings.device)
    config = {
        "settings": {
            "task": str(folder),
            "results": str(results.folder),
            "device": settings.device,
            "agent": who.agent,
            "artifacts": settings.artifacts and str(settings.artifacts),
            "limits": dict(settings.limits),
            "ray": settings.ray,
        },
        "device_index": None if lock.device.kind == "sim" else int(ordinal[1]) if ordinal else 0,
        "trust": settings.trust,
        "compiler_confinement": build.confinement if build else referee.toolchain.confinement,
        **facts,
        **provenance(),
    }
    with results.write() as db:
        number = _next_number(db, results.folder)
        session = f"run-{number:03d}"
        records.insert(
            db,
            "sessions",
            id=session,
            number=number,
            agent=who.agent,
            task=task.name,
            trial=who.trial or current_trial(db, who.agent, task.name),
            state="open",
            started_at=time.time(),
            failed_audits=0,
            lock=lock,
            config={"reference": reference_fields(db, task)} | config,
        )
        Account(db.conn, session).open(settings.limits)
        if source and build:
            records.add_candidate(db, session, source, build, is_initial=True)
    return session


def _next_number(db: Database, results: Path) -> int:
    """Past any folder that another database left here, too: evidence is never written over."""
    folders = (re.fullmatch(r"run-([0-9]{1,9})", path.name) for path in results.iterdir())
    recorded = db.execute("select coalesce(max(number), 0) from sessions").fetchone()[0]
    return int(max(recorded, *(int(match[1]) for match in folders if match), 0)) + 1
