"""Whether `profile` names a planted fault first, and how long `profile` and `tune` take, through a real client."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import anyio

from benchmarks.common import KERNELS, MATMUL, WITHOUT_NSIGHT, arguments, print_table, spread, timed
from kernel_mcp.cli.demo import recorded_attempts
from kernel_mcp.server.client import connect

PLANTED = sorted(file.parent for file in (KERNELS / "planted").glob("*/task.toml"))
SWEEP = ["STAGES=4,5,6,7", "DEPTH=64,128", "WARPS=4,8", "PART_PITCH=32,36,40,48"]


async def profiles(device: str, results: Path, agent_name: str, environment: Mapping[str, str]) -> list[str]:
    """For each fault, the first finding and how long the call took."""
    cells = []
    options: list[str | Path] = ["--results", results, "--device", device, "--agent", agent_name]
    async with connect(*PLANTED, *options, environment=environment) as agent:
        for task in PLANTED:
            session, seconds = (await agent.call("start_session", task=task.name))["session"], list[float]()
            with timed(seconds):
                reply = await agent.call("profile", session=session, candidate="c0")
            print(f"{task.name}, {agent_name}: {reply}\n", flush=True)
            first = reply["findings"][0]["kind"] if reply.get("findings") else reply["status"]
            cells.append(f"{first}, {seconds[0]:.2f} s")
    return cells


async def sweeps(device: str, results: Path, count: int) -> None:
    seconds: list[float] = []
    reply: dict[str, Any] = {}
    async with connect(MATMUL, "--results", results, "--device", device, "--limit", "tune=999") as agent:
        brief = await agent.call("start_session")
        for number in range(count):  # The comment makes each variant new to every cache.
            source = f"{recorded_attempts(MATMUL)[-1]['source']}// {number}\n"
            name = (await agent.call("compile", session=brief["session"], source=source))["candidate"]
            with timed(seconds):
                reply = await agent.call("tune", session=brief["session"], candidate=name, values=SWEEP)
            print(f"{reply}\n", flush=True)
    print(
        f"{brief['device']['name']}: tune, {reply['passed']} of {reply['tried']} passing: {spread(seconds)}"
    )


async def main(device: str, results: Path, parts: list[str]) -> None:
    if "profile" in parts:
        columns = [
            await profiles(device, results, *way) for way in (("with", {}), ("without", WITHOUT_NSIGHT))
        ]
        print_table(
            ["planted fault", "named first with Nsight Compute", "without"],
            zip((task.name for task in PLANTED), *columns, strict=True),
        )
    if "tune" in parts:
        await sweeps(device, results, 3)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("parts", nargs="*", default=["profile", "tune"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        anyio.run(main, options.device, Path(folder), options.parts)
