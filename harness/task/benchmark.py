"""The `[benchmark]` table of task.toml, which says what a task was imported from."""

from typing import Literal

from harness.model.frozen import Frozen
from harness.task.table import Table

Suite = Literal["kernelbench", "flashinfer", "sol-execbench"]
SUITES: tuple[Suite, ...] = ("kernelbench", "flashinfer", "sol-execbench")


class Benchmark(Frozen):
    """A task's place in a published suite, by which its solutions are matched to it."""

    suite: Suite
    name: str
    """The problem's file name, or the definition's name."""
    level: int | None = None
    problem: int | None = None
    """KernelBench's level and problem id."""
    workloads: tuple[str, ...] = ()
    """The uuids of the workloads that the first cases were made from, in order."""


def read_benchmark(table: Table, cases: int) -> Benchmark:
    """Read the table of a task that has this many cases."""
    table.allow_only(Benchmark.model_fields)
    table.require("suite", '"kernelbench"')
    table.require("name", '"19_ReLU.py"')
    level, problem = (
        table.integer(key, 0, 0, 10**9) if key in table else None for key in ("level", "problem")
    )
    return Benchmark(
        suite=table.choice("suite", SUITES),
        name=table.text("name"),
        level=level,
        problem=problem,
        workloads=table.texts("workloads", most=cases),
    )
