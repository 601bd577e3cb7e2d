import dataclasses
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.common.processes import find_tool
from harness.compile.nvcc import Nvcc
from harness.model.errors import MachineError
from harness.sandbox import jail as jail_module
from harness.sandbox.jail import Ended, Jail, why_no_jail
from tests.harness.sandbox.support import LIMITS, needs_jail, output_of, run_python

pytestmark = needs_jail


def test_a_jail_can_be_made_here():
    assert why_no_jail() is None


def test_an_old_kernel_is_named_with_the_fix_and_only_unconfined_code_runs(jail, monkeypatch):
    monkeypatch.setattr(jail_module, "landlock_version", lambda: 2)
    monkeypatch.setattr(jail_module, "why_no_jail", why_no_jail.__wrapped__)
    with pytest.raises(MachineError, match=r"offers 2\. Use Linux 6\.2"):
        jail.run(["true"], LIMITS)
    assert dataclasses.replace(jail, is_confined=False).run(["true"], LIMITS).code == 0


def test_the_status_and_both_streams_come_back(jail):
    assert jail.run(["sh", "-c", "cat; echo a; echo b >&2; exit 3"], LIMITS) == Ended("exit", 3, "a\nb\n")


def test_a_crash_is_reported_as_minus_the_signal(jail):
    assert run_python(jail, "os.abort()") == Ended("exit", -signal.SIGABRT, "")


def test_a_missing_program_exits_as_in_a_shell(jail):
    assert jail.run(["absent"], LIMITS) == Ended(
        "exit", 127, "Cannot run absent: No such file or directory.\n"
    )


def test_a_missing_folder_is_our_failure_and_not_the_commands(tmp_path):
    with pytest.raises(MachineError, match="No such file"):
        Jail(tmp_path / "absent").run(["true"], LIMITS)


def test_long_output_keeps_its_start_and_its_end(jail):
    output = output_of(jail, r"os.write(1, b'start' + b'\xff' * 5_000_000 + b'end')")
    assert (output[:5], output[-3:]) == ("start", "end")
    assert "bytes left out" in output
    assert len(output) < 66_000


@pytest.mark.parametrize("is_confined", [True, False])
def test_the_environment_is_minimal_with_what_the_caller_adds(jail, monkeypatch, is_confined):
    monkeypatch.setenv("SERVER_TOKEN", "HIDDEN_WORD")
    jail = dataclasses.replace(jail, environment={"ADDED": "1"}, is_confined=is_confined)
    seen = dict(line.split("=", 1) for line in jail.run(["env"], LIMITS).output.splitlines())
    names = {"ADDED", "HOME", "LC_ALL", "PATH", "PYTHONDONTWRITEBYTECODE", "PYTHONPATH", "TMPDIR"}
    assert seen.keys() - {"LD_LIBRARY_PATH"} == names
    assert seen["HOME"] == seen["TMPDIR"] == output_of(jail, "print(os.getcwd())") == str(jail.folder)


def test_only_the_standard_streams_are_open(jail):
    assert jail.run(["ls", "/proc/self/fd"], LIMITS).output.split() == [
        "0",
        "1",
        "2",
        "3",
    ]  # 3 is the listing.


def test_unconfined_code_reads_any_file(jail, private):
    assert dataclasses.replace(jail, is_confined=False).run(["cat", private], LIMITS).output == "HIDDEN_WORD"


def test_python_imports_numpy_and_harness_and_starts_threads_and_children(jail):
    code = """
import concurrent.futures, subprocess, numpy, harness.sandbox.order
with concurrent.futures.ThreadPoolExecutor(4) as pool:
    print(*pool.map(lambda n: (numpy.ones((n, n)) @ numpy.ones(n)).sum(), [2, 300]))
print(subprocess.check_output(["echo", "child"], text=True, start_new_session=True), end="")"""
    assert jail.run([sys.executable, "-c", code], LIMITS) == Ended("exit", 0, "4.0 90000.0\nchild\n")


def test_a_shell_forks_while_its_children_exit(jail):
    script = "for i in $(seq 300); do echo a | cat >/dev/null; done; true & wait; echo done"
    assert jail.run(["sh", "-c", script], LIMITS) == Ended("exit", 0, "done\n")


@pytest.mark.skipif(not (shutil.which("g++") and shutil.which("ninja")), reason="needs g++ and ninja")
def test_ninja_and_gcc_build_a_library_that_the_next_run_loads(jail):
    (jail.folder / "a.cpp").write_text('#include <string>\nextern "C" int f() { return std::stoi("42"); }')
    (jail.folder / "build.ninja").write_text(
        "rule cxx\n  command = g++ -shared -fPIC -MD -MF $out.d $in -o $out\n  depfile = $out.d\n  deps = gcc\n"
        "build out/a.so: cxx a.cpp\n"
    )
    built = jail.run(["ninja"], LIMITS)
    assert built.code == 0, built.output
    assert output_of(jail, "print(ctypes.CDLL('out/a.so').f())") == "42"


@pytest.mark.skipif(not (find_tool("nvcc") and shutil.which("g++")), reason="needs nvcc and g++")
def test_nvcc_builds_a_library_with_host_code(jail):
    nvcc = Nvcc.find().program
    (jail.folder / "a.cu").write_text("__global__ void k() {}\nvoid launch() { k<<<1, 1>>>(); }")
    command = [nvcc, "-arch=sm_90", "-shared", "-Xcompiler=-fPIC", "a.cu", "-o", "a.so"]
    built = dataclasses.replace(jail, read=[nvcc.parents[1]]).run(command, LIMITS)
    assert built.code == 0, built.output
    assert (jail.folder / "a.so").read_bytes().startswith(b"\x7fELF")


@pytest.mark.gpu
@pytest.mark.parametrize("has_gpu", [True, False])
def test_the_cuda_driver_starts_only_in_a_jail_that_has_the_gpu(jail, has_gpu):
    code = """
        cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0"""
    assert (run_python(dataclasses.replace(jail, has_gpu=has_gpu), code).code == 0) == has_gpu


def test_several_threads_run_jails_at_once_and_leave_no_descriptor_behind(jail):
    before = len(list(Path("/proc/self/fd").iterdir()))
    with ThreadPoolExecutor(3) as pool:
        outputs = list(pool.map(lambda word: jail.run(["echo", "-n", word], LIMITS).output, "abc"))
    assert outputs == ["a", "b", "c"]
    assert len(list(Path("/proc/self/fd").iterdir())) == before
