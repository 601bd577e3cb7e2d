import json
import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")

from kernel_mcp.drafting.importers.model_call import Problem  # noqa: E402

PROBLEM = """import torch
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bias, self.table = torch.nn.Parameter(torch.randn((3, 1))), torch.nn.Embedding(5, 2)
        self.register_buffer("mask", torch.tril(torch.ones(4, 4)))
        torch.nn.init.kaiming_normal_(self.table.weight)
    def forward(self, *inputs):
        return inputs[0]
def get_inputs():
    whole = torch.randint(0, 9, (7,)), torch.randint(9, [2, 1], dtype=torch.int32)
    return [torch.randn(2, 3), torch.randn((), dtype=torch.half), torch.triu(torch.randn(4, 5)), *whole]
def get_init_inputs(): return []
"""
DESCRIBE = """
def describe(model, inputs):
    return [f"{each.dtype} {each.shape} {each.stride()}" for each in (*model.state_dict().values(), *inputs)]
"""
WITHOUT_VALUES = """
import json, pathlib, sys
from kernel_mcp.drafting.importers.model_call import Problem
problem = Problem(pathlib.Path(sys.argv[1]), {}, {"weights": []})
print(json.dumps([describe(problem.skeleton(), problem.arguments.values()), "sympy" in sys.modules]))
"""


def test_tensors_without_values_are_as_the_real_ones_and_need_no_sympy(tmp_path):
    (file := tmp_path / "problem.py").write_text(PROBLEM)
    printed = subprocess.check_output([sys.executable, "-c", DESCRIBE + WITHOUT_VALUES, file])
    problem = Problem(file, {})
    exec(DESCRIBE, names := {})
    assert json.loads(printed) == [names["describe"](problem.build(), problem.names["get_inputs"]()), False]
