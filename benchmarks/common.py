"""What the benchmark scripts share."""

import argparse
import contextlib
import itertools
import statistics
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import psutil

from harness.model.artifact import Artifact
from harness.referee import Referee
from harness.task import Task
from kernel_mcp.catalog import EXAMPLES

KERNELS = Path(__file__).parent / "kernels"
MATMUL = EXAMPLES / "matmul_f32"
WITHOUT_NSIGHT = {"KERNEL_MCP_NCU": "off"}


def arguments(description: str | None, device: str = "cuda:0") -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default=device)
    return parser


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In Markdown, as the docs hold it."""
    for row in itertools.chain([headings, ["---"] * len(headings)], rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()


def spread(seconds: Sequence[float]) -> str:
    return f"median {statistics.median(seconds):.3f} s, worst {max(seconds):.3f} s of {len(seconds)}"


@contextlib.contextmanager
def timed(seconds: list[float]) -> Iterator[None]:
    started = time.perf_counter()
    yield
    seconds.append(time.perf_counter() - started)


def build(referee: Referee, task: Task, source: str) -> Artifact:
    compiled = referee.compile(task, source)
    if compiled.artifact is None:
        raise SystemExit(compiled.log)
    return compiled.artifact


def server_process() -> psutil.Process:
    """The one server that this script has running."""
    (server,) = (child for child in psutil.Process().children() if "serve" in child.cmdline())
    return server


def peak_megabytes(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
