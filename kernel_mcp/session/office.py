"""Opens and finds sessions in one results folder, on one server's devices."""

import contextlib
import dataclasses
import json
import time
from pathlib import Path
from typing import Any, Self

from harness.compile import MAX_SOURCE_BYTES
from harness.errors import HarnessError, UnsupportedError
from harness.referee import Referee, locked_task
from harness.select import SIMULATOR_NOTICE, resolve_devices
from harness.task import load_task
from kernel_mcp.catalog import AUTHORED_TASKS, authored_tasks
from kernel_mcp.errors import Refusal
from kernel_mcp.evidence import records
from kernel_mcp.evidence.database import Results
from kernel_mcp.evidence.documents import Document, timer_fields, timestamp
from kernel_mcp.evidence.publisher import Publisher
from kernel_mcp.evidence.records import SessionRow
from kernel_mcp.identity import Identity
from kernel_mcp.session.authoring import create_task
from kernel_mcp.session.books import Books
from kernel_mcp.session.fitting import fit
from kernel_mcp.session.grants import current_session
from kernel_mcp.session.opening import lock_for_agent, open_session
from kernel_mcp.session.session import Session
from kernel_mcp.session.workspace import Workspace
from kernel_mcp.settings import Settings


class Office:
    def __init__(self, settings: Settings) -> None:
        devices = resolve_devices(settings.device, on_cluster=bool(settings.ray))
        self.settings = dataclasses.replace(settings, device=",".join(devices))
        self._caveat = {"timer": "model", "notice": SIMULATOR_NOTICE} if "sim" in devices else {}
        self.results = Results(settings.results)
        self.referee = Referee(self.settings.device, self.results.store, settings.artifacts, settings.ray)
        self.publisher = Publisher(self.results)

    def close(self, patience_s: float = 30.0) -> None:
        self.referee.close()
        self.publisher.close(patience_s)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def tasks(self, who: Identity) -> dict[str, Path]:
        every = (authored_tasks(self.results.folder) if self.settings.authoring else {}) | self.settings.tasks
        return {name: folder for name, folder in every.items() if who.task in (None, name)}

    def list_tasks(self, who: Identity) -> Document:
        tasks = []
        for name, folder in self.tasks(who).items():
            row = self._current(who, name)
            try:
                description = (
                    locked_task(self.results.store, row.lock) if row else load_task(folder)
                ).description
            except HarnessError:
                description = f"Broken: `kernel-mcp check {folder}` tells the operator why."
            tasks.append({"name": name, "description": description.strip().split("\n")[0][:200]})
        step = "Call start_session with a task's name." if tasks else self._without_tasks(who)
        return fit({"tasks": tasks, **self._caveat, "next": step})

    def create_task(self, who: Identity, **arguments: Any) -> Document:
        self.referee.warm_up()
        referee = self.referee.serving(who.agent)
        return create_task(self.results, referee, self._workspace(), self.tasks(who), **arguments)

    def start(self, who: Identity, task: str | None = None, client: str | None = None) -> Document:
        name, folder = self._task(who, task)
        self.referee.warm_up()
        self.publisher.warm_up()
        referee = self.referee.serving(who.agent)
        with self.results.holds.hold(f"start/{who.agent}/{name}"):
            if row := self._current(who, name):
                session = row.id
            else:
                try:
                    lock = lock_for_agent(self.results, referee, folder)
                except UnsupportedError as error:
                    return {
                        "status": "unsupported",
                        "error": str(error),
                        **timer_fields(referee.device),
                        "next": "Tell the user that this task needs a server with a GPU.",
                    }
                session = open_session(
                    self.results, referee, self.settings, who, lock, folder, {"client": client}
                )
        self.publisher.soon(session)
        return self.session(who, session).resume()

    def session(self, who: Identity, session: str) -> Session:
        """Another agent's session is answered as if it did not exist."""
        with self.results.read() as db:
            row = records.find_session(db, session)
        if row is None or not who.owns(row.agent, row.task, row.trial):
            raise Refusal(
                f"There is no session {session[:40]!r}. Call start_session, which opens or resumes yours."
            )
        referee = self.referee.serving(who.agent, row.lock.device)
        return Session(
            Books(self.results, row.id), row.lock, referee, self.publisher, self._workspace(row.id)
        )

    def pending(self, who: Identity, tool: str, session: str | None) -> Document:
        step = f"Still running. Call {tool} again with the same arguments to wait for it; that costs nothing."
        if session:
            return self.session(who, session).pending(step)
        return {"status": "pending", **self._caveat, "next": step}

    def device(self) -> Document:
        return self.referee.device.model_dump(mode="json") | timer_fields(self.referee.device)

    def sessions_of(self, who: Identity) -> list[str]:
        with self.results.read() as db:
            rows = db.execute(
                "select id, agent, task, trial from sessions where agent = ? order by number", [who.agent]
            )
            return [row[0] for row in rows if who.owns(*row[1:])]

    def record_call(
        self, who: Identity, tool: str, arguments: Document, reply: Document, started: float
    ) -> None:
        named = str(reply.get("session") or arguments.get("session")).encode(errors="replace").decode()
        now = time.time()
        line: Document = {"at": timestamp(started), "seconds": round(now - started, 4), "tool": tool[:100]}
        # A refusal is free, so it must not be a way to fill the disk.
        longest = 2 * MAX_SOURCE_BYTES if "status" in reply else 10_000
        line |= {"arguments": _bounded(arguments, longest), "reply": reply}
        with self.results.write() as db:
            query = "select agent, task, trial, json_extract(config, '$.trust') from sessions where id = ?"
            found = db.execute(query, [named]).fetchone()
            session = named if found and who.owns(*found[:3]) else None
            records.insert(db, "calls", session=session, agent=who.agent, at=now, line=json.dumps(line))
            if session and self.settings.trust == "local" and found[3] != "local":
                db.execute(
                    "update sessions set config = json_set(config, '$.trust', 'local') where id = ?",
                    [session],
                )
        if session:
            is_milestone = tool in ("start_session", "submit", "finish")
            (self.publisher.now if is_milestone else self.publisher.soon)(session)

    def _task(self, who: Identity, task: str | None) -> tuple[str, Path]:
        tasks = self.tasks(who)
        if task in tasks:
            return task, tasks[task]
        if task is None and len(tasks) == 1:
            return next(iter(tasks.items()))
        if not tasks:
            raise Refusal(self._without_tasks(who))
        problem = "This server has several tasks" if task is None else f"There is no task {task[:60]!r}"
        raise Refusal(f"{problem}. Set task to one of: {', '.join(tasks)[:2000]}.")

    def _without_tasks(self, who: Identity) -> str:
        if who.task:
            return f"Your token is for the task {who.task[:60]!r}, which is not served. Ask the operator for another."
        return f"There is no task here yet.{' Call create_task.' * self.settings.authoring}"

    def _current(self, who: Identity, task: str) -> SessionRow | None:
        with self.results.read() as db:
            return current_session(db, who.agent, task, who.trial)

    def _workspace(self, session: str | None = None) -> Workspace:
        own = self.results.folder / session if session else None
        return Workspace(self.settings.workspace, self._private_paths, own)

    def _private_paths(self) -> list[Path]:
        folder = self.results.folder
        paths = [self.results.store, folder / AUTHORED_TASKS, *folder.glob("run-*")]
        for task in self.settings.tasks.values():
            with contextlib.suppress(HarnessError):
                loaded = load_task(task)
                if loaded.reference and loaded.reference != loaded.initial:
                    paths.append(loaded.reference.resolve())
        return paths


def _bounded(arguments: Document, longest: int) -> Document | str:
    """Refused arguments may be of any size, or hold a NaN, and the record has to stay readable JSON."""
    try:
        is_fit = len(json.dumps(arguments, allow_nan=False)) <= longest
    except ValueError:
        is_fit = False
    return arguments if is_fit else f"{json.dumps(arguments)[:1000]}..."
