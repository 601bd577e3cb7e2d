"""The package and its proof. The operators are real, but PyTorch on the CPU stands in for the kernels behind them."""

import copy
import itertools
import time
from types import SimpleNamespace

import pytest

from harness.model.errors import TaskError

torch = pytest.importorskip("torch")

from kernel_mcp.drafting.draft import DraftCase  # noqa: E402
from kernel_mcp.export.host_files import HostExport  # noqa: E402
from kernel_mcp.models import proof  # noqa: E402
from kernel_mcp.models.accuracy import Examiner  # noqa: E402
from kernel_mcp.models.package import Part, import_package, write_package  # noqa: E402
from kernel_mcp.models.piece_task import _draft, binding_of  # noqa: E402
from kernel_mcp.models.scan import Scanner  # noqa: E402

TWICE = """import torch
from gates import Gated, gate

class Scale(torch.nn.Module):
    def forward(self, x):
        return x.exp() * 2

class Whole(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale, self.gated = Scale(), Gated()

    def forward(self, x):
        return {result}

def get_model():
    return Whole()

def get_inputs():
    return torch.randn(6, 8)
"""
GATES = """import torch

def gate(x):
    return x * x.sigmoid()

def shifted(x):
    return gate(x + 1)

class Gated(torch.nn.Module):
    def forward(self, x):
        return shifted(x)
"""


def write(user, folder, names):
    """Write a package for the pieces whose names start so, and return its folder and their traces."""
    scanner, parts = Scanner(user), {}
    for piece in (each for each in scanner._pieces if each.name.startswith(names)):
        captured, name = scanner._capturer.capture(piece), piece.name.lower()
        (folder / name).mkdir()
        draft = _draft(folder / name, captured, "A piece.")
        draft.put("initial.py", "def run(): ...")
        draft.settings["initial"], draft.domain = "initial.py", captured.domain
        draft.cases.append(DraftCase("holdout", {"batch": 1}))
        files = HostExport(name, draft.save(), "import torch\ndef run(): ...", ["sm_90a"]).files([])
        parts[name] = Part(binding_of(captured), files, True), captured.traced
    write_package(folder / "fast", {name: part for name, (part, _) in parts.items()})
    return folder / "fast", {name: traced for name, (_, traced) in parts.items()}


@pytest.fixture(scope="module")
def written(load, tmp_path_factory):
    return write(load(), tmp_path_factory.mktemp("patch"), ("squash", "Norm"))


@pytest.fixture
def fast(written):
    return imported(written)


def imported(written):
    """The package. `calls` lists the winners that ran, and `changes` maps a winner to what it does to its result."""
    package = import_package(written[0])
    package.calls, package.changes = [], {}
    for name, traced in written[1].items():

        def launch(*given, name=name, traced=traced):
            package.calls.append(name)
            inputs = [
                each.as_strided((given[-1], 16), (32, 1)) if layout.strides else each
                for each, layout in zip(given, traced.inputs.values(), strict=False)
            ]
            for target, value in zip(given[len(inputs) :], traced.forward(*inputs).values(), strict=False):
                target.copy_(package.changes.get(name, lambda value: value)(value))

        operator = getattr(package, f"_{name}")
        operator._DEVICE = "cpu"
        operator._load = lambda file, launch=launch: SimpleNamespace(launch=launch)
        operator._kernel.launch = launch
    return package


@pytest.fixture
def user(load):
    with torch.no_grad():
        yield load()


def test_the_patch_runs_each_winner_and_undoing_it_leaves_no_trace(fast, user):
    model, (x,) = user.model, user.inputs[0]
    wanted, before = model(x), [dict(vars(part)) for part in model.modules()]
    patched = fast.patch(model)
    assert torch.equal(model(x), wanted)
    assert fast.calls == ["norm", "squash"] * 3
    with pytest.raises(ValueError, match="replaced already"):
        fast.patch(model)
    patched.undo()
    patched.undo()
    assert torch.equal(model(x), wanted)
    assert len(fast.calls) == 6
    assert [vars(part) for part in model.modules()] == before
    with fast.patch(model, only=["norm"]):
        copy.deepcopy(model)(x[:1])
    assert fast.calls[6:] == ["norm"] * 3


@pytest.mark.parametrize(
    "how", ["larger", "another rank", "another type", "a gradient", "autocast", "another device"]
)
def test_the_original_runs_where_no_winner_was_checked(fast, user, how):
    model, x = user.model, torch.randn({"larger": (25, 16), "another rank": (2, 3, 16)}.get(how, (8, 16)))
    if place := {"another type": torch.float64, "another device": "meta"}.get(how):
        model, x = model.to(place), x.to(place)
    with torch.set_grad_enabled(how == "a gradient"):
        wanted = model(x)
        torch.set_autocast_enabled("cuda", how == "autocast")
        try:
            with fast.patch(model):
                got = model(x)
        finally:
            torch.set_autocast_enabled("cuda", False)
    assert fast.calls == []
    assert got.requires_grad == (how == "a gradient")
    assert got.is_meta or torch.equal(got, wanted)


@pytest.mark.parametrize(
    ("name", "result"),
    [
        ("Scale", "self.scale(x) + self.scale(x[:, None])[:, 0]"),
        ("gate", "gate(x) + gate(x[:, None])[:, 0]"),
        ("gate", "gate(x) + self.gated(x)"),
    ],
    ids=["a module in two forms", "a function in two forms", "a function in two files"],
)
def test_every_winner_runs_where_one_code_is_called_in_two_ways(load, tmp_path, name, result):
    (tmp_path / "gates.py").write_text(GATES)
    (tmp_path / "twice.py").write_text(TWICE.format(result=result))
    user = load(tmp_path / "twice.py")
    fast, (x,) = imported(write(user, tmp_path, name)), user.inputs[0]
    with torch.no_grad():
        wanted = user.model(x)
        with fast.patch(user.model):
            assert torch.equal(user.model(x), wanted)
        user.model(x)
    assert sorted(fast.calls) == [name.lower(), f"{name.lower()}_2"]


def test_a_module_in_training_mode_keeps_its_own_code(fast, user):
    with fast.patch(user.model.train()):
        user.model(*user.inputs[0])
    assert set(fast.calls) == {"squash"}


def test_another_model_is_refused_and_left_as_it_was(fast, user):
    with pytest.raises(ValueError, match="Pass the model that get_model"):
        fast.patch(user.model[0])
    user.model[2].norm.eps = 0.1
    with pytest.raises(ValueError, match=r"settings of 2\.norm are not those"):
        fast.patch(user.model)
    user.model(*user.inputs[0])
    assert fast.calls == []


@pytest.mark.parametrize("dynamic", [False, True])
def test_torch_compile_takes_the_patched_model_whole(fast, user, dynamic):
    torch.compiler.reset()
    x = torch.randn(9, 16)
    wanted = user.model(x)
    with fast.patch(user.model):
        got = torch.compile(lambda x: user.model(x), fullgraph=True, backend="aot_eager", dynamic=dynamic)(x)
    torch.testing.assert_close(got, wanted)
    assert fast.calls == ["norm", "squash"] * 3


def prove(fast, user, monkeypatch, **milliseconds):
    """Prove on a clock by which the model takes 10 ms, and each call of a winner adds this much."""

    def seconds(function, calls):
        fast.calls.clear()
        function()
        return (10 + sum(map(milliseconds.get, fast.calls)) + time.perf_counter_ns() % 7 / 1000) / 1000

    monkeypatch.setattr(user, "seconds", seconds)
    return proof.Prover(user, fast, print).prove(with_compile=False)


def test_winners_that_help_are_kept_and_the_gain_is_that_of_the_whole(fast, user, monkeypatch):
    found = prove(fast, user, monkeypatch, norm=-1, squash=-2 / 3)
    assert found.kept == ["squash", "norm"]
    assert found.eager.speedup.value == pytest.approx(2, abs=0.01)
    assert found.trials["norm"].pairing.speedup.value == pytest.approx(8 / 5, abs=0.01)
    assert (found.wide_type, found.is_resampled, found.accuracy.is_fine) == ("float64", False, True)


@pytest.mark.parametrize(
    ("change", "cost", "reason"),
    [
        (lambda value: value * (1 + 5e-6), -1, "It harms the model's output. The outputs' error is"),
        (lambda value: value * torch.nan, -1, "It harms the model's output. An output has"),
        (lambda value: value[99], -1, "It fails in the model."),
        (lambda value: value, 1, "It makes the whole model slower: 0.7"),
    ],
)
def test_a_winner_that_harms_or_slows_the_model_is_left_out(fast, user, monkeypatch, change, cost, reason):
    fast.changes["norm"] = change  # The first is within the task's own rtol of 1e-5.
    found = prove(fast, user, monkeypatch, norm=cost, squash=-1)
    assert found.kept == ["squash"]
    assert found.trials["norm"].reason.startswith(reason)
    assert "forward" not in vars(user.model[0].norm)


def test_fixed_inputs_are_resampled_and_a_winner_that_never_runs_is_left_out(fast, user, monkeypatch):
    user.inputs = [(torch.randn(30, 16),)]
    monkeypatch.setattr(user, "draw_inputs", lambda: user.inputs)
    found = prove(fast, user, monkeypatch)
    assert (found.kept, found.eager, found.is_resampled) == ([], None, True)
    assert found.trials["norm"].reason.startswith("It never ran")


@pytest.mark.parametrize("jitter", [0, 2e-7])
def test_a_model_with_random_outputs_is_refused_since_any_error_would_pass(fast, user, monkeypatch, jitter):
    counter = itertools.count()
    user.model.register_forward_hook(lambda _, args, result: result * (1 + jitter * (next(counter) % 3)))
    user.model.register_forward_hook(lambda _, args, result: torch.nn.functional.dropout(result, 0.1))
    fast.changes["norm"] = lambda value: value * 0.7
    with pytest.raises(TaskError, match="outputs are random"):
        prove(fast, user, monkeypatch, norm=-1, squash=-1)


@pytest.mark.parametrize("kind", ["draws a number that it does not use", "rounds differently each time"])
def test_a_model_that_only_looks_random_is_not_refused(user, kind):
    counter = itertools.count()
    hooks = {
        "draws a number that it does not use": lambda result: result + 0 * torch.rand([]),
        "rounds differently each time": lambda result: result * (1 + 2e-7 * (next(counter) % 3)),
    }
    user.model.register_forward_hook(lambda _, args, result: hooks[kind](result))
    assert Examiner(user).wide == torch.float64
