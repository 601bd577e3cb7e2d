"""fast_p: the share of tasks that are solved correctly, at more than p times the baseline's speed."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean

from kernel_mcp.evidence.documents import Document
from kernel_mcp.report.result_tables import ABSENT, ResultTable

SPEEDUPS = (0, 0.5, 0.8, 1, 1.5, 2)
"""The values of p, as in KernelBench's own tables."""
Attempts = Sequence[float | None]
"""The speed-up that each attempt at one task counts for, or None for one that is not correct."""

_Z = NormalDist().inv_cdf(0.975)


def counted_speedup(speedup: float, *, is_faster: bool) -> float:
    """Return what a correct kernel counts for. A gain that noise could explain counts as none."""
    return speedup if is_faster else min(speedup, 1.0)


def share_above(attempts: Attempts, p: float) -> float:
    """Return the share of one task's attempts that are correct and above p. With no attempt it is 0."""
    return fmean(each is not None and each > p for each in attempts) if attempts else 0.0


def fast_p(tasks: Sequence[Attempts]) -> Document:
    """Return the `share` for each p, with Wilson's 95% interval from `low` to `high`.

    Every task weighs the same. The interval takes the tasks as the sample, since attempts at one task are not
    independent.
    """
    if not tasks:
        return {}
    return {f"{p:g}": _wilson(fmean(share_above(each, p) for each in tasks), len(tasks)) for p in SPEEDUPS}


def _wilson(share: float, count: int) -> Document:
    extra = _Z**2 / count
    centre = (share + extra / 2) / (1 + extra)
    reach = math.sqrt(extra * share * (1 - share) + extra**2 / 4) / (1 + extra)
    return {
        "share": share,
        "low": centre - reach if share else 0.0,
        "high": centre + reach if share < 1 else 1.0,
    }


def fast_p_table(title: str, explanation: str, rows: Sequence[tuple[str, Document]]) -> ResultTable:
    """Lay out what `fast_p` returned for each agent."""

    def cell(figure: Document | None) -> str:
        return f"{figure['share']:.0%} ({100 * figure['low']:.0f}–{figure['high']:.0%})" if figure else ABSENT

    return ResultTable(
        title,
        explanation,
        ["Agent", *(f"fast_{p:g}" for p in SPEEDUPS)],
        [[agent, *(cell(figures.get(f"{p:g}")) for p in SPEEDUPS)] for agent, figures in rows],
    )
