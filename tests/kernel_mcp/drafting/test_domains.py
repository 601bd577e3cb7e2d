"""The domain that `init` finds, and the sizes and scalars of the cases that it proposes."""

from pathlib import Path

import numpy as np
import pytest

from harness.task.numbers import evaluate
from tests.kernel_mcp.drafting.test_init import LAUNCH, ROWS, SCALE, SCALING, write

ROW_SHAPES = ("--shape", "x=rows,cols", "--shape", "y=rows")


def hidden(made, name):
    return {case["scalars"][name] for case in made["cases"] if case["purpose"] == "holdout"}


def sizes_that_meet(conditions):
    sizes = ({"rows": rows, "cols": cols} for rows in range(1, 130) for cols in range(1, 130))
    return [size for size in sizes if all(evaluate(condition, size) for condition in conditions)]


def test_holdouts_reach_both_ends_every_band_between_them_and_just_past_a_tile(init):
    write(scale_cu=SCALE.replace("* by", "* 3 + by"))
    _, made = init("scale.cu", *LAUNCH, "--case", "n=256,by=0")
    sizes = {case["scalars"]["n"] for case in made["cases"]}
    assert {1, 2049, 2560} <= hidden(made, "n")
    for low, high in ((8, 10), (32, 44), (91, 127), (129, 180), (257, 361), (724, 1023)):
        assert any(low <= size <= high for size in sizes)
    assert {-2, 0, 2} < hidden(made, "by")


def test_a_fixed_scalar_or_input_never_varies_and_a_range_is_kept_to(init):
    write(scale_cu=SCALE)
    said, made = init(*SCALING, "--fixed", "by,x", "--range", "n=16..100")
    assert made["domain"] == {"n": [16, 100], "by": 2}
    assert (min(hidden(made, "n")), max(hidden(made, "n")), hidden(made, "by")) == (16, 100, {2})
    assert not any("values" in case for case in made["cases"])
    assert "n from 16 to 100" in said


def test_a_size_of_0_gets_a_case_only_where_it_is_asked_for(init):
    write(scale_cu=SCALE)
    _, made = init(*SCALING, "--range", "n=0..200", "--range", "by=0.5..2.5")
    assert made["domain"] == {"n": [0, 200], "by": [0.5, 2.5]}
    assert {0, 1} <= hidden(made, "n")


def test_a_range_is_narrowed_where_the_starting_kernel_fails_unless_it_was_asked_for(init):
    write(scale_cu=SCALE)
    words = ("scale.cu", "--launch", "<<<1, n>>>", "--case", "n=200,by=2")
    said, made = init(*words)
    assert made["domain"]["n"] == [1, 1024]
    assert "The range of n is narrowed, as n=2000 fails" in said
    assert "n=5000 fails" in init(*words, "--range", "n=1..5000", exit_code=1, out="asked")


@pytest.mark.parametrize(
    ("old", "new", "assumed"),
    [
        ("i < cols; ++i)", "i < cols / 16 * 16; ++i)", "cols % 16 == 0"),
        ("blockIdx.x * cols + i]", "(blockIdx.x << (31 - __clz(cols))) + i]", "(cols & (cols - 1)) == 0"),
        ("blockIdx.x * cols + i]", "blockIdx.x * rows + i]", "cols == rows"),
    ],
)
def test_what_the_starting_kernel_needs_of_its_sizes_becomes_an_assumption(init, old, new, assumed):
    write(rows_cu=ROWS.replace(old, new), ref_py="def total(x):\n    return x.astype(float).sum(axis=1)\n")
    said, made = init("rows.cu", "--reference", "ref.py", *ROW_SHAPES, "--case", "rows=32,cols=32")
    # By its meaning, since `cols == rows` may be found as two inequalities.
    assert sizes_that_meet(made["assume"]) == sizes_that_meet([assumed])
    assert all(f"It assumes {condition}" in said for condition in made["assume"])
    assert max(hidden(made, "cols")) > 32


@pytest.mark.parametrize(("step", "low"), [(32, 32), (4, 64)])
def test_a_narrow_range_does_not_make_an_assumption_stricter_than_the_kernel_needs(init, step, low):
    write(scale_cu=SCALE.replace("i < n", f"i < n / {step} * {step}"))
    _, made = init(*SCALING, "--range", f"n={low}..128", "--fixed", "by", "--fixed", "x")
    assert made["assume"] == [f"n % {step} == 0"]


def test_a_band_whose_ragged_sizes_fail_gets_a_round_one(init):
    write(rows_cu=ROWS.replace("    y[", "    if (cols < 64 || rows * cols % 32 == 0) y["))
    said, made = init("rows.cu", *ROW_SHAPES, "--case", "rows=2,cols=32", "--fixed", "rows", "--fixed", "x")
    for low, high in ((65, 90), (91, 127), (129, 180), (181, 255)):
        assert any(low <= size <= high for size in hidden(made, "cols"))
    assert "assume" not in made
    assert (
        "lies in the domain, but was left out. If no caller has such sizes, exclude them with --assume"
        in said
    )


def test_a_need_that_the_authors_own_assumption_hides_is_found_from_the_cases_that_fail(init):
    write(rows_cu=ROWS.replace("    y[", "    if (__popc(cols) == 1) y["))
    own = "cols <= 2 || cols >= 64"  # Every ragged size near the scored one falls back on a power of two.
    said, made = init("rows.cu", *ROW_SHAPES, "--case", "rows=8,cols=64", "--assume", own, "--fixed", "x")
    assert made["assume"] == [own, "(cols & (cols - 1)) == 0"]
    assert "left out" not in said


def test_an_end_that_the_author_rules_out_is_not_said_to_fail(init):
    write(scale_cu=SCALE)
    said, _ = init(*SCALING, "--assume", "n % 64 == 0", "--fixed", "by,x")
    assert "n=1 is ruled out by an assumption or a shape." in said


def test_a_stride_varies_apart_from_the_row_that_it_must_hold(init):
    strided = ROWS.replace("int cols", "int cols, int stride").replace(", cols)", ", cols, stride)")
    write(rows_cu=strided.replace("* cols", "* stride"))
    shapes = ("--shape", "x=rows,stride", "--shape", "y=rows")
    _, made = init("rows.cu", *shapes, "--case", "rows=4,cols=32,stride=32")
    assert made["assume"] == ["cols <= stride"]
    assert made["domain"]["stride"] == [1, 320]
    assert any(case["scalars"]["cols"] < case["scalars"]["stride"] for case in made["cases"])


def test_small_cases_are_kept_and_offsets_bounded_when_the_scored_case_is_too_large_to_simulate(init):
    write(scale_cu=SCALE.replace("int n", "int rows, int cols").replace("i < n", "i < rows * cols"))
    launch = ("--launch", "<<<ceil_div(rows * cols, 256), 256>>>")
    shapes = ("--shape", "x=rows,cols", "--case", "rows=4096,cols=4096,by=2", "--fixed", "by")
    said, made = init("scale.cu", *launch, *shapes)
    assert "It is not fully checked" in said
    assert "left out" not in said
    assert made["domain"]["cols"] == [1, 40960]
    assert made["assume"] == [f"rows * cols <= {2**29 - 1}"]
    assert "largest error is 0" in said
    assert Path("made/task.toml").read_text().count("ragged sizes") >= 3


def test_one_holdout_makes_every_product_of_two_inputs_negative(init):
    write(scale_cu=SCALE.replace("float* y", "const float* w, float* y").replace("* by", "* w[i] * by"))
    _, made = init(*SCALING, "--fixed", "n,by")
    signs = {"x": "uniform(-3, -0.5)", "w": "uniform(0.5, 3)"}
    assert signs in [case.get("values") for case in made["cases"] if case["purpose"] == "holdout"]


def test_data_whose_floats_are_indices_is_kept_in_every_case(init):
    write(
        scale_cu=SCALE.replace("float* y", "const float* at, float* y").replace(
            "x[i]", "x[int(at[2 * i])] * at[2 * i + 1]"
        )
    )
    np.save("at.npy", np.stack([np.arange(64)[::-1], np.linspace(100, 900, 64)], 1).astype(np.float32))
    said, made = init(*SCALING, "--data", "at.npy", "--shape", "at=n,2", "--shape", "x=n", "--shape", "y=n")
    assert "at keeps its data in every case" in said
    assert "Check the index" not in said
    assert made["domain"] == {"n": 64, "by": [-8, 8]}
    assert all(case["values"]["at"].startswith("file(") for case in made["cases"])
    assert any("x" in case["values"] for case in made["cases"])
