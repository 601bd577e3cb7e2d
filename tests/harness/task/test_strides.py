import numpy as np
import pytest

from harness.model.errors import TaskError
from harness.task import load_task
from harness.task.draw import draw_inputs
from harness.task.python_reference import PythonReference
from tests.harness.task.folders import write_task

TASK = """description = "Doubles."
signature = "__global__ void twice(const float* x, float* y, int n, int c, int w)"
reference = "reference.py"
initial = "initial.cu"
reference_takes = "{takes}"
[buffers]
x = {{ shape = ["n", "c", "w"], values = '{values}', strides = {x} }}
y = {{ shape = ["n", "c", "w"], {y} }}
[[cases]]
purpose = "performance"
scalars = {{ n = 2, c = 3, w = 4 }}
[[cases]]
purpose = "correctness"
scalars = {{ n = 0, c = 3, w = 4 }}
"""
PITCHED = '["c * (w + 2)", "w + 2", 1]'
KERNEL = """// @launch twice<<<ceil_div(n * c * w, 32), 32>>>(x, y, n, c, w)
__global__ void twice(const float* x, float* y, int n, int c, int w) {
  int i = blockIdx.x * 32 + threadIdx.x, col = i % w, channel = i / w % c, image = i / w / c;
  if (i < n * c * w) y[(image * c + channel) * (w + 2) + col] = 2 * x[(image * w + col) * c + channel];
}
"""
GAPPED = f'direction = "inout", values = "normal(0, 1)", strides = {PITCHED}'


def strided(folder, x='"channels_last"', y='direction = "output"', values="normal(0, 1)", takes="numpy"):
    files = {"reference.py": "def reference(x):\n    return 2 * x\n", "initial.cu": KERNEL}
    return write_task(folder, TASK.format(x=x, y=y, values=values, takes=takes), files)


@pytest.mark.parametrize("takes", ["numpy", "torch_float64"])
def test_a_reference_sees_the_shape_and_the_memory_has_the_layout(tmp_path, takes):
    if takes != "numpy":
        pytest.importorskip("torch")
    task = load_task(strided(tmp_path, y='direction = "output", strides = "column_major"', takes=takes))
    inputs = draw_inputs(task, task.cases[0], np.random.default_rng(0))
    y = PythonReference(task).outputs(task.cases[0], inputs)["y"]
    seen = inputs["x"].reshape(2, 4, 3).transpose(0, 2, 1)
    np.testing.assert_array_equal(y, (2 * seen).ravel(order="F"))
    assert task.cases[1].nbytes == 0


def test_a_file_holds_the_tensor_and_not_its_memory(tmp_path):
    array = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    folder = strided(tmp_path, values='file("x.npy")')
    np.save(folder / "x.npy", array)
    task = load_task(folder)
    stored = draw_inputs(task, task.cases[0], np.random.default_rng(0))["x"]
    np.testing.assert_array_equal(stored, array.transpose(0, 2, 1).ravel())


def test_a_kernel_that_ignores_a_layout_or_writes_in_a_gap_is_wrong(tmp_path, referee):
    folder = strided(tmp_path, y=GAPPED)
    lock, task = referee.lock(folder), load_task(folder)

    def status(source):
        return referee.evaluate(lock, referee.compile(task, source).artifact, "validate").status

    assert status(KERNEL) == "ok"
    assert status(KERNEL.replace("x[(image * w + col) * c + channel]", "x[i]")) == "wrong_result"
    assert status(KERNEL.replace("  if (i <", "  if (i == 0) y[w] = 0;\n  if (i <")) == "wrong_result"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": "[12, 1]"}, "has 2 entries for 3 axes"),
        ({"x": "[12, 0, 1]"}, "overlap"),
        ({"x": "[12, 3, 1]"}, "overlap"),
        ({"x": "[12, -4, 1]"}, "0 or more"),
        ({"x": '"channel_last"'}, "Did you mean 'channels_last'"),
        ({"y": f'direction = "output", strides = {PITCHED}'}, 'direction = "inout"'),
        ({"values": 'file("x.npy", shuffle)'}, "cannot be shuffled"),
    ],
)
def test_strides_that_cannot_be_judged_are_refused(tmp_path, changes, message):
    with pytest.raises(TaskError, match=message):
        load_task(strided(tmp_path, **changes))
