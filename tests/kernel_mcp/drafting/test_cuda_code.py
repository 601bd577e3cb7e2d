"""What `init` reads of a CUDA file as people write it. Each draft is compiled, and few are run."""

import re
from pathlib import Path

import pytest

from harness.model.errors import TaskError
from kernel_mcp.drafting.compiling import require_compiling
from kernel_mcp.drafting.make import draft_kernel
from kernel_mcp.drafting.options import InitOptions, SourceFile
from kernel_mcp.drafting.sources import start_draft
from tests.kernel_mcp.host_sources import require

LAUNCH = ["<<<ceil_div(n, 64), 64>>>"]
BODY = "{ int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) y[i] = 2 * x[i]; }"
TWICE = f"__global__ void twice(const float* x, float* y, int n) {BODY}\n"

# One file has many constructs, since each parse starts a process.
TANGLED = r"""/* Copyright 2024 Someone. */
/**
 * Triples a vector.
 */
#include <cublas_v2.h>
#include <torch/extension.h>
#include <map>
#include <string>
extern "C" {
#include "../common/factor.h"
}
#define KERNEL(name) __global__ void __launch_bounds__(64) name
#define INDEX unsigned
#if WIDE
typedef double real;
#else
typedef float real;
#endif
using Input = const real* __restrict__;
int SIZE = 1024;
static std::map<std::string, int> launches;
extern "C" bool is_power_of_two(unsigned x);
const char* decoy = "__global__ void decoy(float* y) { }";
// __global__ void commented_out(float* y) {}

namespace outer::inner {
KERNEL(scale)(Input x, real* y, INDEX n, real shift = 0);
struct Pair {
    real a, b;
    void print() const { std::puts(std::to_string(a).c_str()); }
};
__device__ Pair operator+(Pair p, Pair q) { return {p.a + q.a, p.b + q.b}; }
constexpr int plain_constexpr(int a) { return a; }
__device__ real unreached(real a) { return a; }
KERNEL(scale)(Input x, real* y, INDEX n, real shift) {
    INDEX i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = (Pair{times(x[i]), 0} + Pair{shift, 0}).a * plain_constexpr(1);
}
__global__ void other(float* y) { y[0] = unreached(1); }
}

void scale_cpu(const real* x, real* y, int n) { for (int i = 0; i < n; ++i) y[i] = 3 * x[i]; }
template <class T> void run(T* x, T* y, int n) { outer::inner::scale<<<1, n>>>(x, y, n); }
template void run<real>(real*, real*, int);
torch::Tensor bound(torch::Tensor x) { return x; }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("bound", &bound); }
int main() { cublasHandle_t handle; cublasCreate(&handle); }
"""
FACTOR = """#pragma once
#include <stdio.h>
extern int device_count;
#ifdef __CUDA_RUNTIME_H__
inline void check(cudaError_t error) { if (error) fprintf(stderr, "failed"); }
#endif
static __device__ double times(double a) { return 3 * a; }
static __device__ double header_unreached(double a) { return a; }
"""


@pytest.fixture
def drafted(manager, tmp_path):
    """Writes files, drafts a task from the first, and compiles it."""

    def draft(files, **options):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        (folder := tmp_path / f"task{len(list(tmp_path.glob('task*')))}").mkdir()
        options = {"launch": LAUNCH, "cases": ["n=64"]} | options
        made = draft_kernel(
            InitOptions(SourceFile.read(tmp_path / next(iter(files))), **options), None, folder
        )
        require_compiling(made, manager.referee)
        return made

    return draft


def types_of(draft):
    return {each.name: each.dtype + "*" * each.is_pointer for each in draft.signature.parameters}


def test_a_kernel_is_found_through_namespaces_macros_and_typedefs_and_only_what_it_reaches_stays(drafted):
    draft = drafted({"src/tangled.cu": TANGLED, "common/factor.h": FACTOR}, kernel_name="scale")
    assert types_of(draft) == {"x": "float32*", "y": "float32*", "n": "uint32"}
    assert draft.description == "Triples a vector."
    source, header = draft.get("initial.cu"), draft.get("include/parent/common/factor.h")
    assert "// @launch outer::inner::scale<<<ceil_div(n, 64), 64>>>(x, y, n, 0)" in source
    gone = (
        "SIZE launches is_power_of_two decoy print unreached other scale_cpu run bound main cublas_v2 torch"
    )
    assert set(gone.split()) & set(re.findall(r"\w+", source)) == set()
    assert set(re.findall(r"device_count|check|times|header_unreached", header)) == {"times"}
    line = next(number for number, text in enumerate(TANGLED.split("\n")) if "if (i < n)" in text)
    assert "if (i < n)" in source.split("\n")[line]


def test_a_define_chooses_the_branch_and_a_default_argument_varies_once_it_is_named(drafted):
    files = {"src/tangled.cu": TANGLED, "common/factor.h": FACTOR}
    draft = drafted(files, kernel_name="inner::scale", defines=["WIDE"], cases=["n=64,shift=1"])
    assert types_of(draft) == {"x": "float64*", "y": "float64*", "n": "uint32", "shift": "float64"}


def test_an_instance_of_a_template_has_its_own_types_and_a_bound_argument_is_no_parameter(drafted):
    source = f"""#include <cuda_fp16.h>
template <class T> struct Wide {{ using type = float; }};
template <class T, int N = 4>
__global__ void twice(const typename Wide<T>::type* x, T* y, long n, const float* bias) {BODY}"""
    draft = drafted({"a.cu": source}, kernel_name="twice<half>", binds=["bias=nullptr"])
    assert types_of(draft) == {"x": "float32*", "y": "float16*", "n": "int64"}
    assert "twice<half><<<ceil_div(n, 64), 64>>>(x, y, n, nullptr)" in draft.get("initial.cu")


def test_a_template_with_only_specialisations_is_chosen_by_one_of_them(drafted):
    head = "template <{}> __global__ void twice{}(const {t}* x, {t}* y, int n)"
    own = "".join(f"{head.format('', f'<{t}>', t=t)} {BODY}\n" for t in ("float", "unsigned  int"))
    files = {"a.cu": f"{head.format('class T', '', t='T')};\n{own}"}
    assert types_of(drafted(files, kernel_name="twice<unsigned int>"))["x"] == "uint32*"
    with pytest.raises(TaskError, match=r"twice is defined only as twice<float>, twice<unsigned int>\."):
        drafted(files, kernel_name="twice<double>")


def test_a_macro_that_instantiates_host_classes_keeps_none_of_them(drafted):
    host = """#include <string>
template <class T> struct Layer { std::string name; void run(); };
template <class T> void Layer<T>::run() {}
#define INSTANCE(name, T) template void name<T>::run();
#define INSTANCES(name) INSTANCE(name, float); INSTANCE(name, double)
INSTANCES(Layer);
"""
    assert "struct Layer" not in drafted({"a.cu": TWICE + host}).get("initial.cu")


def test_code_that_is_commented_out_is_no_description(drafted):
    old = "// __global__ void twice(\n//     float* y) {\n//   y[0] *= 2;\n// }\n"
    assert drafted({"a.cu": old + TWICE}).description == "What twice computes."


def test_of_files_with_no_suffix_only_headers_are_copied(drafted, tmp_path):
    files = {"a.cu": TWICE, "lib/Core": '#include "a.h"\n', "lib/deploy": "#!/bin/sh\n# include the key\n"}
    draft = drafted(files, include_dirs=[tmp_path / "lib"])
    assert [path.name for path in (draft.folder / "include-1").iterdir()] == ["Core"]


def test_an_overload_is_chosen_by_its_line(drafted):
    files = {"a.cu": TWICE + TWICE.replace("float", "double")}
    with pytest.raises(TaskError, match=r"(?s)as in --kernel twice:1\..*a.cu, line 2: twice\(const double\*"):
        drafted(files, kernel_name="twice")
    assert types_of(drafted(files, kernel_name="twice:2"))["y"] == "float64*"


def test_an_overloaded_template_launcher_on_pytorchs_stream_is_an_entry(drafted):
    require("cuda")
    files = {
        "a.cu": f"""#include <ATen/cuda/CUDAContext.h>
#include "short.h"
{TWICE}
namespace app {{
template <class T> void run(const T* x, T* y, int n) {{
    twice<<<1, n, 0, at::cuda::getCurrentCUDAStream()>>>(x, y, n);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
}}
}}""",
        "short.h": "namespace app { template <class T> void run(T* y) {} }",
    }
    draft = drafted(files, entry="run<float>", launch=[])
    assert types_of(draft) == {"x": "float32*", "y": "float32*", "n": "int32"}


def test_code_for_another_architecture_keeps_what_it_needs(drafted):
    source = f"""__device__ float slow(float a) {{ return a; }}
#if __CUDA_ARCH__ >= 800
#define HAS_AMPERE
#endif
#ifndef HAS_AMPERE
__device__ float fit(float a) {{ return slow(a); }}
#else
__device__ float fit(float a) {{ return a; }}
#endif
{TWICE.replace("x[i]", "fit(x[i])")}"""
    assert "float slow(" in drafted({"a.cu": source}).get("initial.cu")


def test_a_header_that_is_named_like_one_of_the_toolkits_is_still_the_authors(drafted):
    files = {"a.cu": '#include "cuda.h"\n' + TWICE.replace("2 *", "TWO *"), "cuda.h": "#define TWO 2\n"}
    assert drafted(files).get("include/own_cuda.h") == files["cuda.h"]


def test_headers_are_cut_however_they_were_saved(drafted):
    text = '// Größe\r\n#include "{}"\r\nvoid host{}() {{ puts("é"); }}\r\n{}\r\n'
    files = {
        "a.cu": '#include "wide.h"\n' + TWICE.replace("const float", "const real"),
        "wide.h": text.format("old.h", 1, "typedef base real;").encode("utf-16"),
        "old.h": text.format("cstdio", 2, "typedef double base;").encode("cp1252"),
    }
    draft = drafted(files)
    assert types_of(draft)["x"] == "float64*"
    assert "host" not in draft.get("include/wide.h") + draft.get("include/old.h")


def test_headers_that_nvcc_would_bring_along_are_included(drafted):
    uses = "cudaGridDependencySynchronize(); static_assert(std::is_same_v<int, int>); int i"
    source = "#include <vector>\n" + TWICE.replace("int i", uses).replace("2 *", "std::sqrt(2.f) *")
    included = re.findall("#include <(.*)>", drafted({"a.cu": source}).get("initial.cu"))
    assert included == ["cuda_device_runtime_api.h", "type_traits", "vector"]


def test_every_error_is_told_at_once_with_its_file_and_line(drafted):
    files = {
        "a.cu": '#include "deep/b.cuh"\n#include "absent.h"\n' + TWICE.replace("2 *", "part() * second *"),
        "deep/b.cuh": "\n\n__device__ float part() { return first; }\n",
    }
    with pytest.raises(TaskError) as raised:
        drafted(files, defines=["A", "B=2"])
    said = str(raised.value)
    assert re.search(r'"first" is undefined \(in b.cuh, line 3\)', said)
    assert 'a.cu, line 3: identifier "second" is undefined' in said
    assert "absent.h (a.cu, line 2). If the code needs one, give its folder with --include." in said


@pytest.mark.parametrize("named", [{"kernel_name": "twice"}, {}])
@pytest.mark.parametrize(
    "fault", ["struct Pair { int a, b; }", "__device__ int sign(int x) { if (x) { return 1; return 0; }"]
)
def test_a_syntax_error_that_hides_the_kernel_is_named(drafted, fault, named):
    with pytest.raises(TaskError, match=r"a\.cu, line \d: (expected|function definition is not allowed)"):
        drafted({"a.cu": f"{fault}\n{TWICE}"}, **named)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"kernel_name": "twise"}, "defines no twise. Did you mean"),
        ({"kernel_name": "run"}, "run is a host function. If it launches the kernel, give it with --entry"),
        ({"launch": []}, "Give the function that launches the kernel with --entry: run"),
        ({"entry": "run"}, "Give --entry, or else --kernel and --launch"),
        ({"setup": "load()", "launch": []}, "Give --entry, or else --kernel and --launch"),
        ({"defines": ["1x"]}, "Write -D NAME or -D NAME=VALUE"),
    ],
)
def test_a_wrong_choice_names_the_right_one(drafted, options, cause):
    launcher = "void run(const float* x, float* y, int n) { twice<<<1, n>>>(x, y, n); }"
    with pytest.raises(TaskError, match=re.escape(cause)):
        drafted({"a.cu": TWICE + launcher}, **options)


@pytest.mark.usefixtures("manager")
def test_an_agents_file_is_device_code_and_reads_no_other_file(tmp_path):
    launcher = "void launch(const float* x, float* y, int n) { twice<<<1, n>>>(x, y, n); }"
    with pytest.raises(TaskError, match="has no `// @launch` line"):
        start_draft(InitOptions(SourceFile("a.cu", TWICE + launcher)), tmp_path)
    (tmp_path / "there.h").write_text("typedef double secret;\n")
    said = []
    for name in ("there.h", "gone.h"):
        source = f'#include "{tmp_path / name}"\n' + TWICE.replace("const float", "const secret")
        with pytest.raises(TaskError) as raised:
            start_draft(InitOptions(SourceFile("a.cu", source), launch=LAUNCH), tmp_path)
        said.append(str(raised.value).replace(name, ""))
    assert said[0] == said[1]
    assert list(Path(tmp_path).rglob("include")) == []
