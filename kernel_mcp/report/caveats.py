"""What a reader of fast_p must know of its tasks: which are not as published, and what locking warned of."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from harness.model.locked_task import LockedTask
from kernel_mcp.report.result_tables import ResultTable

_LISTED = 5


@dataclass(frozen=True)
class Caveats:
    """One task's caveats."""

    differences: tuple[str, ...] = ()
    """How its import departed from the published problem."""
    warnings: tuple[str, ...] = ()
    """Locking's, which include its repairs."""
    is_repaired: bool = False
    """Whether locking changed the values or the tolerance of a case that is not hidden."""

    @classmethod
    def of(cls, lock: LockedTask | None, differences: Sequence[str]) -> Self:
        """Gather them. A task that was never locked has only its differences."""
        if lock is None:
            return cls(tuple(differences))
        found = lock.calibration
        repairs = found.repairs.cases if found.repairs else {}
        visible = [repairs[case.case_index] for case in found.cases if case.case_index in repairs]
        return cls(
            tuple(differences), found.warnings, any(each.tolerances or each.rescaled for each in visible)
        )


def some(names: Sequence[str | Path]) -> str:
    """List the first few names, and count the rest."""
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(map(str, names[:_LISTED])) + more


def caveat_notes(by_task: Mapping[str, Caveats]) -> list[str]:
    """Return the notes that name the tasks which are not as published."""
    causes = {
        "locking changed their values or tolerance": [n for n, each in by_task.items() if each.is_repaired],
        "they were imported on other terms": [n for n, each in by_task.items() if each.differences],
    }
    return [f"Not as published, since {cause}: {some(names)}." for cause, names in causes.items() if names]


def caveat_texts(by_task: Mapping[str, Caveats]) -> dict[str, list[str]]:
    """Return the sentences of each task that has any."""
    return {name: texts for name, each in by_task.items() if (texts := [*each.differences, *each.warnings])}


def caveats_table(texts: Mapping[str, Sequence[str]], tasks: int) -> ResultTable:
    """Lay out what `caveat_texts` returned for this many tasks, with a row for each distinct sentence."""
    names: dict[str, list[str]] = defaultdict(list)
    for task, own in texts.items():
        for text in own:
            names[text].append(task)
    return ResultTable(
        "Caveats",
        "How the tasks differ from the published problems, and what locking warned of. Quote these with the scores.",
        ["Tasks", "Caveat"],
        [[f"all {tasks}" if len(own) == tasks > 1 else ", ".join(own), text] for text, own in names.items()],
    )
