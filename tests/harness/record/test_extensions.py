"""PyTorch extensions in the jail. These have no headers, so that they build quickly."""

import importlib.util
import shutil

import pytest

from harness.model.artifact import HostCode
from harness.record import jails
from harness.record.building import HostBuild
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
