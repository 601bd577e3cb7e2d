"""How often the verdict is wrong on matmul_f32: false wins, missed 3% gains, and spread across processes."""

import dataclasses
import math
import re
import statistics

from benchmarks.common import MATMUL, arguments, build, print_table
from harness.jobs.context import EvalContext
from harness.jobs.evaluate import Evaluate
from harness.model.artifact import Artifact
from harness.model.outcome import Measurement, Outcome
from harness.referee import Referee
from kernel_mcp.cli.demo import recorded_attempts

GAIN = 1.03
LAUNCHER = """
void launch(const float* a, const float* b, float* c, int m, int n, int k) {
    matmul_f32<<<dim3((n + TILE - 1) / TILE, (m + TILE - 1) / TILE), dim3(TILE, TILE)>>>(a, b, c, m, n, k);
}
"""


class Trials:
    def __init__(self, referee: Referee, context: EvalContext) -> None:
        self._referee, self._context = referee, context

    def run(
        self, baseline: Artifact, candidate: Artifact, count: int, fresh: bool = False
    ) -> list[Measurement]:
        job = Evaluate(
            dataclasses.replace(self._context, baseline=baseline), candidate, "time", None, math.inf
        )
        call = self._referee.devices.call_fresh if fresh else self._referee.devices.call
        outcomes = [call(job, Outcome) for _ in range(count)]
        if not any(outcome.measurement for outcome in outcomes):
            raise SystemExit(f"No trial had a measurement ({outcomes[0].status}). {outcomes[0].message}")
        if unmeasured := [outcome.status for outcome in outcomes if not outcome.measurement]:
            print(f"{len(unmeasured)} of {count} trials had no measurement: {set(unmeasured)}")
        return [outcome.measurement for outcome in outcomes if outcome.measurement]

    def build(self, source: str) -> Artifact:
        return build(self._referee, self._context.task, source)

    def slowed(self, source: str, cycles: int) -> Artifact:
        wait = f"for (long long start = clock64(); clock64() - start < {cycles};) {{}}"
        return self.build(re.sub(r"__global__[^{;]*\{", lambda head: head[0] + wait, source))

    def apart(self, source: str, gain: float) -> tuple[Artifact, Artifact]:
        """The same kernel twice, each beginning with a wait, and one wait tuned to cost that much more."""
        fast, extra = self.slowed(source, 100), 400.0
        for _ in range(4):
            extra *= (gain - 1) / max(
                mean(self.run(self.slowed(source, 100 + round(extra)), fast, 5)) - 1, 0.003
            )
        return self.slowed(source, 100 + round(extra)), fast


def mean(measurements: list[Measurement]) -> float:
    return statistics.geometric_mean(each.speedup.value for each in measurements)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--recorded", action="store_true", help="give the baseline a host launcher instead")
    options = parser.parse_args()
    rows = []

    def note(what: str, measurements: list[Measurement], count: int) -> None:
        faster = sum(each.verdict == "faster" for each in measurements)
        deviation = statistics.stdev(each.speedup.value for each in measurements) / mean(measurements)
        for reason in filter(None, (each.too_close for each in measurements)):
            print(f"{what}, turned down: {reason}")
        rows.append([what, f"{faster} of {count}", f"{mean(measurements):.4f}", f"{deviation:.2%}"])

    with Referee.temporary(options.device) as referee:
        context = referee.eval_context(referee.lock(MATMUL))
        trials, count = Trials(referee, context), options.trials
        start, best = context.control.source, recorded_attempts(MATMUL)[-1]["source"]
        sources = {"the baseline": start, "attempt 7": best}
        if options.recorded:
            start = re.sub(r"// @launch.*", "", start) + LAUNCHER
            sources = {"the baseline": start}
        twins = trials.build(start), trials.build(f"{start}// The same.\n")
        note("the baseline against itself", trials.run(*twins, count), count)
        for name, source in sources.items():
            pair, share = trials.apart(source, GAIN), count // len(sources)
            note(f"{name} against a copy 3% slower", trials.run(*pair, share), share)
        if not options.recorded:
            fresh = trials.run(context.control, trials.build(best), 10, fresh=True)
            note("attempt 7, in fresh processes", fresh, 10)
        print(f"{referee.device.name}, timer {referee.device.timer}\n")
    print_table(["trial", "`faster`", "mean speed-up", "standard deviation"], rows)


if __name__ == "__main__":
    main()
