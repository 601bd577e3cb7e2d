"""The verdicts as tables of text, as CSV and as a page."""

import textwrap

from kernel_mcp.evidence.documents import Document
from kernel_mcp.judging.model import NOT_JUDGED, VERDICTS
from kernel_mcp.report.caveats import caveats_table
from kernel_mcp.report.fast_p import fast_p_table
from kernel_mcp.report.pages import render
from kernel_mcp.report.result_tables import ABSENT, ResultTable, as_csv

_TONES = {"faster": "passed", "same": "neutral", "slower": "neutral"} | dict.fromkeys(NOT_JUDGED, "missing")


def brief_reason(reason: str, width: int = 200) -> str:
    """Return the start of a reason, on one line."""
    return textwrap.shorten(
        " ".join(textwrap.wrap(reason[: 10 * width], width // 2)), width, placeholder=" ..."
    )


def solutions_table(summary: Document) -> ResultTable:
    """Return a row for each solution, for a terminal."""
    rows = [
        [
            each["task"],
            each["agent"],
            each["solution"] if each["sample"] is None else f"sample {each['sample']}",
            each["verdict"],
            each["run_id"] or ABSENT,
            brief_reason(each["reason"], 120),
        ]
        for each in summary["solutions"]
    ]
    return ResultTable("Solutions", "", ["Task", "Agent", "Solution", "Verdict", "Run", "Reason"], rows)


def agent_tables(summary: Document) -> list[ResultTable]:
    """Return the agents' scores and the caveats to them, leaving out any table that would be empty."""
    agents = summary["agents"]
    verdicts = [name for name in VERDICTS if any(name in agent["verdicts"] for agent in agents)]
    has_samples = any(agent["most_samples"] > 1 for agent in agents)
    names = [agent["agent"] for agent in agents]
    pairs = [
        pair
        for pair in summary["pairs"]
        if names.index(pair["first"]) in (0, names.index(pair["second"]) - 1)
    ]
    made = [
        fast_p_table(
            "fast_p",
            f"The share of the {summary['tasks']} tasks that were solved correctly at over p times the baseline's "
            "speed, with its 95% interval across tasks. Several solutions to one task share its weight. A gain that "
            "noise could explain counts as 1×.",
            [(agent["agent"], agent["fast_p"]) for agent in agents],
        ),
        fast_p_table(
            "fast_p of each task's best solution",
            "An agent with more solutions to a task has more chances here.",
            [(agent["agent"], agent["fast_p_best"]) for agent in agents if has_samples],
        ),
        ResultTable(
            "Differences",
            "Each agent against the first, and against the one above it. One is ahead if a split this uneven, of the "
            "tasks on which they differ, would come by chance at most one time in twenty, however the other's "
            "unjudged solutions turned out. That is not widened for the number of pairs.",
            ["Pair", "Score", "Tasks won", "By chance", "Verdict"],
            [
                [
                    f"{pair['first']} : {pair['second']}",
                    f"fast_{pair['p']:g}",
                    f"{pair['first_ahead_on']} : {pair['second_ahead_on']}",
                    f"{pair['chance']:.2g}",
                    f"{pair['winner']} is ahead" if pair["winner"] else "undecided",
                ]
                for pair in pairs
            ],
        ),
        ResultTable(
            "Verdicts",
            "The speed-up is the geometric mean over the tasks that have a correct solution.",
            [
                "Agent",
                "Speed-up",
                "Solutions",
                *(name.replace("_", " ").capitalize() for name in verdicts),
            ],
            [
                [
                    agent["agent"],
                    f"{agent['speedup_when_correct']:.2f}×" if agent["speedup_when_correct"] else ABSENT,
                    str(agent["solutions"]),
                    *(str(agent["verdicts"].get(name, 0)) for name in verdicts),
                ]
                for agent in agents
            ],
        ),
        caveats_table(summary["task_caveats"], summary["tasks"]),
    ]
    return [table for table in made if table.rows]


def solutions_csv(summary: Document) -> bytes:
    """Return a CSV file with a row for each solution."""
    facts = {name: summary[name] for name in ("device", "timer")}
    return as_csv([{k: v for k, v in each.items() if k != "audit"} | facts for each in summary["solutions"]])


def page(summary: Document) -> bytes:
    """Render the verdicts as an HTML page."""
    return render("verdicts.html", summary=summary, tables=agent_tables(summary), tones=_TONES)
