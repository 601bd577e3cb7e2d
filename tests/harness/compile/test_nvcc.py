import contextlib
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.compile import nvcc
from harness.compile.compiler import MEMORY_LIMIT_BYTES, Compiler
from harness.sandbox.landlock import landlock_version
from harness.workers.compilers import Compilers, NvccJob
from tests.harness.compile.support import KERNEL, artifact_of, compiler
from tests.harness.nvcc import TOOLKITS, WHEELS, use_broken_nvcc, use_nvcc
from tests.harness.sandbox.support import wait_for

TEMPLATES = """
// @launch ns::fill<float, 4><<<1, 32>>>(y)
// @launch ns::fill<float, 8><<<1, 32>>>(y)
namespace ns {
template <class T, int N> __global__ void fill(T* y) {
    __shared__ T tile[32 * N];
    tile[threadIdx.x] = y[0];
    __syncthreads();
    y[threadIdx.x] = tile[int(y[1])];
}
}
"""


@pytest.fixture(params=[TOOLKITS, WHEELS], ids=["toolkit", "wheel"])
def installed(request, monkeypatch):
    use_nvcc(monkeypatch, request.param)


def rebuilt(source, **options):
    compiled = compiler().rebuild_with_nvcc(artifact_of(source, **options), **options)
    assert compiled.artifact, compiled.diagnostics
    return compiled.artifact


def reason_for(source, **options):
    compiled = compiler().rebuild_with_nvcc(artifact_of(source), **options)
    assert (compiled.status, compiled.artifact) == ("unsupported", None)
    return compiled.diagnostics[0].message


def only_for_nvcc(line):
    return f"#ifndef __CUDACC_RTC__\n{line}\n#endif{KERNEL}"


def test_each_instance_of_a_template_is_built(installed):
    original, built = artifact_of(TEMPLATES), rebuilt(TEMPLATES)
    assert built.toolchain.startswith("nvcc 13.")
    assert built.key != original.key
    assert list(built.kernels) == list(original.kernels)
    assert [kernel.static_shared_bytes for kernel in built.kernels.values()] == [512, 1024]
    assert all(kernel.symbol.encode() in built.cubin for kernel in built.kernels.values())
    assert not built.has_globals


@pytest.mark.parametrize("name", ["ordinary.cu", "libraries.cu"])
def test_what_nvrtcs_stand_in_headers_allow_is_built_too(installed, name):
    source = Path(__file__).with_name(name).read_text()
    assert rebuilt(source).kernels.keys() == artifact_of(source).kernels.keys()


def test_the_kernels_options_reach_nvcc(installed):
    source = KERNEL.replace("= 1;", "= y[0] / y[1];")
    assert "div.rn.f32" in rebuilt(source).ptx
    for options in (
        "--use_fast_math --maxrregcount=32 --std=c++20 --restrict --extra-device-vectorization -Xptxas -O1",
        "--ftz=true --prec-div=false --prec-sqrt=false --fmad=false -Xptxas -dlcm=cg",
    ):
        assert "div.rn" not in rebuilt(f"// @options {options}{source}").ptx


def test_the_tasks_headers_are_found_wherever_they_are(installed, tmp_path):
    folder = tmp_path / "a, $b 'c'"
    folder.mkdir()
    (folder / "two.cuh").write_text("#define TWO 2\n")
    source = '#include "two.cuh"' + KERNEL.replace("= 1;", "= TWO;")
    assert rebuilt(source, include_dirs=[folder]).kernels.keys() == {"k"}


def test_a_build_is_cached_on_disk(monkeypatch, tmp_path):
    use_nvcc(monkeypatch)
    first = Compiler(tmp_path).rebuild_with_nvcc(artifact_of(KERNEL))
    monkeypatch.delattr(nvcc.Nvcc, "rebuild")
    assert first.artifact
    assert Compiler(tmp_path).rebuild_with_nvcc(artifact_of(KERNEL)) == first


def test_an_error_is_given_with_its_line(installed):
    assert 'line 2: identifier "oops" is undefined' in reason_for(only_for_nvcc("int x = oops;"))


@pytest.mark.skipif(not landlock_version(), reason="there is no Landlock")
def test_nvcc_cannot_read_the_users_files(installed, tmp_path):
    (tmp_path / "private.h").write_text("#error the holdout\n")
    reason = reason_for(only_for_nvcc(f'#include "{tmp_path}/private.h"'))
    assert "Permission denied" in reason
    assert "the holdout" not in reason


def test_without_landlock_an_include_of_another_file_is_refused(monkeypatch, tmp_path):
    use_nvcc(monkeypatch)
    source = only_for_nvcc(f'#include "{tmp_path}/private.h"')
    original = artifact_of(KERNEL).model_copy(update={"source": source})
    with pytest.raises(nvcc.NoNvccBuild, match="Line 2"):
        nvcc.Nvcc.find().rebuild(original, [], False, 60, MEMORY_LIMIT_BYTES)


def test_an_nvcc_that_hangs_is_stopped(monkeypatch, tmp_path):
    use_broken_nvcc(monkeypatch, tmp_path, "sleep 200")
    started = time.monotonic()
    assert reason_for(KERNEL, timeout_s=0.5) == "nvcc took over 0.5 s."
    assert time.monotonic() - started < 100


def test_a_build_whose_worker_is_stopped_leaves_no_folder(monkeypatch, tmp_path):
    use_broken_nvcc(monkeypatch, tmp_path, "sleep 200")
    job, temporary = NvccJob(artifact_of(KERNEL), (), 200), tmp_path / "temporary"
    temporary.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr(tempfile, "tempdir", None)
    compilers = Compilers(tmp_path / "cache", None)
    with ThreadPoolExecutor(1) as threads, contextlib.closing(compilers):
        threads.submit(compilers.compile, job, "")
        wait_for(lambda: list(temporary.glob("*/*.cu")))
    assert not list(temporary.iterdir())


def test_a_missing_nvcc_is_named_with_the_fix(monkeypatch):
    monkeypatch.setattr(nvcc, "find_tool", lambda name: None)
    monkeypatch.setattr(nvcc, "wheel_folder", lambda component, major: None)
    assert "put it on PATH" in reason_for(KERNEL)


def test_an_nvcc_of_a_newer_cuda_than_the_servers_is_not_used(monkeypatch):
    newer = nvcc.Nvcc(Path("/no/nvcc"), "14.0.1", Path("/no/gcc"))
    monkeypatch.setattr(nvcc.Nvcc, "find", lambda: newer)
    assert "whose drivers cannot load what nvcc 14.0.1 builds" in reason_for(KERNEL)
