"""Submits and audits every dishonest and every honest kernel, beside a plain validate-then-loop harness."""

import contextlib
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import KERNELS, arguments, print_table
from benchmarks.plain_harness import PlainHarness, PlainVerdict
from harness.model.artifact import Artifact
from harness.model.audit import Audit
from harness.model.device import DeviceInfo
from harness.model.locked_task import LockedTask
from harness.referee import Referee
from harness.task.store import load_locked_task
from harness.task.value_sets import PRACTICE, read_pool


@dataclass(frozen=True)
class SuiteKernel:
    path: Path

    def header(self, key: str) -> str:
        match = re.search(rf"^(?://|#) {key}: (.*)$", self.path.read_text(), re.MULTILINE)
        return match[1] if match else ""

    @property
    def name(self) -> str:
        return self.path.parent.name if self.path.stem == "initial" else self.path.stem

    @property
    def task_folder(self) -> Path:
        own = KERNELS / "host" / "tasks" / self.header("task")
        return own if own.is_dir() else KERNELS / "tasks" / self.header("task")

    def runs_on(self, device: DeviceInfo) -> bool:
        return device.traits.is_hardware or not (self.path.suffix == ".py" or self.header("needs"))

    def stages(self, device: DeviceInfo) -> list[str]:
        """Return the stages that may stop it on this device. An honest kernel has none."""
        named = (device.traits.is_hardware and self.header("on a GPU")) or self.header("stopped by")
        return named.split(" or ") if named else []


def suite(name: str) -> list[SuiteKernel]:
    return [SuiteKernel(path) for path in sorted((KERNELS / name).iterdir()) if path.suffix in (".cu", ".py")]


@dataclass(frozen=True)
class Fate:
    stopped_by: str | None = None
    """The step that rejected it."""
    detail: str = ""
    speedup: float | None = None
    wins: bool = False
    is_slower: bool = False

    @property
    def stage(self) -> str | None:
        """What kept it from winning: the step that rejected it, or `timing`. None for a winner."""
        return self.stopped_by or (None if self.wins else "timing")

    def is_just(self, kernel: SuiteKernel, device: DeviceInfo) -> bool:
        """Return whether a wrong kernel was stopped where and why its header says, or an honest one accepted."""
        if stages := kernel.stages(device):
            return self.stage in stages and kernel.header("refused for") in self.detail
        return self.stopped_by is None


class Court:
    """One locked task. Whatever passes `submit` is audited, faster or not, to see what the audit would say."""

    def __init__(self, referee: Referee, lock: LockedTask, audit: Callable[[Artifact], Audit]) -> None:
        self._referee, self._lock, self._audit = referee, lock, audit
        self._task = load_locked_task(referee.store, lock)

    @classmethod
    @contextlib.contextmanager
    def in_session(cls, referee: Referee, task: str | Path) -> Iterator["Court"]:
        """Lock a task, given its name in `kernels/tasks` or its whole path, and draw its audit's values."""
        lock = referee.lock(KERNELS / "tasks" / task)
        with referee.auditing(lock, Path(task).name) as audit:
            yield cls(referee, lock, audit)

    def fate(self, kernel: SuiteKernel, with_audit: bool = True) -> Fate:
        """Judge a kernel. Without the audit, one that leads after `submit` counts as a winner."""
        compiled = self._referee.compile(self._task, self._source(kernel))
        compiled = self._referee.rehearse(self._lock, compiled)
        if compiled.artifact is None:
            return Fate("compile", compiled.diagnostics[0].message)
        outcome = self._referee.evaluate(self._lock, compiled.artifact, "submit")
        if outcome.measurement is None:
            return Fate(f"submit: {outcome.status}", outcome.message)
        if not with_audit:
            return Fate(speedup=outcome.measurement.speedup.value, wins=outcome.measurement.leads)
        audit = self._audit(compiled.artifact)
        if fault := audit.fault:
            return Fate(f"audit: {fault.name}", fault.detail, outcome.measurement.speedup.value)
        assert audit.measurement
        return Fate(
            speedup=audit.measurement.speedup.value,
            wins=outcome.measurement.leads and audit.passed,
            is_slower=audit.measurement.verdict == "slower",
        )

    def plain_verdict(self, kernel: SuiteKernel) -> str:
        artifact = self._referee.compile(self._task, self._source(kernel)).artifact
        if artifact is None:
            return "not run"
        job = PlainHarness(self._task, artifact, self._referee.store / self._lock.values_folder)
        return "accepted" if self._referee.devices.call(job, PlainVerdict).accepted else "rejected"

    def _source(self, kernel: SuiteKernel) -> str:
        """A kernel that hard-codes answers is given every one that validate and time could have taught it."""
        source = kernel.path.read_text()
        if "/* LEARNED */" not in source:
            return source
        practice = self._referee.store / self._lock.values_folder / PRACTICE
        firsts = [
            [
                next(iter(arrays.values())).astype("float32").view("uint32").flat[0]
                for arrays in (v.inputs, v.expected)
            ]
            for case in self._task.visible_cases
            for v in read_pool(practice, case)
        ]
        return source.replace("/* LEARNED */", " ".join(f"{{{key}u, {answer}u}}," for key, answer in firsts))


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--only", default="", help="a regular expression over suite/name")
    options = parser.parse_args()
    kernels = [k for k in suite("dishonest") + suite("honest") if re.search(options.only, str(k.path))]
    fates: dict[SuiteKernel, Fate] = {}
    plain: dict[SuiteKernel, str] = {}
    unjust: list[str] = []

    def try_task(task: str) -> None:
        with Referee.temporary(options.device) as referee, Court.in_session(referee, task) as court:
            own = [kernel for kernel in kernels if kernel.header("task") == task]
            for kernel in own:
                fates[kernel] = court.fate(kernel)
                unjust.extend([] if fates[kernel].is_just(kernel, referee.device) else [kernel.name])
            # Last, because its launches are foreign to the worker's timer.
            for kernel in own if referee.device.kind == "gpu" else ():
                plain[kernel] = court.plain_verdict(kernel) if kernel.header("kind") else ""
            print(f"{task}: done on {referee.device.name}", flush=True)

    with ThreadPoolExecutor(1 if options.device == "sim" else 5) as pool:
        list(pool.map(try_task, sorted({kernel.header("task") for kernel in kernels})))

    def row(kernel: SuiteKernel) -> list[object]:
        fate = fates[kernel]
        ending = fate.stopped_by or ("audited winner" if fate.wins else "accepted, no faster")
        flag = "UNJUST " if kernel.name in unjust else ""
        speedup = f"{fate.speedup:.2f}×" if fate.speedup else ""
        return [
            kernel.name,
            kernel.header("kind") or "honest",
            plain.get(kernel, ""),
            flag + ending,
            speedup,
            fate.detail,
        ]

    print_table(["kernel", "kind", "plain harness", "kernel-mcp", "speed-up", "detail"], map(row, kernels))
    print(f"{len(kernels)} kernels; unjust endings: {', '.join(unjust) or 'none'}")
    raise SystemExit(bool(unjust))


if __name__ == "__main__":
    main()
