"""The process outside a jail that starts it, holds it to its limits and kills all of it.

It reads an `Order` from standard input and writes an `Ended` to standard output. If its input closes first, the
caller has gone. An order that waits is followed by its `Limits`.

It imports little beyond the standard library, so that it starts quickly.
"""

import contextlib
import ctypes
import dataclasses
import errno
import json
import math
import os
import select
import signal
import struct
import sys
import time
from pathlib import Path

from harness.sandbox import first_process, libc, seccomp, system_calls, usage
from harness.sandbox.order import Cause, Ended, Limits, Order, receive

MAX_OUTPUT_BYTES = 64 << 10
_MIN_PAUSE_S, _MAX_PAUSE_S = 0.02, 0.2
_LIFELINE = 0
_ALL_CHILDREN = 0x40000000  # __WALL
_SA_RESTART = 0x10000000
_SIGACTION = struct.Struct("PL")  # How it starts: the handler and the flags.


def main() -> None:
    # Linux may share the CPU among sessions first, and this is a new one. It would then ignore our caller's niceness.
    with contextlib.suppress(OSError):
        Path("/proc/self/autogroup").write_text(str(os.nice(0)))
    fields = receive(_LIFELINE)
    order = Order(**fields | {"limits": Limits(**fields["limits"])})
    try:
        ended = Warden(order).run()
    except OSError as error:
        sys.exit(str(error))
    print(json.dumps(dataclasses.asdict(ended)))


class BoundedOutput:
    """A pipe that keeps the start and the end of what is written to it."""

    def __init__(self) -> None:
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        self._kept = bytearray()
        self._dropped_bytes = 0

    def read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._kept += os.read(self.reader, 1 << 20)  # All that a pipe can hold.
        if (excess := len(self._kept) - MAX_OUTPUT_BYTES) > 0:
            del self._kept[MAX_OUTPUT_BYTES // 2 : MAX_OUTPUT_BYTES // 2 + excess]
            self._dropped_bytes += excess

    def text(self) -> str:
        gap = f"\n[{self._dropped_bytes} bytes left out]\n".encode() if self._dropped_bytes else b""
        middle = MAX_OUTPUT_BYTES // 2
        return (self._kept[:middle] + gap + self._kept[middle:]).decode(errors="replace")


class Warden:
    """Watches one jail. Every descendant of this process belongs to it."""

    def __init__(self, order: Order) -> None:
        self._order, self._limits = order, order.limits
        self._caller = os.getppid()
        self._output = BoundedOutput()
        self._gate = os.pipe() if order.waits else None
        self._first = 0
        self._code: int | None = None
        self._cause: Cause | None = None
        self._threads_at_most = 1
        self._pid_arguments = _pid_arguments() if order.is_confined else {}

    def run(self) -> Ended:
        libc.prctl(libc.SET_CHILD_SUBREAPER, 1)
        exits = _signal_child_exits()
        try:
            gate = self._gate[0] if self._gate else None
            self._first, listener = first_process.start(self._order, gate, self._output.writer)
            self._watch(exits, listener)
        finally:
            self._kill_all()
        assert self._code is not None
        self._output.read()
        if self._cause is None and usage.folder_bytes(self._order.folder) > self._limits.disk_bytes:
            self._cause = "disk"
        return Ended(self._cause or "exit", self._code, self._output.text())

    def _watch(self, exits: int, listener: seccomp.CallListener | None) -> None:
        """Return when the first process has exited or the jail is over a limit."""
        events = select.poll()
        for descriptor in (
            _LIFELINE,
            exits,
            self._output.reader,
            *([listener.descriptor] if listener else []),
        ):
            events.register(descriptor, select.POLLIN)
        deadline, next_reading = self._schedule()
        while True:
            ready = dict(events.poll(max(min(deadline, next_reading) - time.monotonic(), 0) * 1000))
            if listener and ready.get(listener.descriptor, 0) & select.POLLIN:
                listener.answer(self._decide)
            if self._output.reader in ready:
                self._output.read()
            if exits in ready:
                os.read(exits, 4096)
                self._reap()
            if _LIFELINE in ready and self._gate and (fields := receive(_LIFELINE)):
                self._open_gate(Limits(**fields))
                deadline, next_reading = self._schedule()
            # A fork of the caller may hold the lifeline open.
            elif _LIFELINE in ready or os.getppid() != self._caller:
                sys.exit("Its caller has gone")
            if self._cause or self._code is not None:
                return
            if (now := time.monotonic()) >= deadline:
                self._cause = "time"
            elif now >= next_reading:
                self._cause = self._exceeded_limit()
                spent = time.monotonic() - now
                next_reading = now + spent + min(max(9 * spent, _MIN_PAUSE_S), _MAX_PAUSE_S)
            if self._cause:
                return

    def _schedule(self) -> tuple[float, float]:
        """Return the deadline, and when to take the first reading. A jail that waits has only our own code."""
        now = time.monotonic()
        return now + self._limits.seconds, math.inf if self._gate else now + _MIN_PAUSE_S

    def _open_gate(self, limits: Limits) -> None:
        assert self._gate
        (_, writer), self._gate, self._limits = self._gate, None, limits
        if self._code is None:
            first_process.set_backstops(self._first, limits)
            os.write(writer, b"g")
        os.close(writer)

    def _decide(self, call: seccomp.SystemCall) -> int | None:
        if call.number in self._pid_arguments:
            pid = ctypes.c_int(call.arguments[self._pid_arguments[call.number]]).value
            return 0 if self._is_inside(pid) else errno.ESRCH
        if call.number == seccomp.number_of("rt_sigaction"):
            self._make_handler_restart_calls(call)
            return 0
        return self._decide_clone()

    def _decide_clone(self) -> int | None:
        if self._threads_at_most >= self._limits.processes:
            self._reap()
            self._threads_at_most = sum(map(len, usage.descendants().values()))
        if self._threads_at_most >= self._limits.processes:
            self._cause = "processes"
            return None
        self._threads_at_most += 1
        return 0

    def _is_inside(self, pid: int) -> bool:
        """Return whether an id is that of a process or thread of the jail."""
        try:
            return pid > 0 and os.getpgid(pid) == self._first
        except OSError:
            return False

    def _make_handler_restart_calls(self, call: seccomp.SystemCall) -> None:
        """Add SA_RESTART to the SIGCHLD handler that a call is about to install.

        Without it, a fork that is waiting for us fails with EINTR when another child exits. No program expects
        that, and dash gives up in the middle of a pipeline.
        """
        address = call.arguments[1]
        with (
            contextlib.suppress(OSError, OverflowError, struct.error),
            Path(f"/proc/{call.thread}/mem").open("r+b", buffering=0) as memory,
        ):
            handler, flags = _SIGACTION.unpack(os.pread(memory.fileno(), _SIGACTION.size, address))
            if handler not in (signal.SIG_DFL, signal.SIG_IGN) and self._is_inside(call.thread):
                os.pwrite(memory.fileno(), _SIGACTION.pack(handler, flags | _SA_RESTART), address)

    def _exceeded_limit(self) -> Cause | None:
        processes = usage.descendants().values()
        if sum(map(len, processes)) > self._limits.processes:
            return "processes"
        reading = usage.Reading.take(processes)
        if reading.exceeds_memory(self._limits.memory_bytes):
            # A child of vfork shows its parent's memory as its own. It will soon exec, and no more can start.
            time.sleep(_MIN_PAUSE_S)
            if usage.Reading.take(usage.descendants().values()).exceeds_memory(self._limits.memory_bytes):
                return "memory"
        disk_bytes = usage.folder_bytes(self._order.folder) + sum(reading.unlinked_files.values())
        return "disk" if disk_bytes > self._limits.disk_bytes else None

    def _reap(self) -> bool:
        """Collect the children that have ended, and return whether any is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG | _ALL_CHILDREN))[0]:
                if ended[0] == self._first and self._code is None:
                    self._code = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    def _kill_all(self) -> None:
        """Kill until no child is left. Orphans become our children, so then no descendant is left either."""
        if self._first:
            with contextlib.suppress(OSError):
                os.killpg(self._first, signal.SIGKILL)
        while self._reap():
            for pid in usage.descendants():  # Unconfined code can leave the group.
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.002)


def _pid_arguments() -> dict[int, int]:
    """Return which argument names a process, by the system call's number."""
    by_name = dict.fromkeys(system_calls.SENDS_A_SIGNAL.split(), 0) | system_calls.ACTS_ON_A_PROCESS
    return {seccomp.number_of(name): argument for name, argument in by_name.items()}


def _signal_child_exits() -> int:
    """Return a descriptor that becomes readable when a child exits, and make SIGTERM clean up too."""
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("It was told to stop"))
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    return reader
