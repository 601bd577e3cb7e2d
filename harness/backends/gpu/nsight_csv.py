"""Reads the pages that Nsight Compute prints as CSV."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

from harness.model.artifact import PYTHON_SOURCE_NAME, SOURCE_NAME
from harness.model.counters import Culprits, HardwareCounters, HotLine

_PERCENTAGES = {
    "sm_throughput": "sm__throughput.avg.pct_of_peak_sustained_elapsed",
    "memory_throughput": "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed",
    "dram_throughput": "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
    "achieved_occupancy": "sm__warps_active.avg.pct_of_peak_sustained_active",
    "l1_hit_rate": "l1tex__t_sector_hit_rate.pct",
    "l2_hit_rate": "lts__t_sector_hit_rate.pct",
    "tensor_core_use": "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed",
}
_LANES = "smsp__thread_inst_executed_pred_on_per_inst_executed.ratio"
METRICS = (*_PERCENTAGES.values(), _LANES)
"""The metrics to ask Nsight Compute for, beside whole sections."""

_STALL = re.compile(r"smsp__average_warps_issue_stalled_(\w+)_per_issue_active\.ratio")
_SHORT_STALLS = {
    "long_sb": "long_scoreboard",
    "short_sb": "short_scoreboard",
    "lg": "lg_throttle",
    "mio": "mio_throttle",
    "tex": "tex_throttle",
    "math": "math_pipe_throttle",
    "no_inst": "no_instruction",
    "imc": "imc_miss",
    "dispatch": "dispatch_stall",
    "sleep": "sleeping",
}
_HOT_LINES = 3
_NAMING_COLUMNS = 4


def read_counters(raw_page: str, source_pages: Sequence[str]) -> tuple[HardwareCounters, ...]:
    """Return each launch's counters, or none if the raw page is not in the expected form."""
    rows = list(csv.reader(line for line in raw_page.splitlines() if line.startswith('"')))
    launches = [_numbers(rows[0], row) for row in rows[2:]]  # The second row holds units.
    if not all("gpu__time_duration.sum" in metrics for metrics in launches):
        return ()
    return tuple(
        _launch(metrics, _lines(page)) for metrics, page in zip(launches, source_pages, strict=False)
    )


def _numbers(names: Sequence[str], texts: Sequence[str]) -> dict[str, float]:
    return {
        name: float(text.replace(",", ""))
        for name, text in zip(names, texts, strict=False)
        if re.fullmatch(r"[0-9][0-9,]*(\.[0-9]+)?", text)
    }


def _lines(page: str) -> Mapping[int, Counter[str]]:
    """Return the metrics of each line of the candidate's own source."""
    lines: dict[int, Counter[str]] = defaultdict(Counter)
    is_candidate, names = False, list[str]()
    for row in page.split("\n"):
        # Quotes in a source line are not escaped, so no CSV reader will do. Metrics are counted from the right.
        fields = row.strip()[1:-1].split('","')
        if fields[0] == "File Path":
            is_candidate = fields[-1].endswith((f"/{SOURCE_NAME}", f"/{PYTHON_SOURCE_NAME}"))
        elif fields[0] == "Line No":
            names = fields[_NAMING_COLUMNS:]
        elif is_candidate and names and fields[0].isdecimal():
            numbers = _numbers(names, fields[-len(names) :])
            lines[int(fields[0])].update({name: round(value) for name, value in numbers.items()})
    return lines


def _launch(metrics: Mapping[str, float], lines: Mapping[int, Counter[str]]) -> HardwareCounters:
    def share(part: str, *whole: str) -> float | None:
        total = sum(metrics.get(name, 0) for name in whole)
        return min(1.0, metrics[part] / total) if total and part in metrics else None

    def worst(waste: Callable[[Counter[str]], int]) -> int | None:
        return max(
            (line for line in lines if waste(lines[line]) > 0), key=lambda n: waste(lines[n]), default=None
        )

    stalls = {match[1]: value for name, value in metrics.items() if (match := _STALL.fullmatch(name))}
    sectors, passes = "memory_l2_theoretical_sectors", "memory_l1_wavefronts_shared"
    return HardwareCounters(
        duration_us=metrics["gpu__time_duration.sum"] / 1e3,
        **{
            name: metrics[metric] / 100 if metric in metrics else None
            for name, metric in _PERCENTAGES.items()
        },
        active_lanes=metrics.get(_LANES),
        coalescing=share(f"{sectors}_global_ideal", f"{sectors}_global"),
        bank_efficiency=share(f"{passes}_ideal", passes),
        local_traffic=share(f"{sectors}_local", f"{sectors}_local", f"{sectors}_global_ideal"),
        stalls={
            name: value / sum(stalls.values())
            for name, value in sorted(stalls.items(), key=lambda item: -item[1])
            if value
        },
        hot_lines=_hot_lines(lines, metrics.get("smsp__pcsamp_sample_count", 0)),
        culprits=Culprits(
            uncoalesced=worst(lambda line: line["L2 Theoretical Sectors Global Excessive"]),
            bank_conflicts=worst(lambda line: line["L1 Wavefronts Shared Excessive"]),
            divergence=worst(
                lambda line: 32 * line["Instructions Executed"] - line["Thread Instructions Executed"]
            ),
        ),
    )


def _hot_lines(lines: Mapping[int, Counter[str]], samples: float) -> tuple[HotLine, ...]:
    total = max(samples, sum(line["# Samples"] for line in lines.values()))
    hot = []
    for number in sorted(lines, key=lambda number: -lines[number]["# Samples"])[:_HOT_LINES]:
        stalls = {
            name[6:]: count for name, count in lines[number].items() if re.fullmatch(r"stall_\w+", name)
        }
        if lines[number]["# Samples"] and stalls:
            stall = max(stalls, key=stalls.__getitem__)
            share = lines[number]["# Samples"] / total
            hot.append(HotLine(line=number, share=share, stall=_SHORT_STALLS.get(stall, stall)))
    return tuple(hot)
