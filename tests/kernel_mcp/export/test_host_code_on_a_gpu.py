"""Winners with host code, exported for the affine task and called from PyTorch on a side stream."""

import importlib.util
import subprocess
import sys

import pytest

from harness.task import load_task
from tests.kernel_mcp.export.support import build, write_host_export
from tests.kernel_mcp.support import AFFINE

pytestmark = pytest.mark.gpu

CUDA = """__global__ void affine(const int* x, int* y, int n) {
    if (threadIdx.x < n) y[threadIdx.x] = 3 * x[threadIdx.x] + 1;
}
void launch(const int* x, int* y, int n, cudaStream_t ignored) { affine<<<1, 256>>>(x, y, n); }
"""
TRITON = """import torch
import triton
import triton.language as tl

@triton.jit
def affine(x, y, n, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(y + i, 3 * tl.load(x + i, mask=i < n) + 1, mask=i < n)

def run(x, n):
    assert not torch.is_grad_enabled() and torch.cuda.current_stream().cuda_stream == 0
    y = torch.empty_like(x)
    affine[(1,)](x, y, n, BLOCK=256)
    return y
"""
# One stream at a time is held up. Without the first event the input is stale, and without the second the output.
ON_A_SIDE_STREAM = """
import torch
side, source = torch.cuda.Stream(), torch.arange(128, dtype=torch.int32).cuda()
for late in (None, side, torch.cuda.default_stream()):
    x, y = torch.zeros_like(source), torch.zeros_like(source)
    torch.cuda.synchronize()
    if late is not None:
        with torch.cuda.stream(late):
            torch.cuda._sleep(200_000_000)
    with torch.cuda.stream(side):
        result = call(x.copy_(source), y)
        assert result.tolist() == [3 * i + 1 for i in range(128)], f"wrong when {late} is late"
"""
FROM_PYTHON = """
from k_kernel import launch
def call(x, y):
    launch(x, y)
    return y
"""
FROM_CPP = """
import ctypes, torch
def call(x, y):
    pointers = (x.data_ptr(), y.data_ptr(), torch.cuda.current_stream().cuda_stream)
    assert ctypes.CDLL("./call.so").call(*map(ctypes.c_void_p, pointers)) == 0
    return y
"""
CALL = """#include "k_launcher.h"
extern "C" int call(int* x, int* y, cudaStream_t stream) { return launch_k(x, y, 128, stream); }
"""
IN_A_CAPTURE = """
refusal = ""
with torch.cuda.graph(torch.cuda.CUDAGraph()):
    y.zero_()
    try:
        launch(x, y)
    except RuntimeError as error:
        refusal = str(error)
assert "cannot capture" in refusal, refusal
"""


@pytest.fixture
def export(tmp_path, gpu_device, monkeypatch):
    if not importlib.util.find_spec("torch"):
        pytest.skip("it needs torch")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return lambda source: write_host_export(tmp_path, load_task(AFFINE), source, gpu_device.info.arch)


def in_a_process(folder, *scripts):
    """Apart from this one's timer, which would count the libraries' kernels."""
    done = subprocess.run(
        [sys.executable, "-c", "".join(scripts)], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_a_launcher_that_ignores_its_stream_is_built_on_first_use_and_keeps_the_callers_order(
    export, tmp_path
):
    export(CUDA)
    in_a_process(tmp_path, FROM_PYTHON, ON_A_SIDE_STREAM, IN_A_CAPTURE)


def test_the_library_of_the_printed_command_keeps_the_callers_order_from_cpp(export, tmp_path):
    build(tmp_path, "sh", "-c", export(CUDA).build_command)
    (tmp_path / "call.cpp").write_text(CALL)
    build(tmp_path, "nvcc", "--shared", "-Xcompiler=-fPIC", "call.cpp", "-Xlinker=./libk.so", "-o", "call.so")
    in_a_process(tmp_path, FROM_CPP, ON_A_SIDE_STREAM)


def test_a_triton_winner_fills_the_callers_output_or_returns_its_own_in_the_callers_order(export, tmp_path):
    if not importlib.util.find_spec("triton"):
        pytest.skip("it needs triton")
    export(TRITON)
    left_out = "call = lambda x, y: launch(x)\n"
    in_a_process(tmp_path, FROM_PYTHON, ON_A_SIDE_STREAM, left_out, ON_A_SIDE_STREAM, IN_A_CAPTURE)
