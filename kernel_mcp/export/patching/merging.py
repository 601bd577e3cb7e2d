"""Merges a winner's top-level declarations into a user's file. None of the user's is ever removed."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from harness.model.errors import HarnessError
from kernel_mcp.drafting.functions import listed

Edit = tuple[int, int, str]
"""The start and end of some text, and what takes its place."""
READ_HOST_CODE = "Read the patch first. What was judged is the winner's GPU work, and not its host code."


class NotMechanical(HarnessError):
    """The winner cannot be put back without a person's judgement. The message says why."""


@dataclass(frozen=True)
class SourcePart:
    """A function, type, variable, macro or import."""

    names: tuple[str, ...]
    form: str
    """Its code, in a spelling that comments and layout do not change."""
    text: str
    comment: str
    """The comment above it."""
    start: int
    """Where `text` starts."""
    comment_start: int
    mentions: frozenset[str] = frozenset()

    @property
    def end(self) -> int:
        return self.start + len(self.text)


@dataclass(frozen=True)
class Merged:
    """A user's file with the winner in it."""

    text: str
    steps: list[str]
    """What is left for the user to do or to check."""


def merge(
    own: Sequence[SourcePart], winner: Sequence[SourcePart], taken: Collection[str], end: int, gap: str
) -> tuple[list[Edit], set[str]]:
    """Return the edits that give a file the winner's declarations, and the names of those that they change.

    `own` are the file's declarations that the task kept, and `taken` the names of its others. `gap` separates two.
    """
    pairs = _pairs(own, winner)
    edits: list[Edit] = []
    changed, pending, place = set[str](), "", 0
    known = {line.strip() for each in own for line in each.comment.split("\n")}
    for new in winner:
        said = _new_comment(new.comment, known)
        if (old := pairs.get(new)) is None:
            if clash := [name for name in new.names if name in taken]:
                raise NotMechanical(
                    f"The winner defines {listed(clash)}, which your other code or a header does too."
                )
            pending += f"{said}{new.text}{gap}"
            continue
        if old.start < place and (pending or old.form != new.form):
            raise NotMechanical(
                f"The winner has {listed(new.names)} in another order among your declarations."
            )
        if pending:
            edits.append((old.comment_start, old.comment_start, pending))
        if old.form != new.form:
            edits.append((old.start, old.end, said + new.text))
            changed.update(new.names)
        pending, place = "", max(place, old.start)
    if pending:
        edits.append((end, end, gap + pending.removesuffix(gap)))
    return edits, changed


def _new_comment(comment: str, known: Collection[str]) -> str:
    """Return what a comment adds. One that spans lines stays whole, since a part of it would be code."""
    lines = re.findall(r".+\n?", comment)
    fresh = [line for line in lines if line.strip() and line.strip() not in known]
    is_line_by_line = all(
        line.lstrip().startswith(("//", "#")) and not line.rstrip().endswith("\\")
        for line in lines
        if line.strip()
    )
    return "".join(fresh) if is_line_by_line or not fresh else comment.lstrip()


def _pairs(own: Sequence[SourcePart], winner: Sequence[SourcePart]) -> dict[SourcePart, SourcePart]:
    """Pair each of the winner's declarations with the same one, or else with the last left that has its names."""
    pairs, free = {}, list(own)
    keys: list[Callable[[SourcePart], object]] = [
        lambda each: each.form,
        lambda each: each.names or each.form,
    ]
    for key in keys:
        # From the end, so that a definition is paired with a definition and not with its prototype.
        for new in (each for each in reversed(winner) if each not in pairs):
            if old := next((each for each in reversed(free) if key(each) == key(new)), None):
                pairs[new] = old
                free.remove(old)
    return pairs


def edited(text: str, edits: Iterable[Edit]) -> str:
    """Return the text with the edits made. Those at one place keep their order."""
    parts, position = [], 0
    for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
        parts += [text[position:start], new]
        position = max(position, end)
    return "".join(parts) + text[position:]


def unjudged_users(
    changed: Collection[str], kept: Sequence[SourcePart], others: Sequence[SourcePart]
) -> list[str]:
    """Return a step that names the declarations outside the task that depend on something that changed."""
    affected = set(changed)
    while more := {name for each in kept if each.mentions & affected for name in each.names} - affected:
        affected |= more
    users = [name for each in others if each.mentions & affected for name in each.names if name != "main"]
    return (
        [f"Check {listed(users)}: that code uses what the patch changes, and was not judged."]
        if users
        else []
    )
