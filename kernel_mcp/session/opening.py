"""Opens a new session: locks its task, and records all that it starts with."""

import logging
import re
import time
from pathlib import Path

from harness.common.command_lines import command_line
from harness.model.errors import HoldoutError, TaskError, UnsupportedError
from harness.model.locked_task import LockedTask
from harness.referee import Referee
from harness.sources import clean_source
from harness.task import load_task
from harness.task.store import load_locked_task
from kernel_mcp.evidence.authorship import reference_fields
from kernel_mcp.evidence.documents import Document
from kernel_mcp.evidence.provenance import provenance
from kernel_mcp.identity import Identity
from kernel_mcp.session.languages import Languages, has_host_code
from kernel_mcp.session.vendor_times import with_times_or_promise
from kernel_mcp.settings import Settings
from kernel_mcp.store import sessions
from kernel_mcp.store.database import ResultsStore, Transaction
from kernel_mcp.store.rows import Build
from kernel_mcp.store.sessions import last_session_number, ledger_account
from kernel_mcp.store.trials import current_trial

_log = logging.getLogger(__name__)


def lock_for_agent(results: ResultsStore, referee: Referee, folder: Path) -> LockedTask:
    """Lock a task, keeping from the agent any error that could describe a holdout."""
    is_loaded = False
    try:
        load_task(folder)
        is_loaded = True
        with results.explaining_failures():
            return with_times_or_promise(referee, referee.lock(folder, with_vendor=False))
    except TaskError as error:
        if is_loaded and not isinstance(error, HoldoutError):
            raise
        # The message may quote a holdout, so it goes to the operator's log alone.
        _log.error("%s", error)
        raise TaskError(
            f"The task {folder.name} cannot be used. {command_line('check', folder)} tells the operator why."
        ) from None


def open_session(
    results: ResultsStore,
    referee: Referee,
    settings: Settings,
    who: Identity,
    lock: LockedTask,
    folder: Path,
    facts: Document,
) -> str:
    """Record a new session with its budget and starting kernel, and return its id.

    `facts` go into config.json. Raises `UnsupportedError` if no language is left for its candidates.
    """
    task = load_locked_task(results.store, lock)
    languages = Languages.asked_for(task, settings.languages).narrowed(
        referee, is_confined=not settings.unconfined
    )
    if not languages.allowed:
        raise UnsupportedError(languages.why_none())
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
            "languages": list(settings.languages),
        },
        **languages.config_fields(),
        "unconfined": settings.unconfined and has_host_code(task, languages.allowed),
        "device_index": (int(ordinal[1]) if ordinal else 0) if lock.device.traits.is_hardware else None,
        "trust": settings.trust,
        "compiler_confinement": build.confinement
        if build and build.language == "device"
        else referee.toolchain.confinement,
        **facts,
        **provenance(),
    }
    with results.write() as db:
        number = _next_number(db, results.folder)
        session = f"run-{number:03d}"
        sessions.insert(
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
        ledger_account(db, session).open(settings.limits)
        if source and build:
            sessions.add_candidate(db, session, source, build, is_initial=True)
    return session


def _next_number(db: Transaction, results: Path) -> int:
    """Return the next run's number.

    It skips any folder that another database left here, so that evidence is never written over.
    """
    folders = (re.fullmatch(r"run-([0-9]{1,9})", path.name) for path in results.iterdir())
    return max([last_session_number(db), *(int(match[1]) for match in folders if match)]) + 1
