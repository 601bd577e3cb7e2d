"""Ranking and tracing, with no task written."""

import pytest

from harness.model.errors import TaskError
from kernel_mcp.models.record import InputTime

torch = pytest.importorskip("torch")

from kernel_mcp.models.calls import record_calls  # noqa: E402
from kernel_mcp.models.costs import profile_calls  # noqa: E402
from kernel_mcp.models.picture import verdict_lines  # noqa: E402
from kernel_mcp.models.scan import Scanner  # noqa: E402
from kernel_mcp.models.sites import find_sites  # noqa: E402
from kernel_mcp.models.tracing import Layout  # noqa: E402

FILE = """import torch
from torch import nn

class Part(nn.Module):
    def __init__(self):
        super().__init__()
        self.loose, self.calls = torch.ones(8), 0

    def forward(self, x, other=None):
        {body}

class Whole(nn.Module):
    def __init__(self):
        super().__init__()
        self.part = Part()

    def forward(self, x):
        return self.part(x.exp(), {other})

def get_model():
    return Whole()

def get_inputs():
    return {inputs}
"""
WIDTHS = """import torch
from torch import nn

class Dense(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.weight, self.after = nn.Parameter(torch.randn(before, after)), after

    def forward(self, x):
        return (x @ self.weight).view(x.shape[0], self.after)

def get_model():
    return nn.Sequential(Dense(8, 64), Dense(64, 2))

def get_inputs():
    return torch.randn(6, 8)
"""
ENCODER = """import torch
from torch import nn

def get_model():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2)

def get_inputs():
    return {"src": torch.randn(2, 5, 8), "src_key_padding_mask": torch.arange(5) >= torch.tensor([[5], [3]])}
"""


@pytest.fixture
def capture(load, tmp_path):
    def run(body, other="None", inputs="(torch.randn(6, 8),)"):
        (tmp_path / "m.py").write_text(FILE.format(body=body, other=other, inputs=inputs))
        scanner = Scanner(load(tmp_path / "m.py"))
        return scanner._capturer.capture(next(piece for piece in scanner._pieces if piece.name == "Part"))

    return run


def test_pieces_are_ranked_by_the_bytes_that_fusing_them_would_save(load):
    pieces = {piece.name: piece for piece in Scanner(load())._pieces}
    assert next(iter(pieces)) == "squash"
    assert [pieces[name].instances for name in ("Norm", "Linear", "squash", "Sequential")] == [3, 3, 1, 1]
    # squash moves 16 arrays' worth in its seven steps, where one kernel would move four.
    assert pieces["squash"].saving / pieces["squash"].share == pytest.approx(12 / 16)
    assert (pieces["Sequential"].share, pieces["Linear"].saving) == (1, 0)
    assert [name for name, piece in pieces.items() if piece.is_library_call] == ["Linear"]
    assert pieces["Block"].holds(pieces["squash"])
    assert not pieces["Norm"].holds(pieces["squash"])


@pytest.mark.parametrize(
    ("rows", "saving"), [("self.table(x)", 4 / 6), ("self.table.weight[: len(x)]", 2 / 4)]
)
def test_only_the_rows_of_a_table_that_are_read_count_against_the_saving(load, tmp_path, rows, saving):
    text = FILE.format(body=f"return {rows}.exp().sin()", other="None", inputs="torch.arange(64)")
    text = text.replace("x.exp()", "x").replace(
        "self.loose, self.calls = torch.ones(8), 0", "self.table = nn.Embedding(5000, 256)"
    )
    (tmp_path / "m.py").write_text(text)
    (part,) = (piece for piece in Scanner(load(tmp_path / "m.py"))._pieces if piece.name == "Part")
    # One kernel would move the rows twice. The lookup and each of the two steps move them twice, and a slice is free.
    assert part.saving == pytest.approx(saving, abs=0.01)


def test_a_functions_strided_arguments_keep_their_strides_at_every_size(load):
    scanner = Scanner(load())
    captured = scanner._capturer.capture(scanner._pieces[0])
    assert captured.traced.inputs["gate"] == Layout("float32", ("batch", "16"), ("32", "1"))
    assert (captured.domain, len(captured.seen)) == ({"batch": (1, 24)}, 3)


def test_the_profile_gives_each_call_a_time_within_its_callers(load):
    sites = find_sites((user := load()).model)
    calls = record_calls(user, sites)
    seconds = dict(zip(calls, profile_calls(user, sites, calls), strict=True))
    assert all(0 < seconds[call] < seconds[call.parent] for call in calls[1:])


@pytest.mark.parametrize(
    ("body", "other", "reason"),
    [
        ("return x.mul_(2)", "None", "changes x in place"),
        ("return x + torch.rand_like(x)", "None", "It is random"),
        ("return x * 2 if x.sum() > 0 else x * 3", "None", "depends on the values"),
        ("return x[x > 1] * 2", "None", "depends on values"),
        ("return x * self.loose", "None", "not an argument, a parameter or a registered buffer"),
        ("return x * 2", "object()", "other is no tensor or constant, but object"),
        ("return {'y': x * 2}", "None", "It returns a dict"),
        ("return x, x * 2", "None", "shares memory with its input x"),
        ("y = x * 2; return y, y[1:]", "None", "two that share memory"),
        ("return x * torch.tensor(2.0)", "None", "It calls torch.tensor"),
        ("return x * other", "x[:1].expand(6, 8)", "other is a broadcast view"),
        ("return other @ x", "torch.eye(6).to_sparse()", "other is a sparse or nested tensor"),
        ("return other @ x", "torch.eye(6).to_sparse_csr()", "other is a sparse or nested tensor"),
        ("return torch.eye(6).to_sparse() @ x", "None", "cannot be watched on its own: .*Sparse"),
        ("assert not torch.compiler.is_exporting(); return x * 2", "None", "trace it: AssertionError"),
        ("self.calls += 1; return x * self.calls", "None", "may keep state"),
    ],
)
def test_a_piece_that_cannot_be_a_task_has_its_reason(capture, body, other, reason):
    with pytest.raises(TaskError, match=reason):
        capture(body, other)


def test_pytorchs_own_encoder_is_ranked_though_a_padding_mask_makes_it_nest_tensors(load, tmp_path):
    (tmp_path / "m.py").write_text(ENCODER)
    scanner = Scanner(load(tmp_path / "m.py"))
    (layer,) = (piece for piece in scanner._pieces if piece.name == "TransformerEncoderLayer")
    assert layer.instances == 2
    with pytest.raises(TaskError, match="src is a sparse or nested tensor"):
        scanner._capturer.capture(layer)


@pytest.mark.parametrize(
    ("body", "sizes"),
    [
        ("return x * 2", (1, 6)),
        ("return x * (2 if x.shape[0] > 1 else 3)", (2, 6)),
        ("return x * (2 if x.shape[0] > 3 else 3)", (4, 6)),
        ("return x * (2 if x.shape[0] % 2 else 3)", (6, 6)),
    ],
)
def test_the_domain_stops_where_the_piece_takes_another_path(capture, body, sizes):
    assert capture(body).domain.get("batch", (6, 6)) == sizes


def test_a_size_that_differs_between_the_inputs_spans_those_seen(capture):
    captured = capture("return x * 2", inputs="[(torch.randn(6, 8),), {'x': torch.randn(3, 20)}]")
    assert captured.domain == {"batch": (1, 6), "size1": (8, 20)}


def test_a_width_stays_as_seen_where_the_task_fits_only_the_layers_of_that_width(load, tmp_path):
    (tmp_path / "m.py").write_text(WIDTHS)
    scanner = Scanner(load(tmp_path / "m.py"))
    captured = scanner._capturer.capture(next(piece for piece in scanner._pieces if piece.name == "Dense"))
    assert (captured.domain, len(captured.seen)) == ({"batch": (1, 6), "size1": (8, 8)}, 1)


def test_the_task_fits_larger_batches_though_the_costliest_call_has_a_batch_of_one(capture):
    captured = capture("return x * 2", inputs="[(torch.randn(1, 90),), (torch.randn(3, 8),)]")
    assert (captured.domain, len(captured.seen)) == ({"batch": (1, 3), "size1": (8, 90)}, 2)


@pytest.mark.parametrize(
    ("other", "shape"),
    [
        ("x[:, :, None] * torch.ones(8)", ("batch", "tokens", "8")),
        ("x[:, :, None] * torch.ones(24)", ("batch", "tokens", "24")),
        ("x[:, :, None] * x[:, None]", ("batch", "tokens", "tokens")),
        ("x * torch.ones(8)", ("batch", "tokens")),
    ],
    ids=["as wide as long", "as wide as all the tokens", "square", "a model that takes one length"],
)
def test_a_width_that_equals_the_length_by_chance_stays_fixed(capture, other, shape):
    captured = capture("return other * 2", other, "torch.randint(1, 5, (3, 8))")
    assert captured.traced.inputs["other"].shape == shape


@pytest.mark.parametrize(
    ("busy_ms", "words"),
    [(2.0, "It is host-bound."), (6.3, "so the gain may be less."), (9.5, "The GPU is the limit.")],
)
def test_a_gpu_that_mostly_waits_is_called_host_bound_and_gets_no_task(load, tmp_path, busy_ms, words):
    scanner = Scanner(load())
    scanner.scan = scanner.scan.model_copy(
        update={"inputs": (InputTime(shapes="x", wall_ms=10, busy_ms=busy_ms),)}
    )
    assert verdict_lines(scanner.scan)[0].endswith(words)
    reasons = {row.name: row.reason for row in scanner.write(tmp_path, None, 0, (), print).pieces}
    assert reasons["Norm"] == ("The host is the limit." if busy_ms < 5 else "It is not in the top 0.")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("def get_inputs", "def inputs", r"has no get_inputs\(\)"),
        ("return Whole()", "return Whole", "it returned type. Return a torch.nn.Module"),
        ("return Whole()", "return torch.compile(Whole(), backend='eager')", "Return the plain one"),
        ("return (torch.randn(6, 8),)", "return []", "it gave no tensor"),
        ("(torch.randn(6, 8),)", "(x for x in [torch.ones(1)])", r"would be model\(generator\)"),
        (
            "(torch.randn(6, 8),)",
            "[[torch.ones(6, 8)]] * 2",
            r"was model\(\[float32 6×8\], \[float32 6×8\]\)",
        ),
        ("(torch.randn(6, 8),)", "dict(y=torch.ones(6), n=1)", r"was model\(y=float32 6, n=int\)"),
        ("x * 2", "x @ x", r"m.py, line 10, while the model ran: RuntimeError"),
    ],
)
def test_a_fault_in_the_users_file_is_named(load, tmp_path, old, new, cause):
    text = FILE.format(body="return x * 2", other="None", inputs="(torch.randn(6, 8),)")
    (tmp_path / "m.py").write_text(text.replace(old, new))
    with pytest.raises(TaskError, match=cause):
        Scanner(load(tmp_path / "m.py"))


def test_a_model_whose_own_train_returns_nothing_is_put_in_eval_mode(load, tmp_path):
    text = FILE.format(body="return x * 2", other="None", inputs="(torch.randn(6, 8),)")
    own = "    def train(self, mode=True):\n        super().train(mode)\n\ndef get_model"
    (tmp_path / "m.py").write_text(text.replace("def get_model", own))
    assert not load(tmp_path / "m.py").model.part.training


def test_a_missing_file_is_named_with_no_advice_about_a_tasks_files(load, tmp_path):
    (tmp_path / "m.py").write_text("def get_model(): open('weights.pt')\ndef get_inputs(): ...\n")
    with pytest.raises(TaskError, match=r"line 1.*No such file or directory: 'weights.pt'$"):
        load(tmp_path / "m.py")
