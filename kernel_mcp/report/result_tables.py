"""Tables of results, as text for a terminal or a page, and as CSV."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kernel_mcp.evidence.documents import Document
from kernel_mcp.text import one_line, plain

ABSENT = "–"


@dataclass(frozen=True)
class ResultTable:
    """One table, with its cells already formatted as text."""

    title: str
    explanation: str
    headings: list[str]
    rows: list[list[str]]


def as_csv(rows: Sequence[Document]) -> bytes:
    """Return a CSV file with a column for every field that any row has."""
    text = io.StringIO()
    writer = csv.DictWriter(
        text, list(dict.fromkeys(name for row in rows for name in row)), quoting=csv.QUOTE_NONNUMERIC
    )
    writer.writeheader()
    writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)
    return text.getvalue().encode(errors="replace")


def _cell(value: Any) -> Any:
    """Make a value safe for a spreadsheet.

    A spreadsheet runs text that begins like a formula, unless a quote comes first.
    """
    if not isinstance(value, str):
        return value
    text = plain(one_line(value))
    return f"'{text}" if text[:1] in tuple("=+-@\uff1d\uff0b\uff0d\uff20") else text
