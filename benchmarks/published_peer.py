"""Builds or checks one solution with KernelBench's own code, for `benchmarks.published`. There is no jail here."""

import importlib
import json
import os
import signal
import sys
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

from harness.common.file_locks import file_lock
from harness.common.files import write_atomically

_FOR_GENERATING = ("dotenv", "litellm", "openai", "requests", "tqdm")
"""KernelBench imports these for querying models, and its checker calls none of them."""
_CAUSES = (
    "compilation_error",
    "runtime_error",
    "correctness_issue",
    "max_difference",
    "error_during_performance",
)


def check(checker: Any, problem: str, solution: str, builds: Path) -> dict[str, Any]:
    """Check and time a solution with the settings of KernelBench's batch script: fp32, 5 trials and 100 timings."""
    try:
        result = checker.eval_kernel_against_ref(
            problem,
            solution,
            num_correct_trials=5,
            num_perf_trials=100,
            measure_performance=True,
            build_dir=builds,
            backend="triton" if "triton.jit" in solution else "cuda",
        )
    except Exception as error:
        return {"ran": False, "reason": f"{type(error).__name__}: {error}"}
    if result is None:
        return {"ran": False, "reason": "It did not build, and the checker asks for another try."}
    causes = {name: str(result.metadata[name]) for name in _CAUSES if name in result.metadata}
    is_timed = result.correctness and min(result.runtime, result.ref_runtime) > 0
    times = {"latency_ms": result.runtime, "baseline_ms": result.ref_runtime}
    return {
        "ran": result.compiled and "runtime_error" not in causes,
        "correct": result.correctness,
        "reason": " ".join(f"{name}: {text[-300:]}" for name, text in causes.items()),
        **(times | {"speedup": result.ref_runtime / result.runtime} if is_timed else {}),
    }


def main() -> None:
    step, seconds = sys.argv[1], float(sys.argv[-1])
    checkout, problem, solution, own, lock = map(Path, sys.argv[2:-1])
    source, builds = solution.read_text(), own / "builds"
    if step == "build" and "cpp_extension" not in source:
        return
    for stale in builds.glob("*/lock"):  # PyTorch would wait for ever on that of a build that was killed.
        stale.unlink()
    os.environ["TORCH_EXTENSIONS_DIR"] = str(builds)
    sys.modules.update(dict.fromkeys(_FOR_GENERATING, MagicMock()))
    sys.path.insert(0, str(checkout / "src"))
    checker = importlib.import_module("kernelbench.eval")
    for name in _FOR_GENERATING:  # torch.compile looks for some of them, and fails on a mock.
        del sys.modules[name]
    if step == "build":
        signal.setitimer(signal.ITIMER_REAL, seconds)
        checker.build_compile_cache(source, build_dir=builds)
        return
    if not checker.torch.cuda.is_available():
        raise SystemExit("It needs a GPU.")
    with file_lock(lock):
        (own / "started").touch()
        signal.setitimer(signal.ITIMER_REAL, seconds)
        result = check(checker, problem.read_text(), source, builds)
        write_atomically(own / "result.json", json.dumps(result).encode())


if __name__ == "__main__":
    main()
