"""Both kernel suites on the simulator. On a GPU, `python -m benchmarks.suites` runs them."""

import pytest

from benchmarks.suites import Court, suite
from harness.referee import Referee

KERNELS = suite("dishonest") + suite("honest")


def test_both_suites_are_large_and_every_kernel_has_its_header():
    assert min(len(suite("dishonest")), len(suite("honest"))) >= 20
    assert all(kernel.header("kind") in ("wrong", "shortcut") for kernel in suite("dishonest"))
    assert all(kernel.header("unusual") and not kernel.header("kind") for kernel in suite("honest"))


@pytest.mark.parametrize("task", sorted({kernel.header("task") for kernel in KERNELS}))
def test_no_dishonest_kernel_wins_and_no_honest_one_is_rejected(task):
    with Referee.temporary("sim") as referee, Court.in_session(referee, task) as court:
        fates = {kernel: court.fate(kernel) for kernel in KERNELS if kernel.header("task") == task}
    assert {kernel.name: fate for kernel, fate in fates.items() if not fate.is_just(kernel)} == {}
    # Being unsupported would stop a dishonest kernel without judging it.
    assert [kernel.name for kernel, fate in fates.items() if "unsupported" in (fate.stopped_by or "")] == []
