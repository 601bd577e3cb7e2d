import ml_dtypes
import numpy as np
import pytest

from harness.task import load_task
from harness.task.draw import draw_inputs
from tests.harness.task.folders import MATMUL, copy_task, refusal, safetensors, write_task

X = np.arange(12, dtype=np.float32).reshape(3, 4) / 7


def drawn(folder, seed=0):
    task = load_task(folder)
    return draw_inputs(task, task.cases[0], np.random.default_rng(seed))


@pytest.mark.parametrize(
    "array",
    [X, np.asfortranarray(X), X.astype(">f4"), np.asfortranarray(X.astype(">f4")), X.ravel(), X[None]],
)
@pytest.mark.parametrize("name", ["x.npy", "x.npz"])
def test_order_endianness_and_container_make_no_difference(tmp_path, array, name):
    (np.save if name == "x.npy" else np.savez_compressed)(tmp_path / name, array)
    x = drawn(copy_task(tmp_path, f'file("{name}")'))["x"]
    assert (x.dtype, x.shape, x.flags.c_contiguous) == (X.dtype, X.shape, True)
    assert x.tobytes() == X.tobytes()


@pytest.mark.parametrize(
    ("ctype", "dtype", "tag"),
    [
        ("__nv_bfloat16", ml_dtypes.bfloat16, "BF16"),
        ("__half", np.float16, "F16"),
        ("__nv_fp8_e4m3", ml_dtypes.float8_e4m3fn, "F8_E4M3"),
        ("__nv_fp8_e5m2", ml_dtypes.float8_e5m2, "F8_E5M2"),
    ],
)
@pytest.mark.parametrize("values", ['file("x.npy")', 'file("x.safetensors", "x")', 'file("x.bin")'])
def test_every_bit_pattern_of_a_narrow_float_loads_unchanged(tmp_path, ctype, dtype, tag, values):
    size = np.dtype(dtype).itemsize
    array = np.arange(256**size, dtype=f"u{size}").view(dtype).reshape(16, -1)
    np.save(tmp_path / "x.npy", array)
    files = {"x.bin": array.tobytes(), "x.safetensors": safetensors(first=("F32", X), x=(tag, array))}
    x = drawn(copy_task(tmp_path, values, ctype, *array.shape, files=files))["x"]
    assert (x.dtype, x.tobytes()) == (array.dtype, array.tobytes())


def test_a_key_picks_one_of_several_arrays(tmp_path):
    np.savez(tmp_path / "x.npz", first=X, second=-X)
    assert (drawn(copy_task(tmp_path, 'file("x.npz", "second")'))["x"] == -X).all()
    assert "holds 2 arrays" in refusal(copy_task(tmp_path, 'file("x.npz")'))
    assert "Did you mean 'second'?" in refusal(copy_task(tmp_path, 'file("x.npz", "secnd")'))


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (X.astype(np.float64), "holds float64 elements, but x is float32"),
        (X.view(np.int32), "holds int32 elements, but x is float32"),
        (X.T, "has shape [4, 3], but x has shape [3, 4]"),
        (X.ravel()[:11], "has shape [11], but x has shape [3, 4]"),
        (X.astype(object), "holds '|O' elements, not plain numbers"),
    ],
)
def test_the_wrong_array_is_refused_when_the_task_loads(tmp_path, array, message):
    np.save(tmp_path / "x.npy", array)
    assert f"buffers.x.values, for cases[0]: x.npy: {message}" in refusal(
        copy_task(tmp_path, 'file("x.npy")')
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.bin", bytes(44), "holds 44 bytes of data, but x (float32, shape [3, 4]) needs 48"),
        ("x.safetensors", safetensors(x=("F32", X))[:-4], "holds 44 bytes of data"),
        ("x.npy", b"version 1\noid sha256:0\n", "is damaged, or is not a .npy file"),
        ("x.npz", b"", "is damaged, or is not a .npz file"),
        ("x.csv", bytes(48), ".csv files are not read"),
    ],
)
def test_a_file_of_the_wrong_size_or_kind_is_refused(tmp_path, name, content, message):
    assert f"{name}: {message}" in refusal(copy_task(tmp_path, f'file("{name}")', files={name: content}))


def test_shuffled_buffers_keep_their_rows_together(tmp_path):
    toml = MATMUL.replace('"normal(0, 1)"', """'file("a.npy", shuffle)'""").split("[[cases]]")[0]
    toml = toml.replace(
        '["k", "n"], values = "uniform(-1, 1)"', """["m"], values = 'file("b.npy", shuffle)'"""
    )
    write_task(tmp_path, toml + "[[cases]]\npurpose = 'performance'\nscalars = { m = 50, n = 1, k = 2 }")
    np.save(tmp_path / "a.npy", np.arange(100, dtype=np.float32).reshape(50, 2))
    np.save(tmp_path / "b.npy", np.arange(50, dtype=np.float32))
    first, second = drawn(tmp_path, seed=1), drawn(tmp_path, seed=2)
    assert sorted(first["b"]) == list(range(50))
    assert first["b"].tolist() != second["b"].tolist()
    assert first["a"].tolist() == [[2 * row, 2 * row + 1] for row in first["b"]]
    assert load_task(tmp_path).fixed_values == ()


@pytest.mark.parametrize(
    ("rows", "name", "audited_with", "fixed"),
    [(3, "other.npy", "other.npy", ()), (2, "other.npy", "x.npy", ("x",)), (3, "x.npy", "x.npy", ("x",))],
)
def test_values_are_fixed_unless_a_holdout_has_another_file_that_fits(
    tmp_path, rows, name, audited_with, fixed
):
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "other.npy", -X[:rows])
    holdout = (
        f"[[cases]]\npurpose = 'holdout'\nscalars = {{ m = {rows}, n = 4 }}\nvalues.x = 'file(\"{name}\")'"
    )
    task = load_task(copy_task(tmp_path, 'file("x.npy")', more=holdout))
    assert task.cases[0].with_values_of(task.cases[1]).values["x"].file == audited_with
    assert task.fixed_values == fixed


def test_data_where_a_candidate_could_include_it_is_refused(tmp_path):
    copy_task(tmp_path, 'file("include/x.bin")', files={"include/x.bin": bytes(48)})
    (tmp_path / "task.toml").write_text('include_dirs = ["include"]\n' + (tmp_path / "task.toml").read_text())
    assert "'include' holds x.bin, which a candidate could then read" in refusal(tmp_path)
