"""Compiles sources for a task and a device, in the compiler workers."""

import hashlib
import threading
from collections.abc import Container, Generator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cachetools import LRUCache, cachedmethod

from harness.common.installation import cache_folder, cuda_major, version_of
from harness.compile import cache
from harness.compile.languages import language_of
from harness.compile.source import clean_source
from harness.jobs.context import EvalContext
from harness.launch.planner import plan_launches
from harness.measure.runner import Contender
from harness.model.artifact import HOST_LIMIT_S, Artifact, Compiled, Diagnostic, HostCode
from harness.model.errors import LaunchRuleError, MachineError, SourceError, TaskError, UnsupportedError
from harness.model.locked_task import LockedTask
from harness.record.building import HostBuild
from harness.record.entry_header import declaration
from harness.task import Task
from harness.task.replay_request import ReplayRequest
from harness.task.signature import Parameter, Signature
from harness.task.store import load_locked_task
from harness.workers.compilers import CompileJob, Compilers, HostJob, NvccJob
from harness.workers.fleet import DeviceQueue

IDLE_KERNEL = Path(__file__).with_name("idle.cu")
ARTIFACTS = "artifacts"
"""The store's folder of cached builds."""
_RECENT_BYTES = 128 << 20


def _room_for(artifact: Artifact) -> int:
    """Count each binary as at least 1 MiB, so that there are never very many either."""
    libraries = artifact.host.built.values() if artifact.host else ()
    return max(sum(map(len, (artifact.source, artifact.cubin, artifact.ptx, *libraries))), 1 << 20)


@dataclass(frozen=True)
class Builder:
    """Turns sources, and the kernels of a task, into artifacts for one model of device."""

    store: Path
    devices: DeviceQueue
    compilers: Compilers
    timeout_s: float
    is_confined: bool = True
    """Whether host code is jailed."""
    host_limit_s: float = HOST_LIMIT_S
    recent: LRUCache[object, Artifact] = field(default_factory=lambda: LRUCache(_RECENT_BYTES, _room_for))
    """The binaries used last, which saves a worker's round trip on every call."""
    recent_lock: threading.Lock = field(default_factory=threading.Lock)

    def compile_source(
        self, source: str, include_dirs: tuple[Path, ...] = (), allow_fast_math: bool = True
    ) -> Compiled:
        """Compile a source that belongs to no task."""
        return self.compilers.compile(self._job(source, include_dirs, allow_fast_math), self.devices.agent)

    def built_in(self, file: Path) -> Artifact | None:
        """Compile a file of this package's own. It is kept for the whole install, so no new store waits for it."""
        source = file.read_text()
        identity = [source, self.devices.info.arch, cuda_major(), version_of("kernel-mcp")]
        key = hashlib.sha256(repr(identity).encode()).hexdigest()
        compiled = cache.load(cache_folder(), key) or self.compile_source(source)
        if compiled.artifact and compiled.artifact.key != key:
            artifact = compiled.artifact.model_copy(update={"key": key})
            cache.store(cache_folder(), compiled.model_copy(update={"artifact": artifact}))
        return compiled.artifact

    def compile(self, task: Task, source: str) -> Compiled:
        """Compile a candidate. A launch rule that fails on a visible case is a compile error."""
        return self._planned(task, self.compilers.compile(self._job_for(task, source), self.devices.agent))

    def compile_for(
        self,
        request: ReplayRequest,
        source: str,
        include_dirs: tuple[Path, ...],
        signature: str | None = None,
    ) -> Compiled:
        """Compile a source for a stored request."""
        parameters = tuple(
            Parameter(
                each.name, each.type if each.kind == "scalar" else each.dtype, each.kind == "buffer", False
            )
            for each in request.arguments
        )
        signature = signature or declaration(Signature("kernel", parameters), "kernel")
        return self.compilers.compile(
            self._any_job(source, signature, include_dirs, True), self.devices.agent
        )

    def compile_many(self, task: Task, sources: Sequence[str]) -> Generator[Compiled]:
        """Compile on all cores. Each result is yielded, in order, while the later ones are still compiling."""
        jobs = [self._job_for(task, source) for source in sources]
        with self.compilers.compiling(jobs, self.devices.agent) as results:
            yield from (self._planned(task, compiled) for compiled in results)

    @cachedmethod(
        lambda self: self.recent,
        key=lambda self, lock, source: (lock.task_folder, self.devices.info.arch, source),
        lock=lambda self: self.recent_lock,
    )
    def artifact(self, lock: LockedTask, source: str) -> Artifact:
        """Return the cached binary of a source that has compiled before, recompiling if needed."""
        compiled = self.compile(load_locked_task(self.store, lock), source)
        if compiled.artifact is None:
            raise MachineError(f"A kernel that compiled before no longer does: {_errors(compiled)}")
        return compiled.artifact

    def replace(self, compiled: Compiled) -> None:
        """Cache a build in place of the earlier one with its key."""
        assert compiled.artifact
        cache.store(self.store / ARTIFACTS, compiled)
        self.forget({compiled.artifact.source})

    def forget(self, sources: Container[str]) -> None:
        """Drop these sources' binaries from memory. They stay on disk."""
        with self.recent_lock:
            for key in [key for key, each in self.recent.items() if each.source in sources]:
                del self.recent[key]

    def rebuild_with_nvcc(self, task: Task, original: Artifact) -> Compiled:
        """Build one of a task's kernels again with nvcc. Without an artifact, the diagnostic says why."""
        job = NvccJob(original, task.include_dirs, self.timeout_s)
        return self.compilers.compile(job, self.devices.agent)

    def eval_context(self, lock: LockedTask) -> EvalContext:
        """Return what a job needs of a locked task."""
        task = load_locked_task(self.store, lock)
        control = self.artifact(lock, task.initial_source or IDLE_KERNEL.read_text())
        baseline = task.vendor if task.vendor and not task.initial else control
        return EvalContext(
            task, baseline, self.store / lock.values_folder, lock.calibration.schedules, control
        )

    def baseline(self, task: Task) -> Contender:
        """Return the compiled starting kernel, or else the vendor call.

        Raises `TaskError` if it does not compile, and `UnsupportedError` if this device cannot run it.
        """
        if task.initial_source is not None:
            return self._own_kernel(task, task.baseline_name, task.initial_source)
        assert task.vendor
        if not self.devices.info.traits.is_hardware:
            raise UnsupportedError(f"{task.name} has no starting kernel, and its vendor call needs a GPU.")
        return task.vendor

    def vendor(self, task: Task) -> Artifact | None:
        """Return the compiled vendor call, or None unless it is written as a candidate."""
        if task.vendor is None or task.vendor.source is None:
            return None
        return self._own_kernel(task, task.vendor.file.name, task.vendor.source)

    def reference(self, task: Task) -> Artifact | None:
        """Return the compiled reference, or None if it is no CUDA kernel."""
        source = task.reference_source
        if source is not None and language_of(source) == "python":
            raise TaskError(f"{task.name}/{task.reference_name} is Python. Give it a name that ends in .py.")
        return None if source is None else self._own_kernel(task, task.reference_name, source)

    def _job(self, source: str, include_dirs: tuple[Path, ...], allow_fast_math: bool) -> CompileJob:
        arch = self.devices.info.arch
        return CompileJob(clean_source(source), arch, include_dirs, allow_fast_math, self.timeout_s)

    def _job_for(self, task: Task, source: str) -> CompileJob | HostJob:
        return self._any_job(source, task.signature, task.include_dirs, task.allow_fast_math)

    def _any_job(
        self, source: str, signature: str, include_dirs: tuple[Path, ...], allow_fast_math: bool
    ) -> CompileJob | HostJob:
        source, info = clean_source(source), self.devices.info
        language = language_of(source)
        if language == "device":
            return self._job(source, include_dirs, allow_fast_math)
        host = HostCode(language=language, is_confined=self.is_confined, limit_s=self.host_limit_s)
        include_dirs = tuple(directory.resolve() for directory in include_dirs)
        return HostJob(
            HostBuild(
                source, host, signature, info.arch, info.traits.is_hardware, include_dirs, allow_fast_math
            )
        )

    def _planned(self, task: Task, compiled: Compiled) -> Compiled:
        for case in task.visible_cases:
            try:
                if compiled.artifact and not compiled.artifact.host:
                    plan_launches(
                        compiled.artifact, case.scalars, case.buffers, self.devices.info, task.signature
                    )
            except LaunchRuleError as error:
                message = f"For case {case.index} ({case.size_summary}): {error}"
                diagnostic = Diagnostic(severity="error", message=message, line=error.line)
                update = {
                    "status": "compile_error",
                    "artifact": None,
                    "diagnostics": (diagnostic,),
                    "log": message,
                }
                return compiled.model_copy(update=update)
        return compiled

    def _own_kernel(self, task: Task, file: str, source: str) -> Artifact:
        try:
            compiled = self.compile(task, source)
        except SourceError as error:
            raise TaskError(f"{task.name}/{file}: {error}") from error
        if compiled.status == "unsupported" and language_of(source) != "device":
            raise UnsupportedError(f"{task.name}/{file}: {_errors(compiled)}")
        if compiled.artifact is None:
            raise TaskError(f"{task.name}/{file} does not compile: {_errors(compiled)}")
        return compiled.artifact


def _errors(compiled: Compiled) -> str:
    errors = [each for each in compiled.diagnostics if each.severity == "error"]
    said = (f"line {each.line}: {each.message}" if each.line else each.message for each in errors)
    return "\n  ".join(said) or compiled.status
