"""The harness as its callers see it: it compiles, locks, evaluates and audits, all in workers."""

import contextlib
import copy
import fcntl
import functools
import hashlib
import math
import shutil
import tempfile
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from harness.artifact import Artifact, Compiled, Diagnostic
from harness.audit import Audit, AuditLeader, DrawForAudit, Drawn
from harness.compile import Toolchain, clean_source, plan_launches
from harness.device import DeviceInfo
from harness.errors import LaunchRuleError, MachineError, SourceError, TaskError, UnsupportedError
from harness.evaluate import Depth, Evaluate, Question
from harness.files import write_atomically
from harness.lock import Calibrate, Calibration, Lock, case_error
from harness.outcome import Check, Outcome
from harness.profile import ceilings
from harness.profile.job import ProfileCase, Profiled
from harness.recent import Recent
from harness.runner import Contender
from harness.select import resolve_devices
from harness.stats import Ratio
from harness.task import Case, Task, load_task
from harness.task.store import StoredTask, check_stored, store_task
from harness.task.vendor import Vendor
from harness.value_sets import PRACTICE, RANKED
from harness.vendor import VendorTimes, measure_vendor
from harness.workers.compilers import CompileJob, Compilers
from harness.workers.devices import open_devices
from harness.workers.fleet import Fleet, Lane, model_of
from harness.workers.pool import Pool
from harness.workers.process import WorkerDied

IDLE_KERNEL = Path(__file__).with_name("idle.cu")


class Referee:
    """Thread-safe. `store` is a folder of its own for locked tasks, their values and artifacts."""

    compile_timeout_s = 60.0

    def __init__(
        self,
        device: str,
        store: Path,
        precompiled: Path | None = None,
        ray: str | None = None,
        spare: bool = True,
    ) -> None:
        """A `spare` worker takes over at once after a crash, and is of no use to a single job."""
        self.store = store.resolve()
        devices = resolve_devices(device, on_cluster=bool(ray))
        self.devices = Lane(Fleet(functools.partial(open_devices, devices, self.store, ray, spare)))
        self._compilers = Compilers(self.store / "artifacts", precompiled and precompiled.resolve())
        self._artifacts: Recent[tuple[Path, str, str], Artifact] = Recent(128)

    def serving(self, agent: str, locked: DeviceInfo | None = None) -> Self:
        """The same referee, queueing in this agent's name, and for devices like that one if there are any."""
        view = copy.copy(self)
        view.devices = Lane(self.devices.fleet, agent, model_of(locked) if locked else None)
        return view

    def warm_up(self) -> None:
        self._compilers.warm_up()
        for pool in self.devices.fleet.pools:
            if isinstance(pool, Pool):  # A cluster's workers start themselves.
                pool.warm_up()

    def close(self) -> None:
        self._compilers.close()
        self.devices.fleet.close()

    @classmethod
    @contextlib.contextmanager
    def temporary(cls, device: str, precompiled: Path | None = None, *, spare: bool = True) -> Iterator[Self]:
        """A referee that leaves nothing behind, for work outside a session."""
        with tempfile.TemporaryDirectory(prefix="kernel-mcp-") as store:
            referee = cls(device, Path(store), precompiled, spare=spare)
            try:
                referee.warm_up()
                yield referee
            finally:
                referee.close()

    @property
    def device(self) -> DeviceInfo:
        return self.devices.info

    @functools.cached_property
    def toolchain(self) -> Toolchain:
        return self._compilers.describe()

    def compile_source(
        self, source: str, include_dirs: tuple[Path, ...] = (), allow_fast_math: bool = True
    ) -> Compiled:
        return self._compilers.compile(
            self._compile_job(source, include_dirs, allow_fast_math), self.devices.agent
        )

    def compile(self, task: Task, source: str) -> Compiled:
        return self._planned(task, self.compile_source(source, task.include_dirs, task.allow_fast_math))

    def compile_many(self, task: Task, sources: Sequence[str]) -> Generator[Compiled]:
        """On all cores. Each is yielded, in order, while the later ones are still compiling."""
        jobs = [self._compile_job(source, task.include_dirs, task.allow_fast_math) for source in sources]
        with self._compilers.compiling(jobs, self.devices.agent) as results:
            yield from (self._planned(task, compiled) for compiled in results)

    def artifact(self, lock: Lock, source: str) -> Artifact:
        """For a source that has compiled before."""
        key = (lock.task_folder, self.device.arch, source)
        return self._artifacts.get(key, lambda: self._compile_known_good(lock.task_folder, source))

    def lock(self, folder: Path) -> Lock:
        """Copies, checks and calibrates the task. The same files on the same kind of device lock only once."""
        stored = store_task(load_task(folder), self.store / "tasks")
        identity = f"{stored.folder.name}/{stored.hash}/{self.device.name}/{self.device.timer}"
        values = self.store / "values" / hashlib.sha256(identity.encode()).hexdigest()[:16]
        values.parent.mkdir(exist_ok=True)
        record = values / "lock.json"
        with values.with_suffix(".turn").open("a") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            # The record is written last, so whatever is there without it is a crash's remains.
            if not record.exists():
                shutil.rmtree(values, ignore_errors=True)
                try:
                    write_atomically(record, self._calibrate(stored, values).model_dump_json().encode())
                except BaseException:
                    shutil.rmtree(values, ignore_errors=True)
                    raise
            lock = Lock.model_validate_json(record.read_bytes())
            # Tried again for each new session, as the library may have been installed since.
            if locked_task(self.store, lock).vendor and not (lock.vendor and lock.vendor.speedup):
                question = self.question(lock)
                vendor = measure_vendor(self.devices, question, question.control, values / PRACTICE)
                lock = lock.model_copy(update={"vendor": vendor})
                write_atomically(record, lock.model_dump_json().encode())
        return lock

    def evaluate(
        self,
        lock: Lock,
        candidate: Artifact,
        depth: Depth,
        leader: Artifact | None = None,
        allowance_s: float = math.inf,
    ) -> Outcome:
        return self.devices.call(
            Evaluate(self.question(lock), candidate, depth, leader, allowance_s), Outcome
        )

    def profile(
        self,
        lock: Lock,
        candidate: Artifact,
        case: Case,
        allowance_s: float = math.inf,
        report: Path | None = None,
    ) -> Profiled:
        """Where Nsight Compute runs, its own file is left at `report`."""
        job = ProfileCase(
            self.question(lock), lock.calibration.ceilings, candidate, case, allowance_s, report
        )
        return self.devices.call(job, Profiled)

    @contextlib.contextmanager
    def auditing(self, lock: Lock, name: str) -> Iterator[Callable[[Artifact], Audit]]:
        """Draws new values, and gives a function that audits one leader on them. `name` is one user's alone."""
        question, folder = self.question(lock), self.store / "audits" / name
        shutil.rmtree(folder, ignore_errors=True)

        def audit(leader: Artifact) -> Audit:
            if not (lock.vendor and lock.vendor.speedup):
                return judge(leader)
            if isinstance(question.baseline, Vendor):
                return judge(leader).against(lock.vendor)
            # The vendor's library takes as long to load as the audit to run.
            with ThreadPoolExecutor(1) as background:
                # Not on the audit's own values, which the leader must not have met.
                vendor = background.submit(
                    measure_vendor, self.devices, question, leader, question.values_folder / RANKED
                )
                return judge(leader).beside(vendor.result())

        def judge(leader: Artifact) -> Audit:
            # The baseline has just completed these cases, so a second death is the leader's doing.
            for _ in range(2):
                with contextlib.suppress(WorkerDied):
                    return self.devices.call_fresh(AuditLeader(question, leader, folder, drawn), Audit)
            self.warm_up()  # Raises if the deaths came from shutting down.
            return Audit.of([Check(name="new_values", result="failed", detail="It killed two workers.")])

        try:
            drawn = self.devices.call_fresh(
                DrawForAudit(question, self.reference(question.task), folder), Drawn
            )
            yield audit
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def question(self, lock: Lock) -> Question:
        task = locked_task(self.store, lock)
        control = self.artifact(lock, task.initial_source or IDLE_KERNEL.read_text())
        baseline = task.vendor if task.vendor and not task.initial else control
        return Question(task, baseline, self.store / lock.values_folder, lock.calibration.schedules, control)

    def baseline(self, task: Task) -> Contender:
        """Raises `TaskError` if it does not compile, and `UnsupportedError` if this device cannot run it."""
        if task.initial_source is not None:
            return self._own_kernel(task, task.baseline_name, task.initial_source)
        assert task.vendor
        if self.device.kind != "gpu":
            raise UnsupportedError(f"{task.name} has no starting kernel, and its vendor call needs a GPU.")
        return task.vendor

    def reference(self, task: Task) -> Artifact | None:
        """None unless it is a CUDA kernel."""
        source = task.reference_source
        return None if source is None else self._own_kernel(task, task.reference_name, source)

    def _compile_job(self, source: str, include_dirs: tuple[Path, ...], allow_fast_math: bool) -> CompileJob:
        return CompileJob(
            clean_source(source), self.device.arch, include_dirs, allow_fast_math, self.compile_timeout_s
        )

    def _planned(self, task: Task, compiled: Compiled) -> Compiled:
        """Works out the launch rule for each visible case, so that a bad one is a compile error."""
        for case in task.visible_cases:
            try:
                if compiled.artifact:
                    plan_launches(compiled.artifact, case.scalars, case.buffers, self.device)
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

    def _compile_known_good(self, task_folder: Path, source: str) -> Artifact:
        compiled = self.compile(_load_copy(self.store / task_folder), source)
        if compiled.artifact is None:
            raise MachineError(f"A kernel that compiled before no longer does: {_first_error(compiled)}")
        return compiled.artifact

    def _calibrate(self, stored: StoredTask, values: Path) -> Lock:
        task = load_task(stored.folder)
        self.require_room(task)
        baseline = self.baseline(task)
        probes = (
            self.compile_source(ceilings.SOURCE.read_text()).artifact if self.device.kind == "gpu" else None
        )
        # A worker of its own, so that no answer is left in memory that a candidate will be given.
        found = self.devices.call_fresh(
            Calibrate(task, baseline, self.reference(task), probes, values), Calibration
        )
        if isinstance(baseline, Vendor):
            toolchain = f"NVRTC {self.toolchain.nvrtc_version}"
            even = Ratio(value=1, low=1, high=1)
            vendor = VendorTimes.as_baseline(baseline, found.baseline_library or "", found.baseline_ms, even)
        else:
            toolchain, vendor = baseline.toolchain, None
        return Lock(
            task_name=task.name,
            task_hash=stored.hash,
            file_hashes=stored.files,
            task_folder=stored.folder.relative_to(self.store),
            values_folder=values.relative_to(self.store),
            device=self.device,
            toolchain=toolchain,
            calibration=found,
            vendor=vendor,
        )

    def _own_kernel(self, task: Task, file: str, source: str) -> Artifact:
        try:
            compiled = self.compile(task, source)
        except SourceError as error:
            raise TaskError(f"{task.name}/{file}: {error}") from error
        if compiled.artifact is None:
            raise TaskError(f"{task.name}/{file} does not compile: {_first_error(compiled)}")
        return compiled.artifact

    def require_room(self, task: Task) -> None:
        on_gpu, memory = self.device.kind == "gpu", self.device.memory_bytes
        # On a GPU a value set, whose answers may be float64, sits beside the buffers themselves.
        limit = memory // 4 if on_gpu else memory
        for case in task.cases:
            if case.nbytes > limit:
                size = f"its buffers take {case.nbytes / 1e9:.3g} GB, over the {limit / 1e9:.3g} GB"
                if on_gpu:
                    raise case_error(
                        task, case, TaskError(f"{size} that fit on this GPU. Use a smaller shape.")
                    )
                raise case_error(
                    task, case, UnsupportedError(f"{size} that can be simulated. It needs a GPU.")
                )
        needed, free = 6 * sum(case.nbytes for case in task.visible_cases), shutil.disk_usage(self.store).free
        if needed > free:
            raise MachineError(
                f"The value sets of {task.name} need {needed / 1e9:.3g} GB, but {self.store} has "
                f"{free / 1e9:.3g} GB free. Make room, or choose another --results folder."
            )


_load_copy = functools.lru_cache(256)(load_task)


def locked_task(store: Path, lock: Lock) -> Task:
    try:
        return _load_copy(store / lock.task_folder)
    except TaskError as error:  # Its text may describe a holdout.
        raise MachineError(
            f"The locked copy of {lock.task_name} is damaged. Run `kernel-mcp verify`."
        ) from error


def altered_task_files(store: Path, lock: Lock) -> list[str]:
    return check_stored(
        StoredTask(hash=lock.task_hash, folder=store / lock.task_folder, files=lock.file_hashes)
    )


def _first_error(compiled: Compiled) -> str:
    if not compiled.diagnostics:
        return compiled.status
    first = compiled.diagnostics[0]
    return f"line {first.line}: {first.message}" if first.line else first.message
