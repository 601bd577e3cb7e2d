import runpy

import pytest

from harness.common.files import write_atomically
from kernel_mcp.export.model_files import ModelExport
from tests.kernel_mcp.drafting.importers.problems import imported, model, problem

torch = pytest.importorskip("torch")
INIT = "self.fc = nn.Linear(n, n)"


def test_a_model_new_is_exported_as_a_class_that_uses_the_callers_weights(tmp_path):
    task = imported(tmp_path, problem(INIT, "return self.fc(x)"))
    # It leans on the problem's `nn` and `width`, and on a second file.
    source = "from parts import linear\n" + model("ModelNew", INIT, "return linear(x, self.fc)[:, :width]")
    source += "# @file parts.py\ndef linear(x, fc):\n    return x @ fc.weight.T + fc.bias\n"
    assert ModelExport.of("k", task, "def run(x): return x") is None
    for file, content in ModelExport.of("k", task, source).files([]).items():
        write_atomically(tmp_path / "out" / file, content)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        winner = runpy.run_path(str(tmp_path / "out/k_kernel.py"))["ModelNew"](6)
    own, x = torch.nn.Linear(6, 6), torch.rand(5, 6)
    winner.fc.load_state_dict(own.state_dict())
    torch.testing.assert_close(winner(x), own(x))
