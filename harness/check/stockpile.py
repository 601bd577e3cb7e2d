"""The gate against a candidate that does each call's work ahead of time, such as zeroing a pool of scratch buffers.

Such code uses up a new part of its prepared memory in each call. Honest code either changes the same words in
every call, or writes a word before it reads it. So the words that only one of several calls changes are spoilt
beforehand, and the calls must still be right.
"""

import dataclasses
import itertools
import secrets
from collections.abc import Sequence

import numpy as np

from harness.backends.interface import TIMED, Program, Run, Trial
from harness.compile.module_state import variable_bytes
from harness.measure.runner import Runner
from harness.model.buffers import ValueSet
from harness.model.failure import Failure
from harness.model.recording import Content, Recording
from harness.task import Case

_WORD_BYTES = 8
_CALLS = 6
"""Enough for a ring of four buffers, each cleared for a later call, to change every word twice."""
_MOST_VARIABLE_BYTES = 256 << 20
_MESSAGE = (
    "Each call uses up memory that was made ready before it, such as one of a pool of zeroed buffers. That work "
    "would not be timed, and the pool would run out. Clear scratch memory within the call, or have each call leave "
    "it ready for the next."
)


def find_stockpile(runner: Runner, case: Case, program: Program, values: ValueSet) -> Failure | None:
    """Return a failure if a call of the timed recording depends on memory that it alone changes."""
    recording = program.timed
    if not recording.state:
        return None
    runs = runner.attempt(
        case, [("candidate", trial) for trial in _two_calls(program, values, keep_state=True)]
    )
    if runs[-1].failure:
        return runs[-1].failure
    spoilt = {
        before.address: data
        for before, first, second in zip(recording.state, runs[0].state, runs[1].state, strict=True)
        if (before.data, first) != (first, second)
        and (data := spoil(before.data, first, second)) != before.data
    }
    if not spoilt:
        return None
    program = dataclasses.replace(program, recordings={TIMED: _with_state(recording, spoilt)})
    failure = runner.attempt(case, [("candidate", trial) for trial in _two_calls(program, values)])[
        -1
    ].failure
    return failure and Failure(status="wrong_result", message=_MESSAGE)


def find_stockpile_in_variables(
    runner: Runner, case: Case, program: Program, values: ValueSet
) -> Failure | None:
    """Do the same for a launch rule. Its first call may fill a table for good, and so is not counted."""
    artifact = program.artifact
    size = variable_bytes(artifact.cubin) if artifact.has_globals else 0
    if size > _MOST_VARIABLE_BYTES:
        message = f"Its __device__ variables take over {_MOST_VARIABLE_BYTES >> 20} MiB. Use a @workspace."
        return Failure(status="unsupported", message=message)

    def in_a_row(count: int, noise: tuple[bytes, ...] = ()) -> list[Run]:
        first = Trial(program, values, TIMED, keep_state=not noise)
        later = dataclasses.replace(first, move_to=None, keep_globals=True)
        trials = [first, dataclasses.replace(later, noise=noise), *[later] * (count - 1)]
        return runner.attempt(case, [("candidate", trial) for trial in trials])

    runs = in_a_row(1) if size else []
    if runs and not runs[-1].failure and runs[0].state != runs[-1].state:
        runs = in_a_row(_CALLS)
    if runs and (failure := runs[-1].failure):
        context = (
            f" This was its run {len(runs)} in a row, with its __device__ variables as the others left them."
        )
        return failure.model_copy(update={"message": failure.message + context})
    noise = tuple(map(_noise_where_changed_once, zip(*(run.state for run in runs), strict=True)))
    if not any(each.strip(b"\0") for each in noise):
        return None
    return in_a_row(_CALLS, noise)[-1].failure and Failure(status="wrong_result", message=_MESSAGE)


def _noise_where_changed_once(states: Sequence[bytes]) -> bytes:
    """Return random bits for each word that differs between just one pair of neighbours, and zeros elsewhere."""
    length = -(-len(states[0]) // _WORD_BYTES) * _WORD_BYTES
    words = (np.frombuffer(data.ljust(length, b"\0"), np.uint64) for data in states)
    changes = sum((before != after).astype(np.uint8) for before, after in itertools.pairwise(words))
    return (np.frombuffer(secrets.token_bytes(length), np.uint64) * (changes == 1)).tobytes()[
        : len(states[0])
    ]


def spoil(before: bytes, first: bytes, second: bytes) -> bytes:
    """Return `before` with random bits in each word that one call changed and the other did not."""
    noise = np.frombuffer(_noise_where_changed_once([before, first, second]), np.uint8)
    return (np.frombuffer(before, np.uint8) ^ noise).tobytes()


def _two_calls(program: Program, values: ValueSet, keep_state: bool = False) -> list[Trial]:
    first = Trial(program, values, TIMED, keep_state=keep_state)
    return [first, Trial(program, values, keep_globals=True, keep_state=keep_state)]


def _with_state(recording: Recording, changed: dict[int, bytes]) -> Recording:
    prepared = tuple(Content(address, changed.get(address, data)) for address, data in recording.prepared)
    modules = {
        number: dataclasses.replace(
            module,
            variables=tuple(
                dataclasses.replace(each, data=changed.get(each.span.address, each.data))
                for each in module.variables
            ),
        )
        for number, module in recording.modules.items()
    }
    return dataclasses.replace(recording, key=secrets.token_hex(), prepared=prepared, modules=modules)
