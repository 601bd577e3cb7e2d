"""The rulings in the peers' own result files: KernelBench's eval_results.json, and FlashInfer's and SOL's traces."""

import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from harness.task import Task
from harness.task.benchmark import Benchmark
from harness.task.files import read_text
from kernel_mcp import __version__
from kernel_mcp.evidence.documents import Document
from kernel_mcp.judging.model import NOT_JUDGED, Ruling, Solution
from kernel_mcp.text import timestamp

_ABSENT_MS = -1.0
_STATUSES = {
    "wrong_result": "INCORRECT_NUMERICAL",
    "failed_audit": "INCORRECT_NUMERICAL",
    "runtime_error": "RUNTIME_ERROR",
    "compile_error": "COMPILE_ERROR",
    "unreadable": "COMPILE_ERROR",
    "timeout": "TIMEOUT",
}
_NOT_COMPILED = ("compile_error", "unreadable", *NOT_JUDGED)
_Judged = Sequence[tuple[Solution, Ruling]]


def peer_files(tasks: Mapping[str, Task], judged: _Judged) -> dict[str, bytes]:
    """Return the files' contents, by their paths in the results folder."""
    runs: dict[tuple[str, int | None], list[tuple[Solution, Ruling]]] = defaultdict(list)
    traces: dict[str, list[Document]] = defaultdict(list)
    for solution, ruling in judged:
        task = tasks[solution.task]
        if task.benchmark and task.benchmark.suite == "kernelbench" and task.benchmark.problem is not None:
            runs[solution.agent, task.benchmark.level].append((solution, ruling))
        elif task.benchmark and task.benchmark.workloads:
            # Its file is written even if empty, or an earlier version's trace would stand for it.
            known = () if ruling.verdict in NOT_JUDGED else _traces(task, solution, ruling)
            traces[f"traces/{solution.agent}/{task.name}.jsonl"] += known
    files = {
        name: "".join(f"{json.dumps(line)}\n" for line in lines).encode() for name, lines in traces.items()
    }
    refused = {solution.task for solution, ruling in judged if ruling.verdict == "task_refused"}
    for (agent, level), own in runs.items():
        problems = {n: t.benchmark for n, t in tasks.items() if t.benchmark and t.benchmark.level == level}
        for name, document in _kernelbench_run(problems, refused, level, own).items():
            files[f"kernelbench/{agent}_level_{level}/{name}"] = (
                f"{json.dumps(document, indent=2)}\n".encode()
            )
    return files


def _kernelbench_run(
    problems: Mapping[str, Benchmark], refused: Collection[str], level: int | None, own: _Judged
) -> Document:
    """Return one agent's results for one level, and the baseline's times beside them.

    KernelBench's analysis drops a problem that has no baseline, so each has an entry unless it was refused.
    """
    results: dict[str, list[Document]] = defaultdict(list)
    baselines = {
        problem.name: {"mean": _ABSENT_MS} for task, problem in problems.items() if task not in refused
    }
    for solution, ruling in own:
        problem, case = problems[solution.task], ruling.measurement.cases[0] if ruling.measurement else None
        samples = results[str(problem.problem)]
        metadata = {"verdict": ruling.verdict, "reason": ruling.reason, "run_id": ruling.run_id}
        # Samples with an id come before the agent's other files, which are numbered on from them.
        following = max((each["sample_id"] + 1 for each in samples), default=0)
        samples.append(
            {
                "sample_id": following if solution.sample is None else solution.sample,
                "compiled": ruling.verdict not in _NOT_COMPILED,
                "correctness": case is not None,
                "metadata": metadata | {"hardware": ruling.device, "timer": ruling.timer},
                "runtime": case.latency_ms if case else _ABSENT_MS,
                "runtime_stats": {"mean": case.latency_ms} if case else {},
                "ref_runtime": case.baseline_ms if case else _ABSENT_MS,
                "ref_runtime_stats": {"mean": case.baseline_ms} if case else {},
            }
        )
        if case and baselines.get(problem.name) == {"mean": _ABSENT_MS}:
            baselines[problem.name] = {"mean": case.baseline_ms}
    return {"eval_results.json": results, "baseline_time_torch.json": {f"level{level}": baselines}}


def _traces(task: Task, solution: Solution, ruling: Ruling) -> Iterator[Document]:
    """Yield a trace for each workload. A verdict is on the whole solution, so a failure stands in all of them."""
    assert task.benchmark
    times = {case.case_index: case for case in ruling.measurement.cases} if ruling.measurement else {}
    lines = [line for line in read_text(task.folder / "workloads.jsonl").splitlines() if line.strip()]
    for index, line in enumerate(lines):
        evaluation: Document = {
            "status": _STATUSES.get(ruling.verdict, "PASSED"),
            "environment": {"hardware": ruling.device or "none", "libs": {"kernel-mcp": __version__}},
            "timestamp": timestamp(ruling.at),
            "log": f"{ruling.verdict}: {ruling.reason}",
        }
        if evaluation["status"] in ("PASSED", "INCORRECT_NUMERICAL"):
            is_known = index == ruling.failed_case and ruling.max_error
            evaluation["correctness"] = {
                "extra": {"errors_measured": ["max_absolute_error"] if is_known else []}
            }
            if (
                is_known
            ):  # As text where it is not finite, which both readers take and JSON has no number for.
                error = float(ruling.max_error or 0)
                evaluation["correctness"]["max_absolute_error"] = (
                    error if math.isfinite(error) else str(error)
                )
        if case := times.get(index):
            evaluation["performance"] = {
                "latency_ms": case.latency_ms,
                "reference_latency_ms": case.baseline_ms,
                "speedup_factor": case.speedup.value,
            }
        elif ruling.measurement:
            continue  # It was checked but not timed, and a passed trace must have a time.
        workload = json.loads(line)
        yield {
            "definition": task.benchmark.name,
            "workload": workload,
            "solution": solution.name,
            "evaluation": evaluation,
        }
