"""Tells a candidate's language from its text, and splits one that is several files."""

import re

from harness.launch.lexer import scan
from harness.model.artifact import PYTHON_SOURCE_NAME, SOURCE_NAME, Language
from harness.model.errors import SourceError

MOST_FILES = 64
DEFAULT_ENTRY = "launch"
UNIT_SUFFIXES = (".cu", ".cpp", ".cc")
"""The files of a `cuda` candidate that are compiled. Any others are headers."""

_PYTHON = re.compile(
    r"^(?:import \w|from [\w.]+ import |def \w+\(|class \w+(?:\(.*\))?:[ \t]*$)", re.MULTILINE
)
_LAUNCH_RULE = re.compile(r"@ ?launch\b")
_ENTRY = re.compile(r"^[ \t]*//[ \t]*@entry[ \t]+((?:\w+::)*[A-Za-z_]\w*)", re.MULTILINE | re.ASCII)
_DEFAULT_ENTRY = re.compile(rf"\b(?:void|int|cudaError_t)\s+{DEFAULT_ENTRY}\s*\(")
_FILE = re.compile(r"(?://|#)[ \t]*@file[ \t]+(\S+\.\w+)[ \t]*")
_FILE_NAME = re.compile(r"(?:\w[\w-]*/){0,4}\w[\w.-]{0,80}", re.ASCII)


def language_of(source: str) -> Language:
    """Return the language. CUDA with neither a launch rule nor an entry point counts as `device`."""
    code, comments = scan(source)
    if _PYTHON.search(code):
        return "python"
    if any(_LAUNCH_RULE.search(comment.text) for comment in comments):
        return "device"
    return "cuda" if _ENTRY.search(source) or _DEFAULT_ENTRY.search(code) else "device"


def source_name(source: str) -> str:
    """Return the name under which a candidate's main file is built."""
    return PYTHON_SOURCE_NAME if language_of(source) == "python" else SOURCE_NAME


def entry_name(source: str) -> str:
    """Return the name of a `cuda` candidate's host function."""
    named = _ENTRY.search(source)
    return named[1] if named else DEFAULT_ENTRY


def split_files(source: str) -> dict[str, str]:
    """Return the files that `@file NAME` lines start, by name, with the main file under its `source_name`.

    The main file is the code above the first such line, or else the last source file. Each file has blank lines in
    place of the text above it, so that a line has the same number there as in the whole.
    """
    lines, main = source.split("\n"), source_name(source)
    marks = {number: match[1] for number, line in enumerate(lines) if (match := _FILE.fullmatch(line))}
    if not marks:
        return {main: source}
    if len(marks) > MOST_FILES:
        raise SourceError(f"The source has {len(marks)} @file lines, and the limit is {MOST_FILES}.")
    files: dict[str, str] = {}
    for (start, name), end in zip(marks.items(), [*list(marks)[1:], len(lines)], strict=True):
        clashes = any(f"{name}/".startswith(f"{n}/") or n.startswith(f"{name}/") for n in files)
        if not _FILE_NAME.fullmatch(name) or clashes:
            raise SourceError(
                f"Line {start + 1}: {name[:100]!r} is no plain relative file name, or it is used twice. "
                "Write a line such as `// @file tiles.cuh` above each file."
            )
        files[name] = "\n" * (start + 1) + "\n".join(lines[start + 1 : end]) + "\n"
    top = lines[: min(marks)]
    suffixes = (".py",) if main == PYTHON_SOURCE_NAME else UNIT_SUFFIXES
    if any(line.strip() and not line.lstrip().startswith(("//", "# ")) for line in top):
        text = "\n".join(top) + "\n"
    elif units := [name for name in files if name.endswith(suffixes)]:
        text = files.pop(units[-1])
    else:
        raise SourceError(f"No @file is a {' or '.join(suffixes)} file. Put the main code first, or last.")
    if main in files:
        raise SourceError(
            f"{main} is the name that the main file is given. Choose another in its @file line."
        )
    return {main: text} | files
