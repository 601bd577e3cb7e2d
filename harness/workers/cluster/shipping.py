"""Packs a job for a machine that lacks the store: its paths become relative, and their files are hashed."""

import hashlib
import io
import pickle
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cachetools import LRUCache, cached

_CODE_SUFFIXES = (".py", ".cpp", ".h")
CHUNK_BYTES = 32 << 20
FOLDER = ""
"""Stands for a folder in a listing, in place of a hash."""
Listing = dict[str, str]
"""Each file's hash, by its path within the store."""


@dataclass(frozen=True)
class PackedJob:
    """A pickled job, with a listing of the files that it needs."""

    job: bytes
    roots: tuple[str, ...]
    """The paths that the job names. One that is not in the listing is for the job to make."""
    listing: Listing

    @property
    def wanted(self) -> list[str]:
        """The paths that the job is expected to make."""
        return [root for root in self.roots if root not in self.listing]


class JobPacker:
    """Packs jobs on the server, hashing each version of a file only once."""

    def __init__(self, store: Path) -> None:
        self.store = store
        self._hash = cached(LRUCache(1 << 16), key=_file_version, lock=threading.Lock())(hash_file)

    def pack(self, job: object) -> PackedJob:
        """Pickle a job with its paths relative to the store, and list the files under those paths."""
        packed, store, named = io.BytesIO(), self.store, set[Path]()

        class Packer(pickle.Pickler):
            def persistent_id(self, value: Any) -> str | None:
                if not (isinstance(value, Path) and value.is_relative_to(store)):
                    return None
                named.add(value)
                return str(value.relative_to(store))

        Packer(packed).dump(job)
        roots = sorted(path for path in named if named.isdisjoint(path.parents))
        listing = {
            str(path.relative_to(store)): FOLDER if path.is_dir() else self._hash(path)
            for path in walk(roots)
        }
        return PackedJob(packed.getvalue(), tuple(str(root.relative_to(store)) for root in roots), listing)


def unpack(job: bytes, mirror: Path) -> Any:
    """Unpickle a packed job, pointing its paths into `mirror`."""

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, name: str) -> Path:
            return mirror / name

    return Unpacker(io.BytesIO(job)).load()


def walk(roots: Iterable[Path]) -> Iterator[Path]:
    """Yield the roots and all below them, parents first, without the hidden files of atomic writes."""
    for root in roots:
        if root.exists():
            yield root
            yield from sorted(root.rglob("[!.]*")) if root.is_dir() else ()


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def code_hash() -> str:
    """Hash the harness's source. Jobs travel as pickles, so both ends must run the very same code."""
    files = sorted(path for path in Path(__file__).parents[2].rglob("*") if path.suffix in _CODE_SUFFIXES)
    return hashlib.sha256("".join(map(hash_file, files)).encode()).hexdigest()


def _file_version(path: Path) -> tuple[Path, int, int, int]:
    status = path.stat()
    return path, status.st_ino, status.st_size, status.st_mtime_ns
