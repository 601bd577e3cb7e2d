"""Finds the source in a model's Markdown reply. Every line keeps its number."""

import ast
import re
import textwrap
import warnings
from dataclasses import dataclass, field
from functools import cached_property

from harness.model.errors import SourceError

_MOST_BLOCKS = 200
_SPANS_LINES = re.compile(
    r"""//[^\n]*+|(?<![\w.*/])/\*.*?(?:\*/|(?P<open>\Z))|\bR"(?P<tag>[^\s()\\]{0,16})\(.*?(?:\)(?P=tag)"|\Z)""",
    re.DOTALL,
)
_FENCE = re.compile(r"(?P<before>[^`]*+)(?P<marks>`{3,}+)(?P<after>[^`]*+)")
_TILDES = re.compile(r"(?P<before>[ \t>]*+)(?P<marks>~{3,}+)(?P<after>[ \t]*+(?:[A-Za-z][^;~]*+)?)")
_ON_ONE_LINE = re.compile(r"`{3,}+([^`]++)`{3,}+")
_IN_CODE = re.compile(r'(?<!:)//|/\*|^[^"]*+"(?:[^"]*+"[^"]*+")*+[^"]*+$')
"""Text before backticks that makes them part of a comment or a string."""
_CUDA = re.compile(r"|c|c\+\+|cc|cpp|cxx|cu|cuh|cuda[\w+-]*|h|hpp|.*\.(?:cu|cuh|cpp|h|hpp)")
_PYTHON = re.compile(r"py|python3?|triton|.*\.py")
_WRAPPER = ("md", "markdown")

_LOOKS_LIKE_C = re.compile(
    r"[;{}][ \t]*+(?://.*)?$|^[ \t]*+(?://|/\*|#[ \t]*+(?:include|define|pragma|if))", re.M
)
_SHELL = re.compile(r"\s*+(?:\$ |\./|(?:nvcc|ncu|nsys|g\+\+|make|cmake|cd|python3?|pip|kernel-mcp) )")
_STATEMENT = re.compile(
    r"\s*+(?:(?:if|for|while|switch)\s*+\(|return\b|__sync|#pragma unroll|\.\.\.|\w++\s*+(?:[-+*/]?=|\[|<<<))"
)
_KERNEL_HEAD = re.compile(r"(?:template\s*+<[^;{}]{0,400}?)?__global__[^;{}]{1,2000}+\{")
_HAS_ENTRY = re.compile(r"@ ?(?:launch|entry)\b|\blaunch\s*+\(")
_HAS_RUN = re.compile(r"^(?:def run\(|class ModelNew\b)", re.M)


@dataclass
class _Block:
    start: int
    """The index of its first line."""
    label: str
    lines: list[str] = field(default_factory=list)

    @cached_property
    def text(self) -> str:
        return "\n".join(self.lines)

    @cached_property
    def solid_lines(self) -> set[str]:
        return {line.strip() for line in self.lines} - {"", "...", "// ...", "# ..."}

    @cached_property
    def kernel_heads(self) -> set[str]:
        return {"".join(head.split()) for head in _KERNEL_HEAD.findall(self.text)}


def without_markdown(text: str) -> str:
    """Blank out all but the code blocks that make up the source. Text with no fence is returned as it is.

    Raise SourceError if the blocks hold two versions of a kernel.
    """
    return _unwrapped(_unwrapped(text))  # Tildes may fence a block inside backticks, or the reverse.


def _unwrapped(text: str) -> str:
    if ("```" not in text and "~~~" not in text) or _is_python(text):
        return text
    blocks = _blocks(text)
    if blocks is None:
        return text
    if len(blocks) > _MOST_BLOCKS:
        raise SourceError(f"The text has over {_MOST_BLOCKS} Markdown code blocks. Send the source alone.")
    lines = [""] * (text.count("\n") + 1)
    for block in _source_among(blocks):
        lines[block.start : block.start + len(block.lines)] = block.lines
    return "\n".join(lines)


def _fences(text: str) -> dict[int, re.Match[str]]:
    """Return each fence by the index of its line. One inside a comment or a string belongs to the code."""
    # A `/*` that is never closed is prose. Each later line of a comment or a raw string is marked as a comment.
    marked = _SPANS_LINES.sub(
        lambda match: match[0] if match["open"] is not None else match[0].replace("\n", "\n//"), text
    )
    found = {}
    for index, line in enumerate(marked.split("\n")):
        match = _FENCE.fullmatch(line) or _TILDES.fullmatch(line)
        if match and not _IN_CODE.search(match["before"]):
            found[index] = match
    return found


def _blocks(text: str) -> list[_Block] | None:
    """Return the fenced blocks, or None if the text has no fence."""
    lines, fences = text.split("\n"), _fences(text)
    if not fences:
        whole = _ON_ONE_LINE.fullmatch(text.strip())
        return [_Block(text.count("\n", 0, text.index("`")), "", whole[1].split("\n"))] if whole else None
    first = min(fences)
    before = "\n".join([*lines[:first], fences[first]["before"]])
    lost_its_opening = len(fences) % 2 == 1 and not fences[first]["after"].strip() and "{" in before
    blocks, marks, margin = [_Block(0, "")] if lost_its_opening else [], "`" * 3 * lost_its_opening, ""
    for index, line in enumerate(lines):
        fence = fences.get(index)
        if not marks:
            if fence and (label := _label(fence["after"])) not in _WRAPPER:
                marks, margin = fence["marks"], fence["before"] if ">" in fence["before"][:1] else ""
                blocks.append(_Block(index + 1, label))
        elif fence and (lost_its_opening or fence["marks"].startswith(marks[0] * 3)):
            blocks[-1].lines += [fence["before"]] * bool(fence["before"].strip(" \t>"))
            label, marks, lost_its_opening = _label(fence["after"]), "", False
            if label and fence["after"][0] != " ":  # The block was never closed, and another begins.
                marks = fence["marks"]
                blocks.append(_Block(index + 1, label))
        else:
            blocks[-1].lines.append(re.sub(r"^> ?", "", line) if margin else line)
    return blocks


def _label(info: str) -> str:
    """Return the language in text such as `c++ title="k.cu"`, `{.cuda}` or `cuda:k.cu`."""
    return re.split(r"[\s:,{}=]", info.strip().lstrip("{."), maxsplit=1)[0].lower()


def _source_among(blocks: list[_Block]) -> list[_Block]:
    blocks = [block for block in blocks if block.text.strip() and not _is_quoted(block, blocks)]
    dedented = [_Block(b.start, b.label, textwrap.dedent(b.text).split("\n")) for b in blocks]
    python = [b for b in dedented if _PYTHON.fullmatch(b.label) or (not b.label and _defines_python(b.text))]
    starts = {block.start for block in python}
    cuda = [block for block in blocks if _CUDA.fullmatch(block.label) and block.start not in starts]
    cuda = [block for block in cuda if not _is_aside(block)] or ([] if python else cuda)
    # Python beside CUDA is how to call or test it, unless only the Python is a whole candidate.
    is_python_whole = any(_HAS_RUN.search(block.text) for block in python)
    if cuda and (not is_python_whole or any(_HAS_ENTRY.search(block.text) for block in cuda)):
        return _one_version(cuda)
    return [block for block in python if not _is_usage(block.text)] or python


def _is_quoted(block: _Block, blocks: list[_Block]) -> bool:
    """Return whether the block only repeats lines of a longer one, or all of an earlier one."""
    return any(
        block.solid_lines <= other.solid_lines
        and (len(other.text), -other.start) > (len(block.text), -block.start)
        for other in blocks
    )


def _is_aside(block: _Block) -> bool:
    """Return whether a block is a command, a program's output, or statements taken out of a function."""
    code = re.sub(r"//.*", "", block.text)
    if not block.label and (_SHELL.match(code) or not _LOOKS_LIKE_C.search(block.text)):
        return True
    uses_threads = re.search(r"threadIdx|blockIdx|<<<", code)
    is_in_a_function = re.search(
        r"__global__|__device__|#\s*define|\b(?:void|int|cudaError_t)\s+[\w:]+\s*\(", code
    )
    return bool(_STATEMENT.match(code) or (uses_threads and not is_in_a_function))


def _one_version(blocks: list[_Block]) -> list[_Block]:
    """Leave out a block that defines a kernel again, provided that only the other has the launch."""
    kept: list[_Block] = []
    for block in blocks:
        rival = next((other for other in kept if other.kernel_heads & block.kernel_heads), None)
        if rival and bool(_HAS_ENTRY.search(rival.text)) == bool(_HAS_ENTRY.search(block.text)):
            raise SourceError(
                f"The Markdown code blocks at lines {rival.start} and {block.start} both define the same kernel. "
                "Send one version."
            )
        if not rival or _HAS_ENTRY.search(block.text):
            kept = [*(other for other in kept if other is not rival), block]
    return kept


def _is_usage(text: str) -> bool:
    """Return whether a Python block defines nothing, and is a fragment or calls the candidate."""
    defines = re.search(r"^(?:def|class) |@file", text, re.M)
    return not defines and (
        not _is_python(text) or bool(re.search(r"\b(?:run|ModelNew)\(|^return\b", text, re.M))
    )


def _defines_python(text: str) -> bool:
    return bool(re.search(r"^(?:def \w+\(|class \w+.*:$|import \w|from [\w.]+ import )", text, re.M))


def _is_python(text: str) -> bool:
    """Return whether the whole text is Python, in which a fence can only be part of a string."""
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True
