import re
import struct
from functools import cache

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.launch.arguments import scalar_bytes
from harness.launch.rule import read_rule
from harness.model.errors import LaunchRuleError
from harness.model.plan import Launch, Plan, Pointer, Zero
from tests.harness.compile.support import artifact_of, plan_of

TYPES = ["float*", "const void*", "const float4*", "int*", "int", "unsigned", "long long", "bool", "float"]
TYPES += ["double", "half", "__nv_bfloat16", "Mode", "float2"]
KERNELS = """#include <cuda_bf16.h>
enum class Mode : short { a, b };
template <class T> __global__ void take(T) {}
__global__ void k() {}
__global__ void __launch_bounds__(128) bounded() {}
__global__ void tiled(float* y) {
  __shared__ float s[256]; s[threadIdx.x] = *y; __syncthreads(); *y = s[1];
}
// @launch k<<<1, 1>>>()
// @launch bounded<<<1, 1>>>()
// @launch tiled<<<1, 1>>>(y)
"""


@cache
def kernels():
    return artifact_of(KERNELS + "".join(f"// @launch take<{name}><<<1, 1>>>(0)\n" for name in TYPES))


def plan(directives, **scalars):
    """Plans other directives over the one compiled set of kernels."""
    return plan_of(kernels().model_copy(update={"source": directives}), **scalars)


def test_steps_run_in_order_and_conditions_choose_among_them():
    source = """#define T 256
// @workspace w ceil_div(n, T) * sizeof(float)
// @zero w
// @launch take<float*><<<dim3(ceil_div(n, T), 2), T, T * 4>>>(w) if n % 4 == 0
// @launch k<<<n, 1>>>() if n % 4
// @zero y if n > 0
// @launch cooperative k<<<sm_count, dim3(2, 3, 4)>>>()"""
    first = Launch(
        kernel="take<float*>",
        grid=(4, 2, 1),
        block=(256, 1, 1),
        shared_bytes=1024,
        args=(Pointer(name="w"),),
        line=4,
    )
    last = Launch(kernel="k", grid=(132, 1, 1), block=(2, 3, 4), cooperative=True, line=7)
    assert plan(source) == Plan(steps=(Zero(name="w"), first, Zero(name="y"), last), workspaces={"w": 16})
    assert [launch.line for launch in plan(source, n=7).launches] == [5, 7]


@pytest.mark.parametrize(
    ("parameter", "argument", "wanted"),
    [
        ("float*", "x", Pointer(name="x")),
        ("const void*", "counts", Pointer(name="counts")),
        ("const float4*", "(const float4*)x", Pointer(name="x")),
        ("const float4*", "reinterpret_cast<const float4 *>(x)", Pointer(name="x")),
        ("int*", "(int*)(void*)(y)", Pointer(name="y")),
        ("const float4*", "w", Pointer(name="w")),
        ("float*", "x + n / 2 - 1", Pointer(name="x", offset=1996)),
        ("float*", "&x[n > 5 ? 3 : 0]", Pointer(name="x", offset=12)),
        ("const float4*", "(const float4*)(x + 4) + 2", Pointer(name="x", offset=48)),
        ("float*", "(float*)(reinterpret_cast<char*>(w) + 8) + 1", Pointer(name="w", offset=12)),
        ("float2", "make_float2(n, eps)", struct.pack("<2f", 1000, 0.25)),
        ("int*", "(int*)0", bytes(8)),
        ("int*", "nullptr", bytes(8)),
        ("int", "-n", struct.pack("<i", -1000)),
        ("int", "2.9", struct.pack("<i", 2)),
        ("unsigned", "0xffffffff", b"\xff" * 4),
        ("long long", "n * n * n * n", struct.pack("<q", 10**12)),
        ("bool", "n", b"\x01"),
        ("float", "n", struct.pack("<f", 1000)),
        ("float", "1.0f / n", struct.pack("<f", 0.001)),
        ("double", "eps", struct.pack("<d", 0.25)),
        ("half", "eps", b"\x00\x34"),
        ("__nv_bfloat16", "eps", b"\x80\x3e"),
        ("Mode", "1", b"\x01\x00"),
    ],
)
def test_an_argument_is_converted_to_its_parameter(parameter, argument, wanted):
    source = f"// @workspace w 64\n// @launch take<{parameter}><<<1, 1>>>({argument})"
    assert plan(source, eps=0.25).launches[0].args == (wanted,)


@pytest.mark.parametrize(
    ("directive", "cause"),
    [
        ("@launch take<int*><<<1, 1>>>(x)", "points to float but the parameter points to int"),
        ("@launch take<const float4*><<<1, 1>>>(x)", "cast such as `(float4*)x`"),
        ("@launch take<int*><<<1, 1>>>((float4*)x)", "the parameter points to int"),
        ("@launch take<long long><<<1, 1>>>(x)", "the parameter is not"),
        ("@launch take<float*><<<1, 1>>>(n)", "a pointer is needed"),
        ("@launch take<float*><<<1, 1>>>(4 + x)", "Put it first"),
        ("@launch take<float*><<<1, 1>>>(x + 4 > 0)", "can only be cast and moved"),
        ("@launch take<float*><<<1, 1>>>(x - 1)", "-4 bytes from the start of `x`"),
        ("@launch take<float*><<<1, 1>>>(x + 0.5)", "offset must be an integer"),
        ("@launch take<float*><<<1, 1>>>((Own*)x + 1)", "the size of `Own` is not known"),
        ("@launch take<float2><<<1, 1>>>(make_float4(1, 2, 3, 4))", "but the parameter has 8"),
        ("@launch take<int><<<1, 1>>>(1 << 31)", "2147483648 is out of range"),
        ("@launch take<unsigned><<<1, 1>>>(-1)", "out of range"),
        ("@launch take<float><<<1, 1>>>(1e39)", "out of range"),
        ("@launch take<half><<<1, 1>>>(70000)", "out of range"),
        ("@launch take<float2><<<1, 1>>>(1)", "does not convert"),
        ("@launch take<int><<<1, 1>>>(size)", "unknown name `size`; the known names are n, sm_count"),
        ("@launch k<<<1, 1>>>(x)", "0 parameters, but this @launch passes 1"),
        ("@launch k<<<n / 2000, 1>>>()", "grid.x is 0"),
        ("@launch k<<<n / 2.0, 1>>>()", "not an integer"),
        ("@launch k<<<dim3(1, 65536), 1>>>()", "grid.y is 65536, over the device's limit of 65535"),
        ("@launch k<<<1, dim3(1, 1, 65)>>>()", "limit of 64"),
        ("@launch k<<<1, dim3(64, 32)>>>()", "2048 threads, over the device's limit of 1024"),
        ("@launch bounded<<<1, 256>>>()", "__launch_bounds__ of 128"),
        ("@launch tiled<<<1, 1, 300 * 1024>>>(y)", "over the device's limit of 232448"),
        ("@launch tiled<<<1, 1, 232448 - 1023>>>(y)", "1024 static and 231425 dynamic"),
        ("@launch k<<<1, 1, -1>>>()", "cannot be negative"),
        ("@launch cooperative k<<<265, 1024>>>()", "at most 264 fit"),
        ("@launch k<<<1, 1>>>() if n < 0", "No @launch applies"),
        (
            "@launch k<<<T, 1>>>()\nvoid f() { const int T = 4; }",
            "`T` (line 3): it is declared inside braces",
        ),
        ("@zero x\n// @launch k<<<1, 1>>>()", "it is an input"),
        ("@zero counts\n// @launch k<<<1, 1>>>()", "it is an inout"),
        ("@zero z\n// @launch k<<<1, 1>>>()", "it is unknown"),
        ("@workspace w 1 << 30\n// @launch k<<<1, 1>>>()", "of the device's 1073741824"),
        ("@workspace w -n\n// @launch k<<<1, 1>>>()", "cannot be negative"),
        ("@workspace x 4\n// @launch k<<<1, 1>>>()", "both a workspace and a buffer"),
    ],
)
def test_an_illegal_launch_is_refused_on_its_line(directive, cause):
    with pytest.raises(LaunchRuleError, match=re.escape(cause)) as refusal:
        plan(f"\n// {directive}")
    assert refusal.value.line == 2


@pytest.mark.parametrize("dynamic", [48 * 1024, 232448 - 1024])
def test_static_and_dynamic_shared_memory_may_fill_the_device(dynamic):
    assert plan(f"// @launch tiled<<<1, 1, {dynamic}>>>(y)").launches[0].shared_bytes == dynamic


def test_a_constant_may_not_stand_in_for_a_scalar_but_a_local_may_share_its_name():
    with pytest.raises(LaunchRuleError, match="`n` is both a constant and a scalar"):
        plan("#define n 4\n// @launch k<<<n, 1>>>()")
    assert plan("void f() { const int n = 4; }\n// @launch k<<<n, 1>>>()").launches[0].grid == (1000, 1, 1)


def test_a_block_must_fit_the_register_file():
    hungry = {"k": kernels().kernels["k"].model_copy(update={"registers": 65})}
    artifact = kernels().model_copy(update={"kernels": hungry, "source": "// @launch k<<<1, n>>>()"})
    assert plan_of(artifact, n=896).launches[0].block == (896, 1, 1)
    with pytest.raises(LaunchRuleError, match="65536 registers allow at 65 a thread"):
        plan_of(artifact, n=897)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.floats(width=32, allow_nan=False, min_value=-(2.0**127), max_value=2.0**127))
def test_floats_round_as_numpy_rounds_them(value):
    assert scalar_bytes(value, "bfloat16") == np.float32(value).astype(ml_dtypes.bfloat16).tobytes()
    assert scalar_bytes(value / 3, "float32") == np.float32(value / 3).tobytes()


def test_a_double_is_rounded_to_bfloat16_once():
    assert scalar_bytes(1 + 2**-8 + 2**-40, "bfloat16") == b"\x81\x3f"


VALID = re.findall(
    r"\w+|<<<|>>>|\s|.",
    "#define A 4\nconstexpr int B{A};\n// @workspace w B * n\n// @zero w\n/* @options --ftz=true */\n"
    "// @launch take<int*><<<dim3(A, 2), B, 8>>>((int*)w) if n\n// @launch take<half><<<1, 1>>>(n)",
)
EDITS = st.tuples(
    st.integers(0, len(VALID) - 1), st.sampled_from([*VALID, "", "\\", '"', "1e308", "#if 1\n", "é"])
)


@settings(derandomize=True, max_examples=800, deadline=None, database=None)
@given(st.lists(EDITS, max_size=4))
def test_damaged_directives_give_a_plan_or_our_error(edits):
    source = "".join(dict(edits).get(index, piece) for index, piece in enumerate(VALID))
    # The compiler refuses an unknown kernel, so one whose name was damaged stands for a known one here.
    known = kernels().kernels
    named = {name: known.get(name, known["take<int>"]) for name in read_rule(source).kernels}
    try:
        found = plan_of(kernels().model_copy(update={"source": source, "kernels": named}))
    except LaunchRuleError as error:
        found = str(error)
    if isinstance(found, str):
        assert source != "".join(VALID)
        assert 0 < len(found) < 1000
    else:
        assert found.launches
        assert all(min(*launch.grid, *launch.block) >= 1 for launch in found.launches)
