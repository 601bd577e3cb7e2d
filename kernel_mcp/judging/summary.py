"""Sums up the rulings: each agent's fast_p, which agent is ahead, and every solution's verdict. No I/O."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import geometric_mean

from harness.model.device import SIMULATOR_NOTICE
from kernel_mcp.evidence.documents import Document
from kernel_mcp.judging.finding import FoundSolutions
from kernel_mcp.judging.model import NOT_JUDGED, VERDICTS, Ruling, Solution
from kernel_mcp.report.caveats import Caveats, caveat_notes, caveat_texts, some
from kernel_mcp.report.fast_p import Attempts, fast_p, share_above

SCHEMA_VERSION = 1
_COMPARED_AT = (0, 1)
_LISTED = 5
_ByAgent = Mapping[str, Sequence[Attempts]]


def summarize(tasks: Mapping[str, Caveats], found: FoundSolutions, rulings: Sequence[Ruling]) -> Document:
    """Return the document of verdicts.json. `tasks` has every task's name, with its caveats."""
    judged = list(zip(found.solutions, rulings, strict=True))
    refused = dict.fromkeys(each.task for each, ruling in judged if ruling.verdict == "task_refused")
    counted = {task: caveats for task, caveats in tasks.items() if task not in refused}
    by_agent: dict[str, dict[str, list[Ruling]]] = defaultdict(lambda: defaultdict(list))
    for solution, ruling in judged:
        by_agent[solution.agent][solution.task].append(ruling)
    attempts = {
        agent: [[ruling.speedup for ruling in own.get(task, ())] for task in counted]
        for agent, own in sorted(by_agent.items())
    }
    at_best = {
        agent: [[_at_best(ruling) for ruling in own.get(task, ())] for task in counted]
        for agent, own in by_agent.items()
    }
    repairs = {each.task: list(ruling.task_repairs) for each, ruling in judged if ruling.task_repairs}
    agents = [_agent(agent, by_agent[agent], own) for agent, own in attempts.items()]
    agents.sort(key=lambda agent: [-agent["fast_p"][p]["share"] for p in ("1", "0")] if counted else [])
    device = next((ruling for ruling in rulings if ruling.device), None)
    return {
        "schema_version": SCHEMA_VERSION,
        "device": device and device.device,
        "timer": device and device.timer,
        "tasks": len(counted),
        "agents": agents,
        "pairs": [
            _pair(first, second, attempts, at_best, p)
            for first, second in itertools.combinations([agent["agent"] for agent in agents], 2)
            for p in _COMPARED_AT
        ],
        "notes": _notes(found, rulings, list(refused), agents, len(counted)) + caveat_notes(counted),
        "task_repairs": repairs,
        "task_caveats": caveat_texts(counted),
        "solutions": [_solution(solution, ruling) for solution, ruling in judged],
    }


def _agent(name: str, rulings: Mapping[str, Sequence[Ruling]], attempts: Sequence[Attempts]) -> Document:
    every = [ruling for own in rulings.values() for ruling in own]
    verdicts = Counter(ruling.verdict for ruling in every)
    correct = [[speedup for speedup in own if speedup is not None] for own in attempts]
    means = [geometric_mean(own) for own in correct if own]
    return {
        "agent": name,
        "solutions": len(every),
        "tasks_answered": sum(map(bool, attempts)),
        "verdicts": {verdict: verdicts[verdict] for verdict in VERDICTS if verdicts[verdict]},
        "fast_p": fast_p(attempts),
        "fast_p_best": fast_p([[max(own, default=None)] for own in correct]),
        "most_samples": max(map(len, attempts), default=0),
        "speedup_when_correct": geometric_mean(means) if means else None,
    }


def _at_best(ruling: Ruling) -> float | None:
    """Return the most that a solution could count for."""
    return math.inf if ruling.verdict in NOT_JUDGED else ruling.speedup


def _pair(first: str, second: str, attempts: _ByAgent, at_best: _ByAgent, p: float) -> Document:
    """Compare two agents. One is ahead only if it would be however the other's unjudged solutions turned out."""
    wins, losses, chance = _sign_test(attempts[first], attempts[second], p)
    leader, other = (first, second) if wins > losses else (second, first)
    sure_wins, possible_losses, worst_chance = _sign_test(attempts[leader], at_best[other], p)
    return {
        "first": first,
        "second": second,
        "p": p,
        "first_ahead_on": wins,
        "second_ahead_on": losses,
        "chance": chance,
        "winner": leader if sure_wins > possible_losses and max(chance, worst_chance) <= 0.05 else None,
    }


def _sign_test(first: Sequence[Attempts], second: Sequence[Attempts], p: float) -> tuple[int, int, float]:
    """Return the tasks on which each is ahead, and the two-sided chance of so uneven a split."""
    shares = [(share_above(a, p), share_above(b, p)) for a, b in zip(first, second, strict=True)]
    wins, losses = sum(a > b for a, b in shares), sum(a < b for a, b in shares)
    tail = sum(math.comb(wins + losses, count) for count in range(min(wins, losses) + 1))
    return wins, losses, min(1.0, 2 * tail / 2 ** (wins + losses))


def _solution(solution: Solution, ruling: Ruling) -> Document:
    measurement = ruling.measurement
    ratio, cases = (measurement.speedup, measurement.cases) if measurement else (None, ())
    shares = [case.library_share for case in cases if case.library_share is not None]
    host_times = [case.host_ms for case in cases if case.host_ms]
    return {
        "agent": solution.agent,
        "task": solution.task,
        "solution": solution.name,
        "sample": solution.sample,
        "verdict": ruling.verdict,
        "speedup": ratio and ratio.value,
        "speedup_low": ratio and ratio.low,
        "speedup_high": ratio and ratio.high,
        "latency_ms": measurement and measurement.latency_ms,
        "baseline_ms": geometric_mean(case.baseline_ms for case in cases) if cases else None,
        "host_ms": geometric_mean(host_times) if host_times else None,
        "library_share": sum(shares) / len(shares) if shares else None,
        "reason": ruling.reason,
        "run_id": ruling.run_id,
        "file": str(solution.file),
        "audit": {check.name: check.result for check in ruling.checks},
    }


def _notes(
    found: FoundSolutions,
    rulings: Sequence[Ruling],
    refused: Sequence[str],
    agents: Sequence[Document],
    tasks: int,
) -> list[str]:
    verdicts = Counter(ruling.verdict for ruling in rulings)
    untried = ", ".join(
        f"{verdicts[name]} {name}" for name in ("unsupported", "not_installed") if verdicts[name]
    )
    partial = [
        f"{each['agent']} ({each['tasks_answered']})" for each in agents if each["tasks_answered"] < tasks
    ]
    notes = {
        SIMULATOR_NOTICE: any(ruling.timer == "model" for ruling in rulings),
        f"No verdict was reached on {verdicts['error']}, which count as failed until the same command judges them.": (
            verdicts["error"]
        ),
        f"Left out of fast_p, as they could not be locked: {some(refused)}.": refused,
        f"These could not be tried, and count as failed until --retry judges them: {untried}.": untried,
        f"A task with no solution counts as failed. Of the {tasks}, only some were answered by {some(partial)}.": (
            partial
        ),
        f"Passed over, as they answer none of these tasks: {some([file.name for file in found.without_task])}.": (
            found.without_task
        ),
        "Host code ran with no jail, so it could have read the answers.": any(
            ruling.is_unconfined for ruling in rulings
        ),
    }
    return [note for note, applies in notes.items() if applies] + found.unreadable[:_LISTED]
