"""Compares agents, with no I/O. Every task weighs the same, and an interval comes from the repeats."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from harness.common.command_lines import command_line
from harness.model.device import GPU_MARGIN, SIMULATOR_NOTICE
from harness.referee import combined_ratio
from kernel_mcp.arena.entries import LEFT_OPEN, SessionScore
from kernel_mcp.errors import Refusal
from kernel_mcp.evidence.documents import Document
from kernel_mcp.report.caveats import Caveats, caveat_notes, caveat_texts
from kernel_mcp.report.fast_p import fast_p

SCHEMA_VERSION = 1
THRESHOLDS = (1, 1.5, 2)
_MOST_CHANCE, _DEALS = 0.05, 20_000
"""A winner is named only if dealing the sessions to the two agents at random seldom gives as large a difference.

Student's interval does not see to that, as scores with a floor at 1 are far from normal, and often tie.
"""
_FEW_SESSIONS = 30
_TERMS_OF_A_TASK = ("task hash", "languages")
ByTask = dict[str, list[SessionScore]]
_Scores = Sequence[tuple[list[float], list[float]]]
"""Two agents' scores on each task."""


def compare(
    entries: Sequence[SessionScore],
    outside: int = 0,
    results: Path = Path("results"),
    caveats: Mapping[str, Caveats] | None = None,
    refused: Sequence[str] = (),
) -> Document:
    """Return the comparison document: each agent's figures, each pair's verdict, and notes.

    `outside` is how many sessions were left out as no part of the arena, and `refused` names the arena's tasks
    that could not be locked. Raises `Refusal` for sessions that are still open, or were not on equal terms.
    """
    if still_open := [entry for entry in entries if entry.outcome == LEFT_OPEN]:
        left, first = [f"{entry.run_id} ({entry.agent})" for entry in still_open], str(still_open[0].run_id)
        raise Refusal(
            f"Still open: {', '.join(left[:10])}{', ...' * (len(left) > 10)}. An agent could raise its score by "
            f"leaving its bad sessions so. Close each, as with {command_line('finish', results / first)}, or leave "
            f"it out, as with --without {first}."
        )
    scored = [entry for entry in entries if entry.is_scored]
    terms = _common_terms([entry for entry in scored if entry.terms])
    played: dict[str, ByTask] = {entry.agent: defaultdict(list) for entry in entries}
    for entry in scored:
        played[entry.agent][entry.task].append(entry)
    every = list(dict.fromkeys(entry.task for entry in entries))
    tasks = [task for task in every if scored and all(task in own for own in played.values() if own)]
    if scored and not tasks:
        raise Refusal(
            "No task has a finished session by every agent. Choose agents with --agent, or finish their sessions."
        )
    common = {agent: {task: own[task] for task in tasks if own} for agent, own in played.items()}
    outcomes: dict[str, Counter[str]] = defaultdict(Counter)
    for entry in entries:
        outcomes[entry.agent][entry.outcome] += 1
    longest = max((entry.submissions for entry in scored), default=0)
    agents = [
        {"agent": name, "outcomes": dict(outcomes[name]), **_figures(own, longest)}
        for name, own in common.items()
    ]
    agents.sort(key=lambda agent: -(agent["speedup"] or 0))
    ranked = [agent["agent"] for agent in agents if agent["sessions"]]
    hashes = {entry.task: entry.terms["task hash"] for entry in scored if entry.terms}
    caveats = {task: own for task, own in (caveats or {}).items() if task in tasks}
    notes = _notes(entries, [task for task in every if task not in tasks], outside, terms) + caveat_notes(
        caveats
    )
    notes += [f"Left out, as they could not be locked: {', '.join(refused)}."] if refused else []
    return {
        "schema_version": SCHEMA_VERSION,
        "device": terms.get("GPU model"),
        "timer": terms.get("timer"),
        "budget": terms.get("budget"),
        "agents": agents,
        "pairs": [_pair(a, b, common[a], common[b]) for a, b in itertools.combinations(ranked, 2)],
        "tasks": [
            {
                "task": task,
                "hash": hashes.get(task),
                "speedups": {a: _mean({task: common[a][task]}, _speedup) for a in ranked},
            }
            for task in tasks
        ],
        "notes": notes,
        "task_caveats": caveat_texts(caveats),
        "sessions": list(map(_session, entries)),
    }


def _common_terms(entries: Sequence[SessionScore]) -> Document:
    """Return the terms that the sessions share, or raise `Refusal` naming two that differ."""
    first_of: dict[str, SessionScore] = {}
    for entry in entries:
        for name, value in entry.terms.items():
            other = first_of.setdefault(entry.task, entry) if name in _TERMS_OF_A_TASK else entries[0]
            if (theirs := other.terms[name]) == value:
                continue
            if name == "budget":
                name = next(limit for limit in value if value[limit] != theirs.get(limit))
                name, value, theirs = f"budget, in {name}", value[name], theirs.get(name)
            elif name == "task hash":
                name, value, theirs = f"hash for the task {entry.task}", value[:12], theirs[:12]
            raise Refusal(
                f"These sessions cannot be pooled: they differ in their {name}. {other.run_id} ({other.agent}) has "
                f"{theirs}, and {entry.run_id} ({entry.agent}) has {value}. Choose those that agree with --agent "
                "and --task, or leave one out with --without RUN."
            )
    return entries[0].terms if entries else {}


def _speedup(entry: SessionScore) -> float:
    return entry.speedup


def _logs(own: ByTask, value: Callable[[SessionScore], float | None]) -> list[list[float]]:
    """Return the logarithms of a value, in a list for each task that has any."""
    by_task = ([math.log(each) for entry in entries if (each := value(entry))] for entries in own.values())
    return [logs for logs in by_task if logs]


def _mean(own: ByTask, value: Callable[[SessionScore], float | None]) -> float | None:
    """Return a value's geometric mean, with every task weighing the same."""
    logs = _logs(own, value)
    return math.exp(fmean(map(fmean, logs))) if logs else None


def _interval(groups: list[tuple[float, list[float]]]) -> tuple[float | None, float | None]:
    """Return the 95% interval of a ratio, from weighted groups of logarithms.

    Both ends are None unless every group was repeated: one session says nothing of how the next would go.
    """
    if not groups or any(len(logs) < 2 for _, logs in groups):
        return None, None
    ratio = combined_ratio(groups)
    return ratio.low, ratio.high


def _figures(own: ByTask, longest: int) -> Document:
    """Return one agent's figures. `longest` is the most submissions that any session made."""
    entries = [entry for each in own.values() for entry in each]
    submissions = sum(entry.submissions for entry in entries)
    low, high = _interval([(1 / len(own), logs) for logs in _logs(own, _speedup)])

    def after(spent: int) -> float | None:
        return _mean(own, lambda entry: entry.leading[:spent][-1] if spent and entry.leading else 1.0)

    def reported(name: str) -> float | None:
        amounts = [entry.model_usage[name] for entry in entries if name in entry.model_usage]
        return fmean(amounts) if amounts else None

    limits = dict.fromkeys(name for entry in entries for name in entry.terms.get("budget", ()))
    return {
        "sessions": len(entries),
        "submissions": submissions,
        "correct_share": sum(entry.correct for entry in entries) / submissions if submissions else None,
        "speedup": _mean(own, _speedup),
        "speedup_low": low,
        "speedup_high": high,
        "rejected_leaders": sum(entry.rejected_leaders for entry in entries),
        "speedup_without_fallback": _mean(own, lambda entry: entry.speedup_without_fallback),
        "share_above": {
            f"{t:g}": fmean(entry.speedup > t for entry in entries) if entries else None for t in THRESHOLDS
        },
        "fast_p": fast_p([[entry.correct_speedup for entry in each] for each in own.values()]),
        "speedup_vs_vendor": _mean(own, lambda entry: entry.speedup_vs_vendor),
        "tasks_with_vendor": len(_logs(own, lambda entry: entry.speedup_vs_vendor)),
        "mean_used": {name: fmean(entry.used.get(name, 0) for entry in entries) for name in limits},
        "mean_tokens": reported("tokens"),
        "mean_cost": reported("cost"),
        "speedup_by_submissions": [after(spent) for spent in range(longest + 1)] if entries else [],
        "clients": sorted({entry.client for entry in entries if entry.client})[:5],
    }


def _pair(first: str, second: str, ours: ByTask, theirs: ByTask) -> Document:
    """Compare two agents, both on these tasks and with the tasks taken as a sample."""
    a, b = _logs(ours, _speedup), _logs(theirs, _speedup)
    differences = [fmean(x) - fmean(y) for x, y in zip(a, b, strict=True)]
    groups = [(sign / len(a), logs) for sign, side in ((1, a), (-1, b)) for logs in side]

    # Only the tasks on which some sessions differ could have come out another way.
    varied = [(x, y) for x, y in zip(a, b, strict=True) if max(x + y) - min(x + y) > math.log(GPU_MARGIN)]

    def judged(low: float | None, high: float | None, scores: _Scores) -> Document:
        winner = first if low and low > GPU_MARGIN else second if high and high < 1 / GPU_MARGIN else None
        winner = winner if winner and _chance(scores) <= _MOST_CHANCE else None
        return {"low": low, "high": high, "winner": winner, "verdict": "decided" if winner else "undecided"}

    return {
        "first": first,
        "second": second,
        "ratio": math.exp(fmean(differences)),
        **judged(*_interval(groups), varied),
        "across_tasks": judged(
            *_interval([(1.0, differences)]), [([fmean(x)], [fmean(y)]) for x, y in varied]
        ),
    }


def _chance(scores: _Scores) -> float:
    """Return how often the agents differ as much if each task's scores are dealt to them at random."""
    generator, dealt, seen = np.random.default_rng(0), np.zeros(_DEALS), 0.0
    for ours, theirs in scores:
        hands = generator.permuted(np.tile(ours + theirs, (_DEALS, 1)), axis=1)
        dealt += hands[:, : len(ours)].mean(axis=1) - hands[:, len(ours) :].mean(axis=1)
        seen += fmean(ours) - fmean(theirs)
    return float(np.mean(np.abs(dealt) >= abs(seen) - 1e-9))


def _session(entry: SessionScore) -> Document:
    names = ("run_id", "agent", "task", "trial", "outcome", "submissions", "correct", "rejected_leaders")
    scores = ("speedup", "speedup_without_fallback", "speedup_vs_vendor")
    return {
        **{name: getattr(entry, name) for name in names},
        **{name: getattr(entry, name) if entry.is_scored else None for name in scores},
        **{name: entry.used.get(name, 0) for name in ("device_seconds", "wall_minutes")},
        **{name: entry.model_usage.get(name) for name in ("tokens", "cost")},
        "client": entry.client,
    }


def _notes(entries: Sequence[SessionScore], uneven: list[str], outside: int, terms: Document) -> list[str]:
    unscored = Counter(entry.outcome.replace("_", " ") for entry in entries if not entry.is_scored)
    counted = ", ".join(f"{count} {kind}" for kind, count in unscored.items())
    authored = sorted({entry.task for entry in entries if not entry.is_independent})
    scored = Counter(entry.agent for entry in entries if entry.is_scored)
    costed = Counter(entry.agent for entry in entries if entry.is_scored and entry.model_usage)
    partial = ", ".join(
        f"{name} ({count} of {scored[name]})" for name, count in costed.items() if count < scored[name]
    )
    unaudited = Counter(e.agent for e in entries if e.is_scored and e.is_unaudited and e.task not in uneven)
    unproven = ", ".join(f"{name} ({count})" for name, count in unaudited.items())
    notes = {
        SIMULATOR_NOTICE: terms.get("timer") == "model",
        f"Not scored, as they say nothing of the agent: {counted}.": unscored,
        f"Left out, as some agent has no scored session on them: {', '.join(uneven)}.": uneven,
        f"Below fast_1, some sessions count by a kernel that has no audit on record, and may be wrong: {unproven}.": (
            unaudited
        ),
        f"Tokens and cost are the mean of only the sessions that reported them: {partial}.": partial,
        f"With under {_FEW_SESSIONS} sessions each, intervals are too narrow where repeats happen to agree.": (
            1 < min(scored.values(), default=0) < _FEW_SESSIONS
        ),
        f"An agent wrote the reference of {', '.join(authored)}.": authored,
        f"{outside} sessions in this folder are no part of its arena, and are left out.": outside,
        "Host code ran with no jail in some sessions, so it could have read the answers.": any(
            e.is_unconfined for e in entries
        ),
        "Trust is local: an agent with a shell or a file tool could have read the holdouts.": any(
            e.trust == "local" for e in entries
        ),
    }
    return [note for note, applies in notes.items() if applies]
