import importlib.util
import subprocess
import sys

import pytest

from harness.compile.compiler import Compiler
from harness.task import load_task
from kernel_mcp.catalog import EXAMPLES
from kernel_mcp.export.files import export_files

pytestmark = pytest.mark.gpu


@pytest.fixture
def export(tmp_path, gpu_device):
    def make(example, attempt):
        source = next((EXAMPLES / example / "attempts").glob(f"{attempt}*.cu")).read_text()
        artifact = Compiler().compile(source, arch=gpu_device.info.arch).artifact
        for name, content in export_files("k", load_task(EXAMPLES / example), [artifact], []).items():
            (tmp_path / name).write_bytes(content)
        return tmp_path

    return make


def in_a_process(folder, script):
    """Apart from this one's timer, which would count the libraries' kernels."""
    done = subprocess.run(
        [sys.executable, "-c", f"from k_kernel import launch\n{script}"],
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


ON_EACH_LIBRARY = """
import cupy, numpy, torch
from numba import cuda
values = numpy.random.default_rng(0).integers(-9, 9, 300_001, numpy.int32)
wanted = values.cumsum(dtype=numpy.int32)

# The input arrives late on a stream of the caller's own, so a launch on any other would read zeros.
source = torch.tensor(values).cuda()
x, y = torch.zeros_like(source), torch.zeros_like(source)
launch(x, y)
torch.cuda.synchronize()
with torch.cuda.stream(torch.cuda.Stream()):
    torch.cuda._sleep(100_000_000)
    launch(x.copy_(source), y)
    assert (y.cpu().numpy() == wanted).all()

with cupy.cuda.Stream(non_blocking=True):
    y = cupy.zeros(values.size, cupy.int32)
    launch(cupy.asarray(values), y)
    assert (y.get() == wanted).all()

stream = cuda.stream()
for given in (None, stream):
    x, y = cuda.to_device(values, stream), cuda.device_array_like(values, stream)
    launch(x, y, stream=given)
    stream.synchronize()
    assert (y.copy_to_host() == wanted).all()
"""
PRODUCT = """
import ctypes, torch
a, b = torch.randn(384, 256).cuda().bfloat16(), torch.randn(512, 256).cuda().bfloat16()
pointers = lambda *tensors: [ctypes.c_void_p(each.data_ptr()) for each in tensors]
launchers = [ctypes.CDLL(f"./{name}.so").call for name in ("binary", "source")]
for run in (launch, *(lambda *abc, f=f: f(*pointers(*abc), 384, 512, 256) for f in launchers)):
    c = torch.zeros(384, 512).cuda().bfloat16()
    assert not run(a, b, c)
    torch.testing.assert_close(c.double(), a.double() @ b.double().T, rtol=0.01, atol=0.01)
"""
CALL = """#include "k_launcher.h"
extern "C" int call(__nv_bfloat16* a, __nv_bfloat16* b, __nv_bfloat16* c, int m, int n, int k) {
    return launch_k(a, b, c, m, n, k);
}
"""


def test_a_scan_with_a_workspace_runs_on_each_librarys_arrays_and_stream(export):
    if not all(map(importlib.util.find_spec, ("torch", "cupy", "numba"))):
        pytest.skip("it needs torch, cupy and numba")
    in_a_process(export("prefix_scan_i32", "01"), ON_EACH_LIBRARY)


def test_tensor_maps_and_clusters_launch_from_python_and_from_both_builds_of_the_launcher(export, gpu_device):
    if gpu_device.info.arch != "sm_90a" or not importlib.util.find_spec("torch"):
        pytest.skip("it needs Hopper and torch")
    folder = export("gemm_bf16", "02")
    (folder / "call.cu").write_text(CALL)
    common = ["nvcc", "-shared", "-Xcompiler=-fPIC", "call.cu", "k_launcher.cu"]
    ways = {"binary": [], "source": ["-DKERNEL_FROM_SOURCE", "-gencode=arch=compute_90a,code=sm_90a"]}
    builds = [
        subprocess.Popen([*common, *flags, "-o", f"{name}.so"], cwd=folder) for name, flags in ways.items()
    ]
    assert [build.wait() for build in builds] == [0, 0]
    in_a_process(folder, PRODUCT)


OPERATOR = """
import torch
from k_operator import operator
b = torch.randn(512, 256).cuda().bfloat16()
check = lambda a, c: torch.testing.assert_close(c.double(), a.double() @ b.double().T, rtol=0.01, atol=0.01)
inputs = [torch.randn(384, 256).cuda().bfloat16() for _ in range(2)]
for a in 3 * inputs:
    check(a, operator(a, b, 384, 512, 256))
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    c = operator(a, b, 384, 512, 256)
operator(inputs[0], b, 384, 512, 256)
a.normal_()
graph.replay()
check(a, c)
"""


def test_the_operator_follows_its_inputs_addresses_and_a_graph_captures_it(export, gpu_device):
    if gpu_device.info.arch != "sm_90a" or not importlib.util.find_spec("torch"):
        pytest.skip("it needs Hopper and torch")
    in_a_process(export("gemm_bf16", "02"), OPERATOR)
