"""Compiler workers: one kept warm, and more for as long as a sweep needs them."""

import contextlib
import functools
import os
import queue
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from harness.artifact import Compiled
from harness.compile import Compiler, Toolchain
from harness.device import Pulse
from harness.workers.pool import Pool

_MOST_WORKERS = 16
_JOBS_WORTH_A_WORKER = 3


@dataclass(frozen=True)
class CompileJob:
    source: str
    arch: str
    include_dirs: tuple[Path, ...]
    allow_fast_math: bool
    timeout_s: float

    def run(self, compiler: Compiler) -> Compiled:
        return compiler.compile(**vars(self))


@dataclass(frozen=True)
class _Describe:
    def run(self, compiler: Compiler) -> Toolchain:
        return compiler.describe()


def _open(cache: Path, precompiled: Path | None, _: Pulse) -> Compiler:
    return Compiler(cache, precompiled)


class Compilers:
    def __init__(self, cache: Path, precompiled: Path | None) -> None:
        self._setup = functools.partial(_open, cache, precompiled)
        self._warm = Pool(self._setup)
        self._extra: set[Pool] = set()

    def warm_up(self) -> None:
        self._warm.warm_up()

    def close(self) -> None:
        for pool in (self._warm, *self._extra):
            pool.close()

    def describe(self) -> Toolchain:
        return self._warm.call(_Describe(), Toolchain)

    def compile(self, job: CompileJob) -> Compiled:
        return self._warm.call(job, Compiled)

    @contextlib.contextmanager
    def compiling(self, jobs: Sequence[CompileJob]) -> Iterator[Iterator[Compiled]]:
        """The results in order, from as many workers as pay for their start. One core is left to the device."""
        wanted = min(len(os.sched_getaffinity(0)) - 1, len(jobs) // _JOBS_WORTH_A_WORKER, _MOST_WORKERS)
        extra = [Pool(self._setup) for _ in range(wanted - 1)]
        idle = queue.SimpleQueue[Pool]()
        for pool in (self._warm, *extra):
            idle.put(pool)

        def compile_one(job: CompileJob) -> Compiled:
            pool = idle.get()
            try:
                return pool.call(job, Compiled)
            finally:
                idle.put(pool)

        self._extra.update(extra)
        threads = ThreadPoolExecutor(1 + len(extra))
        try:
            yield threads.map(compile_one, jobs)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            for pool in extra:
                pool.close()
            self._extra.difference_update(extra)
