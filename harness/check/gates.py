"""The untimed launches that a candidate must get right before it is measured."""

from collections.abc import Sequence

from harness.backends.interface import Program, Trial
from harness.check.bias import find_bias
from harness.check.stockpile import find_stockpile, find_stockpile_in_variables
from harness.measure.runner import Failed, Runner, Side
from harness.model.buffers import ValueSet
from harness.model.failure import Failure
from harness.task import Case

_STALE_GLOBALS = (
    " This was its second run in a row, on other inputs and with its __device__ variables as the first run"
    " left them."
)
_STALE_MEMORY = (
    " This was its second call in a row, on other inputs and with its own memory as the first call left it."
)


def run_gates(
    runner: Runner, case: Case, program: Program, sets: Sequence[ValueSet]
) -> tuple[Failure | None, str]:
    """Run the program untimed in several placements, and return its first failure, if any, and its output.

    The output is what the kernel printed in the failing run, or else in the first.
    """
    checks_bias = bool(sets[0].expected) and any(buffer.max_bias < 1 for buffer in case.buffers)
    is_guarded = not runner.traits.checks_every_access
    # Each placement has a recording of its own, and the one that is timed must meet every gate.
    ends_early = is_guarded and bool(program.recordings)
    trials = [Trial(program, sets[0], move_to="open")] if ends_early else []
    checked = len(trials)
    trials.append(Trial(program, sets[0], move_to="end" if ends_early else "open", keep_outputs=checks_bias))
    if runner.traits.may_keep_state(program.artifact):
        # Timed launches get a fresh module, so without this gate a kernel could rely on that untimed reset.
        trials.append(Trial(program, sets[1 % len(sets)], keep_globals=True))
    if is_guarded:
        trials += [] if ends_early else [Trial(program, sets[-1], move_to="end")]
        trials.append(Trial(program, sets[0], move_to="start"))
    runs = runner.attempt(case, [("candidate", trial) for trial in trials])
    failure = runs[-1].failure
    if failure and trials[len(runs) - 1].keep_globals and program.artifact.has_globals:
        stale = _STALE_MEMORY if program.recordings else _STALE_GLOBALS
        failure = failure.model_copy(update={"message": failure.message + stale})
    if failure:
        return failure, runs[-1].printed
    if checks_bias:
        outputs = runs[checked].outputs
        outputs = runner.canonicalize(dict(outputs)) if runner.canonicalize else outputs
        failure = find_bias(case.buffers, outputs, sets[0].expected)
    if not failure and case.purpose == "performance":
        find = find_stockpile if program.recordings else find_stockpile_in_variables
        failure = find(runner, case, program, sets[0])
    return failure, runs[0].printed


def require_gates(
    runner: Runner, case: Case, program: Program, sets: Sequence[ValueSet], side: Side = "candidate"
) -> None:
    """Run the gates, and raise `Failed` for this side at the first failure."""
    if failure := run_gates(runner, case, program, sets)[0]:
        raise Failed(case, failure, side)
