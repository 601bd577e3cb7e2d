"""The cache of bytecode. A small package stands in for PyTorch."""

import os
import subprocess
import sys

import psutil
import pytest

from harness.common import bytecode
from harness.common.processes import python_environment
from harness.model.artifact import HostCode
from harness.record import jails, visits
from harness.record.visits import Cell
from tests.harness.sandbox.support import needs_jail

pytestmark = needs_jail


@pytest.fixture
def package(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages/bare").mkdir(parents=True)
    (folder / "__init__.py").write_text("WORD = 'old'\n")
    monkeypatch.syspath_prepend(folder.parent)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("PYTHONPYCACHEPREFIX", raising=False)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setattr(bytecode, "_PACKAGES", ("bare",))
    monkeypatch.setattr(visits, "preloads", lambda text, has_gpu: ("bare",))
    bytecode.bytecode_folder.cache_clear()
    yield folder
    jails.close_spares()
    bytecode.bytecode_folder.cache_clear()
    jails._compile_ahead.cache_clear()


def visit(source):
    with Cell.of(source, HostCode(language="python"), "sm_90a", ()) as cell:
        failure = cell.visit({"mode": "build"}, 60).failure
    jails.close_spares()
    if cache := bytecode.bytecode_folder():
        jails._compile_ahead(("bare",), cache).join()
    return failure and failure.message


def test_a_later_jail_imports_from_the_cache_until_the_source_changes(package):
    assert visit("import bare") is None
    source = package / "__init__.py"
    before = source.stat()
    source.write_text("WORD = 'new'\n")
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))  # So Python takes it as unchanged.
    assert visit("import bare\nassert bare.WORD == 'old'") is None
    os.utime(source, (0, 0))
    assert visit("import bare\nassert bare.WORD == 'new'") is None
    assert not (package / "__pycache__").exists()


def test_only_the_first_worker_fills_the_cache_until_the_package_changes(package, tmp_path):
    source, tally = package / "__init__.py", tmp_path / "imports"
    source.write_text(f"open({str(tally)!r}, 'a').write('x')")

    def imports_after_a_new_worker():
        jails._compile_ahead.cache_clear()
        jails._compile_ahead(("bare",), bytecode.bytecode_folder()).join()
        return len(tally.read_text())

    assert [imports_after_a_new_worker(), imports_after_a_new_worker()] == [1, 1]
    os.utime(source, (0, 0))
    assert imports_after_a_new_worker() == 2


def test_the_process_that_fills_the_cache_is_gone_afterwards(package):
    before = set(psutil.Process().children())
    visit("import bare")
    assert set(psutil.Process().children()) <= before


def test_a_jail_cannot_change_the_cache(package):
    visit("import bare")
    assert "PermissionError" in visit("import bare\nopen(bare.__cached__, 'wb')")
    assert "PermissionError" in visit("import bare\nopen(bare.__cached__ + '.more', 'wb')")


def test_a_jail_cannot_read_the_bytecode_of_what_a_reference_imports(package, tmp_path):
    (tmp_path / "answers.py").write_text("ANSWER = 42\n")
    subprocess.run(
        [sys.executable, "-c", "import answers"], cwd=tmp_path, env=python_environment(), check=True
    )
    (cached,) = bytecode.bytecode_folder().rglob("answers.*.pyc")
    assert "PermissionError" in visit(f"import bare\nopen({str(cached)!r}, 'rb')")


def test_a_package_with_its_own_bytecode_gets_no_cache(package, tmp_path):
    (package / "__pycache__").mkdir()
    assert visit("import sys\nassert sys.pycache_prefix is None") is None
    assert "PYTHONPYCACHEPREFIX" not in python_environment()
    assert not (tmp_path / "cache/kernel-mcp/bytecode").exists()


def test_a_cache_that_cannot_be_made_only_costs_time(package, tmp_path):
    (tmp_path / "cache").write_text("not a folder")
    assert visit("import bare\nassert bare.WORD == 'old'") is None
