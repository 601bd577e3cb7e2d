import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness.compile.compiler import Compiler
from harness.compile.headers import EMPTY_HEADERS
from harness.model.artifact import SOURCE_NAME
from harness.model.errors import MachineError, SourceError, TaskError
from harness.sandbox import landlock
from tests.harness.compile.support import (
    ARCH,
    KERNEL,
    artifact_of,
    compile_source,
    compiler,
    errors_of,
    plan_of,
)

HERE = Path(__file__).parent
ROOT = HERE.parents[2]


def test_importing_the_package_loads_neither_numpy_nor_cuda():
    code = "import sys, harness.sources; print([m for m in ('numpy', 'cuda.bindings') if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "[]\n"


def test_an_artifact_has_a_cubin_and_ptx_on_the_lines_that_were_sent():
    artifact = artifact_of("\ufeffMy kernel:\r\n```cuda" + KERNEL.replace("\n", "\r\n") + "```\r\n")
    assert artifact.cubin.startswith(b"\x7fELF")
    assert re.search(rf'\.file\s+1 "{SOURCE_NAME}"', artifact.ptx)
    assert set(re.findall(r"\.loc\s+1 (\d+)", artifact.ptx)) == {"4"}
    assert (artifact.arch, artifact.kernels["k"].symbol) == (ARCH, "_Z1kPf")
    assert re.fullmatch(r"NVRTC 1[23]\.\d+", artifact.toolchain)


@pytest.mark.parametrize("name", ["ordinary.cu", "libraries.cu"])
def test_code_written_for_nvcc_compiles_without_warnings(name):
    includes = "".join(f"#include <{header}>\n" for header in EMPTY_HEADERS)
    compiled = compile_source(includes + (HERE / name).read_text())
    assert (compiled.status, compiled.diagnostics) == ("ok", ())


def test_the_example_in_the_manual_compiles_and_plans():
    example = re.search(r"```cuda\n(.*?)```", (ROOT / "docs/candidates.md").read_text(), re.DOTALL)[1]
    plan = plan_of(artifact_of(example))
    assert [(launch.kernel, launch.grid[0]) for launch in plan.launches] == [
        ("sum<THREADS>", 4),
        ("scale", 4),
    ]
    assert plan.workspaces == {"total": 4}


def test_parameter_types_come_from_the_compiler():
    artifact = artifact_of("""#include <cuda_bf16.h>
#define REAL double
typedef unsigned short index_t;
struct Pair { int a; double b; };
namespace ns {
template <class T, int N>
static __global__ void k(const T* __restrict__, REAL, index_t, Pair, Pair*, void*) {}
}
extern "C" __global__ void plain(volatile size_t*, const bool, __half, signed char) {}
// @launch ns::k<__nv_bfloat16, (2 > 1)><<<1, 1>>>(0, 0, 0, 0, 0, 0)
// @launch plain<<<1, 1>>>(0, 0, 0, 0)""")
    found = [
        [f"{p.dtype}{'*' * p.is_pointer}" for p in kernel.parameters] for kernel in artifact.kernels.values()
    ]
    assert found == [
        ["bfloat16*", "float64", "uint16", "None", "None*", "void*"],
        ["uint64*", "bool", "float16", "int8"],
    ]
    assert artifact.kernels["plain"].symbol == "plain"


@pytest.mark.parametrize(
    "trick",
    [
        "__global__ void other(int) {}\n#define decltype(x) decltype(other)",
        "template <> struct __kernel_mcp::signature<void(float*)> { using type = codes<115, 5>; };",
        "template <> struct __kernel_mcp::signature<void(float*)> { using type = codes<99>; };",
    ],
)
def test_the_source_cannot_misreport_its_parameters(trick):
    (error,) = errors_of(KERNEL + trick)
    assert "cannot be read reliably" in error.message


def test_each_kernel_has_its_own_resources():
    kernels = artifact_of(
        KERNEL
        + """// @options --maxrregcount=24
// @launch heavy<<<1, 1>>>(y, n)
__global__ void heavy(float* y, int n) {
  __shared__ float s[100];
  float r[64];
  _Pragma("unroll") for (int i = 0; i < 64; ++i) r[i] = y[i * n];
  s[n] = r[0]; __syncthreads();
  _Pragma("unroll") for (int i = 0; i < 64; ++i) y[i] = r[i] * s[i];
}"""
    ).kernels
    light, heavy = kernels["k"], kernels["heavy"]
    assert (light.static_shared_bytes, light.stack_bytes, light.spill_store_bytes) == (0, 0, 0)
    assert (heavy.static_shared_bytes, heavy.registers) == (400, 24)
    assert 0 < light.registers < 24
    assert min(heavy.spill_store_bytes, heavy.spill_load_bytes, heavy.stack_bytes) >= 4 * (64 - 24)


@pytest.mark.parametrize(
    ("declaration", "body", "wanted"),
    [
        ("", "*y = 1;", False),
        (
            "#include <limits>\nconstexpr int N = 4;",
            "__shared__ int s; s = *y; __syncthreads(); *y = s + N;",
            False,
        ),
        ("__device__ int calls;", "*y = ++calls;", True),
        ("", "static int calls; *y = ++calls;", True),
        ("__constant__ float table[2] = {1, 2};", "*y = table[threadIdx.x];", True),
        ("", 'char* memo = (char*)"...."; *y = memo[threadIdx.x]++;', True),
        ("", 'asm volatile("{ .global .u32 memo; red.global.add.u32 [memo], 1; }");', True),
    ],
)
def test_any_memory_that_outlives_a_launch_counts_as_globals(declaration, body, wanted):
    source = f"{declaration}\n// @launch k<<<1, 1>>>(y)\n__global__ void k(float* y) {{ {body} }}"
    assert artifact_of(source).has_globals is wanted


@pytest.mark.parametrize(
    ("code", "line", "cause"),
    [
        ("__global__ void f(void** p) {\n*p = malloc(4); }", 2, "@workspace"),
        ("#define GET(a, b) a##b\n__global__ void f(int** p) { *p = GET(ne, w) int; }", 2, "@workspace"),
        ("__global__ void f(int* p) { delete p; }", 1, "@workspace"),
        ("__managed__ int shared_with_host;", None, "__managed__"),
        ("__global__ void f() { f<<<1, 1>>>(); }", 1, "dynamic parallelism"),
        (
            "#include <cuda_device_runtime_api.h>\n__global__ void f() { f<<<1, 1>>>(); }",
            2,
            "dynamic parallelism",
        ),
        ("#include <torch/extension.h>\ntorch::Tensor t;", 1, "PyTorch is not available"),
        ("#include <cublas_v2.h>\ncublasHandle_t handle;", 1, "no host libraries"),
        ("int counter;", 1, "host variable"),
        ("int counter;\nconstexpr int twice(int a) { return 2 * a; }", 1, "host variable"),
        ("__device__ void f() { half h; }", 1, "#include <cuda_fp16.h>"),
        ('__global__ void f() {\nasm("frobnicate;"); }', 2, "frobnicate"),
        ("\n// @launch missing<<<1, 1>>>()", 2, 'called `missing` (identifier "missing" is undefined)'),
        (
            "// @launch t<<<1, 1>>>(1)\ntemplate <class T> __global__ void t(T) {}",
            1,
            "all its template arguments",
        ),
        ("// @launch f<<<1, 1>>>()\n__device__ void f() {}", 1, "Name a __global__ function"),
        ("// @launch f<<<1, 1>>>()\n__global__ void f();", 1, "it has no code"),
        ("// @launch k<<<1, 1>>>(y, n)", 1, "1 parameters, but this @launch passes 2"),
        ("// @lanch k<<<1, 1>>>(y)", 1, "Write `@launch`"),
    ],
)
def test_a_fault_is_located_and_explained(code, line, cause):
    error = errors_of(code + KERNEL)[0]
    assert cause in error.message
    assert (error.line, error.text) == (line, code.split("\n")[line - 1] if line else "")


def test_words_in_comments_and_strings_are_not_refused_features():
    code = '// malloc\n__global__ void free_list() { printf("malloc"); asm("// free .managed"); }'
    assert compile_source(code + KERNEL).status == "ok"


def test_a_constexpr_function_needs_no_annotation():
    artifact = artifact_of(
        "constexpr int twice(int a) { return 2 * a; }\nstatic_assert(twice(2) == 4);" + KERNEL
    )
    assert [*artifact.kernels] == ["k"]


def test_host_code_is_named_by_its_lines_and_a_missing_launch_shows_an_example():
    errors = errors_of("""#include <iostream>
__global__ void k(float* y) {}
void launch(float* y) {
  k<<<1, 1>>>(y);
  cudaDeviceSynchronize();
}
int main() {
  std::cout << "}";
}""")
    assert [error.line for error in errors] == [None, 3, 7]
    assert "no @launch line" in errors[0].message
    assert errors[1].message.startswith("Lines 3-6 are a host function")
    assert errors[2].message.startswith("Lines 7-9 are a host function")
    assert all("// @launch my_kernel<<<" in error.message for error in errors)


def test_thousands_of_errors_give_a_bounded_result_with_the_first_ones():
    compiled = compile_source(
        "".join(f"__device__ int a{i} = {'b' * 150}{i};\n" for i in range(5000)) + KERNEL
    )
    assert [diagnostic.line for diagnostic in compiled.diagnostics] == list(range(1, 9))
    assert compiled.omitted_diagnostics > 50
    assert len(compiled.model_dump_json()) < 8192


@pytest.mark.parametrize("option", ["--use_fast_math", "--ftz=true", "-prec-div=false", "--prec-sqrt false"])
def test_a_task_can_forbid_fast_math(option):
    (error,) = errors_of(f"// @options {option}{KERNEL}", allow_fast_math=False)
    assert (error.line, "forbids fast math" in error.message) == (1, True)


def test_allowed_options_reach_the_compiler():
    source = "// @launch k<<<1, 1>>>(y)\n__global__ void k(float* y) { y[0] /= y[1]; }\n// @options "
    assert "div.approx" in artifact_of(source + "--use_fast_math").ptx
    exact = "--ftz=false --prec-div=true --prec-sqrt=true --fmad=false --std=c++20 --restrict "
    exact += "--extra-device-vectorization -Xptxas -O2 -Xptxas -dlcm=cg"
    assert "div.rn.f32" in artifact_of(source + exact, allow_fast_math=False).ptx


def test_the_callers_faults_are_exceptions(tmp_path):
    with pytest.raises(SourceError):
        compile_source("")
    with pytest.raises(TaskError, match="include_dirs"):
        compile_source(KERNEL, include_dirs=[tmp_path / "missing"])
    with pytest.raises(MachineError, match="cannot compile for sm_30"):
        compiler().compile(KERNEL, arch="sm_30")


def test_the_key_follows_the_source_the_architecture_and_the_tasks_headers(tmp_path):
    header = tmp_path / "task headers" / "value.h"
    header.parent.mkdir()
    source = '#include "value.h"' + KERNEL
    keys = []
    for text, arch, suffix in [
        ("", ARCH, ""),
        ("", ARCH, ""),
        (" ", ARCH, ""),
        ("", "sm_80", ""),
        ("", ARCH, " "),
    ]:
        header.write_text(text)
        keys.append(compiler().compile(source + suffix, arch=arch, include_dirs=[header.parent]).artifact.key)
    assert keys[0] == keys[1]
    assert len(set(keys)) == 4


def test_a_cached_artifact_is_not_compiled_again_and_does_not_excuse_fast_math(tmp_path, monkeypatch):
    source = "// @options --use_fast_math" + KERNEL
    first = Compiler(tmp_path).compile(source, arch=ARCH)
    again = Compiler(tmp_path)
    assert again.compile(source, arch=ARCH, allow_fast_math=False).status == "compile_error"
    monkeypatch.delattr(landlock, "run_confined")
    assert again.compile(source, arch=ARCH) == first


def test_a_damaged_or_unwritable_cache_only_costs_time(tmp_path):
    cached = Compiler(tmp_path)
    artifact = cached.compile(KERNEL, arch=ARCH).artifact
    (entry,) = tmp_path.iterdir()
    for damaged in (b"", entry.read_bytes()[:999], entry.read_bytes().replace(b"_Z1kPf", b"_Z1zPf")):
        entry.write_bytes(damaged)
        assert cached.compile(KERNEL, arch=ARCH).artifact == artifact
    assert Compiler(entry / "below a file").compile(KERNEL, arch=ARCH).artifact == artifact


def test_a_full_disk_leaves_no_partial_entry(tmp_path, monkeypatch):
    def fill_up(path, data):
        path.touch()
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    assert Compiler(tmp_path).compile(KERNEL, arch=ARCH).status == "ok"
    assert list(tmp_path.iterdir()) == []
