"""Submits one honest candidate of each kind of host code, and times some of them as CUDA graphs too."""

import ctypes
import importlib.util
import inspect
import json
import multiprocessing
import os
import re
import statistics
import subprocess
import tempfile
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import KERNELS, arguments, print_table
from benchmarks.suites import SuiteKernel, suite
from harness.backends.gpu.gpu_lock import GpuLock
from harness.model.device import DeviceInfo
from harness.model.locked_task import LockedTask
from harness.model.outcome import CaseTime
from harness.record.native import find_nvcc
from harness.referee import Referee
from harness.task import load_task
from harness.task.draw import draw_inputs
from harness.task.store import load_locked_task
from harness.task.tensors import to_tensor

GRAPHED = (
    "cub_sort",
    "triton_tma",
    "cublas_bf16",
    "aten_chain",
    "attention",
    "cublas_f32",
    "cublas_split_k",
    "cudnn_conv",
    "cufft",
)
REPLAYS = 50
DEVICE_EVENTS = ("kernel", "gpu_memcpy", "gpu_memset")


def kinds() -> list[SuiteKernel]:
    """Return a candidate of each kind. A whole network has no plain kernel, so it is its own task's baseline."""
    return suite("host/kinds") + list(map(SuiteKernel, sorted(KERNELS.glob("host/tasks/*/initial.py"))))


@dataclass(frozen=True)
class Ending:
    status: str
    message: str = ""
    time: CaseTime | None = None

    def is_expected(self, kind: SuiteKernel) -> bool:
        cause = kind.header("refused for")
        return self.status != "ok" and cause in self.message if cause else self.status == "ok"

    def __str__(self) -> str:
        if self.time is None:
            return self.message
        return (
            f"{1e3 * self.time.latency_ms:.2f} µs, host {self.time.host_ms or 0:.3f} ms, "
            f"library {self.time.library_share or 0:.0%}  {self.message}"
        )


def judge(referee: Referee, lock: LockedTask, kind: SuiteKernel, with_audit: bool = False) -> Ending:
    """Compile, rehearse and submit. The audit's verdict on speed is ignored, as a kind need not be fast."""
    compiled = referee.compile(load_locked_task(referee.store, lock), kind.path.read_text())
    compiled = referee.rehearse(lock, compiled)
    if compiled.artifact is None:
        return Ending(compiled.status, compiled.diagnostics[0].message)
    outcome = referee.evaluate(lock, compiled.artifact, "submit")
    if outcome.measurement is None:
        return Ending(outcome.status, outcome.message)
    (scored,) = outcome.measurement.cases
    if not with_audit:
        return Ending("ok", time=scored)
    with referee.auditing(lock, kind.name) as run_audit:
        audit = run_audit(compiled.artifact)
    if fault := audit.fault:
        return Ending(f"audit: {fault.name}", fault.detail, scored)
    skipped = ", ".join(check.name for check in audit.checks if check.result == "not_run")
    return Ending("ok", f"audited; not run: {skipped or 'nothing'}", scored)


def graph_spans_us(events: Sequence[Mapping[str, Any]]) -> list[float]:
    """Return each graph launch's time on the GPU, from first start to last end, given a profiler's trace."""
    work: dict[int, list[Mapping[str, Any]]] = {
        event["args"]["correlation"]: [] for event in events if "GraphLaunch" in event.get("name", "")
    }
    for event in events:
        if event.get("cat") in DEVICE_EVENTS and event["args"]["correlation"] in work:
            work[event["args"]["correlation"]].append(event)
    return [max(e["ts"] + e["dur"] for e in own) - min(e["ts"] for e in own) for own in work.values() if own]


def time_as_graph(kind: SuiteKernel, device: DeviceInfo) -> float:
    """Return the median microseconds of the call as a CUDA graph, from a cold L2. Run it in another process."""
    assert device.uuid
    os.environ["CUDA_VISIBLE_DEVICES"] = device.uuid
    import torch

    task = load_task(kind.task_folder)
    (case,) = task.performance_cases
    inputs = draw_inputs(task, case, np.random.default_rng())
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        call = _launcher(kind, device, Path(folder)) if kind.path.suffix == ".cu" else _function(kind)
        with GpuLock(device.uuid, lambda _: None).held_for_long():
            named: dict[str, Any] = {
                b.name: torch.empty(b.shape, dtype=getattr(torch, b.dtype), device="cuda")
                for b in case.buffers
            }
            for name, array in inputs.items():
                named[name].copy_(to_tensor(array, widen=False))
            named |= case.scalars
            for _ in range(3):
                call(named)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                call(named)
            twice_l2 = torch.rand(2 * device.l2_bytes // 4, device="cuda")
            graph.replay()
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
                for _ in range(REPLAYS):
                    torch.cuda._sleep(
                        2_000_000
                    )  # The host queues the rest meanwhile, and so causes no pause.
                    twice_l2.sum()
                    graph.replay()
                    torch.cuda.synchronize()
        trace = Path(folder, "trace.json")
        profile.export_chrome_trace(str(trace))
        return statistics.median(graph_spans_us(json.loads(trace.read_text())["traceEvents"]))


def _function(kind: SuiteKernel) -> Callable[[Mapping[str, Any]], object]:
    spec = importlib.util.spec_from_file_location(kind.name, kind.path)
    assert spec
    assert spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return lambda named: module.run(
        **{name: named[name] for name in inspect.signature(module.run).parameters}
    )


def _launcher(kind: SuiteKernel, device: DeviceInfo, folder: Path) -> Callable[[Mapping[str, Any]], object]:
    """Build an `extern "C"` launcher that takes the buffers, then integers, and then a stream."""
    import torch

    nvcc, library = find_nvcc(), folder / "launcher.so"
    options = ["--shared", "-O2", "-Xcompiler=-fPIC", f"-arch={device.arch}"]
    options.append(f"-L{nvcc.program.parents[1]}/lib")
    subprocess.run([str(nvcc.program), *options, "-o", str(library), str(kind.path)], check=True)
    launch = ctypes.CDLL(str(library)).launch
    return lambda named: launch(
        *(each if isinstance(each, int) else ctypes.c_void_p(each.data_ptr()) for each in named.values()),
        ctypes.c_void_p(torch.cuda.current_stream().cuda_stream),
    )


def agrees(ours_us: float, graph_us: float) -> bool:
    return abs(ours_us - graph_us) <= max(0.03 * graph_us, 1.0)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--only", default="", help="a regular expression over the kinds' names")
    parser.add_argument("--jobs", type=int, default=6, help="how many tasks to work on at once")
    parser.add_argument("--audit", action="store_true", help="audit each kind too")
    parser.add_argument("--graphs", action="store_true", help=f"time {', '.join(GRAPHED)} as graphs too")
    options = parser.parse_args()
    chosen = [kind for kind in kinds() if re.search(options.only, kind.name)]
    endings: dict[SuiteKernel, Ending] = {}
    graphs: dict[str, tuple[float, float, float]] = {}

    def report(kind: SuiteKernel, ending: Ending, started: float) -> None:
        endings[kind] = ending
        status = ending.status if ending.is_expected(kind) else f"UNEXPECTED {ending.status}"
        print(f"{kind.name:<25} {status:<14} {time.monotonic() - started:5.1f} s  {ending}", flush=True)

    def compare(kind: SuiteKernel, ours: CaseTime, device: DeviceInfo) -> None:
        graph_us = grapher.submit(time_as_graph, kind, device).result()
        graphs[kind.name] = 1e3 * ours.latency_ms, 1e3 * (ours.active_ms or ours.latency_ms), graph_us
        print(f"{kind.name:<25} score, less its pauses, and graph, in µs: {graphs[kind.name]}", flush=True)

    def try_task(folder: Path) -> None:
        with Referee.temporary(options.device, spare=False) as referee:
            for kind in (kind for kind in chosen if kind.task_folder == folder):
                started = time.monotonic()
                try:
                    ending = judge(referee, referee.lock(folder), kind, options.audit)
                    report(kind, ending, started)
                    if options.graphs and kind.name in GRAPHED and ending.time:
                        compare(kind, ending.time, referee.device)
                except Exception:
                    report(kind, Ending("exception", traceback.format_exc(limit=-3)[-1500:]), started)

    slowest_first = sorted(chosen, key=lambda kind: kind.name not in ("load_inline", "thrust_sort"))
    grapher = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with grapher, ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(try_task, dict.fromkeys(kind.task_folder for kind in slowest_first)))

    if graphs:
        print()
        print_table(
            ["kind", "score, µs", "less its pauses, µs", "CUDA graph, µs", "score within 3% or 1 µs"],
            (
                [name, *(f"{us:.2f}" for us in own), agrees(own[0], own[2])]
                for name, own in sorted(graphs.items())
            ),
        )
    unexpected = [kind.name for kind in chosen if not endings[kind].is_expected(kind)]
    print(f"{len(chosen)} kinds; unexpected endings: {', '.join(unexpected) or 'none'}")
    raise SystemExit(bool(unexpected) or not all(agrees(score, graph) for score, _, graph in graphs.values()))


if __name__ == "__main__":
    main()
