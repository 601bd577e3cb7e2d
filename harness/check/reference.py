"""Draws value sets and gets the reference's answer for them."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from harness.backends.interface import Trial
from harness.check.fairness import with_ten_mantissa_bits
from harness.common.processes import Heartbeat
from harness.measure.runner import Contender, Runner, Side, has_host_code
from harness.model.artifact import Artifact
from harness.model.buffers import Buffer, ValueSet
from harness.task import Case
from harness.task.data import read_data, saved_output
from harness.task.draw import draw_inputs

if TYPE_CHECKING:
    from harness.model.dtypes import Array

HOST_STEP_S = 900.0
"""How long the operator's Python may take over one value set."""


class Reference:
    """A task's source of right answers: its CUDA `kernel`, its Python function, or its saved outputs."""

    def __init__(self, runner: Runner, heartbeat: Heartbeat, kernel: Artifact | None) -> None:
        self._runner, self._heartbeat = runner, heartbeat
        self._kernel = kernel
        self._rng = np.random.default_rng(secrets.randbits(128))
        self._statics: dict[str, Mapping[str, Array]] = {}
        self._next: list[ValueSet] = []

    def draw(self, case: Case) -> ValueSet:
        """Draw new inputs for a case, and work out their answer. Static inputs are drawn only once."""
        if self._runner.seeded:
            return self._next.pop(0) if self._next else self._runner.seeded.draw(case)
        inputs = {**self._draw_inputs(case), **self.statics(case)}
        unanswered = ValueSet(secrets.token_hex(), inputs, {})
        return ValueSet(unanswered.key, inputs, self.answer(case, unanswered))

    def draw_next(self, sets: Iterable[ValueSet]) -> None:
        """Have a seeded task's next draws give these sets, whose answers the device may still hold."""
        self._next = list(sets)

    def statics(self, case: Case) -> Mapping[str, Array]:
        """Return the values that a case's static inputs have in every set that this reference draws."""
        if self._runner.seeded:
            return self._runner.seeded.statics(case)
        names, key = (
            [buffer.name for buffer in case.buffers if buffer.static],
            repr((case.index, case.values)),
        )
        if names and key not in self._statics:
            drawn = self._draw_inputs(case)
            self._statics[key] = {name: drawn[name] for name in names}
        return self._statics.get(key, {})

    def prepare(self, baseline: Contender, cases: Iterable[Case]) -> None:
        """Record a baseline's host code, if it has any, for all the cases that will be drawn."""
        if has_host_code(baseline):
            self._runner.prepare(baseline, [(case, self.statics(case)) for case in cases], "baseline")

    def _draw_inputs(self, case: Case) -> dict[str, Array]:
        self._heartbeat(HOST_STEP_S)
        task = self._runner.task
        return draw_inputs(
            task, case, self._rng, self._runner.python_reference if task.has_generate else None
        )

    def answer(self, case: Case, values: ValueSet) -> Mapping[str, Array]:
        if self._runner.seeded:
            return self._runner.seeded.answer(case, values)
        if self._kernel is not None:
            return self.outputs_of(self._kernel, "reference", case, values)
        self._heartbeat(HOST_STEP_S)
        if case.expected:
            return {b.name: self._saved(case, b) for b in case.buffers if b.is_written}
        return self._canonical(case, self._runner.python_reference.outputs(case, values.inputs))

    def rounded_answer(self, case: Case, values: ValueSet) -> Mapping[str, Array]:
        """Return the answer for these inputs with each float32 rounded to 10 mantissa bits."""
        if self._runner.seeded:
            return self._runner.seeded.answer(case, values, rounded=True)
        inputs = {
            n: with_ten_mantissa_bits(a) if a.dtype == np.float32 else a for n, a in values.inputs.items()
        }
        return self.answer(case, ValueSet(f"{values.key}/rounded", inputs, {}))

    def answer_again(self, case: Case, values: ValueSet) -> Mapping[str, Array]:
        """Return a second answer for the same inputs. It differs from the first if the reference is unsound.

        A CUDA reference's outputs start as the bitwise opposite of its first answer. Two poisons can both be
        NaN, and would then hide an element that it never writes, or reads before writing.
        """
        if self._kernel is None:
            return self.answer(case, values)
        outputs = [buffer.name for buffer in case.buffers if not buffer.is_read]
        opposites = {name: _bitwise_not(values.expected[name]) for name in outputs}
        filled = tuple(
            buffer.model_copy(update={"direction": "inout"}) if buffer.name in outputs else buffer
            for buffer in case.buffers
        )
        inputs = ValueSet(f"{values.key}/again", {**values.inputs, **opposites}, {})
        trial = Trial(
            self._runner.program(self._kernel, case, "reference", values), inputs, "open", keep_outputs=True
        )
        return self._runner.run(case.model_copy(update={"buffers": filled}), [("reference", trial)])[
            0
        ].outputs

    def _saved(self, case: Case, buffer: Buffer) -> Array:
        folder, values = self._runner.task.folder, case.expected[buffer.name]
        stored = saved_output(folder, values, buffer)
        array = read_data(folder, values, stored)
        return array if stored.dtype == buffer.dtype else array.astype(np.float64)

    def outputs_of(
        self, contender: Contender, side: Side, case: Case, values: ValueSet
    ) -> Mapping[str, Array]:
        """Run a kernel or the vendor call on these inputs, and return its outputs without comparing them."""
        unchecked = ValueSet(f"{values.key}/inputs", values.inputs, {})
        trial = Trial(self._runner.work(contender, case, side, values), unchecked, "open", keep_outputs=True)
        outputs = self._runner.run(case, [(side, trial)])[0].outputs
        self._heartbeat(HOST_STEP_S)
        return self._canonical(case, dict(outputs))

    def baseline_answer(self, baseline: Contender, case: Case, values: ValueSet) -> Mapping[str, Array]:
        """Return the baseline's outputs. The simulator does not run again a kernel that is its own reference."""
        if self._runner.seeded:  # The answer is made first, so that the outputs do not take its room.
            self._runner.seeded.keeper.hold(values.expected.values())
        is_own = isinstance(baseline, Artifact) and self._kernel and baseline.key == self._kernel.key
        if is_own and self._runner.traits.checks_every_access:
            return values.expected
        return self.outputs_of(baseline, "baseline", case, values)

    def _canonical(self, case: Case, outputs: dict[str, Array]) -> Mapping[str, Array]:
        with case.in_progress():
            return self._runner.canonicalize(outputs) if self._runner.canonicalize else outputs


def _bitwise_not(array: Array) -> Array:
    return np.asarray(~array.view(f"u{array.itemsize}")).view(array.dtype)
