"""Words and figures for people. An agent's text stays text: no terminal escapes, and no reversed writing."""

import re
from datetime import UTC, datetime

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def plain(text: object) -> str:
    """Return the text with terminal controls and direction overrides replaced by U+FFFD."""
    return _CONTROL.sub("\ufffd", str(text))


def one_line(text: str) -> str:
    """Join text into one line, so that an agent's words cannot pass for a line of ours."""
    return " ".join(text.split())


def duration(milliseconds: float) -> str:
    return f"{milliseconds * 1e3:.2f} µs" if milliseconds < 1 else f"{milliseconds:.3f} ms"


def timestamp(seconds: float | None) -> str | None:
    """Format seconds since the epoch as an ISO 8601 time in UTC."""
    return (
        None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
    )


def speedup(value: float, low: float, high: float) -> str:
    return f"{value:.2f}×" + (f" (95% interval {low:.2f} to {high:.2f})" if low < high else "")
