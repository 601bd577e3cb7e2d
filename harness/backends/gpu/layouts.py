"""Where each placement puts a buffer within its own pages."""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

from harness.backends.gpu.memory import round_up
from harness.backends.gpu.recorder import window
from harness.backends.interface import Placement
from harness.model.buffers import Buffer
from harness.model.recording import Span

_OPEN_SLACK = 1 << 16
_GAP_BYTES = 64 << 20


class Site(NamedTuple):
    """The size of a buffer's mapping, and the buffer's offset in it."""

    size: int
    offset: int


def site_of(buffer: Buffer, placement: Placement, page_bytes: int) -> Site:
    readable = buffer.span_bytes + buffer.padding
    # An odd multiple of the promised alignment, so that a kernel faults if it assumes a larger one.
    lead = buffer.alignment * (_OPEN_SLACK // buffer.alignment | 1) if placement == "open" else 0
    size = round_up(max(readable + 2 * lead, 1), page_bytes)
    steps = (size - readable) // buffer.alignment
    if placement == "end":
        lead = steps * buffer.alignment
    elif placement == "random":
        lead = secrets.randbelow(steps + 1) * buffer.alignment
    return Site(size, lead)


def fixed_sites(
    buffers: Sequence[Buffer], placement: Placement, page_bytes: int
) -> dict[str, tuple[int, Site]]:
    """Return each buffer's mapping's address and its site, as the jail and every worker agree on them."""
    address, sites = window.BUFFERS_START + _GAP_BYTES, {}
    for buffer in buffers:
        sites[buffer.name] = (
            address,
            site_of(buffer, "end" if placement == "random" else placement, page_bytes),
        )
        address += site_of(buffer, "open", page_bytes).size + _GAP_BYTES
    return sites


def fixed_layout(buffers: Sequence[Buffer], placement: Placement, page_bytes: int) -> dict[str, Span]:
    sites = fixed_sites(buffers, placement, page_bytes).values()
    return {
        b.name: Span(at + site.offset, b.span_bytes) for b, (at, site) in zip(buffers, sites, strict=True)
    }
