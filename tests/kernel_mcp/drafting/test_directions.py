"""Directions that the signature does not show are found by running the kernel."""

import pytest

from tests.kernel_mcp.drafting.test_init import write

KERNEL = """// @launch k<<<1, 64>>>(a, b, c, n)
__global__ void k(float* a, float* b, float* c, int n) { int i = threadIdx.x; BODY }
"""
WORDS = ("k.cu", "--case", "n=64", "--fixed", "n", "--shape", "a=n", "--shape", "b=n", "--shape", "c=n")


@pytest.mark.parametrize(
    ("body", "directions"),
    [
        ("a[i] = b[i] + c[i];", "output input input"),
        ("b[i] *= a[i]; c[i] = b[i] + 1;", "input inout output"),
        ("if (i > 0) b[i] = a[i - 1] * c[i];", "input inout input"),
    ],
)
def test_each_buffer_gets_the_direction_in_which_the_kernel_uses_it(init, body, directions):
    write(k_cu=KERNEL.replace("BODY", body))
    buffers = init(*WORDS)[1]["buffers"]
    assert [each.get("direction", "input") for each in buffers.values()] == directions.split()
    assert all(("values" in each) == (each.get("direction") != "output") for each in buffers.values())


def test_an_output_that_is_mostly_unwritten_is_asked_about_since_the_launch_may_be_wrong(init):
    write(k_cu=KERNEL.replace("BODY", "c[i] = a[i] + b[i];").replace("1, 64", "1, 32"))
    assert "give --inout c" in init(*WORDS, exit_code=1)
