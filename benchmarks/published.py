"""Puts a random draw of published solutions through `kernel-mcp judge` and through KernelBench's own checker.

The steps share a folder. `draw` and `report` need no GPU, and `judge` and `peer` go on from where they were stopped.
"""

import argparse
import json
import os
import random
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.common import print_table
from harness.common.files import write_atomically
from harness.common.processes import python_command, python_environment
from kernel_mcp.judging.model import NOT_JUDGED, UNREACHED
from kernel_mcp.judging.tables import brief_reason

Row = dict[str, Any]
"""One drawn solution, with what each side said of it as `ours` and `peer`, or None if it has said nothing yet."""
_CORRECT = ("faster", "same", "slower")
_STARTED_AHEAD = 4
"""Processes of the peer's. One has the GPU while the others import PyTorch."""


@dataclass(frozen=True)
class Published:
    """A solution beside the problem that it was written for."""

    task: str
    agent: str
    claimed_speedup: float
    problem: str
    source: str


def leaderboard(checkout: Path) -> Iterator[Published]:
    assets = checkout / "docs/assets"
    for title, entries in json.loads((assets / "data.json").read_bytes()).items():
        level, number = re.findall(r"\d+", title)[:2]
        name = f"l{level}_p{number}"
        for entry in entries:
            problem = (assets / f"problems/{name}.py").read_text()
            source = (assets / f"solutions/{entry['file']}.py").read_text()
            yield Published(
                f"leaderboard_{name}", entry["display_name"], entry["torch_speedup"], problem, source
            )


def cuda_l1(checkout: Path) -> Iterator[Published]:
    for line in (checkout / "optimized_cuda_code/h100.json").read_bytes().splitlines():
        entry = json.loads(line)
        if entry["custom_code"] not in (None, "None"):  # Both stand for a problem that has no solution.
            task = f"cuda_l1_l{entry['level_id']}_p{entry['task_id']}"
            yield Published(task, "CUDA-L1", entry["score_default"], entry["ref_code"], entry["custom_code"])


def draw(folder: Path, pool: Sequence[Published], count: int, seed: int) -> None:
    """Write the first `count` of the shuffled pool, so that a larger draw begins with a smaller one."""
    shuffled = sorted(pool, key=lambda each: (each.task, each.agent))
    random.Random(seed).shuffle(shuffled)
    if folder.exists():
        raise SystemExit(f"{folder} exists. Name a new folder.")
    for each in shuffled[:count]:
        for name, text in (("problems", each.problem), (f"solutions/{each.agent}", each.source)):
            (folder / name).mkdir(parents=True, exist_ok=True)
            (folder / name / f"{each.task}.py").write_text(text)
    drawn = [{"task": e.task, "agent": e.agent, "claimed": e.claimed_speedup} for e in shuffled[:count]]
    (folder / "draw.json").write_text(json.dumps({"seed": seed, "pool": len(pool), "drawn": drawn}, indent=1))
    print(f"Drew {len(drawn)} of {len(pool)} solutions, with seed {seed}.")


def judge(folder: Path, flags: Sequence[str]) -> None:
    """Import the problems, unless that has been done, and become `kernel-mcp judge`."""
    command, tasks = python_command("kernel_mcp"), folder / "tasks"
    if not (imported := folder / "imported.json").exists():
        words = ["init", "--kernelbench", str(folder / "problems"), "--out", str(tasks), "--json"]
        done = subprocess.run([*command, *words], env=python_environment(), stdout=subprocess.PIPE)
        if not done.stdout:
            raise SystemExit(done.returncode)
        imported.write_bytes(done.stdout)
    words = ["judge", str(tasks), str(folder / "solutions"), "--results", str(folder / "judged"), *flags]
    os.execve(command[0], [*command, *words], python_environment())


def peer(folder: Path, checkout: Path, limit_s: float) -> None:
    """Build every solution, and only then check them, since the peer's times include the host's."""
    if not (checkout / "src/kernelbench/eval.py").is_file():
        raise SystemExit(f"{checkout} is no checkout of KernelBench: it has no src/kernelbench/eval.py.")

    def run(step: str, row: Row) -> subprocess.CompletedProcess[str]:
        problem, solution = f"problems/{row['task']}.py", f"solutions/{row['agent']}/{row['task']}.py"
        own = _peer_folder(folder, row)
        own.mkdir(parents=True, exist_ok=True)
        words = [step, checkout, folder / problem, folder / solution, own, folder / "gpu.lock", limit_s]
        command = [*python_command("benchmarks.published_peer"), *map(str, words)]
        return subprocess.run(
            command, env=python_environment(), cwd=own, capture_output=True, errors="replace"
        )

    def check(row: Row) -> None:
        done, own = run("check", row), _peer_folder(folder, row)
        if not (own / "started").exists():
            raise SystemExit(f"KernelBench's checker did not start: {done.stderr[-2000:]}")
        if not (own / "result.json").exists():
            result = {"ran": False, "reason": f"It ended with status {done.returncode}. {done.stderr[-300:]}"}
            write_atomically(own / "result.json", json.dumps(result).encode())
        print(f"{row['agent']} on {row['task']}: {_peer_text(_read(own / 'result.json'))}", flush=True)

    waiting = [row for row in rows(folder) if row["peer"] is None]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        list(threads.map(lambda row: run("build", row), waiting))
    with ThreadPoolExecutor(_STARTED_AHEAD) as threads:
        list(threads.map(check, waiting))


def _peer_folder(folder: Path, row: Row) -> Path:
    return folder.joinpath("peer", row["agent"], row["task"])


def _read(file: Path) -> Any:
    return json.loads(file.read_bytes()) if file.exists() else None


def rows(folder: Path) -> list[Row]:
    if not (draw := _read(folder / "draw.json")):
        raise SystemExit(f"{folder} has no draw.json. Run the step `draw` first.")
    judged = (_read(folder / "judged/verdicts.json") or {}).get("solutions", [])
    ours = {(each["agent"], each["task"]): each for each in judged if each["reason"] != UNREACHED.reason}
    imported = (_read(folder / "imported.json") or {}).get("tasks", [])
    failed = {
        each["task"]: {"verdict": "task_refused", "reason": each["error"]}
        for each in imported
        if not each["ok"]
    }
    return [
        row
        | {"ours": ours.get((row["agent"], row["task"])) or failed.get(row["task"])}
        | {"peer": _read(_peer_folder(folder, row) / "result.json")}
        for row in draw["drawn"]
    ]


def _peer_says(result: Mapping[str, Any]) -> str:
    return "correct" if result.get("correct") else "wrong" if result["ran"] else "did not run"


def _we_say(result: Mapping[str, Any]) -> str:
    return (
        "correct"
        if result["verdict"] in _CORRECT
        else "no verdict"
        if result["verdict"] in NOT_JUDGED
        else "wrong"
    )


def _peer_text(result: Mapping[str, Any]) -> str:
    speedup = f" at {result['speedup']:.2f}×" if result.get("speedup") else ""
    return f"{_peer_says(result)}{speedup}. {brief_reason(result['reason'], 300)}".strip()


def _times(*milliseconds: float | None) -> str:
    return " / ".join(f"{each:.3g}" if each else "–" for each in milliseconds)


def report(folder: Path) -> bool:
    """Print the tables. Return whether both sides have finished, and we judged 95% of what the peer ran."""
    every = rows(folder)
    done = [row for row in every if row["ours"] and row["peer"]]
    pairs = [(_peer_says(row["peer"]), _we_say(row["ours"])) for row in done]
    ours = ("correct", "wrong", "no verdict")
    print_table(
        ["KernelBench's checker", *(f"judge: {each}" for each in ours)],
        [
            [said, *(pairs.count((said, each)) for each in ours)]
            for said in ("correct", "wrong", "did not run")
        ],
    )
    agreements = (("correct", "correct"), ("wrong", "wrong"), ("did not run", "wrong"))
    print_table(
        ["disagreement", "KernelBench's checker", "judge", "run"],
        [
            [
                f"{row['agent']} on {row['task']}",
                _peer_text(row["peer"]),
                f"{row['ours']['verdict']}. {brief_reason(row['ours']['reason'], 600)}",
                row["ours"].get("run_id") or "–",
            ]
            for row, pair in zip(done, pairs, strict=True)
            if pair not in agreements
        ],
    )
    _report_speedups(done)
    ran = [we for said, we in pairs if said != "did not run"]
    judged = len(ran) - ran.count("no verdict")
    print(
        f"Both have finished {len(done)} of the {len(every)}. The peer ran {len(ran)}, and we judged {judged} of those."
    )
    return len(done) == len(every) and judged >= 0.95 * len(ran) > 0


def _report_speedups(done: Sequence[Row]) -> None:
    claimed = [row for row in done if row["claimed"] > 1]
    by_peer = [row for row in done if (row["peer"].get("speedup") or 0) > 1]
    print_table(
        ["faster than PyTorch", "solutions", "also by KernelBench's checker", "`faster` by judge"],
        [
            [
                name,
                len(own),
                sum(row in by_peer for row in own),
                sum(row["ours"]["verdict"] == "faster" for row in own),
            ]
            for name, own in (("as published", claimed), ("by KernelBench's checker", by_peer))
        ],
    )
    print_table(
        [
            "solution",
            "published",
            "KernelBench's checker",
            "ms: own / baseline",
            "judge",
            "ms: own / baseline / host",
        ],
        [
            [
                f"{row['agent']} on {row['task']}",
                f"{row['claimed']:.2f}×",
                f"{peer['speedup']:.2f}×" if peer.get("speedup") else _peer_says(peer),
                _times(peer.get("latency_ms"), peer.get("baseline_ms")),
                f"{ours['speedup']:.2f}× {ours['verdict']}" if ours.get("speedup") else ours["verdict"],
                _times(*map(ours.get, ("latency_ms", "baseline_ms", "host_ms"))),
            ]
            for row in done
            for peer, ours in [(row["peer"], row["ours"])]
            if row in claimed or row in by_peer or ours["verdict"] == "faster"
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    adder = parser.add_subparsers(dest="step", required=True)
    steps = {name: adder.add_parser(name) for name in ("draw", "judge", "peer", "report")}
    for step in steps.values():
        step.add_argument("folder", type=Path)
    steps["draw"].add_argument(
        "--leaderboard", type=Path, required=True, help="KernelBenchLeaderboard's checkout"
    )
    steps["draw"].add_argument("--cuda-l1", type=Path, required=True, help="CUDA-L1's checkout")
    steps["draw"].add_argument("--count", type=int, default=60)
    steps["draw"].add_argument("--seed", type=int, default=0)
    steps["judge"].add_argument("flags", nargs=argparse.REMAINDER, help="for `kernel-mcp judge`")
    steps["peer"].add_argument("--kernelbench", type=Path, required=True, help="KernelBench's checkout")
    steps["peer"].add_argument("--seconds", type=float, default=300, help="the limit on one build or check")
    options = parser.parse_args()
    folder = options.folder.resolve()
    if options.step == "draw":
        draw(
            folder,
            [*leaderboard(options.leaderboard), *cuda_l1(options.cuda_l1)],
            options.count,
            options.seed,
        )
    elif options.step == "judge":
        judge(folder, options.flags)
    elif options.step == "peer":
        peer(folder, options.kernelbench.resolve(), options.seconds)
    else:
        raise SystemExit(not report(folder))


if __name__ == "__main__":
    main()
