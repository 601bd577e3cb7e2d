"""Where a right kernel and a right reference disagree, init names the cause."""

from pathlib import Path

import numpy as np
import pytest

from harness.check.causes import cause_of_difference

LAUNCH = ("--launch", "<<<1, 1>>>")
ARGMAX = """__global__ void argmax(const int* x, int* at, int rows, int cols) {
    for (int r = 0; r < rows; ++r) {
        at[r] = 0;
        for (int c = 1; c < cols; ++c) if (x[r * cols + c] >= x[r * cols + at[r]]) at[r] = c;
    }
}"""
ROWS = np.array([[5.0, 9.0, 9.0], [7.0, 7.0, 1.0]])


def run(init, kernel, reference, *words, **keywords):
    Path("k.cu").write_text(kernel)
    Path("ref.py").write_text(reference)
    return init("k.cu", *LAUNCH, "--reference", "ref.py", *words, **keywords)


def test_a_tie_is_named_and_no_shape_is_blamed(init):
    words = ("--shape", "x=rows,cols", "--case", "rows=8,cols=20", "--values", "x=integers(0, 3)")
    said = run(init, ARGMAX, "def reference(x):\n    return x.argmax(1)\n", *words, exit_code=1)
    assert "equal values in x, so this is a tie" in said
    assert "--shape" not in said


def test_a_random_reference_is_named(init):
    kernel = "__global__ void copy(const float* x, float* y, int n) { while (n--) y[n] = x[n]; }"
    reference = "import numpy as np\ndef reference(x):\n    return x * (np.random.rand(*x.shape) > 0.5)\n"
    assert "it is random or keeps state" in run(init, kernel, reference, "--case", "n=64", exit_code=1)


def test_an_inexact_reference_gets_float64_and_a_keyword_gets_an_underscore(init):
    kernel = "__global__ void twice(const float* in, float* y, int n) { while (n--) y[n] = 2 * in[n]; }"
    reference = "def reference(in_):\n    return 2 * in_ + 1e6 - 1e6\n"
    said, made = run(init, kernel, reference, "--case", "n=32", "--fixed", "n", "--fixed", "in")
    assert "too inexact" in said
    assert made["reference_takes"] == "numpy_float64"
    assert made["buffers"]["y"]["atol"] < 1e-4


@pytest.mark.parametrize(
    ("got", "want", "values", "cause"),
    [
        ([2, 1], [1, 0], ROWS, "a tie"),
        ([[2, 1], [0, 1]], [[1, 2], [0, 1]], ROWS.ravel(), "a tie"),
        ([4], [3], ROWS, "a tie"),
        ([[0, 1], [0, 1]], [[1, 0], [0, 1]], ROWS, "another order"),
        ([0, 2], [1, 0], ROWS, ""),
        ([2, 1], [1, 0], np.zeros((2, 3)), ""),
        ([-1, 7], [1, 0], ROWS, ""),
    ],
)
def test_only_equal_values_make_a_tie(got, want, values, cause):
    found = cause_of_difference(np.array(got), np.array(want), {"x": values})
    assert cause in found if cause else not found
