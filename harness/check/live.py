"""The audit's check that host code is right when it really runs, with no recorder watching it."""

import itertools
from collections.abc import Sequence

from harness.backends.compare import check_outputs
from harness.measure.runner import Failed, Runner
from harness.model.artifact import Artifact
from harness.model.buffers import ValueSet
from harness.model.failure import Failure
from harness.record.recorder import Setback
from harness.seeded.keeper import RESTING_SHARE
from harness.task import Case

_SMALL_BYTES = 8 << 20
_CALLS_IF_SMALL = 12
"""More than a recording makes, so that code which stops working after those is seen."""
_ADVICE = (
    "Its recorded GPU work is right, so look for results or flags that the host code keeps between calls."
)


def run_live(runner: Runner, kernel: Artifact, cases: Sequence[tuple[Case, Sequence[ValueSet]]]) -> None:
    """Call it several times in a row on each case, in the jail, and check the outputs here. Raises `Failed`."""
    work = [(case, _turns(runner, case, sets)) for case, sets in cases]
    # Outputs wait on the device until the jail is dead, so large cases each get a jail of their own.
    is_crowded = _is_large(runner, sum(len(sets) * case.nbytes for case, sets in work))
    for batch in [[each] for each in work] if is_crowded else [work]:
        _run_in_one_jail(runner, kernel, batch)


def _run_in_one_jail(
    runner: Runner, kernel: Artifact, work: Sequence[tuple[Case, Sequence[ValueSet]]]
) -> None:
    subjects = [(runner.subject(case, sets[0].inputs), [each.inputs for each in sets]) for case, sets in work]
    for (case, sets), found in zip(work, runner.recorder.run_live(kernel, subjects), strict=False):
        if isinstance(found, Setback):
            raise Failed(case, found.failure)
        for turn, (values, outputs) in enumerate(zip(sets, found, strict=True), 1):
            if not outputs:  # There was no room to keep this call's.
                continue
            with runner.judging(case, "candidate"):
                failure = check_outputs(runner.workload(case), values, outputs, {})
            if failure:
                message = f"Run live, call {turn} is wrong. {failure.message} {_ADVICE}"
                raise Failed(case, Failure(status=failure.status, message=message))


def _is_large(runner: Runner, nbytes: int) -> bool:
    return runner.seeded is not None and nbytes > RESTING_SHARE * runner.device.shared_memory.capacity


def _turns(runner: Runner, case: Case, sets: Sequence[ValueSet]) -> list[ValueSet]:
    if _is_large(runner, case.nbytes):
        return list(sets[:2])
    is_quick = runner.traits.is_hardware and case.nbytes <= _SMALL_BYTES and len(sets) > 1
    return list(itertools.islice(itertools.cycle(sets), _CALLS_IF_SMALL if is_quick else len(sets)))
