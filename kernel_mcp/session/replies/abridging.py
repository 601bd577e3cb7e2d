"""Keeps the brief of a task with many buffers short, so that its description and rules still fit in one reply."""

import re
from collections.abc import Collection

from kernel_mcp.evidence.documents import Document
from kernel_mcp.session.replies.truncation import MAX_REPLY_BYTES, size_of

_LISTED_BUFFERS = 6
_ROOM_BYTES = MAX_REPLY_BYTES - 600
"""What is left beside the budget and the next step."""
_PARAMETER = re.compile(r"(?<=[(,])[^(),]*?\b(\w+)\s*(?=[,)])")


def abridge(brief: Document, session: str) -> Document:
    """Return a brief that is too long without most of its buffers. Static inputs go first, and outputs last."""
    buffers = brief["buffers"]
    if size_of(brief) <= _ROOM_BYTES or len(buffers) <= _LISTED_BUFFERS:
        return brief
    ranked = sorted(
        buffers, key=lambda name: (buffers[name]["direction"] == "input", "static" in buffers[name])
    )
    omitted = set(ranked[_LISTED_BUFFERS:])
    kind = "static inputs" if all("static" in buffers[name] for name in omitted) else "buffers"
    lessons = {name: _without(omitted, text) for name, text in brief.get("host_code", {}).items()}
    return (
        brief
        | ({"host_code": lessons} if lessons else {})
        | {
            "signature": _without(omitted, brief["signature"]),
            "buffers": {name: each for name, each in buffers.items() if name not in omitted},
            "more_buffers": f"{len(omitted)} more {kind} stand for each `...` among the parameters. For all of "
            f"them, call read with uri=kernel://sessions/{session}/brief.",
        }
    )


def _without(names: Collection[str], text: str) -> str:
    """Return a text with `...` for each run of these parameters."""
    marked = _PARAMETER.sub(lambda found: " ..." if found[1] in names else found[0], text)
    return re.sub(r" \.\.\.(?:, \.\.\.)+", " ...", marked).replace("( ...", "(...")
