"""Successful compiles on disk, by key. A cache that cannot be read or written is only slower."""

import contextlib
import hashlib
import os
from pathlib import Path

from harness.artifact import Compiled


def load(directory: Path, key: str) -> Compiled | None:
    try:
        checksum, _, body = (directory / f"{key}.artifact").read_bytes().partition(b"\n")
        compiled = Compiled.model_validate_json(body) if checksum == _checksum(body) else None
    except (OSError, ValueError):
        return None
    return compiled if compiled and compiled.artifact and compiled.artifact.key == key else None


def store(directory: Path, key: str, compiled: Compiled) -> None:
    body = compiled.model_dump_json().encode()
    partial = directory / f".{key}.{os.getpid()}.partial"
    try:
        directory.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(_checksum(body) + b"\n" + body)
        partial.replace(directory / f"{key}.artifact")
    except OSError:
        with contextlib.suppress(OSError):
            partial.unlink()


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()
