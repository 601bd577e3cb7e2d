"""Compiles and gates every variant, drops the slow ones early, and measures the winner afresh."""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import geometric_mean

from harness.artifact import Artifact
from harness.evaluate import Question
from harness.frozen import Frozen
from harness.lock import Lock
from harness.outcome import Outcome
from harness.referee import Referee
from harness.runner import Failed, Runner, Side
from harness.select import Station
from harness.timing import Schedule, sample
from harness.tune.variants import Variants
from harness.value_sets import PRACTICE, read_pool

_GLANCE, _HEAT = Schedule(rounds=1, pairs=1), Schedule(rounds=2, pairs=3)
_WORTH_A_HEAT, _WORTH_THE_FINAL = 1.3, 1.12
"""Times the best so far. Placement alone can move a single launch by a tenth."""
_FINALISTS = 5


class Tried(Frozen):
    values: dict[str, str]
    outcome: Outcome
    latency_ms: float | None = None
    """Rough unless it reached the final, and flattering for the winner: it was picked for this figure."""
    is_finalist: bool = False


class Sweep(Frozen):
    tried: tuple[Tried, ...]
    """The winner first, then the rest by time, then those that failed."""
    source: str | None
    """The winner's."""
    outcome: Outcome
    """The winner's new measurement, with the original as its rival. Its `busy_s` is the whole sweep's."""


class _Times(Frozen):
    outcome: Outcome
    latency_ms: dict[int, float] = {}  # noqa: RUF012 (pydantic copies defaults)
    failed: int | None = None


@dataclass(frozen=True)
class _Race:
    """Times variants side by side. With no schedule of its own, it follows the task's."""

    question: Question
    artifacts: dict[int, Artifact]
    schedule: Schedule | None
    allowance_s: float

    def run(self, station: Station) -> _Times:
        question = self.question
        runner = Runner(station.device, question.task, self.allowance_s)
        sides: Mapping[Side, Artifact] = dict(self.artifacts.items())
        try:
            cases = [
                sample(
                    runner,
                    case,
                    sides,
                    read_pool(question.values_folder / PRACTICE, case),
                    self.schedule or question.schedules[case.index],
                )
                for case in question.task.performance_cases
            ]
        except Failed as failed:
            culprit = failed.side if isinstance(failed.side, int) else next(iter(self.artifacts))
            return _Times(
                outcome=Outcome.rejecting(failed.failure, str(failed), runner.busy_s), failed=culprit
            )
        latency_ms = {n: geometric_mean(case[n].latency_ns for case in cases) / 1e6 for n in self.artifacts}
        return _Times(outcome=Outcome(status="ok", busy_s=runner.busy_s), latency_ms=latency_ms)


class Sweeper:
    """Each step is a job of its own, so a variant that crashes costs one worker and other calls get their turn."""

    def __init__(self, referee: Referee, lock: Lock, allowance_s: float = math.inf) -> None:
        self._referee, self._lock, self._allowance_s = referee, lock, allowance_s
        self._question = referee.question(lock)
        self._is_exact = referee.device.kind == "sim"
        self._busy_s = 0.0
        self._tried: list[Tried] = []
        self._artifacts: dict[int, Artifact] = {}

    def sweep(self, original: Artifact | None, variants: Variants) -> Sweep:
        builds = self._referee.compile_many(self._question.task, [variants.source_with(v) for v in variants])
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
        outcome = self._referee.evaluate(self._lock, artifact, "validate", None, self._left_s)
        self._busy_s += outcome.busy_s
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
        job = _Race(self._question, {n: self._artifacts[n] for n in numbers}, schedule, self._left_s)
        times = self._referee.devices.call(job, _Times)
        self._busy_s += times.outcome.busy_s
        if times.failed is not None:
            self._tried[times.failed] = Tried(values=self._tried[times.failed].values, outcome=times.outcome)
        for number, latency_ms in times.latency_ms.items():
            update = {"latency_ms": latency_ms, "is_finalist": schedule is None}
            self._tried[number] = self._tried[number].model_copy(update=update)
        return times.failed is None

    def _measure(self, winner: Artifact, original: Artifact | None) -> Outcome:
        rival = original if original and original.key != winner.key else None
        outcome = self._referee.evaluate(self._lock, winner, "time", rival, self._left_s)
        self._busy_s += outcome.busy_s
        return self._measure(winner, None) if outcome.leader_failed else outcome

    def _no_winner(self) -> Outcome:
        # One variant that could not be judged here must not get the others' faults refunded.
        first = next((t for t in self._tried if t.outcome.status != "unsupported"), self._tried[0])
        message = f"No variant passed. With {describe(first.values)}: {first.outcome.message}"
        return Outcome(status=first.outcome.status, message=message, line=first.outcome.line)


def describe(values: Mapping[str, str]) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())
