"""Draws a scan: each piece's share of the model, and the part of it that could be saved."""

import io

from kernel_mcp.models.record import PARTLY_HOST_BOUND_BELOW, InputTime, ModelScan

_MOST_BARS = 16
_FLOOR, _SAVING, _TASK, _MUTED = "#c9d1dc", "#7fb2dd", "#14508f", "#5d6675"


def verdict_lines(scan: ModelScan) -> list[str]:
    """Say how the scan was made, and whether the host is the limit."""
    if not scan.is_timed:
        return ["There is no GPU, so nothing was timed. The ranking is by bytes moved and operations."]
    return [
        f"{each.shapes}: a call takes {each.wall_ms:.3g} ms on {scan.device}, which is busy for {each.busy_ms:.3g} ms. "
        + _limit(each)
        for each in scan.inputs
    ]


def _limit(time: InputTime) -> str:
    if time.is_host_bound:
        return "It is host-bound."
    if time.busy_share < PARTLY_HOST_BOUND_BELOW:
        return "The host is also a limit, so the gain may be less."
    return "The GPU is the limit."


def draw_scan(scan: ModelScan) -> bytes:
    """Return a PNG."""
    import matplotlib.style
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    tasks = sum(bool(row.task) for row in scan.pieces)
    others = [row for row in scan.pieces if not row.task][: max(_MOST_BARS - tasks, 0)]
    rows = [row for row in scan.pieces if row.task or row in others]
    lines = verdict_lines(scan)[:4]
    with matplotlib.style.context(["default", {"text.parse_math": False}]):
        figure = Figure(figsize=(10, 1.7 + 0.2 * len(lines) + 0.32 * len(rows)), layout="constrained")
        axes = figure.add_subplot()
        places, savings = range(len(rows)), [100 * row.saving for row in rows]
        axes.barh(places, savings, color=[_TASK if row.task else _SAVING for row in rows])
        bars = axes.barh(places, [100 * (row.share - row.saving) for row in rows], left=savings, color=_FLOOR)
        axes.bar_label(
            bars, [f"{row.saving:.0%} of {row.share:.0%}" for row in rows], padding=4, color=_MUTED
        )
        axes.set_yticks(places, [f"{row.name[:40]} ×{row.instances}" for row in rows])
        axes.set(xlim=(0, 118), xticks=range(0, 101, 20), ylim=(len(rows) - 0.4, -0.6))
        axes.set_xlabel(f"% of the model's {scan.cost_name}. A piece includes those that it calls.")
        axes.spines[["top", "right"]].set_visible(False)
        keys = {"could be saved, and is a task": _TASK, "could be saved": _SAVING, "at the roofline": _FLOOR}
        handles = [Patch(color=colour, label=label) for label, colour in keys.items()]
        figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
        figure.suptitle("\n".join([scan.model_file.name, *lines]), x=0.01, ha="left", fontsize=10)
        figure.savefig(picture := io.BytesIO(), format="png", dpi=120)
    return picture.getvalue()
