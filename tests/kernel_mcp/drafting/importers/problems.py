"""Writes small problems and solutions in KernelBench's form, and makes tasks of the problems."""

import textwrap

from kernel_mcp.drafting.importers.kernelbench import ProblemOptions, draft_problem
from kernel_mcp.drafting.options import InitOptions


def problem(init, forward, inputs="torch.rand(batch_size, width)", width=6):
    return f"""import torch
from torch import nn
{model("Model", init, forward)}
batch_size, width = 5, {width}
def get_inputs(): return [{inputs}]
def get_init_inputs(): return [width]
"""


def model(name, init, forward):
    body = f"def __init__(self, n):\n    super().__init__()\n{textwrap.indent(init, '    ')}\n"
    body += f"def forward(self, x, *rest):\n{textwrap.indent(forward, '    ')}\n"
    return f"class {name}(nn.Module):\n{textwrap.indent(body, '    ')}"


def imported(tmp_path, text, options=InitOptions(), **reading):  # noqa: B008
    (tmp_path / "problem.py").write_text(text)
    (tmp_path / "task").mkdir()
    reading = ProblemOptions(as_published=True, **reading)
    return draft_problem(tmp_path / "problem.py", tmp_path / "task", options, (), 1, reading).save()
