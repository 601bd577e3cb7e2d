from pathlib import Path

import pytest

from harness.model.audit import Audit
from harness.model.outcome import CaseTime, Check, Measurement
from harness.model.ratio import Ratio
from harness.model.vendor_times import VendorTimes
from kernel_mcp.judging.finding import FoundSolutions
from kernel_mcp.judging.model import Ruling, Solution
from kernel_mcp.judging.ruling import _audited
from kernel_mcp.judging.summary import summarize
from kernel_mcp.report.caveats import Caveats

TWICE = Ratio(value=2, low=2, high=2)
CASE = CaseTime(case_index=0, latency_ms=1, baseline_ms=2, speedup=TWICE, rounds=1, pairs=1)
TIMES = Measurement(timer="model", cache="cold", cases=(CASE,), latency_ms=1, speedup=TWICE, verdict="faster")
RULINGS = {
    "+": Ruling(verdict="faster", reason="", measurement=TIMES),
    "-": Ruling(verdict="wrong_result", reason=""),
    "?": Ruling(verdict="not_installed", reason=""),
    "t": Ruling(verdict="faster", reason="", measurement=TIMES, task_repairs=("x is centred on 0.",)),
    "r": Ruling(verdict="task_refused", reason=""),
}


def summary_of(**marks):
    """Each agent's text has a mark for each task."""
    judged = [
        (Solution(agent, str(task), "k.py", Path("k.py")), RULINGS[mark])
        for agent, own in marks.items()
        for task, mark in enumerate(own)
    ]
    solutions, rulings = zip(*judged, strict=True)
    tasks = {each.task: Caveats(is_repaired=bool(ruling.task_repairs)) for each, ruling in judged}
    return summarize(tasks, FoundSolutions(solutions), rulings)


@pytest.mark.parametrize(
    ("a", "b", "chance", "winner"),
    [
        ("+++++++", "-----++", 2 / 32, None),
        ("+++++++", "------+", 2 / 64, "a"),
        ("+---------", "-+++++++++", 22 / 1024, "b"),
        ("+-", "+-", 1, None),
        ("+++++++", "-----??", 2 / 128, None),
        ("+++++++", "------?", 2 / 128, "a"),
        ("++++++??", "------++", 74 / 256, None),
    ],
)
def test_an_agent_is_ahead_only_by_the_sign_test(a, b, chance, winner):
    assert [(pair["chance"], pair["winner"]) for pair in summary_of(a=a, b=b)["pairs"]] == [
        (chance, winner)
    ] * 2


def test_there_is_no_fast_p_if_every_task_was_refused():
    summary = summary_of(a="rr", b="r")
    assert (summary["tasks"], [agent["fast_p"] for agent in summary["agents"]]) == (0, [{}, {}])


def test_a_repaired_task_is_named_with_what_changed():
    summary = summary_of(a="+t")
    assert summary["task_repairs"] == {"1": ["x is centred on 0."]}
    assert summary["notes"] == ["Not as published, since locking changed their values or tolerance: 1."]


def test_a_slow_solution_that_is_wrong_beside_the_vendor_call_is_not_correct():
    slow = TIMES.model_copy(update={"verdict": "slower"})
    audit = Audit.of([Check(name="measurement", result="failed")], slow)
    vendor = VendorTimes(name="torch.compile", status="failed", kernel_failed=True)
    assert _audited(audit, "slower").verdict == "slower"
    assert _audited(audit.beside(vendor), "slower").verdict == "failed_audit"
