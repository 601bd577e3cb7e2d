"""The system calls that jailed code may make. Any other fails with ENOSYS, as on an older kernel."""

import errno
import fcntl
import os
import signal
import socket
import stat
from collections.abc import Iterator

from harness.sandbox.seccomp import ALLOW, NOTIFY, CallRule, compile_filter, equal, not_equal, skip_with

SENDS_A_SIGNAL = "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo"
ACTS_ON_A_PROCESS = {
    "prlimit64": 0,
    "sched_setaffinity": 0,
    "sched_setattr": 0,
    "sched_setparam": 0,
    "sched_setscheduler": 0,
    "move_pages": 0,
    "process_vm_readv": 0,
    "setpriority": 1,
}
"""Which argument of each call is the process's id. Zero there means the caller."""

_FILES = """
    read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek close dup dup2 dup3
    sendfile copy_file_range stat fstat lstat newfstatat statx statfs fstatfs access faccessat faccessat2
    readlink readlinkat getdents getdents64 getcwd chdir fchdir rename renameat link linkat unlink unlinkat
    rmdir truncate ftruncate fsync fdatasync flock fadvise64 readahead"""
_MEMORY = """
    brk mmap munmap mremap mprotect madvise msync mincore mlock mlock2 munlock mlockall munlockall membarrier
    mbind get_mempolicy set_mempolicy memfd_create pkey_alloc pkey_free pkey_mprotect map_shadow_stack"""
_PROCESSES = """
    execve execveat exit exit_group wait4 waitid fork vfork arch_prctl set_tid_address set_robust_list rseq
    getpid getppid gettid getpgrp getpgid getsid getuid geteuid getgid getegid getresuid getresgid getgroups
    setuid setgid setreuid setregid setresuid setresgid capget getrlimit setrlimit getrusage getpriority
    sched_yield sched_getaffinity sched_getattr sched_getparam sched_getscheduler sched_get_priority_max
    sched_get_priority_min sched_rr_get_interval getcpu uname sysinfo getrandom"""
_SIGNALS_AND_TIME = """
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait sigaltstack signalfd
    signalfd4 restart_syscall pause alarm getitimer setitimer time times gettimeofday clock_gettime
    clock_getres clock_nanosleep nanosleep timer_create timer_settime timer_gettime timer_getoverrun
    timer_delete timerfd_create timerfd_settime timerfd_gettime"""
_WAITING = """
    futex futex_waitv poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait
    epoll_pwait2 eventfd eventfd2 pipe pipe2"""
# The CUDA driver does not start unless it can listen on a socket. Without sendmsg, no descriptor can be parked
# in a socket, where the warden would not see its file.
_SOCKETS = "bind listen getsockname getpeername getsockopt setsockopt shutdown sendto recvfrom recvmsg"

# Landlock does not govern these, and build tools stop if they fail.
_CHANGES_METADATA = """
    chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat utime utimes futimesat
    setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr"""
# The jail stays one process group, which one signal kills and whose members are easy to tell.
_LEAVES_THE_GROUP = "setsid setpgid"
# fallocate could fill a disk between two readings. The C library falls back on writing.
_UNSUPPORTED = "fallocate getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr"

# Not F_SETOWN, F_SETSIG, F_NOTIFY or leases, which signal or stall other processes.
_FCNTL_COMMANDS = (
    *(fcntl.F_DUPFD, fcntl.F_DUPFD_CLOEXEC, fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_SETFL),
    *(fcntl.F_GETLK, fcntl.F_SETLK, fcntl.F_SETLKW, 36, 37, 38),  # The last three are F_OFD_*.
    *(1032, 1033, 1034),  # F_GETPIPE_SZ, F_ADD_SEALS and F_GET_SEALS.
)
_PRCTL_OPTIONS = (
    *(1, 2, 3),  # The signal on a parent's death, and reading whether it is dumpable.
    *(15, 16, 0x53564D41),  # Names of threads and of mappings.
    *(21, 23, 27, 38, 39),  # Reading its privileges, and giving up new ones.
    *(29, 30, 41, 42),  # Timer slack and huge pages.
    *(50, 51, 63, 64),  # Arm's vector lengths.
)
_TERMINAL_IOCTLS, _NVIDIA_IOCTLS, _NVIDIA_UVM_IOCTLS = 0x54, 0x46, (0x00, 0x07)

# From <linux/sched.h>.
_CLONE_FILES, _CLONE_PARENT, _CLONE_THREAD, _CLONE_NAMESPACES = 0x400, 0x8000, 0x10000, 0x7E020000
_CLOSE_RANGE_UNSHARE = _RENAME_EXCHANGE = 2
_RENAME_NOREPLACE = 1
_SOCKET_TYPE = 0xF
_WHOLE = 2**64 - 1


def allow_list(has_gpu: bool) -> bytes:
    """Return the filter that refuses all but the harmless calls and those that `watch_list` holds up."""
    plain = (_FILES, _MEMORY, _PROCESSES, _SIGNALS_AND_TIME, _WAITING, _SOCKETS, SENDS_A_SIGNAL)
    ioctls = (_TERMINAL_IOCTLS, _NVIDIA_IOCTLS, *_NVIDIA_UVM_IOCTLS) if has_gpu else (_TERMINAL_IOCTLS,)
    rules = [
        *(CallRule(ALLOW, names) for names in plain),
        *(CallRule(ALLOW, name) for name in ACTS_ON_A_PROCESS if name != "setpriority"),
        CallRule(ALLOW, "setpriority", [equal(0, os.PRIO_PROCESS)]),
        *(CallRule(ALLOW, "fcntl", [equal(1, command)]) for command in _FCNTL_COMMANDS),
        *(CallRule(ALLOW, "prctl", [equal(0, option)]) for option in _PRCTL_OPTIONS),
        *(CallRule(ALLOW, "ioctl", [equal(1, kind << 8, mask=0xFF00)]) for kind in ioctls),
        *_file_rules(),
        *_clone_rules(),
        *_socket_rules(),
        CallRule(skip_with(0), f"{_CHANGES_METADATA} {_LEAVES_THE_GROUP}"),
        # Python's `touch` makes a missing file only if setting its times to the present, by name, has failed.
        CallRule(skip_with(errno.EPERM), "utimensat", [not_equal(1, 0), equal(2, 0, mask=_WHOLE)]),
        CallRule(skip_with(0), "utimensat", [not_equal(2, 0)]),
        CallRule(skip_with(0), "utimensat", [equal(1, 0, mask=_WHOLE), equal(2, 0, mask=_WHOLE)]),
        CallRule(skip_with(errno.EOPNOTSUPP), _UNSUPPORTED),
        CallRule(skip_with(errno.EPERM), "symlink symlinkat mknod mknodat"),
    ]
    return compile_filter(rules, default=skip_with(errno.ENOSYS))


def watch_list() -> bytes:
    """Return the filter that holds up, for the warden, each call that starts, names or awaits a process."""
    rules = [
        CallRule(NOTIFY, f"clone fork vfork {SENDS_A_SIGNAL}"),
        CallRule(NOTIFY, "rt_sigaction", [equal(0, signal.SIGCHLD), not_equal(1, 0)]),
        *(CallRule(NOTIFY, name, [not_equal(argument, 0)]) for name, argument in ACTS_ON_A_PROCESS.items()),
    ]
    return compile_filter(rules, default=ALLOW)


def _file_rules() -> Iterator[CallRule]:
    """Allow making only files and folders that their owner can read, and none that is set-user-ID."""
    creates = os.O_CREAT | os.O_TMPFILE & ~os.O_DIRECTORY
    checked_bits = stat.S_ISUID | stat.S_ISGID | stat.S_IRUSR
    for name, flags in (("open", 1), ("openat", 2)):
        # A fourth access mode opens a file for ioctl alone, and Landlock does not check it.
        for access in (os.O_RDONLY, os.O_WRONLY, os.O_RDWR):
            yield CallRule(ALLOW, name, [equal(flags, access, mask=os.O_ACCMODE | creates)])
            mode = equal(flags + 1, stat.S_IRUSR, mask=checked_bits)
            yield CallRule(ALLOW, name, [equal(flags, access, mask=os.O_ACCMODE), mode])
    yield CallRule(ALLOW, "creat", [equal(1, stat.S_IRUSR, mask=checked_bits)])
    for name, argument in (("mkdir", 1), ("mkdirat", 2)):
        yield CallRule(ALLOW, name, [equal(argument, stat.S_IRWXU, mask=stat.S_IRWXU)])
    yield CallRule(ALLOW, "umask", [equal(0, 0, mask=stat.S_IRWXU)])
    for flag in (0, _RENAME_NOREPLACE, _RENAME_EXCHANGE):  # RENAME_WHITEOUT would leave a device behind.
        yield CallRule(ALLOW, "renameat2", [equal(4, flag)])


def _clone_rules() -> Iterator[CallRule]:
    """Allow ordinary children, and threads that share their process's open files, where the warden looks."""
    checked = _CLONE_NAMESPACES | _CLONE_PARENT | _CLONE_THREAD
    yield CallRule(ALLOW, "clone", [equal(0, 0, mask=checked)])
    yield CallRule(ALLOW, "clone", [equal(0, _CLONE_THREAD | _CLONE_FILES, mask=checked | _CLONE_FILES)])
    yield CallRule(ALLOW, "close_range", [equal(2, 0, mask=_CLOSE_RANGE_UNSHARE)])


def _socket_rules() -> Iterator[CallRule]:
    """Allow local sockets that cannot send without connecting, and no connecting."""
    for kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
        yield CallRule(
            ALLOW, "socket socketpair", [equal(0, socket.AF_UNIX), equal(1, kind, mask=_SOCKET_TYPE)]
        )
    yield CallRule(skip_with(errno.ENOENT), "connect")
