import gc
import os

import numpy as np
import pytest

from harness.backends.compare import find_mismatch, tolerance_used
from harness.backends.sharing import arrays_of
from harness.jobs.baseline_error import deviation
from harness.model.buffers import Buffer
from harness.model.errors import MachineError, TaskError
from harness.seeded.keeper import keeper_for
from harness.seeded.sets import SeededSets
from harness.task import load_task
from harness.task.shrinking import shrink_advice
from tests.harness.seeded.support import calibrate, write_task

GENERATE = "def generate(rng, device, wanted, n):\n    assert wanted == {{'x'}}\n    return {{'x': {}}}"


def sets_of(worker, folder):
    task = load_task(folder)
    return SeededSets(worker.device, task), task.cases[0]


def on_host(arrays):
    return {name: np.asarray(array) for name, array in arrays.items()}


def forget_all(worker):
    keeper_for(worker.device)._drop_until(lambda: False)


def test_a_seed_gives_the_same_values_again_and_sets_share_only_their_static_inputs(worker, tmp_path):
    more = GENERATE.format("torch.randn(n, device=device) + rng.random() + __import__('random').random()")
    sets, case = sets_of(worker, write_task(tmp_path, values=None, more=more))
    first, second = sets.draw(case), sets.draw(case)
    inputs, answer = on_host(first.inputs), np.asarray(first.expected["y"])
    np.testing.assert_allclose(answer, inputs["w"][0] * inputs["x"] + inputs["w"][1], rtol=1e-5, atol=1e-6)
    assert np.array_equal(inputs["w"], second.inputs["w"])
    assert not np.array_equal(inputs["x"], second.inputs["x"])
    sets.write(file := tmp_path / "set/seed.json", first)
    forget_all(worker)
    other, _ = sets_of(worker, tmp_path)
    assert np.array_equal(other.read(file, case).expected["y"], answer)
    assert not np.array_equal(other.draw(case).inputs["w"], inputs["w"])
    file.write_text("{")
    with pytest.raises(MachineError, match="missing or damaged"):
        other.read(file, case)


def test_the_reference_runs_in_another_process_and_cannot_change_a_sets_inputs(worker, tmp_path):
    answer = "x.zero_() + __import__('os').getpid()"
    sets, case = sets_of(worker, write_task(tmp_path, answer, takes="torch"))
    values = sets.draw(case)
    assert np.asarray(values.expected["y"])[0] not in (0, os.getpid())
    assert np.asarray(values.inputs["x"]).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"answer": "x + torch.rand_like(x)"}, "two different answers for y"),
        ({"answer": "x[:5]"}, r"returned y with shape \[5\], not \[64\]"),
        ({"answer": "{'z': x}"}, "returned 'z', which is not an output"),
        ({"answer": "x.nothing"}, r"reference\.py, line 4, in reference\(\): AttributeError"),
        ({"more": "def canonicalize(outputs): pass"}, "has `canonicalize`"),
        (
            {"values": None, "more": GENERATE.format("__import__('numpy').random.default_rng().random(n)")},
            "other values for the same seed",
        ),
        ({"answer": "__import__('os').abort()", "takes": "torch"}, r"ended its process \(Aborted\)"),
    ],
)
def test_a_broken_reference_is_refused_by_name(referee, worker, tmp_path, options, message):
    with pytest.raises(TaskError, match=message):
        calibrate(referee, worker, write_task(tmp_path / "task", repair="false", **options))


def test_declared_values_keep_to_their_ranges_in_every_type(worker, tmp_path):
    declared = {
        "a": ("__half", "uniform(0.999, 1)"),
        "b": ("__nv_fp8_e4m3", "normal(0, 400)"),
        "c": ("__nv_bfloat16", "normal_or_minus_inf(5, 1, 0.25)"),
        "d": ("unsigned", "integers(4294967290, 4294967296)"),
        "e": ("short", "permutation"),
        "f": ("double", "constant(0.1)"),
        "g": ("bool", "integers(0, 2)"),
    }
    lines = [f'{name} = {{ shape = [4000], values = "{text}" }}' for name, (_, text) in declared.items()]
    parameters = ", ".join(f"const {kind}* {name}" for name, (kind, _) in declared.items())
    toml = write_task(tmp_path) / "task.toml"
    text = toml.read_text().replace("forward(", f"forward({parameters}, ")
    toml.write_text(text.replace("[buffers]", "\n".join(["[buffers]", *lines])))
    sets, case = sets_of(worker, tmp_path)
    a, b, c, d, e, f, g = (np.asarray(sets.draw(case).inputs[name]).astype(np.float64) for name in declared)
    assert 0.999 <= a.min() <= a.max() < 1
    assert (b.min(), b.max()) == (-448, 448)
    assert 0.2 < np.isneginf(c).mean() < 0.3
    assert 4.9 < c[np.isfinite(c)].mean() < 5.1
    assert (set(d), set(f), set(g)) == (set(range(4294967290, 4294967296)), {0.1}, {0, 1})
    assert sorted(e) == list(range(4000)) != list(e)


def test_a_strided_buffer_is_stored_as_its_memory(worker, tmp_path):
    toml = write_task(tmp_path, "x.reshape(8, 8)") / "task.toml"
    toml.write_text(toml.read_text().replace('shape = ["m"]', "shape = [8, 8], strides = [1, 8]"))
    sets, case = sets_of(worker, tmp_path)
    values = sets.draw(case)
    assert np.array_equal(values.expected["y"], np.asarray(values.inputs["x"]).reshape(8, 8).T.reshape(-1))


def test_complex_buffers_are_given_and_taken_as_complex_tensors(worker, tmp_path):
    toml = write_task(tmp_path, "x.conj()") / "task.toml"
    toml.write_text(toml.read_text().replace("float* x", "cuComplex* x").replace("float* y", "cuComplex* y"))
    sets, case = sets_of(worker, tmp_path)
    values = sets.draw(case)
    assert np.array_equal(values.expected["y"], np.asarray(values.inputs["x"]) * [1, -1])


def test_a_decoy_of_values_that_never_change_is_not_those_values(worker, tmp_path):
    sets, case = sets_of(worker, write_task(tmp_path, values=None, more=GENERATE.format("torch.arange(n)")))
    (decoy,) = on_host(sets.decoys(case)).values()
    assert set(decoy) < set(range(64))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e5m2", "uint32", "bool"])
@pytest.mark.parametrize("max_mismatches", [0, 3])
def test_the_device_finds_what_the_host_finds(worker, dtype, max_mismatches):
    keeper, rng = keeper_for(worker.device), np.random.default_rng(1)
    terms = {"atol": 0.05, "rtol": 0.1} if "float" in dtype else {}
    buffer = Buffer(name="y", dtype=dtype, shape=(5, 7, 9), max_mismatches=max_mismatches, **terms)
    want = (rng.random(buffer.shape) * 9).astype(buffer.element.numpy)
    poison = np.full(want.nbytes, 0x7B, np.uint8).view(want.dtype).reshape(want.shape)
    got = want.copy()
    got[1:3, 2, 4:8], got[4, 3, 5] = 0, poison[0, 0, 0]
    for special in (None, np.inf, np.nan)[: 3 if terms else 1]:
        if special is not None:
            want[0, 0, :3], got[0, 0, :3] = (special, special, 1), (special, 1, special)
        bundle = keeper.blank([buffer])
        keeper.fetch(bundle).write(0, want.reshape(-1).view(np.uint8))
        held = bundle.arrays["y"]
        assert (
            find_mismatch(buffer, got, held, poison) == find_mismatch(buffer, got, want, poison) is not None
        )
        assert tolerance_used(buffer, got, held) == tolerance_used(buffer, got, want) > 1
        assert (find_mismatch(buffer, want, held), tolerance_used(buffer, want, held)) == (None, 0)


def test_a_mismatch_is_described_across_chunks(monkeypatch):
    torch = pytest.importorskip("torch")
    from harness.seeded.inside import comparing

    monkeypatch.setattr(comparing, "CHUNK", 16)
    buffer = Buffer(name="y", dtype="float32", shape=(10, 10), atol=0.1, max_mismatches=2)
    want, poison = np.zeros((2, 10, 10), np.float32)
    got, poison = want.copy(), poison + 9
    got[2, 5], got[4, 1], got[6, 7], got[9, 3] = 1, 3, 9, 2
    flat = [torch.from_numpy(each).view(-1) for each in (got, want, poison)]
    assert comparing.mismatch(buffer, *flat) == find_mismatch(buffer, got, want, poison)
    assert comparing.errors(buffer, *flat[:2], []).used == tolerance_used(buffer, got, want) == 20


def test_in_little_memory_inputs_go_before_answers_and_a_job_ends_with_little_kept(
    worker, tmp_path, monkeypatch
):
    if worker.device.info.traits.is_hardware:
        pytest.skip("a GPU's free memory cannot be set")
    forget_all(worker)
    gc.collect()
    memory, unit = worker.device.shared_memory, 4096
    monkeypatch.setattr(memory, "capacity", 10 * unit)
    sets, case = sets_of(worker, write_task(tmp_path, n=1024, m=1024))
    drawn, keeper = [sets.draw(case) for _ in range(3)], sets.keeper
    answers = [np.asarray(values.expected["y"]) for values in drawn]
    made, fill = [], keeper.fill
    monkeypatch.setattr(
        keeper, "fill", lambda bundle, *a, **k: made.append(bundle.role) or fill(bundle, *a, **k)
    )
    for values, answer in [*zip(drawn, answers, strict=True)] * 2:
        keeper.hold(arrays_of(values))
        assert np.array_equal(values.expected["y"], answer)
        assert memory.free_bytes() >= 5 * unit
    assert set(made) == {"inputs"}
    worker.end_job()
    assert memory.free_bytes() >= 9 * unit


def test_a_case_that_is_too_large_is_offered_the_size_that_fits(tmp_path):
    toml = write_task(tmp_path, n=3 << 29, m=3 << 20) / "task.toml"
    toml.write_text('assume = ["n % 3 == 0"]\n' + toml.read_text())
    task = load_task(tmp_path)
    assert (
        shrink_advice(task, task.cases[0], 2 << 30) == "With n = 402653184 they take 1.62 GB. Use that shape."
    )
    assert shrink_advice(task, task.cases[0], 1 << 20).startswith("Use a shape that is 6157 times smaller")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('reference_on = "device"', "", 'repair: needs reference_on = "device"'),
        ('reference_takes = "torch_float64"', "", "reference_on: is for a PyTorch reference"),
        ("torch_float64", "numpy_float64", "reference_on: is for a PyTorch reference"),
        ('"device"', '"gpu"', "reference_on"),
    ],
)
def test_the_keys_are_checked(tmp_path, old, new, message):
    toml = write_task(tmp_path) / "task.toml"
    toml.write_text(toml.read_text().replace(old, new))
    with pytest.raises(TaskError, match=message):
        load_task(tmp_path)


def test_a_sample_is_drawn_on_the_device_and_keeps_each_column_to_its_own_values(worker, tmp_path):
    folder = write_task(tmp_path, "(w[0] * x).reshape(-1)", values="sample('pool.npy')", n=300, m=900)
    np.save(folder / "pool.npy", np.arange(12, dtype=np.float32).reshape(4, 3))
    toml = folder / "task.toml"
    toml.write_text(toml.read_text().replace('shape = ["n"]', 'shape = ["n", 3], strides = [1, "n"]'))
    sets, case = sets_of(worker, folder)
    columns = np.asarray(sets.draw(case).inputs["x"]).reshape(3, 300)
    assert [set(column) for column in columns] == [{0, 3, 6, 9}, {1, 4, 7, 10}, {2, 5, 8, 11}]
    assert len({*map(tuple, columns.T)}) > 4


def test_a_drafts_errors_are_the_same_on_the_device_as_on_the_host(worker, tmp_path):
    sets, case = sets_of(worker, write_task(tmp_path, "(x - 0.1).log()", n=300, m=300))
    values = sets.draw(case)
    want = values.expected["y"]
    got = np.asarray(want) * np.linspace(1, 1.001, 300, dtype=np.float32)
    on_device, on_host = (deviation(case.buffers[2], got, each) for each in (want, np.asarray(want)))
    assert on_device.has_nan
    assert on_device.excess > 0
    assert on_device.model_dump() == pytest.approx(on_host.model_dump())
