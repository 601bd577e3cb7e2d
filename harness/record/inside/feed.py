"""The jail's end of the two pipes that carry a seeded task's values, which are too large for files.

A request is a line, `get NAME` or `put NAME`. The bytes of a `put` follow it. The reply to a `get` is a line with
the count of bytes, and then those.
"""

from pathlib import Path

from harness.model.bench import Bench

REQUESTS, REPLIES = "feed-requests", "feed-replies"
CHUNK_BYTES = 2 << 20
"""Near the pipe's own size, so that one end copies to or from the device while the other uses the pipe."""


def is_open() -> bool:
    """Return whether values come through the pipes. Otherwise they are files."""
    return Path(REQUESTS).exists()


def fill(bench: Bench, address: int, nbytes: int, name: str | None) -> None:
    """Fill a buffer with the named values, repeated if they are shorter. With no name, set all its bits."""
    if name is None:
        bench.repeat(address, nbytes, b"\xff" * min(nbytes, CHUNK_BYTES))
        return
    Path(REQUESTS).write_text(f"get {name}\n")
    with Path(REPLIES).open("rb") as replies:
        if (offered := int(replies.readline())) < nbytes:
            bench.repeat(address, nbytes, replies.read(offered))
            return
        for start in range(0, nbytes, CHUNK_BYTES):
            bench.write(address + start, replies.read(min(CHUNK_BYTES, nbytes - start)))


def hand_over(bench: Bench, address: int, nbytes: int, name: str) -> None:
    """Give the worker an output."""
    with Path(REQUESTS).open("wb") as file:
        file.write(f"put {name}\n".encode())
        for start in range(0, nbytes, CHUNK_BYTES):
            file.write(bench.read(address + start, min(CHUNK_BYTES, nbytes - start)))
