"""A task small enough to lock in a moment: y = 2x + 1, with a starting kernel that is easy to beat."""

HEAD = 'extern "C" __global__ void twice(const float* x, float* y, int n)'

TOML = """
description = "y = 2x + 1"
signature = '{head}'
reference = "{reference}"
initial = "initial.cu"
launch_timeout_s = 1
{settings}
[buffers]
x = {{ shape = ["n"], values = "{values}" }}
y = {{ shape = ["n"], {output} }}

[[cases]]
purpose = "correctness"
scalars = {{ n = 101 }}

[[cases]]
purpose = "performance"
scalars = {{ n = {n} }}

[[cases]]
purpose = "holdout"
scalars = {{ n = 777 }}
values = {{ x = "{holdout_values}" }}
"""


def kernel(body="if (i < n) y[i] = 2 * x[i] + 1;", before="", launch="ceil_div(n, 128), 128"):
    """`before` is on line 1 and `body` on line 5."""
    return (
        f"{before}\n// @launch twice<<<{launch}>>>(x, y, n)\n{HEAD} {{\n"
        f"    int i = blockIdx.x * blockDim.x + threadIdx.x;\n    {body}\n}}\n"
    )


GOOD = kernel()
SLOW = kernel("for (; i < n; i += 32) y[i] = 2 * x[i] + 1;", launch="1, 32")


def write_task(
    parent,
    *,
    initial=SLOW,
    reference='def reference(x):\n    return {"y": 2 * x.astype("float64") + 1}\n',
    output='direction = "output", atol = 1e-6, rtol = 1e-6',
    values="normal(0, 1)",
    holdout_values="uniform(50, 90)",
    head=HEAD,
    settings="",
    n=1024,
):
    folder = parent / "twice"
    folder.mkdir()
    name = "reference.cu" if "__global__" in reference else "reference.py"
    fields = {"values": values, "holdout_values": holdout_values, "output": output, "settings": settings}
    (folder / "task.toml").write_text(TOML.format(head=head, reference=name, n=n, **fields))
    (folder / name).write_text(reference)
    (folder / "initial.cu").write_text(initial)
    return folder
