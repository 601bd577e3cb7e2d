"""Opens and finds sessions in one results folder, on one server's devices."""

import dataclasses
import logging
import threading
from pathlib import Path
from typing import Any, Self

from harness.common.command_lines import command_line
from harness.common.text import did_you_mean
from harness.machine import resolve_devices
from harness.model.artifact import Language
from harness.model.device import SIMULATOR_NOTICE
from harness.model.errors import HarnessError, UnsupportedError
from harness.referee import Referee
from harness.task import load_task
from harness.task.store import load_locked_task
from kernel_mcp.catalog import AUTHORED_TASKS, authored_tasks
from kernel_mcp.errors import Refusal
from kernel_mcp.evidence.documents import Document, timer_fields
from kernel_mcp.identity import Identity
from kernel_mcp.report.publisher import Publisher
from kernel_mcp.session.account import SessionAccount
from kernel_mcp.session.authoring import create_task
from kernel_mcp.session.call_log import log_call
from kernel_mcp.session.languages import Languages, has_host_code, what_is_missing
from kernel_mcp.session.opening import lock_for_agent, open_session
from kernel_mcp.session.replies.next_steps import AFTER_CLOSE, AFTER_READING
from kernel_mcp.session.replies.paging import page
from kernel_mcp.session.replies.truncation import source_from, truncate
from kernel_mcp.session.session import Session
from kernel_mcp.session.task_secrets import is_task_python, why_secret
from kernel_mcp.session.vendor_times import is_pending, keep_promise
from kernel_mcp.session.workspace import Workspace
from kernel_mcp.settings import Settings
from kernel_mcp.store import sessions
from kernel_mcp.store.database import ResultsStore
from kernel_mcp.store.hosts import network_caveat
from kernel_mcp.store.rows import SessionRow
from kernel_mcp.store.run_record import RunRecord
from kernel_mcp.store.trials import current_session

_log = logging.getLogger(__name__)
_LAST_REPORT_S = 15.0
"""How long a reply waits for a closed run's report. With a call's own 40 s, that is under a client's 60."""


class SessionManager:
    """Owns a server's results store, referee and publisher, and hands out its sessions."""

    def __init__(self, settings: Settings, *, is_shared: bool = False) -> None:
        """A server that `is_shared` outlives its agents. Any other may be killed as soon as its agent is done."""
        self._is_shared = is_shared
        devices = resolve_devices(settings.device, on_cluster=bool(settings.ray))
        self.settings = dataclasses.replace(settings, device=",".join(devices))
        self._caveat = {"timer": "model", "notice": SIMULATOR_NOTICE} if "sim" in devices else {}
        self.results = ResultsStore(settings.results)
        self.results.require_whole()
        if caveat := network_caveat(self.results.folder):
            _log.warning("%s", caveat)
        self.referee = Referee(
            self.settings.device,
            self.results.store,
            settings.artifacts,
            settings.ray,
            unconfined=settings.unconfined,
            builders=settings.builders,
        )
        self.publisher = Publisher(self.results, is_shared=is_shared)
        self._timing_vendor: set[str] = set()

    def close(self, patience_s: float = 30.0) -> None:
        self.referee.close()
        self.publisher.close(patience_s)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def tasks(self, who: Identity) -> dict[str, Path]:
        """Return the folders of the tasks that this caller may use, by name."""
        every = (authored_tasks(self.results.folder) if self.settings.authoring else {}) | self.settings.tasks
        return {name: folder for name, folder in every.items() if who.task in (None, name)}

    def list_tasks(self, who: Identity, start: int = 1) -> Document:
        def describe(name: str) -> Document:
            row = self._current(who, name)
            try:
                task = load_locked_task(self.results.store, row.lock) if row else load_task(tasks[name])
                description = task.description.strip().split("\n")[0][:200]
            except HarnessError:
                description = f"Broken: {command_line('check', tasks[name])} tells the operator why."
            return {"name": name, "description": description}

        tasks = self.tasks(who)
        step = "Call start_session with a task's name." if tasks else self._without_tasks(who)
        return truncate(
            {**page("tasks", list(tasks), describe, "list_tasks", start), **self._caveat, "next": step}
        )

    def page_of(self, uri: str, text: str, line: int, column: int) -> Document:
        """Return the reply of `read`: as much of a resource's text as fits, from this line and column on."""
        reply = {"uri": uri, **source_from(text, line, column, "text"), **self._caveat, "next": AFTER_READING}
        return truncate(reply, "text", "read with this uri")

    def create_task(self, who: Identity, **arguments: Any) -> Document:
        self.referee.warm_up()
        referee = self.referee.serving(who.agent)
        return create_task(self.results, referee, self._workspace(), self.tasks(who), **arguments)

    def start(self, who: Identity, task: str | None = None, client: str | None = None) -> Document:
        """Open the caller's session on a task, or resume it, and return the brief."""
        name, folder = self._task(who, task)
        self.referee.warm_up()
        self.publisher.warm_up()
        referee = self.referee.serving(who.agent)
        with self.results.locks.hold(f"start/{who.agent}/{name}"):
            if row := self._current(who, name):
                session = row.id
            else:
                try:
                    lock = lock_for_agent(self.results, referee, folder)
                    session = open_session(
                        self.results, referee, self.settings, who, lock, folder, {"client": client}
                    )
                except UnsupportedError as error:
                    return {
                        "status": "unsupported",
                        "error": str(error),
                        **timer_fields(referee.device),
                        "next": "Tell the user that this server cannot judge this task, and what it needs.",
                    }
        self.publisher.now(session)
        opened = self.session(who, session)
        if is_pending(opened.lock) and session not in self._timing_vendor:
            self._timing_vendor.add(session)
            threading.Thread(target=self._time_vendor, args=[referee, opened], daemon=True).start()
        return opened.resume()

    def session(self, who: Identity, session: str) -> Session:
        """Return one of the caller's sessions. Another agent's is refused as if it did not exist."""
        with self.results.read() as db:
            row = sessions.find_session(db, session)
        if row is None or not who.owns(row.agent, row.task, row.trial):
            raise Refusal(
                f"There is no session {session[:40]!r}. Call start_session, which opens or resumes yours."
            )
        referee = self.referee.serving(who.agent, row.lock.device)
        self._note_if_unconfined(row)
        account, workspace = SessionAccount(self.results, row.id), self._workspace(row.id)
        return Session(account, row.lock, referee, self.publisher, workspace, Languages.of(row))

    def pending(self, who: Identity, tool: str, session: str | None, delay: str = "") -> Document:
        """Return the reply for a call that is still running. `delay` says what holds it up, if that is known."""
        step = f"Still running.{delay} Call {tool} again with the same arguments to wait for it; that costs nothing."
        if session:
            return self.session(who, session).pending(step)
        return {"status": "pending", **self._caveat, "next": step}

    def device(self) -> Document:
        return self.referee.device.model_dump(mode="json") | timer_fields(self.referee.device)

    def lacking(self, language: Language) -> str | None:
        """Return why this server's machine, or a node of its cluster, cannot judge a language."""
        return what_is_missing(self.referee, language, is_confined=not self.settings.unconfined)

    def sessions_of(self, who: Identity) -> dict[str, str | None]:
        """Return the caller's sessions, each with the name of its best kernel's file."""
        with self.results.read() as db:
            return {
                row.id: RunRecord.read(db, row.id, only_best=True).best_file
                for row in sessions.list_sessions(db, who.agent)
                if who.owns(row.agent, row.task, row.trial)
            }

    def record_call(
        self, who: Identity, tool: str, arguments: Document, reply: Document, started: float
    ) -> None:
        """Log a call, and have the run's files brought up to date.

        Once the run is closed, the client may end its server on any reply, so they cannot wait.
        """
        session = log_call(self.results, who, tool, arguments, reply, started, self.settings.trust)
        if session is None:
            return
        if session.state == "closed" and not self._is_shared:
            self.publisher.now(session.id)
            self.publisher.wait_for(session.id, _LAST_REPORT_S)
        elif reply.get("next", "").startswith(AFTER_CLOSE):
            self.publisher.now(session.id)
        else:
            self.publisher.soon(session.id)

    def _time_vendor(self, referee: Referee, session: Session) -> None:
        keep_promise(self.results, referee, session.id, session.lock)
        self._timing_vendor.discard(session.id)
        self.publisher.soon(session.id)

    def _note_if_unconfined(self, row: SessionRow) -> None:
        """Mark a session for good before this server runs its host code with no jail, whoever opened it."""
        is_news = self.settings.unconfined and not row.is_unconfined and row.state != "closed"
        if is_news and has_host_code(load_locked_task(self.results.store, row.lock), row.languages):
            with self.results.write() as db:
                sessions.mark_unconfined(db, row.id)

    def _task(self, who: Identity, task: str | None) -> tuple[str, Path]:
        tasks = self.tasks(who)
        if task in tasks:
            return task, tasks[task]
        if task is None and len(tasks) == 1:
            return next(iter(tasks.items()))
        if not tasks:
            raise Refusal(self._without_tasks(who))
        problem = "This server has several tasks" if task is None else f"There is no task {task[:60]!r}"
        if len(names := ", ".join(tasks)) > 2000:
            raise Refusal(f"{problem}.{did_you_mean(task or '', tasks)} Set task to a name from list_tasks.")
        raise Refusal(f"{problem}. Set task to one of: {names}.")

    def _without_tasks(self, who: Identity) -> str:
        if who.task:
            return f"Your token is for the task {who.task[:60]!r}, which is not served. Ask the operator for another."
        return f"There is no task here yet.{' Call create_task.' * self.settings.authoring}"

    def _current(self, who: Identity, task: str) -> SessionRow | None:
        with self.results.read() as db:
            return current_session(db, who.agent, task, who.trial)

    def _workspace(self, session: str | None = None) -> Workspace:
        own = self.results.folder / session if session else None
        return Workspace(
            self.settings.workspace, self._private_paths, own, self._why_secret, self._is_task_python
        )

    def _private_paths(self) -> list[Path]:
        folder = self.results.folder
        return [self.results.store, folder / AUTHORED_TASKS, *folder.glob("run-*")]

    def _why_secret(self, path: Path) -> str | None:
        return why_secret(path, self.settings.tasks.values(), self.results.store)

    def _is_task_python(self, text: str) -> bool:
        return is_task_python(text, self.settings.tasks.values())
