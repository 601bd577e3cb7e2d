import dataclasses
import sys
import textwrap
import time
from pathlib import Path

import pytest

from harness.sandbox.jail import Limits
from harness.sandbox.ruleset import landlock_version

# Not why_no_jail(), which tries the jail: a bug in it would then skip its own tests.
needs_jail = pytest.mark.skipif(landlock_version() < 3, reason="this kernel has no Landlock version 3")
MIB = 1 << 20
LIMITS = Limits(seconds=120, memory_bytes=1024 * MIB, disk_bytes=256 * MIB, processes=256)
IMPORTS = (
    "import ctypes, errno, fcntl, mmap, os, resource, signal, socket, subprocess, sys, threading, time\n"
)


def python(code):
    return [sys.executable, "-S", "-c", IMPORTS + textwrap.dedent(code)]


def run_python(jail, code, **limits):
    return jail.run(python(code), dataclasses.replace(LIMITS, **limits))


def output_of(jail, code, **limits):
    ended = run_python(jail, code, **limits)
    assert (ended.cause, ended.code) == ("exit", 0), ended.output
    return ended.output.strip()


def errors_of(jail, *statements):
    """Run each statement in the jail, and return the name of its errno, or "ok"."""
    code = f"""
        for statement in {statements!r}:
            try:
                exec(statement)
                print("ok")
            except OSError as error:
                print(errno.errorcode[error.errno])"""
    return output_of(jail, code).split()


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def is_dead(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True
