"""Puts a Python winner back into the file that its task was cut from."""

import ast
import itertools
from collections.abc import Iterator

from harness.sources import split_files
from harness.task.python_source import top_level_names
from kernel_mcp.drafting.choice import Choice
from kernel_mcp.drafting.options import SourceFile
from kernel_mcp.drafting.origin import python_candidate
from kernel_mcp.export.patching.merging import (
    READ_HOST_CODE,
    Merged,
    NotMechanical,
    SourcePart,
    edited,
    merge,
    unjudged_users,
)


def put_back_python(file: SourceFile, choice: Choice, winner: str) -> Merged:
    """Return the file with the winner in it, or raise `NotMechanical`."""
    (start, modules), (theirs, their_modules) = _main(python_candidate(file, choice)), _main(winner)
    if modules != their_modules:
        raise NotMechanical("The winner changes or adds another file than yours.")
    whole, cut, new = (list(_declarations(text)) for text in (file.text, start, theirs))
    own_forms, kept_forms = {each.form for each in whole}, {each.form for each in cut}
    caller = kept_forms - own_forms
    if not caller <= {each.form for each in new}:
        raise NotMechanical(f"The winner changes `run`, which the task added to call your {choice.entry}.")
    # An import that the task left out may be just what the winner needs.
    kept = [each for each in whole if each.form in kept_forms | {other.form for other in new}]
    others = [each for each in whole if each not in kept]
    taken = {name for each in others for name in each.names}
    new = [each for each in new if each.form not in caller]
    edits, changed = merge(kept, new, taken, kept[-1].end, "\n\n\n")
    text = edited(file.text, edits)
    again = _main(python_candidate(SourceFile(file.name, text, file.folder), choice))[0]
    if not {each.form for each in _declarations(again)} <= {each.form for each in new} | caller:
        raise NotMechanical("The winner leaves out code of yours that would still run.")
    return Merged(text, [READ_HOST_CODE, *unjudged_users(changed, kept, others)])


def _main(source: str) -> tuple[str, dict[str, str]]:
    """Return a candidate's main file, and its other files."""
    files = split_files(source)
    return files.pop("candidate.py"), {name: text.strip() for name, text in files.items()}


def _declarations(text: str) -> Iterator[SourcePart]:
    lines = text.split("\n")
    starts = [0, *itertools.accumulate(len(line) + 1 for line in lines)]
    previous = 0
    for statement in ast.parse(text).body:
        first = above = (
            min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ()))) - 1
        )
        if first < previous:
            raise NotMechanical(f"Line {first + 1} has several statements.")
        while above > previous > 0 and lines[above - 1].startswith("#"):
            above -= 1
        previous = statement.end_lineno or first
        is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
        if not is_docstring:
            yield SourcePart(
                names=tuple(sorted(top_level_names(ast.Module([statement], [])))),
                form=ast.dump(statement),
                text="\n".join(lines[first:previous]),
                comment=text[starts[above] : starts[first]],
                start=starts[first],
                comment_start=starts[above],
                mentions=frozenset(node.id for node in ast.walk(statement) if isinstance(node, ast.Name)),
            )
