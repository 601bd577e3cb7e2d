"""Renders the HTML pages. Each is one file that runs no script and loads nothing, and all text is escaped."""

import base64
import difflib
import functools
import re
from typing import Any

import jinja2
from markupsafe import Markup

from kernel_mcp.text import duration, plain

_MOST_DIFF_LINES = 400
_MOST_COMPARED_LINES = 3000
"""How many lines of a source are diffed. difflib is quadratic at worst, and a source may be a mebibyte."""
_LONGEST_LINE = 400


@functools.cache
def environment() -> jinja2.Environment:
    made = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else plain(value),
    )
    made.filters |= {"duration": duration, "amount": amount, "commands": _commands}
    return made


def render(template: str, **data: Any) -> bytes:
    return environment().get_template(template).render(**data).encode(errors="replace")


def render_report(data: dict[str, Any], heatmap: bytes) -> bytes:
    """Return report.html, with each submission shown as a diff against the leader before it."""
    attempts, leader = [], data["history"][0]
    for entry in data["history"][1:]:
        diff = _diff(leader["kernel_source"] or "", entry["kernel_source"])
        attempts.append(entry | {"against": leader["iteration"], **diff})
        leader = entry if entry["is_best"] else leader
    patch = data["patch"]["diff"].splitlines()[2:] if data["patch"] else []
    picture = base64.b64encode(heatmap).decode()
    return render("report.html", **data, attempts=attempts, patch_lines=_marked(patch), heatmap=picture)


def _marked(diff: list[str]) -> list[tuple[str, str]]:
    """Return the lines of a diff that are shown, each with its kind."""
    kinds = {"+": "added", "-": "removed", "@": "hunk"}
    return [(kinds.get(line[:1], "kept"), line[:_LONGEST_LINE]) for line in diff[:_MOST_DIFF_LINES]]


def _diff(before: str, after: str) -> dict[str, Any]:
    old, new = before.splitlines(), after.splitlines()
    lines = list(difflib.unified_diff(old[:_MOST_COMPARED_LINES], new[:_MOST_COMPARED_LINES], lineterm=""))[
        2:
    ]
    return {
        "diff": _marked(lines),
        "added": sum(line[0] == "+" for line in lines),
        "removed": sum(line[0] == "-" for line in lines),
        "is_cut": len(lines) > _MOST_DIFF_LINES
        or max(len(old), len(new)) > _MOST_COMPARED_LINES
        or any(len(line) > _LONGEST_LINE for line in lines),
    }


def amount(value: float | None) -> str:
    """Format a sum or a quantity with as many decimals as its size needs."""
    if value is None:
        return "not given"
    if value == int(value):
        return f"{value:,.0f}"
    return f"{value:,.2f}" if abs(value) >= 0.1 else f"{value:.2g}" if abs(value) >= 0.001 else "under 0.001"


def _commands(text: str) -> Markup:
    """Mark up each `command` and --option in a sentence as code. Use it only on our own sentences."""
    parts = re.split(r"(`[^`]+`|--[a-z-]+)", text)
    return Markup().join(
        Markup("<code>{}</code>").format(part.strip("`")) if number % 2 else part
        for number, part in enumerate(parts)
    )
