"""PyTorch extensions in the jail. These have no headers, so that they build quickly."""

import importlib.util
import shutil
import uuid
from pathlib import Path

import pytest

from harness.backends.sim.device import SimDevice
from harness.jobs.rehearse import Rehearsal
from harness.model.artifact import HostCode
from harness.record import jails
from harness.record.building import HostBuild
from harness.record.recorder import Recorder, Setback, Subject
from harness.record.visits import Cell
from tests.harness.record.support import needs_host_code

pytestmark = [
    needs_host_code,
    pytest.mark.skipif(
        not (importlib.util.find_spec("torch") and shutil.which("ninja")), reason="it needs PyTorch and ninja"
    ),
]

SOURCE = """
from pathlib import Path
from torch.utils.cpp_extension import load_inline

options = {"no_implicit_headers": True, "is_python_module": False}
load_inline("right", "int one() { return 1; }", **options)
try:
    load_inline("wrong", "int two() { return misspelt; }", **options)
except RuntimeError as error:
    Path("caught").write_text(str(error))
"""


def test_a_later_jail_repeats_neither_a_build_nor_a_failure_that_was_caught(tmp_path):
    build = HostBuild(SOURCE, HostCode(language="python"), "void k(float* y)", "sm_90a", True, (), True)
    try:
        host = build.compile(tmp_path).artifact.host
        with Cell.of(SOURCE, host, "sm_90a", ()) as cell:
            assert cell.visit({"mode": "build"}, 120).failure is None
            assert "misspelt" in (cell.folder / "caught").read_text()
            assert list(cell.folder.rglob("right.so"))
            assert not list(cell.folder.rglob(".ninja_log"))
    finally:
        jails.close_spares()


LATE = """
from pathlib import Path
import torch
from torch.utils.cpp_extension import load_inline

torch.cuda.memory_snapshot = list
options = {{"no_implicit_headers": True, "is_python_module": False}}

def run():
    load_inline("late", {text}, **options)
    try:
        load_inline("wrong", "int two() {{ return misspelt; }}", **options)
    except BaseException:
        pass
    {check}
"""
NEVER_BUILT_HERE = "assert not list(Path().rglob('.ninja_log'))"


class Borrowed(SimDevice):
    """Counts how often it is lent."""

    loans = 0

    def lent(self, *, for_long=False):
        self.loans += 1
        return super().lent()


def record(source, tmp_path, artifact=None):
    build = HostBuild(source, HostCode(language="python"), "void k(int n)", "sm_90a", True, (), True)
    compiled, device = build.compile(tmp_path), Borrowed()
    recorder, artifact = Recorder(device, (), 10), artifact or compiled.artifact
    subject = Subject((), {"n": uuid.uuid4().int % 2**31}, {}, dict)
    try:
        result = recorder.record(artifact, [subject])
    finally:
        jails.close_spares()
    completed = Rehearsal(busy_s=0, built=recorder.built_late.get(artifact.key)).completed(compiled)
    return result, device.loans, completed.artifact


def test_extensions_of_the_first_call_are_built_between_loans_and_only_once(tmp_path):
    source = LATE.format(text='"int one() { return 1; }"', check=NEVER_BUILT_HERE)
    result, loans, artifact = record(source, tmp_path)
    assert not isinstance(result, Setback), result
    assert loans == 3
    assert sorted(Path(name).suffix for name in artifact.host.built) == [".failed", ".so"]
    result, loans, _ = record(source, tmp_path, artifact)
    assert not isinstance(result, Setback), result
    assert loans == 1


def test_an_extension_whose_text_always_differs_is_built_in_place(tmp_path):
    source = "import os\n" + LATE.format(text='f"int one() {{ return {os.getpid()}; }}"', check="")
    result, loans, _ = record(source, tmp_path)
    assert not isinstance(result, Setback), result
    assert loans == 2


FOR_EACH_SIZE = """
import ctypes
from pathlib import Path
import torch
from torch.utils.cpp_extension import load

torch.cuda.memory_snapshot = list

def run(n):
    Path("size.h").write_text(f"#define N {n}")
    Path("unit.cpp").write_text('#include "size.h"\\nextern "C" int size() { return N; }')
    assert ctypes.CDLL(load("sized", ["unit.cpp"], is_python_module=False)).size() == n
"""


def test_a_kept_extension_does_not_stand_for_one_whose_generated_header_differs(tmp_path):
    artifact = None
    for _ in range(2):
        result, loans, artifact = record(FOR_EACH_SIZE, tmp_path, artifact)
        assert (isinstance(result, Setback), loans) == (False, 2), result


def test_a_jail_cannot_change_what_was_built_before_it(tmp_path):
    source = (
        SOURCE
        + """
def run():
    for file in Path("built").glob("*.so"):
        file.write_text("changed")
    load_inline("late", "int three() { return 3; }", **options)
"""
    )
    _, _, artifact = record(source, tmp_path)
    assert sorted(Path(name).suffix for name in artifact.host.built) == [".failed", ".so"]
    assert b"changed" not in artifact.host.built.values()


def test_native_stands_for_the_judging_gpu_and_only_in_nvccs_options(tmp_path):
    flags = '["-march=native", "-arch=native", "--gpu-architecture", "native"]'
    source = SOURCE.replace('misspelt; }",', f'misspelt; }}", extra_cflags={flags},')
    with Cell.of(source, HostCode(language="python"), "sm_90a", ()) as cell:
        cell.visit({"mode": "build"}, 120)
        assert "-march=native -arch=sm_90 --gpu-architecture sm_90" in (cell.folder / "caught").read_text()
    jails.close_spares()
