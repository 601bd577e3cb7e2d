"""What projects' files have around a kernel: constants, PyTorch's helpers, and headers for the host."""

import re

import numpy as np
import pytest

from harness.model.errors import TaskError
from kernel_mcp.drafting.cuda_files import cut_out
from kernel_mcp.drafting.options import SourceFile
from kernel_mcp.drafting.origin import Origin
from tests.kernel_mcp.drafting.test_cuda_code import TWICE, drafted, types_of  # noqa: F401
from tests.kernel_mcp.drafting.test_entries import write
from tests.kernel_mcp.host_sources import require


def rule_of(draft):
    return re.search("@launch (.*)", draft.get("initial.cu"))[1]


def test_bound_parameters_and_constants_stand_in_any_option(drafted):  # noqa: F811
    files = {
        "a.cu": f'#include "sizes.h"\n#define PAD 2\nnamespace app {{\nconst int threads = 2 * WARP;\n{TWICE}\n}}',
        "sizes.h": "#ifndef WARP\n#define WARP 32\n#endif\n",
    }
    draft = drafted(
        files,
        launch=["<<<(std::max(n / threads, 1), 1), threads, 0 * PAD, stream>>>"],
        binds=["n=rows * WARP"],
        cases=["rows=1 << 2, WARP=32"],
        shapes=["x=n + PAD", "y=n"],
        assume=["n % threads == 0"],
    )
    assert rule_of(draft) == "app::twice<<<dim3(max((rows * 32) / 64, 1), 1), 64, 0 * PAD>>>(x, y, rows * 32)"
    task = draft.save()
    assert [each.shape for each in task.cases[0].buffers] == [(130,), (128,)]
    assert dict(task.cases[0].scalars) == {"rows": 4}
    assert draft.assume == ["(rows * 32) % 64 == 0"]
    with pytest.raises(TaskError, match="WARP is no parameter, but a constant of the file, where it is 32"):
        drafted(files, cases=["n=64,WARP=16"])


def test_a_parameter_hides_a_constant_of_its_name_and_one_float_may_be_made_from_another(drafted):  # noqa: F811
    head = "const int n = 7;\nconst float pi = 3.14f;\nconst float tau = 2 * pi;\n"
    code = drafted({"a.cu": head + TWICE.replace("2 *", "tau *")}).get("initial.cu")
    assert "n = 7" not in code


def test_host_headers_and_tangled_structs_around_a_kernel_do_no_harm(drafted):  # noqa: F811
    kernel = TWICE.replace("2 *", "size_t(FACTOR) * sizeof(math::Two) * one() *")
    pointers = " ".join(f"Node* next{number};" for number in range(40))
    files = {
        "src/a.cu": f'#include <thrust/sort.h>\n#include "../base/all.h"\n{kernel}',
        "base/all.h": f"""#include <cub/device/device_scan.cuh>
#include "assert.h"
#include "platform.h"
#ifdef __GNUC__
__device__ inline float one() {{ return 1; }}
#else
__device__ inline float unit() {{ return 1; }}
__device__ inline float one() {{ return unit(); }}
#endif
struct Node {{ {pointers} }};
inline void walk(Node from) {{}}
inline namespace v2 {{ namespace math {{ struct Two {{ friend void show(std::string) {{}} }}; }} }}
""",
        "base/assert.h": "#define FACTOR 2\n",
        "base/platform.h": """#ifndef __linux__
#error unknown platform
#endif
#ifdef __EDG__
std::string compiler();
#endif
#define FLAG(name) namespace flags { std::string name; } using flags::name
FLAG(verbose);
struct Label { std::string text; };
__device__ Label operator+(Label, size_t);
namespace words { __device__ Label one(Label); }
""",
    }
    assert types_of(drafted(files)) == {"x": "float32*", "y": "float32*", "n": "int32"}


def test_pytorchs_types_and_helpers_compute_what_they_do_there(init):
    source = """#include <ATen/ATen.h>
#define C10_WARP_SIZE 32
template <class T> __device__ T THCCeilDiv(T a, T b) { return 1; }
template <class T> __global__ void k(const T* x, T* y, T by) {
    CUDA_KERNEL_LOOP(i, C10_WARP_SIZE * THCCeilDiv(5, 2)) {
        T square = __ldg(x + i) * x[i];
        at::acc_type<T, true> other = WARP_SHFL_XOR(square, 1);
        y[i] = square < 0.5 ? -by : T(other * by + 1);
    }
}
"""
    reference = """import numpy as np
def reference(x, by):
    square = x * x
    other = square[np.arange(32) ^ 1].astype(np.float32)
    return np.where(square < 0.5, -by, other * by + 1)
"""
    write({"k.cu": source, "ref.py": reference})
    said, made = init(
        *("k.cu", "--kernel", "k<at::Half>", "--launch", "<<<1, 32>>>", "--reference", "ref.py"),
        *("--case", "by=2", "--shape", "x=32", "--shape", "y=32", "--fixed", "by,x"),
    )
    assert made["signature"] == "__global__ void k(const __half* x, __half* y, __half by)"
    assert "Wrote and checked" in said


def assert_computes(draft, referee, output, reference):
    draft.put("reference.py", reference)
    draft.settings["reference"] = "reference.py"
    task = draft.save()
    found = referee.baseline_error(task, task.cases[0], referee.baseline(task))
    assert np.isclose(found.outputs[output].largest, 0)
    # The gate makes the same of the file.
    file = SourceFile.read(draft.source_file)
    assert cut_out(file, Origin.of(task).choice_for(file, "")).source == draft.get("initial.cu")


HOSTED = """#include <torch/extension.h>
#define BLOCKS(n) (((n) + 7) / 8)
namespace app {
__constant__ float offset;
void load(float value) { TORCH_CHECK(value > 0, "no"); cudaMemcpyToSymbol(offset, &value, 4); std::cout << ""; }
__global__ void k(const torch::PackedTensorAccessor32<float, 2, torch::RestrictPtrTraits> x, float y[][3]) {
    int row = blockIdx.x * 8 + threadIdx.x;
    for (int i = 0; row < x.size(0) && i < x.size(1); ++i) y[row][i] = x[row][2 - i] + offset;
}
}
"""


def test_init_writes_the_launcher_that_a_setup_an_accessor_or_a_macro_needs(drafted, manager):  # noqa: F811
    require("cuda")
    asked = {"launch": ["<<<BLOCKS(rows), min(8, rows)>>>"], "setup": "load(5)", "cases": ["rows=11"]}
    draft = drafted({"a.cu": HOSTED}, shapes=["x=rows,3", "y=rows,3"], **asked)
    assert draft.signature_text == "__global__ void k(const float* x, float* y, int rows)"
    assert_computes(draft, manager.referee, "y", "def reference(x):\n    return x[:, ::-1] + 5\n")


PARAMETERS = """enum Mode { PLAIN, NEGATED };
struct Rows { int count, pitch; };
struct Params { void* x; float* y; const float* bias; Rows rows; int dims[2]; Mode mode; };
__global__ void k(Params p) {
    for (int i = threadIdx.x; i < p.dims[1]; i += 8) {
        float value = ((float*)p.x)[blockIdx.x * p.rows.pitch + i] + (p.bias ? p.bias[i] : p.dims[0]);
        p.y[blockIdx.x * p.dims[1] + i] = p.mode == NEGATED ? -value : value;
    }
}
void run(Params& p) { k<<<p.rows.count, 8>>>(p); }
"""


@pytest.mark.parametrize(
    "start", [{"launch": ["<<<p.rows.count, p.dims[0] + 3>>>"]}, {"launch": [], "entry": "run"}]
)
def test_a_structs_members_can_be_bound(drafted, manager, start):  # noqa: F811
    require("cuda")
    draft = drafted(
        {"a.cu": PARAMETERS},
        binds=["p.bias=nullptr", "p.rows.pitch=p.dims[1] + 2", "p_dims_0=5", "p.mode=NEGATED"],
        types=["p.x=float"],
        shapes=["p.x=p.rows.count,p.rows.pitch", "p.y=p.rows.count,p.dims[1]"],
        outputs=["p.y"],
        statics=["p.x"],
        fixed=["p.x, p.dims[1]"],
        cases=["p.rows.count=3,p.dims[1]=11"],
        **start,
    )
    assert draft.signature.argument_names == ["p_x", "p_y", "p_rows_count", "p_dims_1"]
    assert_computes(draft, manager.referee, "p_y", "def reference(p_x):\n    return -(p_x[:, :-2] + 5)\n")


def test_a_fault_is_placed_at_the_authors_own_lines(init):
    lines = [
        "__global__ void k(const float* x, float* y) {",
        "__shared__ float s[64];",
        "s[threadIdx.x] = x[threadIdx.x];",
        "y[threadIdx.x] = s[threadIdx.x ^ 1]; }",
    ]
    write({"k.cu": "\n".join(lines)})
    said = init(
        "k.cu", "-DA", "-DB", "--launch", "<<<1, 64>>>", "--shape", "y=64", "--shape", "x=64", exit_code=1
    )
    assert re.search(r"k\.cu: Line 4, in k.*wrote at line 3", said)


def test_sizes_that_data_fixes_are_explained(init):
    body = "{ y[threadIdx.x] = x[at[threadIdx.x]]; }"
    write({"k.cu": f"__global__ void k(const int* at, const float* x, float* y) {body}"})
    np.save("at.npy", np.arange(8, dtype="int32")[::-1])
    said, _ = init("k.cu", "--launch", "<<<1, 8>>>", "--data", "at.npy", "--shape", "x=8", "--shape", "y=8")
    assert "The sizes are fixed, as other values may not suit at," in said


def test_a_length_is_told_from_a_step_only_where_it_dwarfs_it(drafted):  # noqa: F811
    files = {"a.cu": TWICE.replace("int n", "int n, int step")}
    assert drafted(files, cases=["n=4096,step=3"]).buffers["x"].shape == ["n"]
    with pytest.raises(TaskError, match="The size of x, y is not known"):
        drafted(files, cases=["n=4096,step=64"])
