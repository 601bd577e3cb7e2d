"""Compiles and gates every variant, drops the slow ones early, and measures the winner afresh."""

import contextlib
import math

from harness.jobs.evaluate import Evaluate
from harness.model.artifact import Artifact
from harness.model.locked_task import LockedTask, Schedule
from harness.model.outcome import Depth, Outcome
from harness.model.sweep import Sweep, Tried, describe_values
from harness.orchestration.building import Builder
from harness.orchestration.evaluating import run_evaluation
from harness.tune.race import Race, RaceTimes
from harness.tune.variants import Variants
from harness.workers.watch import KilledByOutputs

_GLANCE, _HEAT = Schedule(rounds=1, pairs=1), Schedule(rounds=2, pairs=3)
_WORTH_A_HEAT, _WORTH_THE_FINAL = 1.3, 1.12
"""How many times slower than the best so far a variant may be, and still go on to each stage.

Placement alone can move a single launch by a tenth.
"""
_FINALISTS = 5


class Sweeper:
    """Runs one sweep over a kernel's variants.

    Each step is a job of its own, so a variant that crashes costs one worker, and other calls get their turn.
    """

    def __init__(self, builder: Builder, lock: LockedTask, allowance_s: float = math.inf) -> None:
        self._builder, self._devices, self._allowance_s = builder, builder.devices, allowance_s
        self._context = builder.eval_context(lock)
        self._is_exact = self._devices.info.traits.times_are_exact
        self._busy_s = 0.0
        self._original_failure: Outcome | None = None
        self._tried: list[Tried] = []
        self._artifacts: dict[int, Artifact] = {}

    def sweep(self, original: Artifact | None, variants: Variants) -> Sweep:
        """Try the variants while the allowance lasts, and measure the fastest beside the original."""
        builds = self._builder.compile_many(self._context.task, [variants.source_with(v) for v in variants])
        with contextlib.closing(builds):
            for values, compiled in zip(variants, builds, strict=True):
                if compiled.artifact:
                    self._screen(values, compiled.artifact)
                else:
                    failure = Outcome.of_failed_build(compiled.status, compiled.diagnostics)
                    self._tried.append(Tried(values=values, outcome=failure))
                if self._left_s < 0:
                    break
        self._final()
        ranking = self._ranking()
        tried = [self._tried[n] for n in ranking] + [each for each in self._tried if each.latency_ms is None]
        winner = self._artifacts[ranking[0]] if ranking else None
        outcome = self._measure(winner, original) if winner else self._no_winner()
        return Sweep(
            tried=tuple(tried),
            source=winner.source if winner else None,
            outcome=outcome.model_copy(update={"busy_s": self._busy_s}),
            original_failure=self._original_failure,
        )

    @property
    def _left_s(self) -> float:
        return self._allowance_s - self._busy_s

    def _ranking(self) -> list[int]:
        timed = {n: (not t.is_finalist, t.latency_ms) for n, t in enumerate(self._tried) if t.latency_ms}
        return sorted(timed, key=timed.__getitem__)

    def _near_the_best(self, factor: float) -> list[int]:
        times = {number: self._tried[number].latency_ms or 0.0 for number in self._ranking()}
        return [number for number, time in times.items() if time <= factor * min(times.values())]

    def _screen(self, values: dict[str, str], artifact: Artifact) -> None:
        number = len(self._tried)
        self._artifacts[number] = artifact
        outcome = self._evaluate(artifact, "validate", None)
        self._tried.append(Tried(values=values, outcome=outcome))
        is_timed = outcome.status == "ok" and self._race([number], _GLANCE)
        if is_timed and not self._is_exact and number in self._near_the_best(_WORTH_A_HEAT):
            self._race([number], _HEAT)

    def _final(self) -> None:
        while not self._is_exact and self._left_s > 0:
            finalists = self._near_the_best(_WORTH_THE_FINAL)[:_FINALISTS]
            if len(finalists) < 2 or self._race(finalists, None):
                return

    def _race(self, numbers: list[int], schedule: Schedule | None) -> bool:
        job = Race(self._context, {n: self._artifacts[n] for n in numbers}, schedule, self._left_s)
        try:
            times = self._devices.call(job, RaceTimes)
        except KilledByOutputs as killed:
            times = RaceTimes(outcome=killed.outcome, failed=int(killed.side))
        self._busy_s += times.outcome.busy_s
        if times.failed is not None:
            self._tried[times.failed] = Tried(values=self._tried[times.failed].values, outcome=times.outcome)
        for number, latency_ms in times.latency_ms.items():
            update = {"latency_ms": latency_ms, "is_finalist": schedule is None}
            self._tried[number] = self._tried[number].model_copy(update=update)
        return times.failed is None

    def _measure(self, winner: Artifact, original: Artifact | None) -> Outcome:
        rival = original if original and original.key != winner.key else None
        outcome = self._evaluate(winner, "time", rival)
        if not outcome.leader_failed:
            return outcome
        message = "It failed a check when run beside one of its variants."
        self._original_failure = Outcome(status="wrong_result", message=message)
        return self._measure(winner, None)

    def _evaluate(self, artifact: Artifact, depth: Depth, rival: Artifact | None) -> Outcome:
        outcome = run_evaluation(self._devices, Evaluate(self._context, artifact, depth, rival, self._left_s))
        self._busy_s += outcome.busy_s
        return outcome

    def _no_winner(self) -> Outcome:
        # One variant that could not be judged here must not get the others' faults refunded.
        first = next((t for t in self._tried if t.outcome.status != "unsupported"), self._tried[0])
        message = f"No variant passed. With {describe_values(first.values)}: {first.outcome.message}"
        return Outcome(status=first.outcome.status, message=message, line=first.outcome.line)
