"""How long an agent waits, and how large the server grows, through a real client over stdio."""

import importlib.util
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import anyio

from benchmarks import peers
from benchmarks.common import (
    MATMUL,
    WITHOUT_NSIGHT,
    arguments,
    peak_megabytes,
    print_table,
    server_process,
    spread,
    timed,
)
from harness.referee import Referee
from kernel_mcp.cli.demo import recorded_attempts
from kernel_mcp.server.client import connect

PASSES = 3
STEPS, START, FINISH = (
    "compile + validate + time",
    "first start_session, which locks the task",
    "finish, with the audit",
)
NVBENCH = "nvbench, only timing attempt 7 on the two scored shapes"
NULL_WRITE = """// @launch crash<<<1, 1>>>(nullptr)
__global__ void crash(int* nowhere) { *nowhere = 1; }
"""


def nvbench_seconds(device: str) -> float:
    with Referee.temporary(device) as referee:
        work = peers.work_for(referee, referee.lock(MATMUL), recorded_attempts(MATMUL)[-1]["source"])
    return peers.measure("nvbench", work).seconds


async def measure(device: str, results: Path) -> dict[str, list[float]]:
    """Print a table of the waits, and return each one's seconds."""
    seconds: dict[str, list[float]] = defaultdict(list)
    command: list[str | Path] = [MATMUL, "--results", results, "--device", device, "--max-iterations", "99"]
    for _ in range(5):
        listing = timed(seconds["cold start to tools listed"])
        listing.__enter__()
        async with connect(*command) as agent:
            await agent.client.list_tools()
            listing.__exit__(None, None, None)
        with timed(seconds["Python importing only the MCP SDK"]):
            subprocess.run([sys.executable, "-c", "import mcp.server"], check=True)

    async with connect(
        *command, "--limit", "time=99", "--limit", "profile=99", environment=WITHOUT_NSIGHT
    ) as agent:
        with timed(seconds["from the first start_session until the vendor call is timed"]):
            with timed(seconds[START]):
                brief = await agent.call("start_session")
            while (await agent.call("start_session"))["vendor"]["status"] == "pending":
                await anyio.sleep(0.2)
        session = brief["session"]
        await anyio.sleep(2)  # The spare worker is starting, as it would while a model thinks.
        for number in range(PASSES):
            for attempt in recorded_attempts(MATMUL):
                steps: list[float] = []
                with timed(steps):  # The comment makes it new to every cache.
                    reply = await agent.call(
                        "compile", session=session, source=f"{attempt['source']}// {number}\n"
                    )
                ids = {"session": session, "candidate": reply["candidate"]}
                for tool in ("validate", "time", "profile", "submit"):
                    with timed(steps):
                        reply = await agent.call(tool, **ids)
                if reply["status"] == "ok":  # A rejection is quicker, and would flatter the figures.
                    for tool, took in zip(
                        ("compile", "validate", "time", "profile", "submit"), steps, strict=True
                    ):
                        seconds[tool].append(took)
                    seconds[STEPS].append(sum(steps[:3]))
                    seconds[f"the same, for {attempt['file']} alone"].append(sum(steps[:3]))

        crash = (await agent.call("compile", session=session, source=NULL_WRITE))["candidate"]
        for _ in range(3):
            assert (await agent.call("validate", session=session, candidate=crash))[
                "status"
            ] == "runtime_error"
            with timed(seconds["validate, right after a crash"]):
                assert (await agent.call("validate", session=session, candidate="c1"))["status"] == "ok"
        with timed(seconds[FINISH]):
            final = await agent.call("finish", session=session)
        megabytes = peak_megabytes(server_process())

    print(f"{brief['device']['name']}, timer {brief['timer']}; audit: {final['audit']}\n")
    if device != "sim" and importlib.util.find_spec("cuda.bench"):
        seconds[NVBENCH] = [nvbench_seconds(device)]
    rows = [[name, spread(values)] for name, values in seconds.items()]
    print_table(["what", "figure"], [*rows, ["the server's peak memory", f"{megabytes:.0f} MB"]])
    return seconds


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        anyio.run(measure, arguments(__doc__).parse_args().device, Path(folder))
