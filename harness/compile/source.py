"""Turns the text that was sent into the text that is compiled, keeping its line numbers."""

from harness.model.errors import SourceError
from harness.task.markdown import without_markdown

MAX_SOURCE_BYTES = 1 << 20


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
    text = without_markdown(text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n"))
    if not text.strip():
        raise SourceError("The source has no code. Send CUDA C++ with a kernel and a `// @launch` line.")
    return text


def _line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1
