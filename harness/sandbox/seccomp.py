"""Compiles system call filters with libseccomp, installs them, and answers the calls that they hold up."""

import contextlib
import ctypes
import fcntl
import functools
import os
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from harness.sandbox import libc

# From <seccomp.h> and <linux/seccomp.h>.
ALLOW, NOTIFY, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x00050000
_NOT_EQUAL, _MASKED_EQUAL = 1, 7
_SET_MODE_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 1 << 3, 1 << 5
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_CONTINUE = _WAKE_AT_ONCE = 1
_REQUEST, _RESPONSE = struct.Struct("=QIIiIQ6Q"), struct.Struct("=QqiI")
_INSTRUCTION_BYTES = 8


class ArgumentTest(NamedTuple):
    """A test of one argument, laid out as libseccomp's `scmp_arg_cmp`."""

    argument: int
    operator: int
    first: int
    second: int = 0


class CallRule(NamedTuple):
    """The action to take on some system calls, named with spaces between, when all the conditions hold."""

    action: int
    names: str
    conditions: Sequence[ArgumentTest] = ()


def equal(argument: int, value: int, mask: int = 0xFFFFFFFF) -> ArgumentTest:
    """Test some bits of an argument: by default, those that the kernel reads of an `int`."""
    return ArgumentTest(argument, _MASKED_EQUAL, mask, value)


def not_equal(argument: int, value: int) -> ArgumentTest:
    return ArgumentTest(argument, _NOT_EQUAL, value)


def skip_with(errno: int) -> int:
    """Return the action that skips a call and reports this error. Zero reports success."""
    return _ERRNO | errno


@functools.cache
def library() -> ctypes.CDLL:
    """Load libseccomp, or raise `OSError`."""
    loaded = ctypes.CDLL("libseccomp.so.2")
    loaded.seccomp_init.restype = ctypes.c_void_p
    return loaded


def number_of(name: str) -> int:
    """Return a system call's number, which is negative if this architecture or libseccomp lacks the call."""
    return int(library().seccomp_syscall_resolve_name(name.encode()))


def compile_filter(rules: Iterable[CallRule], default: int) -> bytes:
    """Return the BPF program for these rules. It kills a thread that calls by another architecture's numbers."""
    context = ctypes.c_void_p(library().seccomp_init(ctypes.c_uint32(default)))
    try:
        for action, names, conditions in rules:
            packed = b"".join(struct.pack("=IIQQ", *condition) for condition in conditions)
            for name in names.split():
                if (number := number_of(name)) >= 0:
                    arguments = (context, ctypes.c_uint32(action), number, len(conditions), packed)
                    _check(library().seccomp_rule_add_array(*arguments), f"the rule for {name}")
        with os.fdopen(os.memfd_create("filter"), "rb") as program:
            _check(library().seccomp_export_bpf(context, program.fileno()), "the filter")
            program.seek(0)
            return program.read()
    finally:
        library().seccomp_release(context)


def _check(result: int, subject: str) -> None:
    if result < 0:
        raise OSError(-result, f"libseccomp refused {subject}: {os.strerror(-result)}")


def install(program: bytes, *, with_listener: bool = False) -> int:
    """Filter the calling thread and all that it starts. Return the listener's descriptor, if asked for."""
    instructions = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // _INSTRUCTION_BYTES, ctypes.addressof(instructions))
    flags = _NEW_LISTENER | _WAIT_KILLABLE if with_listener else 0
    return libc.call("syscall", number_of("seccomp"), _SET_MODE_FILTER, flags, header)


class SystemCall(NamedTuple):
    """A system call that waits for an answer."""

    thread: int
    number: int
    arguments: Sequence[int]


class CallListener:
    """Receives the calls that a filter's NOTIFY rules hold up."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        with contextlib.suppress(OSError):  # Only quicker, and only since Linux 6.6.
            fcntl.ioctl(descriptor, _SET_FLAGS, _WAKE_AT_ONCE)

    def answer(self, decide: Callable[[SystemCall], int | None]) -> None:
        """Pass one call to `decide`.

        It returns an errno to fail the call, zero to let it through, or None to leave it waiting.
        """
        request = bytearray(_REQUEST.size)
        with contextlib.suppress(FileNotFoundError, InterruptedError):  # The caller got a signal meanwhile.
            fcntl.ioctl(self.descriptor, _RECEIVE, request)
            key, thread, _, number, _, _, *arguments = _REQUEST.unpack(request)
            if (errno := decide(SystemCall(thread, number, arguments))) is not None:
                fcntl.ioctl(self.descriptor, _SEND, _RESPONSE.pack(key, 0, -errno, 0 if errno else _CONTINUE))
