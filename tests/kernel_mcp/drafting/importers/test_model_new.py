import pytest

from kernel_mcp.drafting.options import InitOptions
from tests.kernel_mcp.drafting.importers.on_the_cpu import faults
from tests.kernel_mcp.drafting.importers.problems import imported, model, problem

torch = pytest.importorskip("torch")


NORMED = problem(
    "self.fc = nn.Linear(n, n)\nself.first = nn.BatchNorm1d(n)\nself.second = nn.LayerNorm(n)",
    "return self.second(self.first(self.fc(x)).relu())",
)
RENAMED = """self.w = nn.Parameter(torch.empty(n, n))
nn.init.kaiming_uniform_(self.w, a=5**0.5)
self.b = nn.Parameter(torch.empty(n).uniform_(-n**-0.5, n**-0.5))
self.register_buffer("var", torch.ones(n))
self.beta1, self.gamma1 = nn.Parameter(torch.zeros(n)), nn.Parameter(torch.ones(1, n))
self.beta2, self.gamma2 = nn.Parameter(torch.zeros(n)), nn.Parameter(torch.ones(n))"""
BY_HAND = """y = x @ self.w.T + self.b
y = ((y - y.mean(0)) / (y.var(0, False) + 1e-5).sqrt() * self.gamma1 + self.beta1).relu()
return nn.functional.layer_norm(y, (width,)) * self.gamma2 + self.beta2"""
REPACKED = """fc = nn.Linear(n, n)
self.packed = torch.cat([fc.weight.T, fc.bias[None]])
self.first, self.second = nn.BatchNorm1d(n), nn.LayerNorm(n)
self.both = torch.stack([self.second.weight, self.second.bias])"""
FROM_PACKED = """y = self.first(x @ self.packed[:-1] + self.packed[-1]).relu()
return nn.functional.layer_norm(y, (width,)) * self.both[0] + self.both[1]"""


@pytest.fixture(scope="module")
def normed(tmp_path_factory):
    return imported(tmp_path_factory.mktemp("normed"), NORMED)


@pytest.mark.parametrize(
    ("source", "wrong"),
    [
        pytest.param(None, set(), id="the baseline"),
        pytest.param(NORMED.replace("Model(", "ModelNew("), set(), id="a copy"),
        pytest.param(model("ModelNew", RENAMED, BY_HAND), set(), id="other names and order"),
        pytest.param(model("ModelNew", REPACKED, FROM_PACKED), set(), id="repacked"),
        pytest.param(
            model("ModelNew", RENAMED, BY_HAND.replace(" * self.gamma2", "")), {"out"}, id="no scale"
        ),
        pytest.param(model("ModelNew", "torch.rand(1)\n" + RENAMED, BY_HAND), {"out"}, id="other draws"),
        pytest.param(model("ModelNew", REPACKED + "\nself.eval()", FROM_PACKED), {"out"}, id="eval mode"),
    ],
)
def test_a_model_new_gets_the_tasks_new_weights_however_it_keeps_them(normed, source, wrong):
    assert faults(normed.folder, source) == wrong


def stack(*layers):
    return problem(f"self.all = nn.Sequential({', '.join(layers)})", "return self.all(x)")


LINEAR, NORM, RELU = "nn.Linear(n, n, False)", "nn.BatchNorm1d(n)", "nn.ReLU()"
PAIR = f"nn.Sequential({LINEAR}, {NORM}, {RELU}, {LINEAR}, {NORM})"
NAMED_PAIRS = f"""def pair():
    names = ["wide", "wide_bn", "relu", "deep", "deep_bn"]
    return nn.Sequential(__import__("collections").OrderedDict(zip(names, {PAIR})))
self.all = nn.Sequential(*(pair() for _ in range(5)))"""
FOLDED = f"""self.all = nn.Sequential()
for _ in range(2):
    fc, self.norm = {LINEAR}, {NORM}
    factor = self.norm.weight / (self.norm.running_var + 1e-5).sqrt()
    fc.weight.data *= factor[:, None]
    fc.bias = nn.Parameter(self.norm.bias - self.norm.running_mean * factor)
    self.all.append(fc)
del self.norm"""
ENCODER = "nn.TransformerEncoder(nn.TransformerEncoderLayer(n, 2, 8, 0.0, batch_first=True), 3)"
TWO_NORMS = problem(
    "self.batch_norm, self.layer_norm = nn.BatchNorm1d(n), nn.LayerNorm(n)",
    "return self.layer_norm(self.batch_norm(x))",
)
INITIALS = """self.bias = nn.Parameter(torch.zeros(n))
for name in ("ln_weight", "bn_var", "bn_weight", "ln_bias", "bn_mean", "bn_bias"):
    self.register_buffer(name, torch.full([n], float(name[3:] in ("weight", "var"))))"""
BY_INITIALS = """y = nn.functional.batch_norm(x + self.bias, self.bn_mean, self.bn_var, self.bn_weight, self.bn_bias)
return nn.functional.layer_norm(y, (width,), self.ln_weight, self.ln_bias)"""


@pytest.mark.parametrize(
    ("text", "init", "forward"),
    [
        pytest.param(
            stack(*[PAIR] * 5), NAMED_PAIRS, "return self.all(x)", id="named where they were numbered"
        ),
        pytest.param(stack(*[LINEAR, NORM] * 2), FOLDED, "return self.all(x)", id="folded and dropped"),
        pytest.param(
            problem(f"self.a = {ENCODER}", "return self.a(x)"),
            f"self.b = {ENCODER}",
            "return self.b(x)",
            id="copied from a pattern",
        ),
        pytest.param(TWO_NORMS, INITIALS, BY_INITIALS, id="by initials"),
    ],
)
def test_norms_that_start_alike_each_get_their_own_weights(tmp_path, text, init, forward):
    task = imported(tmp_path, text, mode="eval")
    assert faults(task.folder, model("ModelNew", init, forward)) == set()


def test_training_uses_no_running_statistics_and_eval_mode_gives_them_values(normed, tmp_path):
    assert "in train mode" in normed.description
    assert not [name for name in normed.shapes if "running" in name]
    task = imported(tmp_path, NORMED, mode="eval")
    assert {b.name for b in task.cases[0].buffers if not b.static} == {"x", "out"}
    assert faults(task.folder) == faults(task.folder, model("ModelNew", REPACKED, FROM_PACKED)) == set()
    untrained = FROM_PACKED.replace("y = ", "self.first.reset_running_stats()\ny = ")
    assert faults(task.folder, model("ModelNew", REPACKED, untrained)) == {"out"}


def test_a_large_weight_is_the_tasks_own_memory_unless_the_model_changes_it(tmp_path):
    task = imported(tmp_path, problem("self.fc = nn.Linear(n, n, False)", "return 2 * self.fc(x)", width=512))
    init = "self.other = nn.Linear(n, n, False)\nself.made_at, self.is_folded = self.other.weight.data_ptr(), False"
    shares = "assert self.other.weight.data_ptr() != self.made_at\nreturn 2 * self.other(x)"
    folds = (
        "if not self.is_folded:\n    self.other.weight.mul_(2)\nself.is_folded = True\nreturn self.other(x)"
    )
    assert faults(task.folder, model("ModelNew", init, shares)) == set()
    assert faults(task.folder, model("ModelNew", init, folds)) == set()


def test_state_that_a_call_leaves_for_the_next_is_an_inout_buffer(tmp_path):
    init = "self.hidden = torch.randn(batch_size, n)\nself.fc = nn.Linear(n, n)"
    step = "self.hidden = self.fc(x + self.hidden).tanh()\nreturn 2 * self.hidden"
    task = imported(tmp_path, problem(init, step))
    assert [b.name for b in task.cases[0].buffers if b.direction == "inout"] == ["p_hidden"]
    assert faults(task.folder) == set()
    assert faults(task.folder, model("ModelNew", init, step).replace("hidden", "h")) == set()
    assert faults(task.folder, model("ModelNew", init, "return 2 * self.fc(x + self.hidden).tanh()")) == {
        "p_hidden"
    }


@pytest.mark.parametrize(
    ("init", "forward", "inputs", "buffers"),
    [
        (
            "self.last = torch.zeros(batch_size, n)",
            "self.last.copy_(x)\nreturn self.last.exp()",
            "torch.randn(batch_size, width)",
            "x init_seed out",
        ),
        ("pass", "return x.mul_(2) + 1", "torch.randn(3, width)", "x out"),
        (
            "self.gru = nn.GRU(n, 4, 2, batch_first=True, bias=False)",
            "return self.gru(x)",
            "torch.randn(3, 7, width)",
            "x p_gru_weight_ih_l0 p_gru_weight_hh_l0 p_gru_weight_ih_l1 p_gru_weight_hh_l1 init_seed out0 out1",
        ),
        (
            "self.by = torch.randn(1).item()\nself.rows = [torch.randn(n)]",
            "return {'a': x * self.by + self.rows[0], 'b': (rest[0][0] + rest[0][1]).argmax(0)}",
            "torch.randn(3, width, device='cuda'), [torch.rand(4, 2), torch.rand(4, 2).cuda()]",
            "x input1_0 input1_1 init_seed out0 out1",
        ),
        (
            "self.a = nn.Linear(n, n, False)\nself.b = nn.Linear(n, n, False)\nself.b.weight = self.a.weight",
            "return self.b(self.a(x)) * x.max().item()",
            "torch.rand(3, width).tril()",
            "x p_a_weight init_seed out",
        ),
    ],
    ids=["overwritten state", "changed input", "recurrent", "values and lists", "tied and data-dependent"],
)
def test_a_model_is_right_as_its_own_solution(tmp_path, init, forward, inputs, buffers):
    task = imported(tmp_path, problem(init, forward, inputs))
    assert list(task.shapes) == buffers.split()
    assert faults(task.folder) == faults(task.folder, model("ModelNew", init, forward)) == set()


def test_the_compiled_baseline_is_compiled_once_however_often_it_is_imported(tmp_path, monkeypatch):
    task, graphs, compile_ = imported(tmp_path, NORMED, baseline="compile"), [], torch.compile

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(
        torch, "compile", lambda function, **more: compile_(function, backend=backend, **more)
    )
    assert faults(task.folder, imports=3) == set()
    assert len(graphs) == 1


def test_a_channels_last_input_keeps_its_strides(tmp_path):
    image = "torch.rand(batch_size, width, 3, 4).to(memory_format=torch.channels_last)"
    check = "assert x.is_contiguous(memory_format=torch.channels_last)\nreturn self.conv(x)"
    task = imported(tmp_path, problem("self.conv = nn.Conv2d(n, 2, 1)", check, image))
    assert task.views["x"] == (("batch_size", "6", "3", "4"), ("72", "1", "24", "6"))
    assert faults(task.folder) == set()


def test_another_precision_casts_the_floats_and_a_weight_may_be_given_values(tmp_path):
    options = InitOptions(values=["p_fc_bias=uniform(1, 2)"], atol=0.2)
    task = imported(tmp_path, NORMED, options, precision="fp16")
    assert {b.dtype for b in task.cases[0].buffers} == {"float16", "int64"}
    assert faults(task.folder, NORMED.replace("Model(", "ModelNew("), calls=1) == set()
