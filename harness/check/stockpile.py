"""The gate against host code that does each call's work ahead of time, such as zeroing a pool of scratch buffers.

Such code uses up a new part of its prepared memory in each call. Honest code either changes the same words in
every call, or writes a word before it reads it. So the words that only one of two calls changes are spoilt
beforehand, and both calls must still be right.
"""

import dataclasses
import secrets

import numpy as np

from harness.backends.interface import TIMED, Program, Trial
from harness.measure.runner import Runner
from harness.model.buffers import ValueSet
from harness.model.failure import Failure
from harness.model.recording import Content, Recording
from harness.task import Case

_WORD_BYTES = 8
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


def spoil(before: bytes, first: bytes, second: bytes) -> bytes:
    """Return `before` with random bits in each word that one call changed and the other did not."""
    length = -(-len(before) // _WORD_BYTES) * _WORD_BYTES
    start, middle, end = (
        np.frombuffer(data.ljust(length, b"\0"), np.uint64) for data in (before, first, second)
    )
    noise = np.frombuffer(secrets.token_bytes(length), np.uint64)
    return np.where((middle == start) != (end == middle), noise, start).tobytes()[: len(before)]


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
