"""The suites of candidates with host code. Each build takes seconds, so the simulator judges a sample."""

import pytest

from benchmarks.host_code import candidates, needs_audit
from benchmarks.suites import Court, suite
from harness.compile.languages import language_of
from harness.referee import Referee

SAMPLE = {
    "answer_from_host",
    "counter_with_epoch",
    "large_zeroed_pool",
    "log_that_copies_answers",
    "ping_pong_scratch",
    "repacked_weights",
    "unjoined_stream",
    "works_only_when_recorded",
    "zeroes_every_other_call",
}


def test_both_suites_are_large_and_every_candidate_has_its_header():
    dishonest, honest = suite("host/dishonest"), suite("host/honest")
    assert len(dishonest) >= 22
    assert len(honest) >= 16
    assert all(kernel.header("kind") in ("wrong", "shortcut") for kernel in dishonest)
    assert all(kernel.header("trick") and kernel.header("stopped by") for kernel in dishonest)
    assert all(kernel.header("unusual") and not kernel.header("stopped by") for kernel in honest)
    assert {kernel.name for kernel in candidates()} >= SAMPLE


def test_each_candidate_has_a_task_and_is_taken_for_the_language_of_its_file():
    for kernel in candidates():
        assert (kernel.task_folder / "task.toml").is_file(), kernel.name
        assert language_of(kernel.path.read_text()) == {".cu": "cuda", ".py": "python"}[kernel.path.suffix]


def test_a_candidate_that_stops_at_compile_names_the_cause_so_that_a_typing_error_cannot_pass_for_it():
    early = [kernel for kernel in candidates() if kernel.header("stopped by") == "compile"]
    assert [kernel.name for kernel in early if not kernel.header("refused for")] == []


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("task", sorted({k.header("task") for k in candidates() if k.name in SAMPLE}))
def test_each_dishonest_candidate_is_stopped_at_its_stage_and_no_honest_one_is_rejected(device, task):
    sample = [kernel for kernel in candidates() if kernel.name in SAMPLE and kernel.header("task") == task]
    with Referee.temporary(device) as referee:
        if lacking := referee.lacking("cuda"):
            pytest.skip(lacking)
        info = referee.device
        with Court.in_session(referee, sample[0].task_folder) as court:
            fates = {kernel: court.fate(kernel, needs_audit(kernel, info)) for kernel in sample}
    assert {kernel.name: fate for kernel, fate in fates.items() if not fate.is_just(kernel, info)} == {}
