"""Many agents on one server over loopback HTTP, on a tiny task; and `compare` over many sessions."""

import asyncio
import contextlib
import json
import random
import re
import sqlite3
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from benchmarks.affine import TASK, add_host_code_option, kernel
from benchmarks.common import arguments, timed
from harness.common.processes import python_command, python_environment
from kernel_mcp.errors import Refusal
from kernel_mcp.identity import Identity
from kernel_mcp.server.client import Agent
from kernel_mcp.server.tokens import create_token
from kernel_mcp.store.database import ResultsStore

SUBMISSIONS = 2
POLL_S = 1.0


@contextlib.contextmanager
def http_server(results: Path, *flags: str) -> Iterator[str]:
    words = [
        *python_command("kernel_mcp"),
        "serve",
        str(TASK),
        "--results",
        str(results),
        "--http",
        "127.0.0.1:0",
    ]
    with (
        (results / "server.log").open("w") as log,
        subprocess.Popen([*words, *flags], stderr=log, env=python_environment()) as server,
    ):
        try:
            while not (url := re.search(r"http://\S+/mcp", (results / "server.log").read_text())):
                if server.poll() is not None:
                    raise SystemExit((results / "server.log").read_text())
                time.sleep(0.1)
            yield url[0]
        finally:
            server.terminate()


class Crowd:
    def __init__(self, url: str, tokens: dict[str, str], host_code: bool) -> None:
        self._url, self._waiting, self._host_code = url, iter(tokens.items()), host_code
        self._context = (
            httpx2.create_ssl_context()
        )  # Unused on plain HTTP, but making one for each client is slow.
        self.status_s: list[float] = []
        self.sessions: dict[str, str] = {}
        self.faults: list[str] = []
        self.replies = 0

    async def client(self) -> None:
        for name, token in self._waiting:
            options: dict[str, Any] = {"timeout": 60, "trust_env": False, "verify": self._context}
            async with (
                httpx2.AsyncClient(headers={"authorization": f"Bearer {token}"}, **options) as http,
                Client(streamable_http_client(self._url, http_client=http)) as client,
            ):
                await self._session(name, Agent(client))

    async def _session(self, name: str, agent: Agent) -> None:
        self.sessions[name] = session = (await agent.call("start_session"))["session"]

        async def call(tool: str, **given: Any) -> dict[str, Any]:
            reply = await agent.call(tool, session=session, **given)
            self.replies += 1
            if reply["session"] != session or set(re.findall(r"agent-\d+", json.dumps(reply))) - {name}:
                self.faults.append(f"{name} was told of another: {reply}")
            return reply

        async def poll() -> None:
            while not is_over.is_set():
                with timed(self.status_s):
                    await call("status")
                await asyncio.sleep(POLL_S * random.uniform(0.5, 1.5))

        is_over = asyncio.Event()
        polling = asyncio.create_task(poll())
        # One more than the budget, all at once, and each marked with its owner.
        sources = [kernel(n, name, host_code=self._host_code) for n in (16, 32, 64)]
        names = [(await call("compile", source=source))["candidate"] for source in sources]
        submitted = await asyncio.gather(
            *(call("submit", candidate=each, summary=name) for each in names), return_exceptions=True
        )
        if sorted(isinstance(each, Refusal) for each in submitted) != [False] * SUBMISSIONS + [True]:
            self.faults.append(f"{name} did not get exactly {SUBMISSIONS} submissions: {submitted}")
        if name not in (await call("status", candidate=names[0]))["source"]:
            self.faults.append(f"{name} was given another's source.")
        for other in list(self.sessions.values())[:2]:
            with contextlib.suppress(Refusal):
                if other != session:
                    self.faults.append(f"{name} read {await agent.call('status', session=other)}")
        await call("finish")
        is_over.set()
        await polling


async def crowd(results: Path, device: str, clients: int, sessions: int, host_code: bool) -> None:
    store = ResultsStore(results)
    tokens = {f"agent-{n}": create_token(store, Identity(f"agent-{n}"))[1] for n in range(sessions)}
    flags = ["--max-iterations", str(SUBMISSIONS), *(["--languages", "cuda"] if host_code else [])]
    with http_server(results, "--device", device, *flags) as url:
        everyone, started = Crowd(url, tokens, host_code), time.perf_counter()
        await asyncio.gather(*(everyone.client() for _ in range(clients)))
        seconds = time.perf_counter() - started
    charged = "(select sum(amount) from charges where account = s.id and name = '{}' and state != 'refunded')"
    with store.read() as db:
        (exact,) = db.execute(
            f"select count(*) from sessions s where state = 'closed' and {charged.format('compile')} = 3"
            f" and {charged.format('submissions')} = {SUBMISSIONS}"
            f" and (select count(*) from submissions where session = s.id and summary = s.agent) = {SUBMISSIONS}"
        ).fetchone()
    cuts = statistics.quantiles(everyone.status_s, n=100)
    print(f"{clients} clients, {sessions} sessions in {seconds:.0f} s. {exact} closed with an exact budget.")
    print(
        f"{len(everyone.faults)} of {everyone.replies} replies were wrong or crossed tokens.",
        *everyone.faults[:3],
    )
    median, high, highest = (f"{1e3 * cuts[place]:.0f} ms" for place in (49, 94, 98))
    print(f"status: median {median}, 95th percentile {high}, 99th {highest}, of {len(everyone.status_s)}.")
    print((results / "server.log").read_text()[:2000])


def ledger(results: Path, count: int = 2000) -> None:
    """How many of the transactions that record a call the database takes in a second."""
    store, seconds = ResultsStore(results), list[float]()
    with timed(seconds):
        for _ in range(count):
            with store.write() as db:
                db.execute("insert into calls (agent, at, line) values ('ledger', 0, ?)", ["x" * 1000])
    print(f"The ledger commits {count / seconds[0]:,.0f} transactions a second.")


def many_sessions(results: Path, count: int) -> None:
    """Copies of a real session with seven submissions, as 5 agents on 20 tasks."""
    with contextlib.closing(sqlite3.connect(results / "kernel-mcp.db")) as db, db:
        db.execute("create temp table copies (n, id)")
        db.executemany("insert into copies values (?, ?)", [(n, f"run-{1000 + n}") for n in range(count)])
        kept = "state, started_at, ended_at, termination, stop_reason, failed_audits, lock, config"
        db.executescript(
            f"insert into sessions select c.id, 1000 + n, 'copy-' || (n % 5), 'task-' || (n / 5 % 20), 1 + n / 100,"
            f" {kept} from copies c, sessions s where s.number = 1;"
            "insert into submissions select c.id, iteration, candidate, summary, hypothesis, submitted_at, outcome,"
            " audit from copies c, submissions where session = 'run-001';"
            "insert into charges select c.id || h.id, c.id, name, amount, state, note"
            " from copies c, charges h where account = 'run-001';"
            "delete from sessions where number = 1;"
        )
    seconds: list[float] = []
    with timed(seconds):
        words = [
            *python_command("kernel_mcp"),
            "compare",
            "--results",
            str(results),
            "--json",
            "--html",
            str(results / "page.html"),
        ]
        done = subprocess.run(words, env=python_environment(), capture_output=True, check=True)
    compared = json.loads(done.stdout)["agents"]
    read = {name: sum(agent[name] for agent in compared) for name in ("sessions", "submissions")}
    print(
        f"compare read {read['sessions']:,} sessions and {read['submissions']:,} submissions in {seconds[0]:.1f} s."
    )


def main() -> None:
    parser = arguments(__doc__, "sim")
    parser.add_argument("parts", nargs="*", default=["crowd", "ledger", "compare"])
    parser.add_argument("--clients", type=int, default=50)
    parser.add_argument("--sessions", type=int, default=300)
    add_host_code_option(parser)
    options = parser.parse_args()
    for part in options.parts:
        with tempfile.TemporaryDirectory() as name:
            if part == "crowd":
                asyncio.run(
                    crowd(Path(name), options.device, options.clients, options.sessions, options.host_code)
                )
            elif part == "ledger":
                ledger(Path(name))
            else:
                demo = [*python_command("kernel_mcp"), "demo", "--results", name, "--device", options.device]
                subprocess.run(demo, env=python_environment(), capture_output=True, check=True)
                many_sessions(Path(name), 10_000)


if __name__ == "__main__":
    main()
