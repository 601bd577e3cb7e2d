"""Landlock's system calls: build a set of rights over files, and hold a process to it."""

import os
import stat
import struct
from pathlib import Path

from harness.sandbox import libc

# From <linux/landlock.h>. The system calls have these numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _RULE_PATH_BENEATH = 1
_RIGHTS_BY_VERSION = {1: 13, 2: 14, 3: 15, 4: 15, 5: 16}
_SCOPES, _SCOPES_SINCE = 0b11, 6  # Abstract sockets and signals.

EXECUTE, LIST, DEVICE_IOCTL = 1 << 0, 1 << 3, 1 << 15
READ = 1 << 2 | LIST
OVERWRITE = 1 << 1 | 1 << 14  # Write and truncate a file that exists.
WRITE = OVERWRITE | 1 << 5 | 1 << 8  # Also remove and make regular files.
REARRANGE = 1 << 4 | 1 << 7 | 1 << 13  # Remove and make folders, and move files between them.
_RIGHTS_OF_A_FILE = EXECUTE | READ & ~LIST | OVERWRITE | DEVICE_IOCTL


def landlock_version() -> int:
    """Return Landlock's ABI version, or zero where the kernel or a container's filter does not offer it."""
    try:
        return libc.call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError:
        return 0


class Ruleset:
    """Denies every right over files that the kernel can deny, except those passed to `allow`.

    Where the kernel can, it also keeps signals and abstract sockets from reaching other processes.
    """

    def __init__(self) -> None:
        version = landlock_version()
        self._handled = (1 << _RIGHTS_BY_VERSION[min(version, 5)]) - 1
        attributes = struct.pack("=QQQ", self._handled, 0, _SCOPES if version >= _SCOPES_SINCE else 0)
        self._descriptor = libc.call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)

    def allow(self, path: Path | str, rights: int) -> None:
        """Grant rights over a file, or over a folder and all beneath it."""
        descriptor = os.open(path, os.O_PATH)
        try:
            if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
                rights &= _RIGHTS_OF_A_FILE
            rule = struct.pack("=Qi", rights & self._handled, descriptor)
            libc.call("syscall", _ADD_RULE, self._descriptor, _RULE_PATH_BENEATH, rule, 0)
        finally:
            os.close(descriptor)

    def enforce(self) -> None:
        """Hold the calling thread, and all that it starts, to these rules for good."""
        libc.prctl(libc.SET_NO_NEW_PRIVS, 1)
        libc.call("syscall", _RESTRICT_SELF, self._descriptor, 0)
        os.close(self._descriptor)
