"""Finds the directives in a source's comments."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from harness.cexpr.expr import MAX_CHARACTERS, ExpressionError, excerpt, parse_expression
from harness.common.text import nearest_word
from harness.launch.lexer import Comment, scan
from harness.launch.tensor_maps import SETTINGS
from harness.model.errors import LaunchRuleError

LAUNCH_EXAMPLE = "// @launch my_kernel<<<ceil_div(n, 256), 256>>>(x, y, n)"

DIRECTIVE_HELP = """\
Send device code only: no main(), no launcher. Comments say how to launch it:
// @launch kernel<<<grid, block[, shared_bytes]>>>(args) [if cond]
// @workspace name bytes (scratch memory, poisoned before each run; pass it as an argument)
// @zero name (zero a workspace or output at this point; timed)
// @options --use_fast_math --maxrregcount=64
Example: // @launch mm<TILE><<<dim3(ceil_div(n, TILE), ceil_div(m, TILE)), dim3(TILE, TILE)>>>(a, b, c, m, n, k)
Several @launch lines run in order. Write every template argument. For grid.sync(): @launch cooperative kernel<<<...
Expressions are C's, over the task's scalars, file-scope #define and constexpr constants (no #if, no macro arguments), sizeof(type), sm_count, ceil_div, min and max.
An argument is a buffer or workspace, also as (const float4*)a + n, nullptr, an expression, a struct of the task or make_int2(a, b)."""  # noqa: E501

NAMES = ("launch", "workspace", "zero", "options", "tensor_map")
MAX_DIRECTIVES = 256

_START = re.compile(r"@ ?([A-Za-z_][\w-]*+)(.*)")
_LINE_MARKER = re.compile(r"^//[/!]*+")
_BLOCK_MARKER = re.compile(r"^\s*+\*++")
_PROSE = re.compile(r"(?:\s++[\w'`,.:;@-]++){3,}+\s*")
_OPEN_END = re.compile(r"(?:[-+*/%&|^?:,=<\\]|\bif)$")
_CONTINUES = re.compile(r"[-+*/%?:<>=]|[!]=")


class Directive(NamedTuple):
    """One `@name text` directive, with its continuation lines joined."""

    name: str
    text: str
    line: int


class _Line(NamedTuple):
    number: int
    indent: int
    text: str


def directive_lines(source: str) -> list[str]:
    """Return each of a source's readable directives on one line, such as `@zero y`."""
    found = find_directives(scan(source).comments)
    return [f"@{each.name} {' '.join(each.text.split())}" for each in found if isinstance(each, Directive)]


def find_directives(comments: Sequence[Comment]) -> Iterator[Directive | LaunchRuleError]:
    """Yield each directive in the comments, or an error for one that is misspelt or over a limit.

    A directive must open a line of a comment, so prose can mention one anywhere else.
    """
    lines = list(_comment_lines(comments))
    found = 0
    for index, line in enumerate(lines):
        if not (match := _START.match(line.text)):
            continue
        name, text = match[1], match[2]
        if name == "launch" and _PROSE.fullmatch(text) and not text.lstrip().startswith("cooperative"):
            continue
        if name in NAMES:
            yield _read(name, text, lines, index)
        elif meant := _near_miss(name, text):
            yield LaunchRuleError(f"`@{excerpt(name, 40)}` is no directive. Write `@{meant}`.", line.number)
        else:
            continue
        if (found := found + 1) > MAX_DIRECTIVES:
            yield LaunchRuleError(
                f"There are over {MAX_DIRECTIVES} directives. Loop inside a kernel instead.", line.number
            )
            return


def _comment_lines(comments: Sequence[Comment]) -> Iterator[_Line]:
    for comment in comments:
        if comment.text.startswith("//"):
            texts = [_LINE_MARKER.sub("", text.lstrip()) for text in comment.text.split("\n")]
        else:
            body = comment.text[2:].removesuffix("*/").removeprefix("!")
            texts = [_BLOCK_MARKER.sub("", text) for text in body.split("\n")]
        for number, text in enumerate(texts, comment.line):
            yield _Line(number, len(text) - len(text.lstrip()), text.partition("//")[0].strip())


def _near_miss(name: str, text: str) -> str | None:
    """Return the directive of which `name` looks like a misspelling, if any."""
    if not 3 <= len(name) <= 14 or _PROSE.fullmatch(text):
        return None
    lowered = name.lower()
    evidence = {"launch": "<<", "options": "-"}
    possible = [known for known in NAMES if known[0] in lowered[:2] and evidence.get(known, "") in text]
    return nearest_word(lowered, possible, cutoff=0.75)


def _read(name: str, text: str, lines: Sequence[_Line], index: int) -> Directive | LaunchRuleError:
    """Read the directive that starts at `lines[index]`, joining the lines that continue it."""
    first = lines[index]
    text = text.removeprefix(":").strip()
    for offset, line in enumerate(lines[index + 1 : index + 64], 1):
        if len(text) > MAX_CHARACTERS or line.number != first.number + offset or line.text[:1] in ("", "@"):
            break
        if not (_is_unfinished(name, text) or _continues(name, line.text, line.indent > first.indent)):
            break
        text = text.removesuffix("\\") + " " + line.text
    if len(text) > MAX_CHARACTERS:
        return LaunchRuleError(
            f"This @{name} has over {MAX_CHARACTERS} characters. Shorten it.", first.number
        )
    return Directive(name, text.removesuffix(";").strip(), first.number)


def _is_unfinished(name: str, text: str) -> bool:
    if not text or text.count("(") > text.count(")") or _OPEN_END.search(text):
        return True
    if name in ("workspace", "tensor_map"):
        return len(text.split()) == 1
    return name == "launch" and "(" not in text.partition(">>>")[2]


def _continues(name: str, text: str, is_indented: bool) -> bool:
    """Return whether the line after a directive that could end here is more of it, and not prose."""
    if name == "options":
        return re.match(r"--?[A-Za-z]", text) is not None
    if name == "tensor_map":
        return re.match(rf"(?:{'|'.join(SETTINGS)})\(", text) is not None
    if name == "zero":
        return False
    if name == "launch" and re.match(r"if\b", text):
        condition = text[2:].removesuffix(";")
        if _is_unfinished("", condition):
            return is_indented or condition.rstrip().endswith(("&&", "||"))
        return _parses(condition) and (is_indented or not condition.strip().isalpha())
    if text.startswith(("&&", "||")):
        return True
    if not _CONTINUES.match(text):
        return False
    return _parses(f"0 {text}") or _parses(f"0 ? 0 {text}") or _parses(f"0 {text} : 0")


def _parses(text: str) -> bool:
    try:
        parse_expression(text)
    except ExpressionError:
        return False
    return True
