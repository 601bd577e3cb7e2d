"""Small tasks whose reference runs on the device. Each thread of the starting kernel writes one y[i]."""

import textwrap

from harness.jobs.calibrate import Calibrate
from harness.jobs.context import EvalContext
from harness.task import load_task
from harness.task.repairs import REPAIRS_FILE

HEAD = 'extern "C" __global__ void forward(const float* x, const float* w, float* y, int n, int m)'
TOML = """
description = "A small problem."
signature = '{head}'
reference = "reference.py"
reference_takes = "{takes}"
reference_on = "device"
repair = {repair}
initial = "initial.cu"

[buffers]
x = {{ shape = ["n"]{x} }}
w = {{ shape = [2], values = "uniform(1, 2)", static = true }}
y = {{ shape = ["m"], direction = "output", {tolerance} }}

[[cases]]
purpose = "performance"
scalars = {{ n = {n}, m = {m} }}
"""
HOLDOUT = '[[cases]]\npurpose = "holdout"\nscalars = {{ n = {n}, m = {m} }}\nvalues = {{ x = "{values}" }}\n'


def kernel(body, threads=64):
    loop = "for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < m; i += gridDim.x * blockDim.x)"
    return f"// @launch forward<<<1, {threads}>>>(x, w, y, n, m)\n{HEAD} {{\n    {loop} {{ {body} }}\n}}\n"


def write_task(
    folder,
    answer="w[0] * x + w[1]",
    body="y[i] = w[0] * x[i] + w[1];",
    *,
    values="uniform(0, 1)",
    holdout=None,
    more="",
    threads=64,
    **fields,
):
    folder.mkdir(parents=True, exist_ok=True)
    defaults = {"n": 64, "m": 64, "takes": "torch_float64", "repair": "true"}
    fields = defaults | {"tolerance": "atol = 1e-4, rtol = 1e-4"} | fields
    text = TOML.format(head=HEAD, x=f', values = "{values}"' if values else "", **fields)
    (folder / "task.toml").write_text(text + (HOLDOUT.format(values=holdout, **fields) if holdout else ""))
    reference = f"import torch\n\ndef reference(x, w):\n    return {answer}\n\n{textwrap.dedent(more)}"
    (folder / "reference.py").write_text(reference)
    (folder / "initial.cu").write_text(kernel(body, threads))
    return folder


def calibrate(referee, worker, folder):
    """Do what locking does, in this process. Return the calibration, and the context of the repaired task."""
    task, values = load_task(folder), folder / ".values"
    baseline = referee.baseline(task)
    found = Calibrate(task, baseline, None, None, values).run(worker)
    if found.repairs:
        (folder / REPAIRS_FILE).write_text(found.repairs.model_dump_json())
    return found, EvalContext(load_task(folder), baseline, values, found.schedules, baseline)
