import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.compile import compiler as compiler_module
from harness.compile.compiler import Compiler
from harness.model.errors import MachineError
from harness.sandbox import landlock
from tests.harness.compile.support import ARCH, KERNEL, compile_source, compiler
from tests.harness.sandbox.support import wait_for

needs_landlock = pytest.mark.skipif(not landlock.landlock_version(), reason="this kernel has no Landlock")
LIMITS = {"timeout_s": 20, "memory_bytes": 256 << 20}

ROUTES = [
    '#include "PATH"',
    "#include <PATH>",
    '#define WHERE "PATH"\n#include WHERE',
    '%:include "PATH"',
    '/* a\n */ # /* b\n */ inc\\\nlude "PATH"',
    '#include_next "PATH"',
    '#include "kernel_mcp/../../../../../../../../../../../../../../..PATH"',
    'const char text[] = {\n#embed "PATH"\n};',
    '__global__ void f() { asm(".incbin \\"PATH\\""); }',
    '__global__ void f() { asm(".include \\"PATH\\""); }',
    '#if __has_include("PATH")\n#error HIDDEN_WORD\n#else\n#error no\n#endif',
]


@pytest.fixture(scope="module", params=[pytest.param("landlock", marks=needs_landlock), "include_check"])
def confined(request):
    if request.param == "landlock":
        return compiler()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(landlock, "landlock_version", lambda: 0)
        weaker = Compiler()
    assert "no Landlock" in weaker.describe().notes[-1]
    return weaker


@pytest.fixture
def private_file(tmp_path):
    path = tmp_path / "private.h"
    path.write_text("#error HIDDEN_WORD\n")
    return path


@pytest.mark.parametrize("route", ROUTES)
def test_a_file_outside_the_headers_looks_as_if_it_did_not_exist(confined, private_file, route):
    source = route.replace("PATH", str(private_file)) + KERNEL
    present = confined.compile(source, arch=ARCH)
    private_file.unlink()
    assert present == confined.compile(source, arch=ARCH)
    assert (present.status, present.confinement) == ("compile_error", confined.describe().confinement)
    assert "HIDDEN_WORD" not in present.model_dump_json()


def test_the_same_file_is_read_once_the_task_declares_its_folder(confined, private_file):
    compiled = confined.compile(
        '#include "private.h"' + KERNEL, arch=ARCH, include_dirs=[private_file.parent]
    )
    assert "HIDDEN_WORD" in compiled.diagnostics[0].message


def test_a_header_that_includes_a_macro_reveals_nothing(confined, private_file, tmp_path):
    (tmp_path / "task").mkdir()
    (tmp_path / "task/plugin.h").write_text("#include PLUGIN\n")
    source = f'#define PLUGIN "{private_file}"\n#include <plugin.h>{KERNEL}'
    compiled = confined.compile(source, arch=ARCH, include_dirs=[tmp_path / "task"])
    assert compiled.status == "compile_error"
    assert "HIDDEN_WORD" not in compiled.model_dump_json()


def test_the_working_directory_is_not_searched(confined, private_file, monkeypatch):
    monkeypatch.chdir(private_file.parent)
    assert (
        "Cannot include"
        in confined.compile('#include "private.h"' + KERNEL, arch=ARCH).diagnostics[0].message
    )


def test_ordinary_includes_and_ordinary_errors_pass_either_guard(confined):
    source = (
        '// #include "/old.h"\n#include <mma.h>\n# include "cuda_fp16.h"\n#if __has_include(<cuda.h>)\n#endif'
    )
    assert confined.compile(source + KERNEL, arch=ARCH).status == "ok"
    (error,) = confined.compile("// @launch gone<<<1, 1>>>()" + KERNEL, arch=ARCH).diagnostics
    assert "`gone`" in error.message


@needs_landlock
def test_the_child_reads_only_what_it_is_given_and_writes_nothing(tmp_path, private_file):
    allowed = tmp_path / "allowed"
    allowed.mkdir()
    (allowed / "a.h").write_text("open")
    (allowed / "link.h").symlink_to(private_file)

    def attempt(action):
        try:
            return action()
        except PermissionError:
            return "denied"

    with private_file.open("rb") as inherited:
        actions = [
            (allowed / "a.h").read_text,
            lambda: os.read(inherited.fileno(), 99).decode(),
            private_file.read_text,
            (allowed / "link.h").read_text,
            lambda: (allowed / "a.h").write_text("changed"),
            (allowed / "new.h").touch,
            private_file.unlink,
        ]
        results = landlock.run_confined(
            lambda: [*map(attempt, actions)], access=landlock.FileAccess(read=[allowed]), **LIMITS
        )
    assert results == ["open", "", *["denied"] * 5]


def test_a_compile_that_never_ends_times_out_and_the_next_one_works():
    source = """template <int N, class T> struct Tree {
  static constexpr int size = Tree<N - 1, Tree<0, T>>::size + Tree<N - 1, Tree<0, T*>>::size; };
template <class T> struct Tree<0, T> { static constexpr int size = 0; };
static_assert(Tree<40, int>::size == 0);"""
    compiled = compile_source(source + KERNEL, timeout_s=0.5)
    assert (compiled.status, compiled.artifact) == ("timeout", None)
    assert "over 0.5 s" in compiled.diagnostics[0].message
    assert compile_source(KERNEL).status == "ok"


def test_a_compile_that_needs_too_much_memory_is_the_candidates_fault(monkeypatch):
    monkeypatch.setattr(compiler_module, "MEMORY_LIMIT_BYTES", 64 << 20)
    macros = "#define A0 1,\n" + "".join(f"#define A{i + 1} A{i} A{i}\n" for i in range(26))
    compiled = compile_source(macros + "__device__ int big[] = {A26};" + KERNEL)
    assert compiled.status == "compile_error"
    assert "memory" in compiled.diagnostics[0].message


def test_a_failure_of_ours_in_the_child_is_not_blamed_on_the_candidate():
    with pytest.raises(MachineError, match="ZeroDivisionError"):
        landlock.run_confined(lambda: 1 / 0, access=None, **LIMITS)


def test_compiling_leaves_no_descriptor_behind():
    compile_source(KERNEL)
    before = len(list(Path("/proc/self/fd").iterdir()))
    compile_source(KERNEL)
    compile_source(KERNEL, timeout_s=0.001)
    assert len(list(Path("/proc/self/fd").iterdir())) == before


def test_the_child_dies_with_its_parent(tmp_path):
    note = tmp_path / "pid"
    code = f"""import os, pathlib, time
from harness.compile.sandbox import run_confined
work = lambda: (pathlib.Path({str(note)!r}).write_text(str(os.getpid())), time.sleep(60))
run_confined(work, access=None, timeout_s=60, memory_bytes=1 << 28)"""
    with subprocess.Popen([sys.executable, "-c", code], cwd=Path(__file__).parents[3]) as parent:
        try:
            child = wait_for(lambda: note.exists() and note.read_text())
        finally:
            parent.kill()

    def is_dead():
        try:
            return Path(f"/proc/{child}/stat").read_text().rpartition(") ")[2].startswith("Z")
        except OSError:
            return True

    assert wait_for(is_dead)
