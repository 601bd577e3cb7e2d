"""Turns an exception of a Python candidate's into one message, with the line that caused it."""

import re
import traceback
from collections.abc import Collection
from pathlib import Path

from harness.model.bench import OUTSIDE_THE_JAIL
from harness.record.inside.entry import SOURCES

_FAULT = re.compile(
    r"illegal (?:memory access|address|instruction)|misaligned address|device-side assert", re.I
)
_LONGEST = 1500


def explain(error: BaseException, files: Collection[str]) -> tuple[str, str, int | None]:
    """Return the kind of problem (`error`, `fault` or `build`), its message, and its line in the candidate."""
    paths = {str(Path(SOURCES, name).resolve()) for name in files}
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in paths]
    line, text = frames[-1].lineno if frames else None, str(error)
    if in_triton := _triton_cause(error, paths):
        line, text = in_triton
    elif isinstance(error, SyntaxError) and error.filename in paths:
        line, text = error.lineno, error.msg
    elif text.startswith("Error building extension"):
        return "build", text[-50_000:], line
    text = text.strip().replace(f"{Path(SOURCES).resolve()}/", "")
    if _FAULT.search(text):
        return "fault", f"A kernel faulted: {text.splitlines()[0]}. Check its indices and masks.", None
    if isinstance(error, PermissionError) and error.filename:
        text = f"{text[: _LONGEST // 2]}. {OUTSIDE_THE_JAIL}"
    return "error", f"{type(error).__name__}: {text[:_LONGEST]}".removesuffix(": "), line


def _triton_cause(error: BaseException, paths: Collection[str]) -> tuple[int, str] | None:
    """Return the line and text of a Triton compile error, which counts lines from its kernel's `def`."""
    found, cause = None, (error if hasattr(error, "node") and hasattr(error, "src") else None)
    while cause:
        source, node = getattr(cause, "src", None), getattr(cause, "node", None)
        text = getattr(cause, "error_message", None) or ("" if source else str(cause))
        header = source.partition("\n")[0].strip() if isinstance(source, str) else ""
        starts = [
            number
            for path in paths
            for number, row in enumerate(Path(path).read_text().split("\n"))
            if header and row.strip() == header
        ]
        if starts and hasattr(node, "lineno"):
            found = starts[0] + getattr(node, "lineno", 1), text
        elif found and text:
            found = found[0], text
        cause = cause.__cause__
    return (found[0], found[1] or str(error)) if found else None
