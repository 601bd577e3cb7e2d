"""Starts a jail's first process: forks the warden, confines the child, and runs the command in it."""

import contextlib
import fcntl
import os
import resource
import signal
import socket
import struct
from pathlib import Path
from typing import NoReturn

from harness.sandbox import libc, seccomp, system_calls
from harness.sandbox.order import Limits, Order
from harness.sandbox.ruleset import OVERWRITE, READ, Ruleset

MAX_OPEN_FILES = 1024
_CAPABILITY_VERSION = 0x20080522
_CANNOT_RUN = 127  # As in a shell.


def start(order: Order, gate: int | None, output: int) -> tuple[int, seccomp.CallListener | None]:
    """Start the command as the leader of a new process group. Return its id, and its listener if confined.

    Its standard input is `gate`, or else empty.
    """
    ruleset = Ruleset() if order.is_confined else None
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    pid = os.fork()
    if pid == 0:
        ours.close()
        _become_command(order, ruleset, gate, output, theirs)
    theirs.close()
    with ours:
        os.setpgid(pid, pid)
        _kill_group_with_this_process(pid)
        if ruleset:
            own_entries = [
                (f"/proc/{pid}", READ),
                (f"/proc/{pid}/task", OVERWRITE),
            ]  # CUDA names its threads.
            for path, rights in (*order.grants, *own_entries):
                _allow(ruleset, path, rights)
        ours.send(b"go")
        listener = None
        while True:  # Until exec closes the other end.
            message, descriptors, _, _ = socket.recv_fds(ours, 4096, 1)
            if descriptors:
                listener = seccomp.CallListener(descriptors[0])
            elif message:
                raise OSError(message.decode(errors="replace"))
            else:
                return pid, listener


def _kill_group_with_this_process(group: int) -> None:
    """Have the kernel kill a process group when this process ends, even by SIGKILL.

    When one end of a pipe closes, the owner of the other end gets a signal. Both stay open until we exit.
    """
    for end in os.pipe():
        fcntl.fcntl(end, fcntl.F_SETOWN, -group)
        fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)


def _allow(ruleset: Ruleset, path: str, rights: int) -> None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        if path.startswith("/proc/"):
            # A rule belongs to an inode, and /proc makes a new one once nothing holds the old. So keep it open.
            os.open(path, os.O_PATH)
        ruleset.allow(path, rights)


def _become_command(
    order: Order, ruleset: Ruleset | None, gate: int | None, output: int, warden: socket.socket
) -> NoReturn:
    try:
        try:
            if not warden.recv(2):
                os._exit(_CANNOT_RUN)
            _detach(order.folder, gate, output)
            set_backstops(os.getpid(), order.limits)
            if ruleset:
                _confine(ruleset, order.has_gpu, warden)
        except Exception as error:
            warden.send(str(error).encode(errors="replace") or b"unknown error")
        else:
            os.execvpe(order.command[0], order.command, order.environment)
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        os.write(2, f"Cannot run {order.command[0]}: {reason}.\n".encode(errors="replace"))
    finally:
        os._exit(_CANNOT_RUN)


def _detach(folder: str, gate: int | None, output: int) -> None:
    """Leave the warden's folder, standard streams and signal settings. Its other files close on exec."""
    os.chdir(folder)
    os.umask(0o022)
    for source, target in ((gate or os.open(os.devnull, os.O_RDONLY), 0), (output, 1), (output, 2)):
        os.dup2(source, target)
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)


def set_backstops(pid: int, limits: Limits) -> None:
    """Bound what can happen between two of the warden's readings.

    There is no RLIMIT_AS, because CUDA reserves terabytes of addresses.
    """
    for kind, wanted in (
        (resource.RLIMIT_FSIZE, max(limits.disk_bytes, limits.memory_bytes) + 1),  # It binds a memfd too.
        (resource.RLIMIT_NOFILE, MAX_OPEN_FILES),
        (resource.RLIMIT_CORE, 1),  # Unlike zero, this also stops a dump to a crash reporter.
        (resource.RLIMIT_RTPRIO, 0),
    ):
        hard = resource.prlimit(pid, kind)[1]
        value = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.prlimit(pid, kind, (value, value))
    with contextlib.suppress(OSError):
        Path(f"/proc/{pid}/oom_score_adj").write_text("1000")  # If the machine runs out, the jail goes first.


def _confine(ruleset: Ruleset, has_gpu: bool, warden: socket.socket) -> None:
    watch_list, allow_list = system_calls.watch_list(), system_calls.allow_list(has_gpu)
    ruleset.enforce()
    # With no_new_privs, which the ruleset has set, not even root regains capabilities on exec.
    libc.call("capset", struct.pack("=Ii", _CAPABILITY_VERSION, 0), bytes(24))
    # Two filters, because the second forbids handing over a descriptor. The stricter answer wins.
    listener = seccomp.install(watch_list, with_listener=True)
    socket.send_fds(warden, [b"listener"], [listener])
    os.close(listener)
    seccomp.install(allow_list)
