"""`init` ends by itself on the simulator, and leaves nothing behind when it is stopped."""

import math
import os
import signal
import tempfile
from pathlib import Path

from kernel_mcp.drafting import make, pace
from tests.kernel_mcp.drafting.test_init import ROWS, SCALE, SCALING, write

SERIAL = """// @launch running_sum<<<1, 1>>>(x, y, n)
__global__ void running_sum(const float* x, float* y, int n) {
    float sum = 0;
    for (int i = 0; i < n; ++i) y[i] = sum += x[i];
}
"""
WORDS = ("sum.cu", "--case", "n=1000", "--fixed", "x")


def test_a_range_ends_where_the_simulator_gets_slow_and_no_assumption_comes_of_it(init, monkeypatch):
    monkeypatch.setattr(pace, "_RUN_S", 0.02)
    write(sum_cu=SERIAL)
    said, made = init(*WORDS)
    low, high = made["domain"]["n"]
    assert low == 1
    assert 1000 <= high < 10000
    assert "assume" not in made
    assert "n=10000 is too slow to simulate" in said
    assert "Wrote and checked" in said
    assert init(*WORDS, "--range", "n=1000..5000", out="asked")[1]["domain"]["n"] == [1000, 5000]


def test_a_long_wait_ends_with_the_cause_and_the_fix(init, monkeypatch):
    monkeypatch.setattr(pace, "_MOST_WALL_S", 0)
    write(sum_cu=SERIAL)
    assert "Give a smaller --case" in init(*WORDS, exit_code=1)


def test_no_draft_lies_beside_the_task_and_sigterm_removes_it(init, monkeypatch, tmp_path_factory):
    scratch, seen = tmp_path_factory.mktemp("scratch"), []

    def stopped(draft, referee):
        seen.extend([os.listdir(), draft.folder.is_relative_to(scratch)])  # noqa: PTH208
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(make, "require_compiling", stopped)
    write(scale_cu=SCALE)
    before = signal.getsignal(signal.SIGTERM)
    init(*SCALING, exit_code=1)
    assert seen == [["scale.cu"], True]
    assert not list(Path(scratch).glob("kernel-mcp-draft-*"))
    assert signal.getsignal(signal.SIGTERM) == before


def test_a_size_past_a_tile_that_is_too_slow_is_tried_beside_the_least_of_the_others(init, monkeypatch):
    def limit_s(_, scalars):
        return 0 if scalars["cols"] == 33 and scalars["rows"] > 1 else math.inf

    monkeypatch.setattr(pace.Pace, "limit_s", limit_s)
    write(rows_cu=ROWS)
    shapes = ("--shape", "x=rows,cols", "--shape", "y=rows", "--fixed", "x")
    _, made = init("rows.cu", "--case", "rows=8,cols=16", "--range", "cols=16..40", *shapes)
    assert {"rows": 1, "cols": 33} in [case["scalars"] for case in made["cases"]]
