"""The job that completes `compile` for host code: some errors, such as Triton's, come only with a call."""

from dataclasses import dataclass

from harness.backends.interface import Unloadable
from harness.compile.diagnostics import CompilerMessage, first_few
from harness.jobs.context import EvalContext
from harness.measure.runner import Failed, Runner
from harness.model.artifact import Artifact, BuildStatus, Compiled, Kernel
from harness.model.failure import Failure
from harness.model.frozen import Frozen
from harness.task.value_sets import PRACTICE
from harness.workers.context import WorkerContext

_MOST_KERNELS = 24


class Rehearsal(Frozen):
    """What recording a candidate on the visible cases showed."""

    failure: Failure | None = None
    kernels: dict[str, Kernel] = {}  # noqa: RUF012 (pydantic copies defaults)
    """Its own kernels that ran on the scored cases."""
    busy_s: float
    built: dict[str, bytes] | None = None
    """All its extensions, if it asked for some that building it had not made."""

    def completed(self, compiled: Compiled) -> Compiled:
        """Return a build with those extensions."""
        assert compiled.artifact
        if not self.built:
            return compiled
        return compiled.model_copy(update={"artifact": compiled.artifact.with_libraries(self.built)})

    def applied_to(self, compiled: Compiled) -> Compiled:
        assert compiled.artifact
        if self.failure is None:
            artifact = compiled.artifact.model_copy(
                update={"kernels": compiled.artifact.kernels or self.kernels}
            )
            return compiled.model_copy(update={"artifact": artifact, "busy_s": self.busy_s})
        failure = self.failure
        status: BuildStatus = "compile_error"
        if failure.status == "timeout" or failure.status == "unsupported":
            status = failure.status
        shown, _ = first_few(
            [CompilerMessage("error", failure.message, failure.line)], compiled.artifact.source
        )
        diagnostics = (shown[0].model_copy(update={"message": failure.message}),)
        return Compiled(
            status=status, diagnostics=diagnostics, confinement=compiled.confinement, busy_s=self.busy_s
        )


@dataclass(frozen=True)
class Rehearse:
    """The job that records a candidate on the visible cases. The worker keeps the recordings for what follows."""

    context: EvalContext
    candidate: Artifact

    def run(self, worker: WorkerContext) -> Rehearsal:
        runner = Runner(worker.device, self.context.task)
        rehearsal = self._record(worker, runner)
        return rehearsal.model_copy(update={"built": runner.recorder.built_late.get(self.candidate.key)})

    def _record(self, worker: WorkerContext, runner: Runner) -> Rehearsal:
        work = [
            (c, runner.read_pool(self.context.values_folder / PRACTICE, c)[0])
            for c in runner.task.visible_cases
        ]
        runner.prepare(self.candidate, [(case, values.inputs) for case, values in work])
        kernels: dict[str, Kernel] = {}
        try:
            for case, values in work:
                program = runner.program(self.candidate, case, values=values)
                launches = zip(program.plan.launches, program.timed.calls[0].launches, strict=True)
                for launch, step in launches if case.purpose == "performance" else ():
                    if not (step.library or launch.kernel in kernels or len(kernels) == _MOST_KERNELS):
                        kernels[launch.kernel] = worker.device.recorded_kernel(program, step)[0]
        except Unloadable as error:
            return Rehearsal(failure=error.failure, busy_s=runner.busy_s)
        except Failed as failed:
            if not failed.is_kernel_fault:  # That is for `validate` to tell, as with any other candidate.
                failure = failed.failure.model_copy(update={"message": str(failed)})
                return Rehearsal(failure=failure, busy_s=runner.busy_s)
        return Rehearsal(kernels=kernels, busy_s=runner.busy_s)
