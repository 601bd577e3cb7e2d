"""Time and memory against a task's size: a vector add with up to 1 GB of buffers, through a real client."""

import re
import shutil
import tempfile
from pathlib import Path

import anyio
import pynvml

from benchmarks.common import KERNELS, arguments, peak_megabytes, print_table, server_process, timed
from kernel_mcp.server.client import connect

SMALL = KERNELS / "tasks/vector_add"


def gpu_megabytes() -> float:
    pynvml.nvmlInit()
    return float(pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0)).used / 1e6)


async def measure(device: str, gigabytes: float, folder: Path) -> list[str]:
    task = shutil.copytree(SMALL, folder / "vector_add")
    scaled = rf"\g<1>{round(gigabytes * 1e9 / 12)}"
    text, changed = re.subn(
        r'("performance"\nscalars = \{ n = )\d+', scaled, (task / "task.toml").read_text()
    )
    assert changed == 1
    (task / "task.toml").write_text(text)
    seconds: list[float] = []
    async with connect(task, "--results", folder / "results", "--device", device) as agent:
        with timed(seconds):
            brief = await agent.call("start_session")
        for number in range(2):
            source = f"{brief['source']}// {number}\n"
            candidate = (await agent.call("compile", session=brief["session"], source=source))["candidate"]
            with timed(seconds):
                reply = await agent.call("submit", session=brief["session"], candidate=candidate)
            assert reply["status"] == "ok", reply
        server = server_process()
        megabytes = [peak_megabytes(server), max(map(peak_megabytes, server.children())), gpu_megabytes()]
    sizes = [f"{size:,.0f} MB" for size in megabytes]
    return [f"{gigabytes:g} GB", *(f"{took:.2f} s" for took in seconds), *sizes, brief["device"]["name"]]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("gigabytes", nargs="*", type=float, default=[0.25, 0.5, 1.0])
    options, rows = parser.parse_args(), []
    for gigabytes in options.gigabytes:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(anyio.run(measure, options.device, gigabytes, Path(folder)))
    print_table(
        ["buffers", "lock", "first submit", "next submit", "server", "worker", "GPU memory", "device"], rows
    )


if __name__ == "__main__":
    main()
