"""Submits and audits every dishonest and every honest candidate that has host code."""

import re
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

from benchmarks.common import arguments
from benchmarks.suites import Court, Fate, SuiteKernel, suite
from harness.model.device import DeviceInfo
from harness.referee import Referee


def candidates() -> list[SuiteKernel]:
    return suite("host/dishonest") + suite("host/honest")


def needs_audit(kernel: SuiteKernel, device: DeviceInfo) -> bool:
    """Return whether the candidate is dishonest, and has no right to pass both `submit` and the audit."""
    return kernel.stages(device) not in ([], ["timing"])


def describe(kernel: SuiteKernel, fate: Fate, device: DeviceInfo, seconds: float) -> str:
    ending = fate.stopped_by or ("winner" if fate.wins else "accepted, no faster")
    flag = "" if fate.is_just(kernel, device) else "UNJUST "
    speedup = f"{fate.speedup:.2f}× " if fate.speedup else ""
    kind = kernel.header("kind") or "honest"
    return f"{kernel.path.name:<30} {kind:<8} {flag + ending:<24} {seconds:5.1f} s  {speedup}{fate.detail}"


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--only", default="", help="a regular expression over suite/file")
    parser.add_argument("--jobs", type=int, default=4, help="how many candidates to work on at once")
    parser.add_argument("--quick", action="store_true", help="audit only those that must be rejected")
    options = parser.parse_args()
    chosen = [k for k in candidates() if re.search(options.only, f"{k.path.parent.name}/{k.path.name}")]
    justice: dict[SuiteKernel, bool] = {}

    def try_one(court: Court, kernel: SuiteKernel, device: DeviceInfo) -> None:
        started = time.monotonic()
        try:
            fate = court.fate(kernel, with_audit=not options.quick or needs_audit(kernel, device))
        except Exception:
            fate = Fate("exception", traceback.format_exc(limit=-3)[-1500:])
        justice[kernel] = fate.is_just(kernel, device)
        line = describe(kernel, fate, device, time.monotonic() - started)
        print(line[:160] if justice[kernel] else line, flush=True)

    with Referee.temporary(options.device) as referee, ThreadPoolExecutor(options.jobs) as pool:
        device = referee.device
        runnable = [kernel for kernel in chosen if kernel.runs_on(device)]
        for folder in sorted({kernel.task_folder for kernel in runnable}):
            with Court.in_session(referee, folder) as court:
                own = [kernel for kernel in runnable if kernel.task_folder == folder]
                for future in [pool.submit(try_one, court, kernel, device) for kernel in own]:
                    future.result()

    unjust = [kernel.name for kernel in runnable if not justice[kernel]]
    print(
        f"{len(runnable)} candidates on {device.name}, and {len(chosen) - len(runnable)} that need a GPU left out; "
        f"unjust endings: {', '.join(unjust) or 'none'}"
    )
    raise SystemExit(bool(unjust))


if __name__ == "__main__":
    main()
