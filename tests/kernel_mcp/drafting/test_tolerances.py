import numpy as np

from harness.backends.compare import tolerance_used
from harness.task import load_task
from kernel_mcp.drafting import probing

CENTRE = """__global__ void centre(const float* x, float* y, int rows, int cols) {
    const float* row = x + threadIdx.x * cols;
    float sum = 0;
    for (int i = 0; i < cols; ++i) sum += row[i];
    for (int i = 0; i < cols; ++i) y[threadIdx.x * cols + i] = row[i] - sum / cols;
}
"""


def test_an_exact_kernel_passes_beside_a_reference_that_sums_in_float32(init, tmp_path, monkeypatch):
    monkeypatch.setattr(probing, "_SMALL_BYTES", 0)  # As where every size is fixed, and large.
    (tmp_path / "centre.cu").write_text(CENTRE)
    shapes = ("--shape", "x=rows,cols", "--shape", "y=rows,cols", "--fixed", "rows,cols")
    init("centre.cu", "--launch", "<<<1, rows>>>", "--case", "rows=8,cols=768", *shapes)
    (far,) = (c for c in load_task(tmp_path / "made").holdout_cases if "1e+03" in str(c.values["x"]))
    x = np.random.default_rng(0).normal(1000, 1, (4096, 768)).astype(np.float32)
    reference = x - x.cumsum(1)[:, -1:] / np.float32(768)
    exact = x - x.mean(1, np.float64, keepdims=True)
    assert tolerance_used(far.buffers[1], exact, reference) < 0.8
    assert tolerance_used(far.buffers[1], exact + 0.02, reference) > 1


def test_a_size_stops_where_a_kernel_that_is_its_own_reference_leaves_its_inout_buffer_unfinished(
    init, tmp_path
):
    kernel = "__global__ void twice(float* x, int n) { if (threadIdx.x < n) x[threadIdx.x] *= 2; }\n"
    (tmp_path / "twice.cu").write_text(kernel)
    said, made = init("twice.cu", "--launch", "<<<1, 128>>>", "--case", "n=128", "--inout", "x")
    assert made["domain"]["n"] == [1, 128]
    assert "leaves much of x as it was" in " ".join(said.split())
