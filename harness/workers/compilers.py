"""Compiler workers: a few that agents share, each started when first needed, and more for a sweep."""

import contextlib
import functools
import os
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from harness.common.processes import Heartbeat
from harness.compile.compiler import Compiler
from harness.compile.toolchain import Toolchain
from harness.model.artifact import Artifact, Compiled
from harness.record.building import HostBuild
from harness.workers.fair_queue import FairQueue
from harness.workers.pool import Pool
from harness.workers.process import NICENESS

_MOST_SHARED = 8
_MOST_WORKERS = 16
_JOBS_WORTH_A_WORKER = 3


class _Workshop(Compiler):
    """What a compiler worker holds: NVRTC, and what a build of host code needs."""

    def __init__(self, cache: Path, precompiled: Path | None, heartbeat: Heartbeat) -> None:
        super().__init__(cache, precompiled)
        self.cache, self.heartbeat = cache, heartbeat


@dataclass(frozen=True)
class CompileJob:
    """The job that compiles one source in a compiler worker."""

    source: str
    arch: str
    include_dirs: tuple[Path, ...]
    allow_fast_math: bool
    timeout_s: float

    def run(self, compiler: Compiler) -> Compiled:
        return compiler.compile(**vars(self))


@dataclass(frozen=True)
class NvccJob:
    """The job that builds an artifact's source again with nvcc, in a compiler worker."""

    original: Artifact
    include_dirs: tuple[Path, ...]
    timeout_s: float

    def run(self, compiler: Compiler) -> Compiled:
        return compiler.rebuild_with_nvcc(**vars(self))


@dataclass(frozen=True)
class HostJob:
    """The job that builds a source with host code, in a jail."""

    build: HostBuild

    def run(self, workshop: _Workshop) -> Compiled:
        workshop.heartbeat(self.build.host.limit_s + 120)
        return self.build.compile(workshop.cache)


@dataclass(frozen=True)
class _Describe:
    def run(self, compiler: Compiler) -> Toolchain:
        return compiler.describe()


class Compilers:
    """The compiler workers, shared fairly among agents."""

    def __init__(self, cache: Path, precompiled: Path | None, shared: int | None = None) -> None:
        self._setup = functools.partial(_Workshop, cache, precompiled)
        self._cores = len(os.sched_getaffinity(0)) - 1  # One is left to the device.
        self._shared = [self._pool() for _ in range(shared or max(2, min(self._cores, _MOST_SHARED)))]
        self._queue = FairQueue(self._shared)
        self._extra: list[Pool] = []
        self._sweeping = threading.Lock()

    def _pool(self) -> Pool:
        """Return a worker that gives way to the device's, since others may be waiting for the GPU that it holds."""
        return Pool(self._setup, niceness=2 * NICENESS)

    def warm_up(self) -> None:
        """Start one worker, so that the first compile does not wait for it."""
        self._shared[0].warm_up()

    def close(self) -> None:
        for pool in (*self._shared, *self._extra):
            pool.close()

    def describe(self) -> Toolchain:
        """Ask a worker which toolchain it has."""
        with self._queue.turn("") as pool:
            return pool.call(_Describe(), Toolchain)

    def compile(self, job: CompileJob | HostJob | NvccJob, agent: str) -> Compiled:
        """Compile in a shared worker, when it is the agent's turn."""
        with self._queue.turn(agent) as pool:
            return pool.call(job, Compiled)

    @contextlib.contextmanager
    def compiling(self, jobs: Sequence[CompileJob | HostJob], agent: str) -> Iterator[Iterator[Compiled]]:
        """Compile many jobs in parallel, giving an iterator over the results in order.

        It starts only as many extra workers as the jobs repay, and stops them on leaving.
        """
        idle = queue.SimpleQueue[Callable[[CompileJob | HostJob], Compiled]]()
        idle.put(functools.partial(self.compile, agent=agent))

        def compile_one(job: CompileJob | HostJob) -> Compiled:
            worker = idle.get()
            try:
                return worker(job)
            finally:
                idle.put(worker)

        with self._more(min(self._cores, len(jobs) // _JOBS_WORTH_A_WORKER, _MOST_WORKERS) - 1) as extra:
            for pool in extra:
                idle.put(functools.partial(pool.call, reply_type=Compiled))
            threads = ThreadPoolExecutor(1 + len(extra))
            try:
                yield threads.map(compile_one, jobs)
            finally:
                threads.shutdown(wait=False, cancel_futures=True)

    @contextlib.contextmanager
    def _more(self, count: int) -> Iterator[Sequence[Pool]]:
        """Lend `count` extra workers, or none while another sweep has some: there are cores for one set."""
        if not self._sweeping.acquire(blocking=False):
            yield ()
            return
        try:
            self._extra = [self._pool() for _ in range(count)]
            yield self._extra
        finally:
            for pool in self._extra:
                pool.close()
            self._sweeping.release()
