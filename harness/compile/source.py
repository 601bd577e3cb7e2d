"""Turns the text that was sent into the text that is compiled, keeping its line numbers."""

import ast
import re

from harness.launch.lexer import scan
from harness.model.errors import SourceError

MAX_SOURCE_BYTES = 1 << 20

_FENCE = re.compile(r"[ \t]*+(?:`{3,}+|~{3,}+)[ \t]*+([\w+#.-]*+)[ \t]*+")
_CUDA_LANGUAGES = frozenset(
    {"", "c", "c++", "cc", "cpp", "cu", "cuda", "cuda-c", "cuda-c++", "cuda-cpp", "cuh", "cxx", "h", "hpp"}
)
_PYTHON_LANGUAGES = frozenset({"py", "python", "python3", "triton"})


def clean_source(text: str) -> str:
    """Remove a byte-order mark and carriage returns, and blank out Markdown around the code.

    Raise SourceError for a source that is too large, empty or not text.
    """
    try:
        too_large = len(text) > MAX_SOURCE_BYTES or len(text.encode()) > MAX_SOURCE_BYTES
    except UnicodeEncodeError as error:
        raise SourceError(
            f"Line {_line_at(text, error.start)} has a character that is not valid Unicode. "
            "Send the source as UTF-8 text."
        ) from None
    if too_large:
        raise SourceError(
            "The source is over 1 MiB. Send a smaller one: loop or use templates to shorten it."
        )
    if "\0" in text:
        line = _line_at(text, text.index("\0"))
        raise SourceError(f"Line {line} has a NUL character. Send the source as UTF-8 text.")
    text = _blank_markdown(text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n"))
    if not text.strip():
        raise SourceError("The source has no code. Send CUDA C++ with a kernel and a `// @launch` line.")
    return text


def _line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def _blank_markdown(text: str) -> str:
    if "```" not in text and "~~~" not in text:
        return text
    lines, code_lines = text.split("\n"), scan(text).code.split("\n")
    # A fence inside a comment or a raw string belongs to the code.
    fences = {
        index: match[1].lower()
        for index, line in enumerate(lines)
        if line == code_lines[index] and (match := _FENCE.fullmatch(line))
    }
    if not fences or _is_python(text):
        return text
    first, labels = min(fences), set(fences.values()) - {""}
    # Python beside CUDA is how to call or test it.
    has_cuda = any(label in _CUDA_LANGUAGES or label.endswith(".cu") for label in labels)
    kept, suffix = (_CUDA_LANGUAGES, ".cu") if has_cuda else (_PYTHON_LANGUAGES, ".py")
    if not has_cuda and not any(label in kept or label.endswith(suffix) for label in labels):
        kept = _CUDA_LANGUAGES
    lost_its_opening = len(fences) % 2 == 1 and not fences[first]
    inside = keep = lost_its_opening and any("{" in line for line in code_lines[:first])
    for index in range(len(lines)):
        if index in fences:
            inside = not inside
            keep = inside and (fences[index] in kept or fences[index].endswith(suffix))
        if index in fences or not keep:
            lines[index] = ""
    return "\n".join(lines)


def _is_python(text: str) -> bool:
    """Return whether the whole text is Python, in which a fence can only be part of a string."""
    try:
        ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True
