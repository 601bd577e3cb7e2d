"""Runs a function in a forked child that is limited in time, memory and what it can read."""

import contextlib
import json
import math
import os
import resource
import signal
import socket
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from harness.common.command_lines import command_line
from harness.common.processes import kill_tree
from harness.model.errors import MachineError
from harness.sandbox import libc
from harness.sandbox.ruleset import EXECUTE, READ, WRITE, Ruleset
from harness.sandbox.ruleset import landlock_version as landlock_version

MAX_REPLY_BYTES = 128 << 20


@dataclass(frozen=True)
class FileAccess:
    """The directories that a child may use. It may read those under `run` and `write` too."""

    read: Sequence[Path] = ()
    run: Sequence[Path] = ()
    write: Sequence[Path] = ()


class ChildDied(Exception):
    """The child ended without an answer, as when it runs out of memory."""


def run_confined(
    work: Callable[[], Any], *, access: FileAccess | None, timeout_s: float, memory_bytes: int
) -> Any:
    """Run `work` in a confined child process, and return its result, which must survive JSON.

    Pass None as `access` where there is no Landlock: files are then not restricted. Raises `TimeoutError` or
    `ChildDied`. The caller must have no other threads, because this forks.
    """
    parent = os.getpid()
    with contextlib.ExitStack() as cleanup:
        try:
            # Not a pipe: Landlock would let an #include open that again through /proc/self/fd.
            ours, theirs = map(cleanup.enter_context, socket.socketpair())
            child = os.fork()
        except OSError as error:
            raise MachineError(
                f"Cannot start the compiler: {error}. Free some memory or processes."
            ) from error
        if child == 0:
            _child(work, theirs.detach(), parent, access, timeout_s, memory_bytes)
        cleanup.callback(os.waitpid, child, 0)
        cleanup.callback(kill_tree, child)
        theirs.close()
        data = _receive(ours, time.monotonic() + timeout_s)
    try:
        reply = json.loads(data)
    except ValueError:
        raise ChildDied from None
    if "error" in reply:
        raise MachineError(f"The compiler's process failed: {reply['error']}. Run {command_line('doctor')}.")
    return reply["result"]


def _receive(connection: socket.socket, deadline: float) -> bytearray:
    data = bytearray()
    while len(data) <= MAX_REPLY_BYTES:
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        connection.settimeout(left)
        if not (chunk := connection.recv(1 << 20)):
            return data
        data += chunk
    raise ChildDied


def _child(
    work: Callable[[], Any],
    channel: int,
    parent: int,
    access: FileAccess | None,
    timeout_s: float,
    memory_bytes: int,
) -> NoReturn:
    """Confine the forked child, run `work`, send the result or the error to the parent, and exit."""
    try:
        try:
            libc.prctl(libc.SET_PDEATHSIG, signal.SIGKILL)
            if os.getppid() != parent:
                os._exit(1)
            _drop_descriptors(keep=channel)
            _limit(timeout_s, memory_bytes)
            if access is not None:
                _restrict(access)
            reply = json.dumps({"result": work()})
        except MemoryError:
            os._exit(1)
        except Exception as error:
            reply = json.dumps({"error": f"{type(error).__name__}: {error}"[:300]})
        with socket.socket(fileno=channel) as connection:
            connection.sendall(reply.encode())
    finally:
        os._exit(0)


def _drop_descriptors(keep: int) -> None:
    """Point every inherited file descriptor but `keep` at /dev/null.

    The child must not read the parent's open files, and the parent's standard output may carry a protocol.
    """
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208 (these are numbers, not paths)
        if descriptor not in (keep, null):
            os.dup2(null, descriptor)


def _limit(timeout_s: float, memory_bytes: int) -> None:
    """Limit this process's CPU time and further memory, and turn core dumps off."""
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    for kind, wanted in (
        (resource.RLIMIT_AS, mapped + memory_bytes),
        (resource.RLIMIT_CPU, math.ceil(timeout_s) + 5),  # In case the parent is stopped.
        (resource.RLIMIT_CORE, 0),
    ):
        hard = resource.getrlimit(kind)[1]
        value = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(kind, (value, value))


def _restrict(access: FileAccess) -> None:
    """Deny this process every right over files that the kernel can deny, except those in `access`."""
    ruleset = Ruleset()
    for directories, more in ((access.read, 0), (access.run, EXECUTE), (access.write, WRITE)):
        for directory in directories:
            ruleset.allow(directory, READ | more)
    ruleset.enforce()
