"""Builds exports against a fake driver, which prints what it is asked to queue."""

import ctypes
import importlib.util
import shutil
import subprocess
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness.compile.compiler import Compiler
from kernel_mcp.export.host_files import HostExport

NVCC = shutil.which("nvcc") or shutil.which(f"{sysconfig.get_path('purelib')}/nvidia/cu13/bin/nvcc")
needs_compilers = pytest.mark.skipif(not (NVCC and shutil.which("g++")), reason="it needs nvcc and g++")


def build(folder, *words, **options):
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def build_fake_driver(folder):
    """Write fake.so, and return the compiler flags that find CUDA's headers."""
    includes = [f"-I{path}" for path in Compiler().describe().header_dirs]
    source = Path(__file__).with_name("fake_cuda.cpp")
    build(folder, "g++", "-shared", "-fPIC", "-w", *includes, source, "-o", "fake.so")
    return includes


def run_launcher(folder, includes, main, environment):
    """Build the launcher of k with this body for `main`, and return what the fake driver prints."""
    (folder / "main.cpp").write_text(f'#include "k_launcher.h"\nint main() {{ {main} }}')
    units = ["main.cpp", "-xc++", "k_launcher.cu", "-xnone", "./fake.so"]
    build(folder, "g++", "-std=c++17", *includes, *units)
    return build(folder, "./a.out", env=environment)


def import_launch(file, driver):
    spec = importlib.util.spec_from_file_location(file.stem, file)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    module._driver = lambda: ctypes.CDLL(driver)
    return module.launch


def array(address, typestr, *shape, **facts):
    return SimpleNamespace(
        __cuda_array_interface__={"data": (address, False), "typestr": typestr, "shape": shape, **facts}
    )


def write_host_export(folder, task, source, arch="sm_90a"):
    """Export a source with host code under the name k."""
    export = HostExport("k", task, source, [arch])
    for name, content in export.files(export.caveats).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return export
