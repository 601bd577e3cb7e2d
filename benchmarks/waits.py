"""Runs `benchmarks.latency` and `benchmarks.host_waits`, and sets the main waits beside their peers and targets."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import median

import anyio

from benchmarks import host_waits, latency
from benchmarks.common import arguments, print_table
from benchmarks.host_waits import Wait


def _row(
    name: str, seconds: float, most: float | None, peer: str = "", peer_s: float | None = None
) -> list[str]:
    """`most` is None where the target depends on a peer that did not run."""
    beside = f"{peer}, {peer_s:.2f}" if peer_s else f"{peer} did not run" if peer else ""
    target = ["unknown", ""] if most is None else [f"{most:.2f}", "yes" if seconds <= most else "no"]
    return [name, f"{seconds:.2f}", beside, *target]


def rows(tools: Mapping[str, Sequence[float]], waits: Sequence[Wait]) -> Iterator[list[str]]:
    """Yield each wait's median. A file's first version is no edit, and does not count."""
    nvbench_s = median(tools[latency.NVBENCH]) if tools.get(latency.NVBENCH) else None
    yield _row(latency.STEPS, median(tools[latency.STEPS]), 0.25, "nvbench", nvbench_s)
    yield _row(latency.START, median(tools[latency.START]), 3)
    yield _row(latency.FINISH, median(tools[latency.FINISH]), 4)
    for file in dict.fromkeys(wait.file for wait in waits):
        edits = [wait for wait in waits if wait.file == file and wait.edit]
        name, seconds = f"an edit of {file}, to a timed verdict", median(sum(wait.parts) for wait in edits)
        if file.endswith(".cu"):
            yield _row(name, seconds, edits[0].plain + 1, "nvcc", edits[0].plain)
            continue
        checked = [wait.checker[0] for wait in edits if wait.checker]
        peer_s = median(checked) if checked else None
        most = peer_s and (min(3, peer_s / 3) if "triton" in file else peer_s / 2)
        yield _row(name, seconds, most, "KernelBench's checker", peer_s)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument(
        "--kernelbench", type=Path, help="a checkout, whose checker is the peer for Python files"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        tools = anyio.run(latency.measure, options.device, Path(folder))
    waits = host_waits.measure(options.device, "", host_waits.EDITS, host_waits.PAUSE_S, options.kernelbench)
    print_table(
        ["wait", f"seconds on {options.device}", "peer, and its seconds", "target", "met"], rows(tools, waits)
    )


if __name__ == "__main__":
    main()
