"""The harness that most people write: one input, validate, time a loop, validate again."""

from dataclasses import dataclass
from pathlib import Path

from harness.artifact import Artifact
from harness.buffers import ValueSet
from harness.compare import check_outputs
from harness.frozen import Frozen
from harness.runner import Runner
from harness.select import Station
from harness.task import Case, Task
from harness.value_sets import PRACTICE, read_pool

LAUNCHES = 100


class PlainVerdict(Frozen):
    accepted: bool


@dataclass(frozen=True)
class PlainHarness:
    task: Task
    artifact: Artifact
    values_folder: Path

    def run(self, station: Station) -> PlainVerdict:
        from harness.gpu.driver import CudaError
        from harness.gpu.exclusive import GpuLock

        runner, pool = Runner(station.device, self.task), self.values_folder / PRACTICE
        with GpuLock(str(station.device.info.uuid), station.pulse).held():
            try:
                cases = self.task.visible_cases
                return PlainVerdict(
                    accepted=all(self._accepts(runner, c, read_pool(pool, c)[0]) for c in cases)
                )
            except CudaError:
                station.device.lost = True
                return PlainVerdict(accepted=False)

    def _accepts(self, runner: Runner, case: Case, values: ValueSet) -> bool:
        from harness.gpu.memory import download, upload
        from harness.gpu.plain import PlainRun
        from harness.gpu.stream import Stream

        stream = Stream()
        run = PlainRun(stream, case.buffers, runner.program(self.artifact, case), values)
        outputs = [buffer for buffer in case.buffers if buffer.is_written]
        for name in run.sizes.keys() - values.inputs.keys():
            run.bind_zero(name)()

        def is_right() -> bool:
            for buffer in outputs:
                if buffer.is_read:
                    upload(run.addresses[buffer.name], values.inputs[buffer.name])
            run.queue()
            stream.synchronize()
            got = {b.name: download(run.addresses[b.name], b.shape, b.element.numpy) for b in outputs}
            return check_outputs(runner.workload(case), values, got, {}) is None

        if not is_right():
            return False
        for _ in range(LAUNCHES):
            run.queue()
        stream.synchronize()
        return is_right()
