"""Opens and finds sessions in one results folder, on one device."""

import json
import logging
import re
import time
from typing import Self

from sqlite_utils import Database

from budgets.ledger import Account
from harness.compile import MAX_SOURCE_BYTES, clean_source
from harness.errors import HarnessError, HoldoutError, TaskError, UnsupportedError
from harness.lock import Lock
from harness.referee import Referee, locked_task
from harness.select import SIMULATOR_NOTICE, resolve_device
from harness.task import load_task
from kernel_mcp.errors import Refusal
from kernel_mcp.evidence import records
from kernel_mcp.evidence.database import Results
from kernel_mcp.evidence.documents import Document, timer_fields, timestamp
from kernel_mcp.evidence.provenance import provenance
from kernel_mcp.evidence.publisher import Publisher
from kernel_mcp.evidence.records import Build, SessionRow
from kernel_mcp.session.books import Books
from kernel_mcp.session.fitting import fit
from kernel_mcp.session.grants import current_session, current_trial
from kernel_mcp.session.session import Session
from kernel_mcp.settings import Settings

_log = logging.getLogger(__name__)


class Office:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._device = resolve_device(settings.device)
        self._caveat = {"timer": "model", "notice": SIMULATOR_NOTICE} if self._device == "sim" else {}
        self.results = Results(settings.results)
        self.referee = Referee(self._device, self.results.store, settings.artifacts)
        self.publisher = Publisher(self.results)

    def close(self, patience_s: float = 30.0) -> None:
        self.referee.close()
        self.publisher.close(patience_s)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def list_tasks(self, agent: str) -> Document:
        tasks = []
        for name, folder in self.settings.tasks.items():
            row = self._current(agent, name)
            try:
                description = (
                    locked_task(self.results.store, row.lock) if row else load_task(folder)
                ).description
            except HarnessError:
                description = f"Broken: `kernel-mcp check {folder}` tells the operator why."
            tasks.append({"name": name, "description": description.strip().split("\n")[0][:200]})
        return fit({"tasks": tasks, **self._caveat, "next": "Call start_session with a task's name."})

    def start(self, agent: str, task: str | None = None, client: str | None = None) -> Document:
        name = self._task_name(task)
        self.referee.warm_up()
        self.publisher.warm_up()
        with self.results.holds.hold(f"start/{agent}/{name}"):
            row = self._current(agent, name)
            try:
                session = row.id if row else self._open(agent, name, client)
            except UnsupportedError as error:
                return {
                    "status": "unsupported",
                    "error": str(error),
                    **timer_fields(self.referee.device),
                    "next": "Tell the user that this task needs a server with a GPU.",
                }
        self.publisher.soon(session)
        return self.session(agent, session).resume()

    def session(self, agent: str, session: str) -> Session:
        """Another agent's session is answered as if it did not exist."""
        with self.results.read() as db:
            row = records.find_session(db, session)
        if row is None or row.agent != agent:
            raise Refusal(
                f"There is no session {session[:40]!r}. Call start_session, which opens or resumes yours."
            )
        return Session(Books(self.results, row.id), row.lock, self.referee, self.publisher)

    def pending(self, agent: str, tool: str, session: str | None) -> Document:
        step = f"Still running. Call {tool} again with the same arguments to wait for it; that costs nothing."
        if session:
            return self.session(agent, session).pending(step)
        return {"status": "pending", **self._caveat, "next": step}

    def device(self) -> Document:
        return self.referee.device.model_dump(mode="json") | timer_fields(self.referee.device)

    def sessions_of(self, agent: str) -> list[str]:
        with self.results.read() as db:
            return [
                row[0]
                for row in db.execute("select id from sessions where agent = ? order by number", [agent])
            ]

    def record_call(
        self, agent: str, tool: str, arguments: Document, reply: Document, started: float
    ) -> None:
        named = reply.get("session") or arguments.get("session")
        now = time.time()
        line: Document = {"at": timestamp(started), "seconds": round(now - started, 4), "tool": tool[:100]}
        # A refusal is free, so it must not be a way to fill the disk.
        longest = 2 * MAX_SOURCE_BYTES if "status" in reply else 10_000
        line |= {"arguments": _bounded(arguments, longest), "reply": reply}
        with self.results.write() as db:
            owned = db.execute(
                "select id from sessions where id = ? and agent = ?", [str(named), agent]
            ).fetchone()
            session = owned[0] if owned else None
            records.insert(db, "calls", session=session, agent=agent, at=now, line=json.dumps(line))
        if session:
            is_milestone = tool in ("start_session", "submit", "finish")
            (self.publisher.now if is_milestone else self.publisher.soon)(session)

    def _task_name(self, task: str | None) -> str:
        names = list(self.settings.tasks)
        if task in names:
            return task
        if task is None and len(names) == 1:
            return names[0]
        problem = "This server has several tasks" if task is None else f"There is no task {task[:60]!r}"
        raise Refusal(f"{problem}. Set task to one of: {', '.join(names)[:2000]}.")

    def _current(self, agent: str, task: str) -> SessionRow | None:
        with self.results.read() as db:
            return current_session(db, agent, task)

    def _open(self, agent: str, name: str, client: str | None) -> str:
        lock = self._lock(name)
        task = locked_task(self.results.store, lock)
        source = clean_source(task.initial_source)
        build = Build.of(self.referee.compile(task, source))
        config = {
            "settings": {
                "task": str(self.settings.tasks[name]),
                "results": str(self.results.folder),
                "device": self._device,
                "agent": agent,
                "artifacts": self.settings.artifacts and str(self.settings.artifacts),
                "limits": dict(self.settings.limits),
            },
            "device_index": None if self._device == "sim" else int(self._device.removeprefix("cuda:")),
            "client": client,
            "trust": "local",
            "compiler_confinement": build.confinement,
            **provenance(),
        }
        with self.results.write() as db:
            number = self._next_number(db)
            session = f"run-{number:03d}"
            identity = {"id": session, "number": number, "agent": agent, "task": name}
            records.insert(
                db,
                "sessions",
                **identity,
                trial=current_trial(db, agent, name),
                state="open",
                started_at=time.time(),
                failed_audits=0,
                lock=lock,
                config=config,
            )
            Account(db.conn, session).open(self.settings.limits)
            records.add_candidate(db, session, source, build)
        return session

    def _lock(self, name: str) -> Lock:
        folder = self.settings.tasks[name]
        is_loaded = False
        try:
            load_task(folder)
            is_loaded = True
            with self.results.explaining_failures():
                return self.referee.lock(folder)
        except TaskError as error:
            if is_loaded and not isinstance(error, HoldoutError):
                raise
            # The message may quote a holdout, so it goes to the operator's log alone.
            _log.error("%s", error)
            raise Refusal(
                f"The task {name} cannot be used. `kernel-mcp check {folder}` tells the operator why."
            ) from None

    def _next_number(self, db: Database) -> int:
        """Past any folder that another database left here, too: evidence is never written over."""
        folders = (re.fullmatch(r"run-([0-9]{1,9})", path.name) for path in self.results.folder.iterdir())
        recorded = db.execute("select coalesce(max(number), 0) from sessions").fetchone()[0]
        return int(max(recorded, *(int(match[1]) for match in folders if match), 0)) + 1


def _bounded(arguments: Document, longest: int) -> Document | str:
    """Refused arguments may be of any size, or hold a NaN, and the record has to stay readable JSON."""
    try:
        is_fit = len(json.dumps(arguments, allow_nan=False)) <= longest
    except ValueError:
        is_fit = False
    return arguments if is_fit else f"{json.dumps(arguments)[:1000]}..."
