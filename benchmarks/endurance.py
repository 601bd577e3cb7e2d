"""Whether the real server survives `kill -9` at any moment (kills), and many calls (leaks)."""

import contextlib
import functools
import itertools
import json
import random
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import anyio
import psutil
import pynvml
from mcp import MCPError

from benchmarks.affine import TASK, add_host_code_option, kernel
from benchmarks.common import WITHOUT_NSIGHT, arguments, print_table, server_process
from budgets.named_locks import NamedLocks
from kernel_mcp.errors import Refusal
from kernel_mcp.evidence.folder import RunFolder
from kernel_mcp.server.client import Agent, connect
from kernel_mcp.session.grants import open_next_trial
from kernel_mcp.store.database import ResultsStore
from kernel_mcp.store.run_record import RunRecord
from kernel_mcp.store.sessions import find_session

RUN = "run-001"
KILLS, CALLS, WARM_UP_CALLS = 100, 1000, 400
# What bounded caches and the allocators may still take after the warm-up. Counts have no slack.
SLACK_MB = {"server MB": 4, "workers' MB": 20, "GPU MB": 16}
# About how long each phase lasts. A kill falls at a random moment within that time of its start.
PHASE_SECONDS = {"locking": 2.0, "compiling": 0.05, "submitting": 0.08, "auditing": 1.5, "publishing": 0.004}
HOST_CODE_SECONDS = PHASE_SECONDS | {"compiling": 2.0, "submitting": 0.3, "auditing": 4.0}


def require(condition: object, problem: str) -> None:
    if not condition:
        raise SystemExit(f"FAILED: {problem}")


class Ordeal:
    """One session, in a results folder of its own, over as many servers as it takes."""

    def __init__(self, results: Path, device: str, host_code: bool) -> None:
        self.results, self.device = results, device
        self.locks = NamedLocks(results / "store/holds")
        self.sources = [kernel(2**number, number, host_code=host_code) for number in range(1, 9)]
        self.sources.insert(2, kernel(8, "wrong", "y[i] = 3 * x[i];", host_code=host_code))
        self.phase_seconds = HOST_CODE_SECONDS if host_code else PHASE_SECONDS
        self.acknowledged: dict[str, tuple[int, str]] = {}
        self.tool: str | None = None
        self.is_over = False

    async def live(self, target: str | None) -> str | None:
        """Runs one server, and returns the phase in which it was killed, if it was."""
        killed: list[tuple[str, list[psutil.Process]]] = []
        ended = threading.Event()
        async with connect(TASK, "--results", self.results, "--device", self.device) as agent:
            killer = threading.Thread(target=self._kill, args=(server_process(), target, ended, killed))
            killer.start()
            try:
                await self._play(agent)
                self.is_over = True
            except MCPError:
                require(killed, "the server died by itself")
            finally:
                ended.set()
                killer.join()
        self.tool = None
        if not killed:
            return None
        self.is_over = False
        phase, workers = killed[0]
        deadline = time.monotonic() + 5
        while any(map(is_alive, workers)):
            require(time.monotonic() < deadline, f"a worker outlived a kill while {phase}")
            await anyio.sleep(0.02)
        return phase

    def check(self) -> None:
        with contextlib.closing(ResultsStore(self.results)) as store:
            with store.read() as db:
                if not find_session(db, RUN):
                    require(not self.acknowledged, "the session was lost")
                    return
                record = RunRecord.read(db, RUN)
            differences = RunFolder(store, RUN).differences()
        rows, used = record.state.submissions, record.state.usage["submissions"].used
        recorded = {record.candidates[r.candidate].source: (r.iteration, r.outcome.status) for r in rows}
        require(self.acknowledged.items() <= recorded.items(), "an acknowledged submission was lost")
        require(used <= 7, f"{used} submissions were charged")
        require(used - record.in_flight["submissions"] == len(rows), "charges and records differ")
        require(all(d.problem in ("missing", "out of date") for d in differences), f"damage: {differences}")
        if self.acknowledged:
            history = json.loads((self.results / RUN / "history.json").read_text())
            summary = json.loads((self.results / RUN / "summary.json").read_text())
            shown = {entry["kernel_source"]: (entry["iteration"], entry["status"]) for entry in history}
            require(self.acknowledged.items() <= shown.items(), "history.json lacks a submission")
            require(
                summary["budget"]["submissions"]["used"] == summary["attempt_count"], "summary.json is off"
            )
        if self.is_over:
            require(not differences, f"the final evidence is not whole: {differences}")
            require(len(rows) == 7 and not record.in_flight, "the session did not end with seven")
            require(record.state.session.termination == "iteration_limit", "the audit was not completed")

    async def _play(self, agent: Agent) -> None:
        async def call(tool: str, **given: Any) -> dict[str, Any]:
            self.tool = tool
            return await agent.call(tool, **given)

        try:
            require((await call("start_session"))["session"] == RUN, "a restart opened a second session")
            for source in self.sources:
                if source not in self.acknowledged:
                    name = (await call("compile", session=RUN, source=source))["candidate"]
                    reply = await call("submit", session=RUN, candidate=name)
                    if "iteration" in reply:
                        self.acknowledged[source] = (reply["iteration"], reply["status"])
        except Refusal as refusal:
            require("is closed" in str(refusal), str(refusal))
        await call("finish", session=RUN)
        await agent.client.read_resource(f"kernel://sessions/{RUN}/heatmap.png")

    def _phase(self) -> str:
        """By what the server holds, so it is what was happening, and not what was aimed at."""
        if self.results.joinpath("store").is_dir():
            if self.locks.is_held(f"{RUN}/folder"):
                return "publishing"
            if self.locks.is_held(f"{RUN}/closing"):
                return "auditing"
            if self.locks.is_held(f"start/local/{TASK.name}") and not (self.results / RUN).exists():
                return "locking"
        return {"compile": "compiling", "submit": "submitting"}.get(self.tool or "", "starting or resuming")

    def _kill(
        self,
        server: psutil.Process,
        target: str | None,
        ended: threading.Event,
        killed: list[tuple[str, list[psutil.Process]]],
    ) -> None:
        while target is None or self._phase() != target:
            if ended.wait(0.0005 if target else 1):
                return
        if not ended.wait(random.uniform(0, self.phase_seconds[target])):
            server.suspend()  # Only to see its phase and its workers as the kill will find them.
            killed.append((self._phase(), server.children(recursive=True)))
            server.kill()


def is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


async def kills(device: str, folder: Path, host_code: bool) -> None:
    phases = Counter[str]()
    sessions = acknowledged = 0
    while phases.total() < KILLS:
        sessions += 1
        ordeal = Ordeal(folder / str(sessions), device, host_code)
        middle = random.choices(["compiling", "submitting", "publishing"], k=random.randint(6, 14))
        for target in ["locking", "locking", *middle, "auditing", "auditing"]:
            if target == "locking" and (ordeal.results / RUN).exists():
                continue
            if phases.total() < KILLS and not ordeal.is_over and (phase := await ordeal.live(target)):
                phases[phase] += 1
                ordeal.check()
        await ordeal.live(None)
        ordeal.check()
        acknowledged += len(ordeal.acknowledged)
    print_table(["killed while", "kills"], [*phases.most_common(), ["all", phases.total()]])
    require(phases.keys() >= PHASE_SECONDS.keys(), "no kill fell in some phase")
    print(
        f"{sessions} sessions each ended with seven submissions and whole evidence. None of {acknowledged} "
        "acknowledged submissions was lost, nothing was overspent, and no worker survived."
    )


async def mixed_calls(agent: Agent, session: str, number: int, *, crash: bool, host_code: bool) -> None:
    """Fifty calls. A crash replaces the device's worker, and so would hide what that worker leaks."""

    async def call(tool: str, wanted: str, **given: Any) -> dict[str, Any]:
        reply = await agent.call(tool, session=session, **given)
        require(reply["status"] in (wanted, "unstable"), f"{tool} answered {reply}")
        return reply

    source = functools.partial(kernel, host_code=host_code)
    faults = [("y[i] = x[i];", "wrong_result"), ('printf("%d", i); y[i] = 3 * x[i] + 1;', "ok")]
    faults.append(("*(volatile int*)nullptr = 1;", "runtime_error") if crash else ("", "wrong_result"))
    for statement, wanted in faults:
        name = (await call("compile", "ok", source=source(32, number, statement)))["candidate"]
        await call("validate", wanted, candidate=name)
    await call("compile", "compile_error", source=source(32, number, "oops"))
    for threads in (16, 32, 64, 128):
        name = (await call("compile", "ok", source=source(threads, number)))["candidate"]
        for tool in ("validate", "time", "profile", "validate", "status"):
            await call(tool, "ok", candidate=name)
        await call("status", "ok")
        await agent.call("list_tasks")
        for wrong in ({"candidate": "c99999"}, {"candidat": name}):
            result = await agent.client.call_tool("time", {"session": session, **wrong})
            require(result.is_error, "a bad argument was accepted")
    await call("submit", "ok", candidate=name)
    await call("submit", "ok", candidate=name)
    await agent.call("start_session")


def footprint(uuid: str | None) -> dict[str, float]:
    server = server_process()
    workers = server.children(recursive=True)
    found = {
        "server MB": round(server.memory_info().rss / 1e6, 1),
        "server descriptors": server.num_fds(),
        "server threads": server.num_threads(),
        "workers' MB": round(sum(worker.memory_info().rss for worker in workers) / 1e6, 1),
        "workers' descriptors": sum(worker.num_fds() for worker in workers),
        "workers": len(workers),
    }
    if uuid:  # The whole GPU's, since a container hides which process has what. Nothing else may be using it.
        pynvml.nvmlInit()
        memory = pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByUUID(uuid))
        found["GPU MB"] = round(memory.used / 1e6, 1)
    return found


async def footprint_at_rest(uuid: str | None) -> dict[str, float]:
    """Once the spare worker has finished starting, and the publisher has fallen idle."""
    previous = None
    for _ in range(30):
        await anyio.sleep(2)
        if (found := footprint(uuid)) == previous:
            return found
        previous = found
    raise SystemExit("FAILED: the idle server's footprint kept changing")


async def one_session(
    agent: Agent, folder: Path, numbers: Iterator[int], *, crash: bool, host_code: bool
) -> dict[str, Any]:
    """A hundred calls and an audit; returns the device. Sessions are alike, so history cannot pass for a leak."""
    with contextlib.closing(ResultsStore(folder)) as store:
        open_next_trial(store, "local", TASK.name)
    session = (await agent.call("start_session"))["session"]
    for _ in range(2):
        await mixed_calls(agent, session, next(numbers), crash=crash, host_code=host_code)
    await agent.call("finish", session=session)
    await agent.client.read_resource(f"kernel://sessions/{session}/heatmap.png")
    return dict(json.loads((folder / session / "device.json").read_text()))


async def leaks(device: str, folder: Path, host_code: bool) -> None:
    stages = {
        f"{WARM_UP_CALLS} calls to warm up": (WARM_UP_CALLS, True),
        f"{CALLS // 2} more, with crashes": (CALLS // 2, True),
        f"{CALLS // 2} more, on one worker": (CALLS // 2, False),
    }
    rows, numbers, started = {}, itertools.count(), time.monotonic()
    async with connect(TASK, "--results", folder, "--device", device, environment=WITHOUT_NSIGHT) as agent:
        for stage, (calls, crash) in stages.items():
            for _ in range(calls // 100):
                info = await one_session(agent, folder, numbers, crash=crash, host_code=host_code)
            rows[stage] = await footprint_at_rest(info["uuid"])
    print(f"{info['name']}, timer {info['timer']}; {time.monotonic() - started:.0f} s\n")
    first, *later = rows.values()
    print_table(["after", *first], [[stage, *row.values()] for stage, row in rows.items()])
    grown = [name for name in first if max(row[name] for row in later) - first[name] > SLACK_MB.get(name, 0)]
    require(not grown, f"these grew: {', '.join(grown)}")
    print("No count grew, and memory stayed within its slack.")


if __name__ == "__main__":
    parser = arguments(__doc__, "sim")
    parser.add_argument("test", choices=["kills", "leaks"])
    add_host_code_option(parser)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        anyio.run(
            kills if options.test == "kills" else leaks, options.device, Path(temporary), options.host_code
        )
