"""Cuts a reply down to size, and says what was cut and how to get it."""

import bisect
import json

from kernel_mcp.errors import Refusal
from kernel_mcp.evidence.documents import Document

MAX_REPLY_BYTES = 7600
"""The largest reply. Some clients cut one at 8 KB, and this leaves room for the envelope."""
_LEAST_PAGE_BYTES = 1500
_NOTE_BYTES = 130
_KEPT_WHOLE = ("budget", "shortened", "cut", "history")
"""Fields that are never shortened. The history is already one page, and `cut` says where that ends."""


def truncate(
    reply: Document, paged: str = "source", call: str | None = None, least_page: int = _LEAST_PAGE_BYTES
) -> Document:
    """Return the reply within `MAX_REPLY_BYTES`. The text in `paged` is paged, and other fields are shortened.

    `call` is how to get the next page, by default of the reply's candidate.
    """
    if size_of(reply) <= MAX_REPLY_BYTES:
        return reply
    if paged not in reply:
        return _shorten(reply, MAX_REPLY_BYTES)
    # The other fields give way first, so that the page is never cut again after its end has been named.
    source, limit = reply[paged], MAX_REPLY_BYTES - _NOTE_BYTES
    reply = _shorten(reply | {paged: ""}, limit - min(size_of(source[:limit]), least_page))
    room = limit - size_of(reply)
    if size_of(source) <= room + size_of(""):
        return reply | {paged: source}
    end = bisect.bisect_right(range(room), room, key=lambda end: size_of(source[:end])) - 1
    page = source[: source.rfind("\n", 0, end) + 1 or end]
    lines = page.count("\n")
    place = f"line={reply.get('first_line', 1) + lines}"
    if not lines:
        place += f", column={reply.get('first_column', 1) + len(page)}"
    call = call or f"status with candidate={reply['candidate']}"
    note = f"The {paged} goes on: call {call}, {place}."
    return reply | {paged: page, "cut": f"{reply.get('cut', '')} {note}".strip()}


def source_from(source: str, line: int, column: int, field: str = "source") -> Document:
    """Return the fields that show a source from this line and column on.

    Lines are counted as the compiler counts them: `splitlines` would also break at a form feed.
    """
    count = source.removesuffix("\n").count("\n") + 1
    if not 1 <= line <= count:
        raise Refusal(f"The {field} has no line {line}. Choose from 1 to {count}.")
    rest = source.split("\n", line - 1)[-1]
    columns = len(rest.partition("\n")[0]) + 1
    if not 1 <= column <= columns:
        raise Refusal(f"Line {line} has no column {column}. Choose from 1 to {columns}.")
    return {
        "first_line": line,
        **({"first_column": column} if column > 1 else {}),
        field: rest[column - 1 :],
    }


def _shorten(reply: Document, limit: int) -> Document:
    reply, shortened = dict(reply), dict[str, None]()
    while size_of(reply) > limit:
        name = max(
            (key for key in reply if key not in _KEPT_WHOLE),
            key=lambda key: size_of(reply[key]),
        )
        value = reply[name]
        items = list(value.items()) if isinstance(value, dict) else value
        reply[name] = type(value)(items[: len(items) // 2])
        shortened[name] = None
        reply["shortened"] = f"Only the start of {', '.join(shortened)} fits.{_where_uncut(reply)}"
    return reply


def _where_uncut(reply: Document) -> str:
    name = "brief" if "signature" in reply else "history" if "iteration" in reply else None
    return f" For all of it, call read with uri=kernel://sessions/{reply['session']}/{name}." if name else ""


def size_of(value: object) -> int:
    return len(json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode())
