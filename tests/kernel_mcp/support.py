"""Candidates for the affine task, and a blocking MCP client that holds every reply to the contract."""

import contextlib
import json
import shutil
import sqlite3
import time
from pathlib import Path

import psutil
from anyio.from_thread import start_blocking_portal
from click.testing import CliRunner
from mcp import Client

from kernel_mcp.cli import cli
from kernel_mcp.server.client import server_command

AFFINE = Path(__file__).parent / "affine"
RIGHT = "y[i] = 3 * x[i] + 1;"
WRONG = "y[i] = 3 * x[i] + (i != 5);"
NULL_WRITE = "*(volatile int*)nullptr = 1;"
MARKUP = """</p><script>document.title='run'</script><img src=x onerror="document.title='run'">{{ 7 * 7 }}"""
UNSUPPORTED = "y[i] = clock();"
VISIBLE_ONLY = f"if (i < 128) {RIGHT}"


def kernel(threads=32, statement=RIGHT, note=""):
    """More threads are faster, up to 128. The statement is on line 7."""
    source = (AFFINE / "initial.cu").read_text().replace("THREADS 1", f"THREADS {threads}")
    return source.replace(RIGHT, statement) + (f"// {note}\n" if note != "" else "")


def counting(steps):
    """A statement that keeps the simulator busy."""
    return f"for (volatile int step = 0; step < {steps}; step = step + 1) {{}}"


def copy_of_task(parent, name="affine", **edits):
    """`edits` maps a file's stem to an old and a new text."""
    folder = shutil.copytree(AFFINE, parent / name, ignore=shutil.ignore_patterns("__pycache__"))
    for stem, (old, new) in edits.items():
        (file,) = folder.glob(f"{stem}.*")
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))
    return folder


def command(*words, exit_code=0):
    result = CliRunner().invoke(cli, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def report(*words, exit_code=0):
    return json.loads(command(*words, "--json", exit_code=exit_code).stdout)


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def query(results, sql, *values):
    with contextlib.closing(sqlite3.connect(results / "kernel-mcp.db")) as connection:
        return connection.execute(sql, values).fetchall()


class Caller:
    """Fills in `session` once one is started, and keeps all that the agent was told in `heard`."""

    def __init__(self, portal, client, results):
        self.portal, self.client, self.results = portal, client, results
        self.session, self.heard = None, []

    def ask(self, method, *arguments):
        return self.portal.call(getattr(self.client, method), *arguments)

    def soon(self, tool, progress=None, **arguments):
        """A future of the reply, which for a tool error is {"refused": text}."""
        if self.session and tool not in ("list_tasks", "start_session", "create_task", "read"):
            arguments = {"session": self.session} | arguments
        return self.portal.start_task_soon(self._call, tool, arguments, progress)

    def call(self, tool, **arguments):
        reply = self.soon(tool, **arguments).result()
        assert "refused" not in reply, reply
        return reply

    def patiently(self, tool, **arguments):
        """Call again while the reply is pending, as a build by nvcc on a busy host may be."""
        while (reply := self.call(tool, **arguments))["status"] == "pending":
            continue
        return reply

    def refused(self, tool, **arguments):
        return self.soon(tool, **arguments).result()["refused"]

    def start(self, **arguments):
        brief = self.call("start_session", **arguments)
        self.session = brief["session"]
        return brief

    def compile(self, *arguments, **named):
        return self.call("compile", source=kernel(*arguments, **named))["candidate"]

    def submit(self, *arguments, **named):
        return self.call("submit", candidate=self.compile(*arguments, **named))

    def used(self):
        return {name: entry["used"] for name, entry in self.call("status")["budget"].items()}

    def read(self, name):
        (content,) = self.ask("read_resource", f"kernel://sessions/{self.session}/{name}").contents
        return content

    @property
    def folder(self):
        return self.results / self.session

    def evidence(self, name):
        return json.loads((self.folder / name).read_text())

    async def _call(self, tool, arguments, progress):
        result = await self.client.call_tool(tool, arguments, progress_callback=progress)
        (content,) = result.content
        self.heard.append(content.text)
        assert len(content.text.encode()) < 8000
        if result.is_error:
            assert result.structured_content is None
            assert "failed unexpectedly" not in content.text
            return {"refused": content.text}
        reply = result.structured_content
        assert json.loads(content.text) == reply
        assert reply["timer"] == "model"
        assert "no GPU measurement" in reply["notice"]
        assert reply["next"]
        if "session" in reply:
            assert {"status", "budget"} <= reply.keys()
        if reply.get("status", "ok") != "ok":
            assert not {"speedup", "verdict", "cases"} & reply.keys()
        return reply


@contextlib.contextmanager
def calling(server, results, **options):
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(server, **options)) as client,
    ):
        yield Caller(portal, client, results)


@contextlib.contextmanager
def real_server(results, *options, task=AFFINE, cwd=None):
    """`kernel-mcp serve` in a process of its own, which the caller has as `process`."""
    parameters = server_command([task, "--results", results, "--device", "sim", *options])
    before = set(psutil.Process().children())
    with calling(parameters.model_copy(update={"cwd": cwd}), results) as caller:
        (caller.process,) = (c for c in set(psutil.Process().children()) - before if "serve" in c.cmdline())
        yield caller
