from benchmarks import latency
from benchmarks.host_waits import Wait
from benchmarks.waits import rows

TOOLS = {latency.STEPS: [0.1, 0.2, 0.9], latency.START: [3.5], latency.FINISH: [4.0]}


def versions(file, seconds, checker_s):
    checker = checker_s and (checker_s, 0.1)
    return [Wait(file, 0, [99.0], 1.5, (99.0, 99.0)), Wait(file, 1, [seconds - 1, 1.0], 1.5, checker)]


def test_each_wait_is_held_to_its_own_target_and_only_edits_count():
    waits = [
        *versions("launcher.cu", 2.4, None),
        *versions("triton.py", 2.5, 6),
        *versions("extension.py", 20, 50),
    ]
    assert [row[1:] for row in rows(TOOLS | {latency.NVBENCH: [11.5]}, waits)] == [
        ["0.20", "nvbench, 11.50", "0.25", "yes"],
        ["3.50", "", "3.00", "no"],
        ["4.00", "", "4.00", "yes"],
        ["2.40", "nvcc, 1.50", "2.50", "yes"],
        ["2.50", "KernelBench's checker, 6.00", "2.00", "no"],
        ["20.00", "KernelBench's checker, 50.00", "25.00", "yes"],
    ]


def test_a_target_that_needs_a_peer_is_not_called_met_without_one():
    *_, row = rows(TOOLS, versions("triton.py", 1.5, None))
    assert row[2:] == ["KernelBench's checker did not run", "unknown", ""]
