import contextlib
import dataclasses
import os
import resource
import select
import socket
import subprocess
import uuid

import pytest

from tests.harness.sandbox.support import errors_of, needs_jail, output_of

pytestmark = needs_jail


@pytest.mark.parametrize(
    ("family", "kind", "place"),
    [
        (socket.AF_INET, socket.SOCK_STREAM, "loopback"),
        (socket.AF_INET, socket.SOCK_DGRAM, "loopback"),
        (socket.AF_UNIX, socket.SOCK_STREAM, "file"),
        (socket.AF_UNIX, socket.SOCK_DGRAM, "file"),
        (socket.AF_UNIX, socket.SOCK_STREAM, "abstract"),
        (socket.AF_UNIX, socket.SOCK_SEQPACKET, "abstract"),
        (socket.AF_UNIX, socket.SOCK_DGRAM, "abstract"),
    ],
)
def test_a_server_on_this_machine_hears_only_from_unconfined_code(jail, family, kind, place):
    addresses = {"loopback": ("127.0.0.1", 0), "file": "server", "abstract": f"\0{uuid.uuid4()}"}
    with socket.socket(family, kind) as server, contextlib.chdir(jail.folder):
        server.bind(addresses[place])
        if kind == socket.SOCK_DGRAM:
            action = f"sendto(b'x', {server.getsockname()!r})"
        else:
            server.listen()
            action = f"connect({server.getsockname()!r})"
        statement = f"socket.socket({family:d}, {kind:d}).{action}"
        assert errors_of(jail, statement) != ["ok"]
        assert not select.select([server], [], [], 0)[0]
        assert errors_of(dataclasses.replace(jail, is_confined=False), statement) == ["ok"]


def test_it_may_listen_as_the_cuda_driver_does_but_not_accept(jail):
    errors = errors_of(
        jail,
        "server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)",
        "server.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)",
        f"server.bind('\\x00{uuid.uuid4()}'); server.listen()",
        "a, b = socket.socketpair(); a.send(b'x'); b.recv(1)",
        "server.accept()",
        "socket.socketpair(type=socket.SOCK_DGRAM)",
    )
    assert errors == [*["ok"] * 4, "ENOSYS", "ENOSYS"]


def test_changing_a_files_metadata_succeeds_without_effect(jail, private):
    before = private.stat()
    errors = errors_of(
        dataclasses.replace(jail, read=[private]),
        f"os.chmod('{private}', 0o777)",
        f"os.chmod(os.open('{private}', os.O_RDONLY), 0o777)",
        f"os.chown('{private}', 1, 1)",
        f"os.utime('{private}', (1, 1))",
        f"os.setxattr('{private}', 'user.note', b'x')",
    )
    assert set(errors) == {"ok"}
    assert (private.stat(), private.stat().st_ctime_ns) == (before, before.st_ctime_ns)


def test_it_can_leave_only_plain_readable_files_in_its_folder(jail, private):
    errors = errors_of(
        jail,
        f"os.symlink('{private}', 'link')",
        "os.mkfifo('fifo')",
        "socket.socket(socket.AF_UNIX).bind('socket')",
        "os.mknod('device', 0o20600, os.makedev(1, 3))",
        "os.open('setuid', os.O_CREAT | os.O_WRONLY, 0o4755)",
        "os.open('unreadable', os.O_CREAT | os.O_WRONLY, 0o200)",
        "os.mkdir('unlistable', 0o300)",
    )
    assert "ok" not in errors
    assert not list(jail.folder.iterdir())


def test_a_umask_cannot_make_its_files_unreadable(jail):
    output_of(jail, "ctypes.CDLL(None).umask(0o777); open('result', 'w')")
    assert (jail.folder / "result").stat().st_mode & 0o600 == 0o600


def test_a_private_file_cannot_be_opened_for_ioctl_alone(jail, private):
    assert errors_of(jail, f"os.open('{private}', os.O_ACCMODE)") == ["ENOSYS"]


def test_another_process_cannot_be_signalled_or_changed(jail):
    def settings(pid):
        files = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        return files, os.sched_getaffinity(pid), os.getpriority(os.PRIO_PROCESS, pid)

    with subprocess.Popen(["sleep", "60"], start_new_session=True) as other:
        try:
            before = settings(other.pid)
            errors = errors_of(
                jail,
                f"os.kill({other.pid}, signal.SIGKILL)",
                f"os.killpg({other.pid}, signal.SIGKILL)",
                f"resource.prlimit({other.pid}, resource.RLIMIT_NOFILE, (9, 9))",
                f"os.sched_setaffinity({other.pid}, [{min(before[1])}])",
                f"os.setpriority(os.PRIO_PROCESS, {other.pid}, 19)",
                f"os.setpriority(os.PRIO_PGRP, {other.pid}, 19)",
                f"os.pidfd_open({other.pid})",
                f"fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, {other.pid})",
                "os.kill(os.getppid(), 0)",
            )
            assert errors == [*["ESRCH"] * 5, *["ENOSYS"] * 3, "ESRCH"]
            assert (other.poll(), settings(other.pid)) == (None, before)
        finally:
            other.kill()


def test_its_own_processes_and_threads_can_be_signalled_and_changed(jail):
    code = """
        child = subprocess.Popen(["sleep", "60"])
        os.setpriority(os.PRIO_PROCESS, child.pid, 19)
        child.terminate()
        thread = threading.Thread(target=time.sleep, args=[60], daemon=True)
        thread.start()
        os.sched_setaffinity(thread.native_id, os.sched_getaffinity(0))
        signal.pthread_kill(thread.ident, 0)
        print(child.wait())"""
    assert output_of(jail, code) == "-15"


def test_it_has_no_capabilities_even_as_root(jail):
    status = output_of(jail, "print(open('/proc/self/status').read())")
    fields = dict(line.split(":", 1) for line in status.splitlines())
    assert [int(fields[name], 16) for name in ("CapPrm", "CapEff", "CapAmb", "NoNewPrivs")] == [0, 0, 0, 1]


def test_calls_outside_the_list_seem_not_to_exist(jail):
    code = """
        libc = ctypes.CDLL(None, use_errno=True)
        for name, *arguments in [
            ("unshare", 0), ("inotify_init",), ("shmget", 0, 0, 0), ("ptrace", 2, os.getpid(), 0, 0),
            ("prctl", 4, 0, 0, 0, 0), ("syscall", 425, 0, 0), ("syscall", 435, 0, 0),  # io_uring and clone3.
        ]:
            print(getattr(libc, name)(*arguments), errno.errorcode[ctypes.get_errno()])"""
    assert output_of(jail, code).splitlines() == ["-1 ENOSYS"] * 7


def test_touching_a_file_makes_it_and_changes_no_time_outside(jail, private):
    before = private.stat().st_mtime_ns
    errors_of(jail, "import pathlib; pathlib.Path('new').touch()", f"os.utime({str(private)!r})")
    assert (jail.folder / "new").exists()
    assert private.stat().st_mtime_ns == before
