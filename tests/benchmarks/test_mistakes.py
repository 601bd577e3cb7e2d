"""The suite of common mistakes, on one fresh draft of each task. The benchmark makes five, on a GPU too."""

import pytest

from benchmarks.mistakes import TASKS, is_just, kernels_of, needs_gpu, try_fresh_draft


def test_each_mistake_has_a_stage_and_a_twin_and_most_were_written_blind():
    wrong = [kernel for task in TASKS for kernel in kernels_of(task, "wrong")]
    assert len(wrong) >= 30
    assert len(TASKS) >= 8
    assert all(kernel.header("mistake") and kernel.header("stopped by") for kernel in wrong)
    assert [k.name for k in wrong] == [k.name for task in TASKS for k in kernels_of(task, "right")]
    assert 2 * sum(kernel.header("author") == "blind" for kernel in wrong) >= len(wrong)


@pytest.mark.timeout(1200)  # The simulator takes minutes over the largest holdouts.
@pytest.mark.parametrize("task", [task for task in TASKS if not needs_gpu(task)], ids=lambda task: task.name)
def test_each_mistake_is_stopped_at_its_stage_and_its_twin_wins_or_ties(task):
    fates, info = try_fresh_draft(task, "sim")
    assert {str(k.path): fate for k, fate in fates.items() if not is_just(k, fate, info)} == {}
