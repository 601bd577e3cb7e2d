"""For how long each call keeps the GPU from other agents, found by watching the GPU's lock from outside."""

import fcntl
import json
import statistics
import tempfile
import threading
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import anyio

from benchmarks.common import WITHOUT_NSIGHT, arguments, print_table
from harness.backends.gpu.gpu_lock import LOCK_FOLDER
from kernel_mcp.catalog import EXAMPLES
from kernel_mcp.cli.demo import recorded_attempts
from kernel_mcp.server.client import connect

TOOLS = ("compile", "validate", "time", "profile", "submit", "finish")


class Watcher(threading.Thread):
    def __init__(self, uuid: str) -> None:
        super().__init__(daemon=True)
        # Opened here, since a failure in the thread would leave every figure at 0.
        self._lock, self.held_s = (LOCK_FOLDER / f"kernel-mcp-{uuid}.lock").open(), 0.0
        self.is_over = threading.Event()

    def run(self) -> None:
        with self._lock as lock:
            before = time.perf_counter()
            while not self.is_over.wait(0.001):
                now = time.perf_counter()
                try:
                    fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    fcntl.flock(lock, fcntl.LOCK_UN)
                except BlockingIOError:
                    self.held_s += now - before
                before = now


async def held_seconds(name: str, device: str, results: Path) -> list[str]:
    held = defaultdict(list)
    flags: list[str | Path] = ["--results", results, "--device", device, "--agent", "gpu-time"]
    async with connect(name, *flags, environment=WITHOUT_NSIGHT) as agent:
        brief = await agent.call("start_session")
        config = json.loads((results / brief["session"] / "device.json").read_text())
        (watcher := Watcher(config["uuid"])).start()

        async def call(tool: str, **given: Any) -> dict[str, Any]:
            before = watcher.held_s
            reply = await agent.call(tool, session=brief["session"], **given)
            held[tool].append(watcher.held_s - before)
            return reply

        for number in range(3):
            source = f"{recorded_attempts(EXAMPLES / name)[-1]['source']}// {number}\n"
            candidate = (await call("compile", source=source))["candidate"]
            for tool in TOOLS[1:-1]:
                await call(tool, candidate=candidate)
        await call("finish")
        watcher.is_over.set()
    return [f"{name}, {brief['device']['name']}", *(f"{statistics.median(held[tool]):.2f}" for tool in TOOLS)]


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("names", nargs="*", default=["matmul_f32", "rmsnorm_bf16"])
    parser.add_argument("--results", type=Path, help="where the tasks may be locked already")
    options = parser.parse_args()
    if options.device == "sim":
        parser.error("The simulator has no lock to watch. Give a GPU, as in --device cuda:0.")
    with tempfile.TemporaryDirectory() as folder:
        rows = (
            anyio.run(held_seconds, name, options.device, options.results or Path(folder))
            for name in options.names
        )
        print_table(["task", *TOOLS], list(rows))
