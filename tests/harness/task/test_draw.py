import tracemalloc

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from harness.model.errors import TaskError
from harness.task import load_task
from harness.task.draw import draw_inputs
from tests.harness.task.folders import copy_task

FLOATS = {
    "__nv_fp8_e4m3": "float8_e4m3fn",
    "__nv_fp8_e5m2": "float8_e5m2",
    "__half": "float16",
    "__nv_bfloat16": "bfloat16",
    "float": "float32",
    "double": "float64",
}


def draw(folder, values, ctype="float", m=300, n=500, seed=0):
    task = load_task(copy_task(folder, values, ctype, m, n))
    inputs = draw_inputs(task, task.cases[0], np.random.default_rng(seed))
    assert list(inputs) == ["x"]
    assert (inputs["x"].shape, inputs["x"].flags.c_contiguous) == ((m, n), True)
    return inputs["x"]


@pytest.mark.parametrize("ctype", FLOATS)
@pytest.mark.parametrize(("values", "mean", "sd"), [("normal(1, 2)", 1, 2), ("uniform(-3, 3)", 0, 3**0.5)])
def test_floats_have_their_type_mean_and_spread(tmp_path, ctype, values, mean, sd):
    x = draw(tmp_path, values, ctype)
    assert x.dtype.name == FLOATS[ctype]
    assert (x.astype(float).mean(), x.astype(float).std()) == pytest.approx((mean, sd), abs=0.05)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.sampled_from(list(FLOATS)), st.floats(-400, 400), st.floats(1e-6, 40))
def test_uniform_stays_inside_its_range_after_rounding(tmp_path_factory, ctype, low, width):
    try:
        x = draw(tmp_path_factory.getbasetemp() / "uniform", f"uniform({low}, {low + width})", ctype, 40, 50)
    except TaskError as error:
        if "holds no value" not in str(error):
            raise
        assume(False)
    assert low <= x.astype(float).min() <= x.astype(float).max() < low + width


@pytest.mark.parametrize(
    ("values", "ctype", "sd"),
    [("uniform(-3e38, 3e38)", "float", 3e38 / 3**0.5), ("uniform(-1e308, 1e308)", "double", 1e308 / 3**0.5)],
)
def test_the_widest_ranges_do_not_overflow(tmp_path, values, ctype, sd):
    assert (draw(tmp_path, values, ctype).astype(float) / sd).std() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("ctype", [each for each in FLOATS if each != "__nv_fp8_e4m3"])
def test_the_given_share_of_masked_floats_are_minus_infinity(tmp_path, ctype):
    x = draw(tmp_path, "normal_or_minus_inf(1, 2, 0.25)", ctype).astype(float)
    assert np.isneginf(x).mean() == pytest.approx(0.25, abs=0.01)
    assert (x[x != -np.inf].mean(), x[x != -np.inf].std()) == pytest.approx((1, 2), abs=0.05)


@pytest.mark.parametrize(("ctype", "cause"), [("__nv_fp8_e4m3", "has no infinity"), ("int", "draws floats")])
def test_a_type_without_infinity_cannot_be_masked(tmp_path, ctype, cause):
    with pytest.raises(TaskError, match=cause):
        draw(tmp_path, "normal_or_minus_inf(0, 1, 0.25)", ctype)


def test_a_share_in_per_cent_is_refused(tmp_path):
    with pytest.raises(TaskError, match="a share from 0 to 1"):
        draw(tmp_path, "normal_or_minus_inf(0, 1, 25)", "float")


def test_a_normal_tail_stops_at_the_types_largest_value(tmp_path):
    x = draw(tmp_path, "normal(0, 300)", "__nv_fp8_e4m3").astype(float)
    assert (x.min(), x.max()) == (-448, 448)


@pytest.mark.parametrize(
    ("values", "ctype", "dtype", "expected"),
    [
        ("integers(-128, 128)", "int8_t", "int8", set(range(-128, 128))),
        ("integers(0, 2)", "bool", "bool", {False, True}),
        ("integers(-1, m / 100)", "__nv_bfloat16", "bfloat16", {-1, 0, 1, 2}),
        (f"integers({2**64 - 2}, {2**64})", "uint64_t", "uint64", {2**64 - 2, 2**64 - 1}),
        ("zeros", "__half", "float16", {0}),
        ("constant(-inf)", "float", "float32", {-np.inf}),
        ("constant(1.0 / n)", "double", "float64", {0.002}),
        (f"constant({-(2**63)})", "int64_t", "int64", {-(2**63)}),
    ],
)
def test_discrete_values_are_exactly_those_asked_for(tmp_path, values, ctype, dtype, expected):
    x = draw(tmp_path, values, ctype)
    assert (x.dtype.name, set(x.ravel().tolist())) == (dtype, expected)


def test_a_permutation_holds_each_index_once(tmp_path):
    x = draw(tmp_path, "permutation", "int").ravel()
    assert (np.sort(x) == np.arange(x.size)).all()
    assert (x == np.arange(x.size)).sum() < 10


@pytest.mark.parametrize("block", [1 << 22, 7000], ids=["one block", "threads"])
def test_the_seed_decides_the_values_and_no_stretch_repeats(tmp_path, monkeypatch, block):
    monkeypatch.setattr("harness.task.draw._BLOCK", block)
    first, again, other = (draw(tmp_path, "normal(0, 1)", "double", seed=seed) for seed in (1, 1, 2))
    assert (first == again).all()
    assert np.unique([first, other]).size == 2 * first.size


def test_a_narrow_buffer_is_never_held_whole_in_a_wider_type(tmp_path):
    task = load_task(copy_task(tmp_path, "normal(0, 1)", "__nv_bfloat16", 2048, 2048))
    tracemalloc.start()
    x = draw_inputs(task, task.cases[0], np.random.default_rng(0))["x"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * x.nbytes


@pytest.mark.parametrize(("width", "keeps_columns"), [(4, True), (5, False)])
def test_a_sample_picks_each_element_and_keeps_to_its_column_if_the_widths_agree(
    tmp_path, width, keeps_columns
):
    np.save(tmp_path / "seen.npy", np.arange(400, dtype=np.float32).reshape(100, 4))
    picked = draw(tmp_path, 'sample("seen.npy")', m=300, n=width)
    assert set(picked.flat) <= set(range(400))
    assert len(np.unique(picked, axis=0)) > 290  # There are only 100 rows to repeat.
    assert (picked % 4 == np.arange(width)).all() == keeps_columns
    assert load_task(tmp_path).data_files == (tmp_path / "seen.npy",)


@pytest.mark.parametrize(
    ("array", "cause"),
    [(np.zeros(3), "holds float64 elements"), (np.zeros(0, "f4"), "with plain numbers in it")],
)
def test_a_sample_of_another_type_or_of_nothing_is_refused(tmp_path, array, cause):
    np.save(tmp_path / "seen.npy", array)
    with pytest.raises(TaskError, match=cause):
        load_task(copy_task(tmp_path, 'sample("seen.npy")'))
