"""The values that `init` proposes, and its tolerances for narrow types."""

from pathlib import Path

import pytest

from harness.task import load_task
from tests.kernel_mcp.drafting.test_init import LAUNCH, ROWS, SCALE, write


def elementwise(parameters, statement):
    return f"""#include <cuda_fp16.h>
#include <cuda_fp8.h>
__global__ void each({parameters}, int n) {{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {statement};
}}
"""


def values_of(made, name):
    return [case["values"][name] for case in made["cases"] if name in case.get("values", {})]


@pytest.fixture
def stopped_by(manager):
    """Gives what stops the starting kernel once it is edited: a status, an audit's check, or None."""

    def judge(old, new):
        referee, task = manager.referee, load_task(Path("made"))
        assert old in task.initial_source
        artifact = referee.compile(task, task.initial_source.replace(old, new)).artifact
        lock = referee.lock(task.folder)
        if (status := referee.evaluate(lock, artifact, "validate").status) != "ok":
            return status
        with referee.auditing(lock, "made") as audit:
            failed = [check.name for check in audit(artifact).checks if check.result == "failed"]
        return next((name for name in failed if name != "measurement"), None)

    return judge


def test_integers_fill_their_type_in_some_holdout(init, stopped_by):
    write(k_cu=elementwise("const unsigned* x, unsigned* y", "y[i] = x[i] >> 1"))
    _, made = init("k.cu", *LAUNCH, "--case", "n=64")
    assert f"integers(0, {2**32})" in values_of(made, "x")
    assert stopped_by("x[i] >> 1", "(int)x[i] >> 1") == "holdout"
    assert stopped_by("x[i] >> 1", "x[i] / 2") is None


def test_an_epsilon_that_is_added_to_a_second_moment_cannot_be_moved_or_dropped(init, stopped_by):
    step = "p[i] -= 1e-3f * (m[i] + g[i]) / (sqrtf(v[i] + g[i] * g[i]) + 1e-8f)"
    write(k_cu=elementwise("float* p, const float* m, const float* v, const float* g", step))
    given = ("--values", "v=uniform(0, 1)", "--inout", "p", "--fixed", "n")
    _, made = init("k.cu", *LAUNCH, "--case", "n=4096", *given)
    assert "zeros" in values_of(made, "v")
    assert stopped_by(") + 1e-8f)", " + 1e-8f))") == "holdout"
    assert stopped_by(" + 1e-8f", "") == "holdout"
    assert stopped_by("v[i] + g[i] * g[i]", "g[i] * g[i] + v[i]") is None


def test_indices_are_told_from_numbers_and_stay_in_range(init):
    write(k_cu=elementwise("const float* x, const int* at, float* y, int m", "y[i] = x[at[i]]"))
    shapes = ("--shape", "x=m", "--shape", "at=n", "--shape", "y=n")
    said, made = init("k.cu", *LAUNCH, *shapes, "--case", "n=64,m=200")
    assert "at has no data and holds indices" in said
    assert (made["buffers"]["at"]["values"], values_of(made, "at")) == ("integers(0, m)", [])
    assert made["domain"]["m"] == [1, 2000]


def test_an_input_of_one_element_cannot_be_built_in_though_it_was_given_as_a_constant(init, stopped_by):
    write(k_cu=elementwise("const float* x, const float* by, float* y", "y[i] = x[i] * *by"))
    shapes = ("--shape", "x=n", "--shape", "by=1", "--shape", "y=n")
    init("k.cu", *LAUNCH, *shapes, "--case", "n=64", "--values", "by=constant(2)")
    assert stopped_by("* *by", "* 2") == "holdout"
    assert stopped_by("* *by", "* fabsf(*by)") == "holdout"


def test_values_overflow_a_naive_exponential_only_where_the_starting_kernel_copes(init, stopped_by):
    naive = "(expf(2 * x[i]) - 1) / (expf(2 * x[i]) + 1)"
    write(k_cu=elementwise("const float* x, float* y", "y[i] = tanhf(x[i])"))
    write(naive_cu=elementwise("const float* x, float* y", f"y[i] = {naive}"))
    assert "normal(0, 400)" in values_of(init("k.cu", *LAUNCH, "--case", "n=256")[1], "x")
    assert stopped_by("tanhf(x[i])", f"fabsf(x[i]) < 1 ? tanhf(x[i]) : {naive}") == "holdout"
    assert "normal(0, 400)" not in values_of(
        init("naive.cu", *LAUNCH, "--case", "n=256", out="naive")[1], "x"
    )


@pytest.mark.parametrize(("step", "is_masked"), [("sum += x[", False), ("sum += expf(x[", True)])
def test_a_visible_case_is_masked_only_where_the_answers_stay_finite(init, step, is_masked):
    write(rows_cu=ROWS.replace("sum += x[", step).replace("+ i];", "+ i]);" if is_masked else "+ i];"))
    said, made = init("rows.cu", "--shape", "x=rows,cols", "--shape", "y=rows", "--case", "rows=8,cols=32")
    masked = [case["purpose"] for case in made["cases"] if "minus_inf" in str(case.get("values"))]
    assert masked == ["correctness"] * is_masked
    assert ("minus infinity in x" in said) is is_masked


def test_a_narrow_output_may_be_a_step_out_but_not_all_one_way(init, stopped_by):
    write(k_cu=elementwise("const float* x, __nv_fp8_e4m3* y", "y[i] = __nv_fp8_e4m3(x[i] / 3)"))
    # 4% is about the least lean that counts, and it takes this many elements to tell it from chance.
    _, made = init("k.cu", *LAUNCH, "--case", "n=32768", "--range", "n=1..32768")
    assert (made["buffers"]["y"]["rtol"], made["buffers"]["y"]["max_bias"]) == (0.175, 0.1)
    assert stopped_by("x[i] / 3", "x[i] / 3 * 1.04f") == "wrong_result"
    assert stopped_by("x[i] / 3", "x[i] * (1 / 3.0f)") is None


def test_a_starting_kernel_that_rounds_often_keeps_room_for_four_roundings(init):
    rough = "y[i] = x[i] * half(1.1f) * half(1.3f) * half(1.7f) * half(0.9f) * half(0.7f) * half(1.9f)"
    factors = "np.prod(np.float16([1.1, 1.3, 1.7, 0.9, 0.7, 1.9]).astype(float))"
    write(k_cu=elementwise("const half* x, half* y", rough.replace("* half", "* x[i] / x[i] * half")))
    write(ref_py=f"import numpy as np\ndef reference(x):\n    return x.astype(float) * {factors}\n")
    words = ("--reference", "ref.py", "--case", "n=4096", "--values", "x=uniform(1, 2)", "--fixed", "n")
    assert init("k.cu", *LAUNCH, *words)[1]["buffers"]["y"]["rtol"] == 2e-3


def test_answers_that_are_mostly_nan_are_flagged_with_the_fix(init):
    write(scale_cu=SCALE.replace("x[i] * by", "logf(x[i]) * by"))
    words = ("scale.cu", *LAUNCH, "--case", "n=512,by=2")
    assert "are NaN or infinite" in init(*words)[0]
    said, made = init(*words, "--values", "x=uniform(0.1, 1)", out="mended")
    assert "are NaN or infinite" not in said
    assert not any(values.startswith(("normal(0,", "uniform(-")) for values in values_of(made, "x"))
