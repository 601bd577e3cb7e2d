"""Measures the processes, memory and disk that the descendants of this process use."""

import contextlib
import math
import os
import re
import stat
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

MAX_FILES, MAX_DEPTH = 20_000, 64
"""A folder with more entries, or deeper ones, is over any disk limit."""
_MIN_FILE_BYTES = 4096
_GONE = (FileNotFoundError, ProcessLookupError, NotADirectoryError)
_KILOBYTES = re.compile(rb"^(\w+):\s+(\d+) kB$", re.MULTILINE)
_MEMFD_MAPPING = re.compile(rb"^\S+ ...s \S+ \S+ (\d+) +/memfd:(?:.*\n)+?Pss: +(\d+) kB", re.MULTILINE)


def descendants() -> dict[int, list[Path]]:
    """Return each process below this one, with the folders in /proc of its threads."""
    found: dict[int, list[Path]] = {}
    ours = _threads(os.getpid())
    # Look again at our own children, since a process whose parent exits meanwhile becomes one.
    while waiting := [pid for pid in _children(ours) if pid not in found]:
        while waiting:
            if (pid := waiting.pop()) not in found:
                found[pid] = _threads(pid)
                waiting += _children(found[pid])
    return found


def _threads(pid: int) -> list[Path]:
    try:
        return list(Path(f"/proc/{pid}/task").iterdir())
    except _GONE:
        return []


def _children(threads: Iterable[Path]) -> list[int]:
    return [int(pid) for thread in threads for pid in _read(thread / "children").split()]


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except (*_GONE, PermissionError):
        return b""


def _sizes(path: Path) -> dict[bytes, int]:
    return {name: int(kilobytes) << 10 for name, kilobytes in _KILOBYTES.findall(_read(path))}


@dataclass
class Reading:
    """What some processes hold at one moment."""

    statuses: dict[Path, dict[bytes, int]] = field(default_factory=dict)
    """The sizes in the status of one live thread of each process."""
    memfds: dict[int, int] = field(default_factory=dict)
    unlinked_files: dict[int, int] = field(default_factory=dict)
    """The bytes of the open files that no folder shows, by inode."""

    @classmethod
    def take(cls, processes: Iterable[list[Path]]) -> "Reading":
        reading = cls()
        for threads in processes:
            # The first thread may have exited, and then shows neither the memory nor the files of the rest.
            for thread in threads:
                if b"VmRSS" in (sizes := _sizes(thread / "status")):
                    reading.statuses[thread] = sizes
                    reading._add_open_files(thread)
                    break
        return reading

    def _add_open_files(self, thread: Path) -> None:
        with contextlib.suppress(*_GONE, PermissionError):
            for link in (thread / "fd").iterdir():
                with contextlib.suppress(*_GONE):
                    file = link.stat()
                    if not stat.S_ISREG(file.st_mode) or file.st_nlink:
                        continue
                    if str(link.readlink()).startswith("/memfd:"):
                        self.memfds[file.st_ino] = file.st_blocks * 512
                    else:
                        self.unlinked_files[file.st_ino] = _disk_bytes(file)

    def exceeds_memory(self, limit_bytes: int) -> bool:
        """Return whether the memory that no file on disk backs is over a limit. A shared page counts once."""
        kept = sum(self.memfds.values()) + sum(sizes.get(b"VmPTE", 0) for sizes in self.statuses.values())
        if kept + sum(map(_resident_bytes, self.statuses.values())) <= limit_bytes:
            return False
        # Only now take the exact measure, which walks the page tables.
        shares = (_share_bytes(thread, self.memfds) for thread in self.statuses)
        return kept + sum(shares) > limit_bytes


def _resident_bytes(status: dict[bytes, int]) -> int:
    return status.get(b"VmRSS", 0) - status.get(b"RssFile", 0) + status.get(b"VmSwap", 0)


def _share_bytes(thread: Path, memfds: Collection[int]) -> int:
    """Return a process's share of the pages that it maps, less those of the memfds, which count whole."""
    sizes = _sizes(thread / "smaps_rollup")
    if b"Pss_Anon" not in sizes:
        return _resident_bytes(_sizes(thread / "status"))
    mappings = _MEMFD_MAPPING.findall(_read(thread / "smaps")) if memfds else []
    counted = sum(int(kilobytes) << 10 for inode, kilobytes in mappings if int(inode) in memfds)
    return sizes[b"Pss_Anon"] + max(sizes[b"Pss_Shmem"] - counted, 0) + sizes[b"SwapPss"]


def folder_bytes(folder: str) -> float:
    """Return the size of all that is in a folder, or infinity if it is too large or deep to measure."""
    total = count = 0
    waiting = [(folder, 0)]
    while waiting:
        path, depth = waiting.pop()
        try:
            with os.scandir(path) as entries:
                for entry in entries:
                    count += 1
                    if count > MAX_FILES or depth >= MAX_DEPTH:
                        return math.inf
                    with contextlib.suppress(*_GONE):
                        file = entry.stat(follow_symlinks=False)
                        total += _disk_bytes(file)
                        if stat.S_ISDIR(file.st_mode):
                            waiting.append((entry.path, depth + 1))
        except _GONE:
            continue
        except OSError:
            return math.inf
    return total


def _disk_bytes(file: os.stat_result) -> int:
    """Count a sparse file at its full length, since that is what its reader gets."""
    return max(file.st_size, file.st_blocks * 512, _MIN_FILE_BYTES)
