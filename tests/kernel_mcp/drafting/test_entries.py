"""`init --entry`: a host launcher or a Python function as the starting kernel, and a C++ function as the reference."""

import re
from pathlib import Path

import numpy as np
import pytest

from harness.compile.cpu_function import CpuFunction
from harness.model.errors import TaskError
from harness.task import load_task
from kernel_mcp.drafting.make import draft_kernel
from kernel_mcp.drafting.options import InitOptions, SourceFile
from kernel_mcp.drafting.python_cutting import cut_module
from tests.kernel_mcp.host_sources import require

PROGRAM = """// Counts the values that are over a limit, in steps.
#include <cublas_v2.h>
#include <cstdio>
#include <vector>
#include "../common/helpers.h"

__constant__ int step;
void set_step(int value) { cudaMemcpyToSymbol(step, &value, sizeof value); }

namespace app {
__global__ void count(const float* x, int* total, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n && x[i] > LIMIT) atomicAdd(total + i % 4, step);
}
__global__ void unused(float* x) { x[0] = 1; }

template <int Block>
void run(const float* x, int* total, int n, cudaStream_t stream, bool is_loud = false) {
    count<<<blocks_for(n, Block), Block, 0, stream>>>(x, total, n);
    if (is_loud || cudaPeekAtLastError()) report("count");
}
}

template <class T> void spare(T* x) { app::unused<<<1, 1>>>(x); }
#define INSTANCE(T) template void spare<T>(T*);
INSTANCE(float);

void count_cpu(int size, const float* values, int* out) {
    for (int i = 0; i < size; ++i) out[i % 4] += 3 * (values[i] > LIMIT);
}

int main() { std::vector<float> x(8); cublasHandle_t handle; cublasCreate(&handle); }
"""
HELPERS = "int blocks_for(int n, int block);\nvoid report(const char* what);\n"
DEFINITIONS = """#include "helpers.h"
int blocks_for(int n, int block) { return (n + block - 1) / block; }
int main() {}
"""
TWICE = """__global__ void twice(const float* x, float* y, int n) { y[threadIdx.x] = 2 * x[threadIdx.x]; }
// @launch twice<<<1, n>>>(x, y, n)
"""
TRITON = '''"""A tutorial."""
import torch
import triton
import triton.language as tl
import matplotlib.pyplot as plt

BLOCK = 1024
CONFIGS = []
CONFIGS.append(BLOCK)


@triton.jit
def add_kernel(x, y, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, mask=i < n) + tl.load(y + i, mask=i < n), mask=i < n)


def add(x, y, warps=4):
    """Adds two vectors."""
    out = torch.empty_like(x)
    add_kernel[(triton.cdiv(x.numel(), BLOCK),)](x, y, out, x.numel(), BLOCK=CONFIGS[0], num_warps=warps)
    return out


def naive(a, b):
    return a + b


demo = torch.rand(8, device="cuda")
plt.plot(add(demo, demo))
if __name__ == "__main__":
    print(naive(demo, demo))
'''


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def test_a_launcher_in_a_whole_program_becomes_a_task_with_its_cpu_function_as_the_reference(init, manager):
    require("cuda")
    write({"src/app.cu": PROGRAM, "common/helpers.h": HELPERS, "common/helpers.cpp": DEFINITIONS})
    said, made = init(
        *("src/app.cu", "--entry", "run<32>", "--reference", "::count_cpu", "-DLIMIT=0.5f"),
        *("--with", "common/helpers.cpp", "--setup", "set_step(3)", "--case", "n=100", "--shape", "total=4"),
        *("--output", "total", "--fixed", "n", "--fixed", "x"),
    )
    assert made["signature"] == "__global__ void run(const float* x, int* total, int n)"
    assert made["description"] == "Counts the values that are over a limit, in steps."
    assert "Wrote and checked" in said
    assert "so calling one aborts: report." in said
    assert "These keep their defaults: is_loud=false." in said
    assert "size is n" in said
    assert "initial.cu needs zeros in total, so it now clears them" in said
    task = load_task(Path("made"))
    assert {"main", "unused", "count_cpu"} & set(re.findall(r"\w+", task.initial_source)) == set()
    x = np.array([1, 0, 1, 1, 1, 0.5], np.float32)
    reference = CpuFunction(Path("made/cpu_reference.cu"), {"n": "int32", "x": "float32", "total": "int32"})
    assert reference(x=x, n=6)["total"].tolist() == [6, 0, 3, 3]


@pytest.mark.parametrize(
    ("launcher", "cause"),
    [
        ("void run(torch::Tensor x) { }", "A launcher that uses PyTorch's tensors or dispatch macros"),
        ("void run(float** rows, int n) { }", "rows points to float*"),
    ],
)
def test_a_launcher_that_a_task_cannot_call_is_refused_with_the_cause(init, launcher, cause):
    require("cuda")
    write({"a.cu": f"#include <torch/extension.h>\n{launcher}"})
    assert cause in " ".join(init("a.cu", "--entry", "run", "--case", "n=4", exit_code=2).split())


def drafted_with(tmp_path, function):
    require("cuda")
    write({tmp_path / "a.cu": TWICE, tmp_path / "gold.cpp": function})
    (tmp_path / "task").mkdir()
    kernel, reference = (SourceFile.read(tmp_path / name) for name in ("a.cu", "gold.cpp"))
    draft = draft_kernel(
        InitOptions(kernel, reference, reference_name="gold", cases=["n=4"]), None, tmp_path / "task"
    )
    draft.save()
    names = {"__file__": str(draft.folder / "cpu_reference.py")}
    exec(draft.get("cpu_reference.py"), names)
    return names["reference"]


@pytest.mark.usefixtures("manager")
def test_a_cpu_reference_may_be_finer_than_the_buffers_and_may_print(tmp_path):
    gold = """#include <cstdio>
void gold(double* y, const double* x, long n) { puts("hi"); while (n--) y[n] = x[n] / 3; }"""
    answer = drafted_with(tmp_path, gold)(x=np.arange(4, dtype=np.float32), n=4)["y"]
    assert answer.tolist() == [0, 1 / 3, 2 / 3, 1]


@pytest.mark.usefixtures("manager")
@pytest.mark.parametrize(
    ("gold", "cause"),
    [
        (
            "void gold(const float* x, float* y, int n) { y[n + 4] = 1; }",
            "crashed, probably outside a buffer",
        ),
        (
            "void gold(const float* x, float* y, int n) {\n y[0] = a;\n y[1] = b; }",
            "(?s)gold.cpp, line 2.*line 3",
        ),
        ("void gold(const float* x, float* y, int n, int m) { }", "takes m, .* --bind m=EXPRESSION"),
    ],
)
def test_a_faulty_cpu_reference_is_refused_with_the_cause(tmp_path, gold, cause):
    with pytest.raises(TaskError, match=cause):
        drafted_with(tmp_path, gold)(x=np.ones(4, np.float32), n=4)


def test_a_script_is_cut_to_what_a_function_reaches_and_its_lines_keep_their_numbers():
    cut = cut_module(SourceFile("a.py", TRITON), ["add"]).text
    assert {"plt", "naive", "demo", "__main__"} & set(re.findall(r"\w+", cut)) == set()
    for line in ("CONFIGS.append(BLOCK)", "@triton.jit", "    return out"):
        assert cut.split("\n").index(line) == TRITON.split("\n").index(line)


def test_a_triton_function_is_an_entry_and_a_function_beside_it_the_reference(init):
    pytest.importorskip("torch")
    write({"add.py": TRITON})
    shapes = ("--shape", "x=n", "--shape", "y=n", "--case", "n=64", "--fixed", "n")
    said, made = init("add.py", "--entry", "add", "--reference", "::naive", *shapes)
    assert made["signature"] == "__global__ void add(const float* x, const float* y, float* out, int n)"
    assert made["description"] == "Adds two vectors."
    assert Path("made/initial.py").read_text().endswith("def run(x, y):\n    return add(x=x, y=y)\n")
    assert "triton" not in Path("made/reference.py").read_text()
    assert "It is not fully checked" in said


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--entry", "add_kernel"], "is a Triton kernel. Give --entry the Python function that launches it"),
        (["--entry", "ad"], "Did you mean"),
        (["--entry", "add", "--shape", "x=8"], "Say what add takes as y"),
        (["--entry", "add", "--shape", "x=8", "--shape", "y=8"], "cannot be its own reference"),
    ],
)
def test_a_python_entry_that_cannot_be_called_is_refused_with_the_cause(init, words, cause):
    write({"add.py": TRITON})
    assert cause in " ".join(init("add.py", *words, exit_code=2).split())
