"""A comparison as tables of text, as CSV and as a page. Names are escaped wherever they land."""

import math

from kernel_mcp.evidence.documents import Document
from kernel_mcp.report.caveats import caveats_table
from kernel_mcp.report.fast_p import fast_p_table
from kernel_mcp.report.pages import amount, render
from kernel_mcp.report.result_tables import ABSENT, ResultTable, as_csv
from kernel_mcp.text import one_line

_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _MARGIN = 640, 320, 56, 48, 14
_COLOURS = ("#2f7ed8", "#e8710a", "#1a9d6c", "#b350c9", "#d6455d", "#8a8a1f", "#12a0b0", "#8a8f98")


def tables(comparison: Document) -> list[ResultTable]:
    """Return the comparison's tables, leaving out any that has no rows."""
    agents, pairs = comparison["agents"], comparison["pairs"]
    scored = [agent for agent in agents if agent["sessions"]]
    spent = range(len(scored[0]["speedup_by_submissions"]) if scored else 0)
    made = [
        ResultTable(
            "Scores",
            "The speed-up is the audited geometric mean, with every task weighing the same and a session with no "
            "winner counting as 1×. Without fallback, so does one whose last leader the audit rejected.",
            [
                "Agent",
                "Sessions",
                "Speed-up",
                "95% interval",
                "Correct",
                "Rejected leaders",
                "Without fallback",
                "Against vendor",
            ],
            list(map(_scores, agents)),
        ),
        fast_p_table(
            "fast_p",
            "The share of sessions that ended with a correct kernel at over p times the baseline's speed, with every "
            "task weighing the same, and its 95% interval across tasks. Only kernels above 1× were audited.",
            [(agent["agent"], agent["fast_p"]) for agent in scored],
        ),
        ResultTable(
            "Differences",
            "An agent is ahead if the interval clears 1% either way, and there are enough sessions to rule out "
            "a lucky sweep. On these tasks, it comes from the repeats. Across "
            "tasks, it treats the tasks as a sample. Neither is widened for the number of pairs.",
            ["Pair", "Ratio", "95% interval", "On these tasks", "95% interval", "Across tasks"],
            [
                [
                    f"{p['first']} ÷ {p['second']}",
                    _times(p["ratio"]),
                    *_judged(p),
                    *_judged(p["across_tasks"]),
                ]
                for p in pairs
            ],
        ),
        ResultTable(
            "Speed-up by submissions spent",
            "The best so far, as measured when it was submitted, without those that the audit later rejected.",
            ["Agent", *map(str, spent)],
            [[agent["agent"], *map(_times, agent["speedup_by_submissions"])] for agent in scored],
        ),
        ResultTable(
            "Tasks",
            "The geometric mean over the repeats.",
            ["Task", *(agent["agent"] for agent in scored)],
            [[task["task"], *map(_times, task["speedups"].values())] for task in comparison["tasks"]],
        ),
        ResultTable(
            "Budget and cost",
            "The mean for a session. Tokens and cost are as the agent's client reported them.",
            [
                "Agent",
                *(name.replace("_", " ").capitalize() for name in comparison["budget"] or ()),
                "Tokens",
                "Cost",
            ],
            [
                *(
                    [
                        a["agent"],
                        *(_number(a["mean_used"].get(name)) for name in comparison["budget"] or ()),
                        _number(a["mean_tokens"]),
                        _number(a["mean_cost"]),
                    ]
                    for a in scored
                ),
                *(
                    [["The limit", *map(_number, comparison["budget"].values()), ABSENT, ABSENT]]
                    if comparison["budget"]
                    else []
                ),
            ],
        ),
        ResultTable(
            "How the sessions ended",
            "",
            ["Agent", "Outcomes", "Client, by its own word"],
            [
                [
                    a["agent"],
                    ", ".join(f"{n} {kind.replace('_', ' ')}" for kind, n in a["outcomes"].items()),
                    one_line(", ".join(a["clients"])) or ABSENT,
                ]
                for a in agents
            ],
        ),
        caveats_table(comparison["task_caveats"], len(comparison["tasks"])),
    ]
    return [table for table in made if table.rows]


def agents_csv(comparison: Document) -> bytes:
    """Return a CSV file with a row for each agent."""
    facts = {name: comparison[name] for name in ("device", "timer")}
    return as_csv([_flat(agent) | facts for agent in comparison["agents"]])


def sessions_csv(comparison: Document) -> bytes:
    """Return a CSV file with a row for each session."""
    return as_csv([session | {"timer": comparison["timer"]} for session in comparison["sessions"]])


def page(comparison: Document) -> bytes:
    """Render the comparison as an HTML page."""
    return render("compare.html", comparison=comparison, tables=tables(comparison), chart=_chart(comparison))


def _scores(agent: Document) -> list[str]:
    return [
        agent["agent"],
        str(agent["sessions"]),
        _times(agent["speedup"]),
        _range(agent["speedup_low"], agent["speedup_high"]) if agent["sessions"] else ABSENT,
        _share(agent["correct_share"]),
        str(agent["rejected_leaders"]),
        _times(agent["speedup_without_fallback"]),
        _times(agent["speedup_vs_vendor"]),
    ]


def _judged(judgement: Document) -> list[str]:
    return [
        _range(judgement["low"], judgement["high"]),
        f"{judgement['winner']} is ahead" if judgement["winner"] else "undecided",
    ]


def _times(value: float | None) -> str:
    return ABSENT if value is None else f"{value:.2f}×"


def _range(low: float | None, high: float | None) -> str:
    return (
        "too few"
        if low is None or high is None
        else f"{low:.2f} to {high:.2f}"
        if high < 1e4
        else f"{low:.2f} to {high:.1e}"
    )


def _share(value: float | None) -> str:
    return ABSENT if value is None else f"{value:.0%}"


def _number(value: float | None) -> str:
    return ABSENT if value is None else amount(value)


def _flat(fields: Document) -> Document:
    """Flatten a document's lists and dicts into a column for each item."""
    flat = {}
    for name, value in fields.items():
        if name == "clients":
            flat[name] = "; ".join(value)
        elif isinstance(value, dict | list):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            flat |= _flat({f"{name}_{key}": item for key, item in items})
        else:
            flat[name] = value
    return flat


def _chart(comparison: Document) -> Document | None:
    """Lay out the chart of speed-up, on a logarithmic axis, against submissions spent, if any were."""
    curves = {
        a["agent"]: a["speedup_by_submissions"]
        for a in comparison["agents"]
        if len(a["speedup_by_submissions"]) > 1
    }
    if not curves:
        return None
    count, top = len(next(iter(curves.values()))) - 1, max(1.1, *map(max, curves.values()))
    steps = (
        [1 + n / 10 for n in range(11)] if top <= 2 else [m * 10**e for e in range(7) for m in (1, 2, 3, 5)]
    )
    ceiling = next((step for step in steps if step >= top), top)

    def x(spent: int) -> float:
        return round(_LEFT + (_WIDTH - _LEFT - _MARGIN) * spent / count, 1)

    def y(speedup: float) -> float:
        return round(
            _HEIGHT - _BOTTOM - (_HEIGHT - _BOTTOM - _MARGIN) * math.log(speedup) / math.log(ceiling), 1
        )

    return {
        "size": (_WIDTH, _HEIGHT),
        "left": _LEFT,
        "right": x(count),
        "floor": y(1),
        "across": [(x(spent), spent) for spent in range(0, count + 1, -(-count // 10))],
        "up": [(y(step), f"{step:g}×") for step in steps if step <= ceiling],
        "lines": [
            {
                "agent": agent,
                "colour": _COLOURS[n % len(_COLOURS)],
                "points": [(x(k), y(v)) for k, v in enumerate(curve)],
            }
            for n, (agent, curve) in enumerate(curves.items())
        ],
    }
