"""Plays an arena's remaining matches, several at a time, against a server of its own on loopback."""

import asyncio
import dataclasses
import filecmp
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from harness.model.errors import TaskError
from harness.model.locked_task import LockedTask
from harness.task.store import load_locked_task
from kernel_mcp.arena.match import Match
from kernel_mcp.arena.plan import PLACEHOLDER, ArenaPlan
from kernel_mcp.arena.state import SCORED, ArenaState, MatchOutcome, matches_of
from kernel_mcp.errors import Refusal
from kernel_mcp.identity import Identity
from kernel_mcp.server.http import serving
from kernel_mcp.server.listening import Listener, interruption
from kernel_mcp.session.languages import Languages
from kernel_mcp.session.manager import SessionManager

_LOCKED_AT_ONCE = 4


@dataclass
class Progress:
    """How many matches there are, how many are done, and which are running now."""

    total: int
    done: int
    running: dict[Identity, Match] = field(default_factory=dict)


def require_programs(plan: ArenaPlan) -> None:
    """Raise `Refusal` if an agent's program is not installed."""
    for agent in plan.agents.values():
        program = agent.command[0]
        path = str(plan.file.parent / program) if "/" in program else program
        if not PLACEHOLDER.search(program) and not shutil.which(path, path=agent.environment.get("PATH")):
            raise Refusal(
                f"The agent {agent.name} needs {path}, which is not there. Install it, or correct the command."
            )


def prepare(plan: ArenaPlan, manager: SessionManager, say: Callable[[str], None]) -> ArenaPlan:
    """Lock every task before any agent's clock runs, and record the arena's terms.

    From here on the session manager serves only the locked copies. Return the plan without any task of a suite
    that was refused.
    """
    arena, store = ArenaState(manager.results), manager.results.store
    arena.require_same_terms(plan)
    earlier = arena.terms().get("tasks", {})
    manager.referee.warm_up()
    for language in plan.languages:
        if reason := manager.lacking(language):
            raise Refusal(f"The arena's `languages` has {language}, which cannot be judged here. {reason}")
    folders = [store / earlier[name] if name in earlier else folder for name, folder in plan.tasks.items()]
    for (name, source), folder in zip(plan.tasks.items(), folders, strict=True):
        if folder != source and _differs(source, folder):
            say(f"{source} differs from the task {name} as this arena locked it. The locked one is played.")
    say(f"Locking {len(folders)} task{'s' * (len(folders) > 1)} on {manager.referee.device.name}.")

    def lock_or_leave_out(name: str, folder: Path) -> LockedTask | None:
        try:
            return manager.referee.lock(folder)
        except TaskError as error:
            if name not in plan.from_suites or name in earlier:
                raise
            say(f"{name} is left out. {error}")
            return None

    with ThreadPoolExecutor(_LOCKED_AT_ONCE) as threads:
        tried = zip(plan.tasks, threads.map(lock_or_leave_out, plan.tasks, folders), strict=True)
        locks = {name: lock for name, lock in tried if lock}
    if not locks:
        raise Refusal("None of the arena's tasks can be locked, for the reasons above.")
    refused = [name for name in plan.tasks if name not in locks]
    plan = dataclasses.replace(plan, tasks={name: plan.tasks[name] for name in locks})
    for name, lock in locks.items():
        if not (languages := Languages.asked_for(load_locked_task(store, lock), plan.languages)).allowed:
            raise Refusal(f"The task {name} cannot be played. {languages.why_none()}")
    arena.require_same_device(manager.referee.device)
    arena.enter(plan, {name: str(lock.task_folder) for name, lock in locks.items()}, refused)
    manager.settings = dataclasses.replace(
        manager.settings, tasks={name: store / lock.task_folder for name, lock in locks.items()}
    )
    return plan


def _differs(source: Path, locked: Path) -> bool:
    """Return whether a task's code or task.toml differs from the locked copy. Data would take minutes."""
    names = [path.name for path in locked.glob("*") if path.suffix in (".toml", ".cu", ".py")]
    return any(filecmp.cmpfiles(source, locked, names, shallow=False)[1:])


def remaining(plan: ArenaPlan, manager: SessionManager, retry: bool) -> list[Identity]:
    """Return the matches that have no scored outcome yet.

    With `retry`, also return those that failed before opening a session, as happens with a bad API key.
    """
    known = ArenaState(manager.results).outcomes()
    return [
        who
        for who in matches_of(plan)
        if known[who]["outcome"] not in SCORED or (retry and not known[who]["run_id"])
    ]


async def play(
    plan: ArenaPlan,
    manager: SessionManager,
    matches: list[Identity],
    progress: Progress,
    tell: Callable[[Match, MatchOutcome, str], None],
) -> bool:
    """Play the matches, calling `tell` as each one ends. Return False if it was interrupted."""
    listener, waiting, interrupted = Listener(), iter(matches), interruption()
    with listener.bind() as listening:
        async with serving(manager, listener, listening) as gateway:

            async def play_in_turn() -> None:
                for who in waiting:
                    progress.running[who] = match = Match(
                        plan, manager, gateway, listener.url(listening), who
                    )
                    outcome, detail = await match.play()
                    del progress.running[who]
                    progress.done += 1
                    tell(match, outcome, detail)

            players = [asyncio.create_task(play_in_turn()) for _ in range(plan.parallel)]
            ended = asyncio.create_task(asyncio.wait(players, return_when=asyncio.FIRST_EXCEPTION))
            stop = asyncio.create_task(interrupted.wait())
            await asyncio.wait([ended, stop], return_when=asyncio.FIRST_COMPLETED)
            for task in (*players, stop):
                task.cancel()
            for result in await asyncio.gather(*players, return_exceptions=True):
                if isinstance(result, Exception):
                    raise result
    return not interrupted.is_set()
