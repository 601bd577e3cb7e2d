"""The export of a `python` winner must call it as the jail did. Here it works on stand-ins for CuPy's arrays."""

import itertools
import os
import shutil
import sys

import pytest

from harness.task import load_task
from kernel_mcp.export.host_files import HostExport
from tests.kernel_mcp.export import fake_cupy as cupy
from tests.kernel_mcp.export.support import (
    build_fake_driver,
    import_launch,
    needs_compilers,
    write_host_export,
)

pytestmark = needs_compilers

TASK = """description = "y = by * x + w, and total gains the first column of x."
signature = "void k(const float* x, const float* w, float* y, float* total, int rows, int cols, float by)"
reference = "k.cu"
initial = "k.cu"
include_dirs = ["headers"]
assume = ["rows != 3"]
[buffers]
x = { shape = ["rows", "cols"], values = "zeros" }
w = { shape = ["cols"], values = "zeros", static = true }
y = { shape = ["rows", "cols"], direction = "output" }
total = { shape = ["rows"], values = "zeros", direction = "inout" }
[[cases]]
purpose = "performance"
scalars = { rows = 2, cols = 2, by = 2.0 }
"""
X, W, Y, TOTAL = [[1, 2], [3, 4]], [10, 20], [[12, 24], [16, 28]], [101, 203]
IN_PLACE = "def run(total, by, y, w, x, unknown=1):\n y[...] = by * x + w; total += x[:, 0]"
WAYS = {
    "in place": IN_PLACE,
    "in place and returned": f"{IN_PLACE}; return y, total",
    "all by position": "def run(x, w, total, by): return by * x + w, total + x[:, 0]",
    "by name": "def run(x, w, total, by): return {'total': total + x[:, 0], 'y': by * x + w}",
    "those that it does not take": "def run(x, w, total, *, by):\n total += x[:, 0]; return by * x + w",
    "flat": "def run(**a): return [(a['by'] * a['x'] + a['w']).ravel(), a['total'] + a['x'][:, 0]]",
    "not contiguous": "def run(x, w, total, by): return (by * x + w).T.copy().T, total + x[:, 0]",
    "a view of another output": "def run(x, w, y, total, by):\n y[0] = total + x[:, 0]; return by * x + w, y[0]",
}


@pytest.fixture(scope="module")
def task_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("task")
    (folder / "task.toml").write_text(TASK)
    (folder / "k.cu").write_text("// @launch k<<<1, 1>>>()\n__global__ void k() {}\n")
    (folder / "headers").mkdir()
    (folder / "headers/own.h").write_text("\n")
    (folder / "headers/shared.py").write_text("WORD = 'here'\n")
    build_fake_driver(folder)
    return folder


@pytest.fixture
def export(task_folder, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    folders = (tmp_path / str(number) for number in itertools.count())

    def make(source):
        write_host_export(folder := next(folders), load_task(task_folder), f"import cupy\n{source}\n")
        return import_launch(folder / "k_kernel.py", task_folder / "fake.so")

    return make


def arguments(**changes):
    arrays = {"x": X, "w": W, "y": [[0, 0], [0, 0]], "total": [100, 200]}
    return {name: cupy.asarray(values) for name, values in arrays.items()} | {"by": 2} | changes


@pytest.mark.parametrize("way", WAYS)
def test_the_outputs_reach_the_callers_arrays_or_new_ones_however_run_gives_them(export, way):
    launch, given = export(WAYS[way]), arguments()
    y, total = launch(**given)
    assert (y is given["y"], total is given["total"], y.tolist(), total.tolist()) == (True, True, Y, TOTAL)
    for stream in (0, 7):
        y, total = launch(**arguments(w=given["w"], y=None), stream=stream)
        assert (y.tolist(), total.tolist(), y.flags.c_contiguous) == (Y, TOTAL, True)


def test_an_output_that_is_left_out_is_copied_only_if_it_is_a_view_of_a_buffer(export):
    source = "def run(x, total):\n made = x + 1; total[0] = made.data.ptr % 4096; return made"
    y, total = export(source)(**arguments(y=None))
    assert y.data.ptr % 4096 == total[0]
    given = arguments(y=None)
    y, _ = export("def run(x, total): return x")(**given)
    assert (y.tolist(), y.data.ptr != given["x"].data.ptr) == (X, True)


def test_run_gets_the_tasks_shapes_and_every_scalar_whatever_the_caller_passes(export, capfd):
    launch = export("def run(x, y, total, rows, cols, by): print(x.shape, rows, cols, by)")
    launch(**arguments(x=cupy.asarray([1, 2, 3, 4])))
    assert capfd.readouterr().out == "(2, 2) 2 2 2.0\n"


def test_run_imports_a_module_among_the_tasks_headers_which_no_one_else_then_sees(export, capfd):
    export("from shared import WORD\ndef run(y, total): print(WORD)")(**arguments())
    assert (capfd.readouterr().out, "shared" in sys.modules) == ("here\n", False)


def test_run_is_on_the_default_stream_between_events_even_if_it_fails(export, capfd):
    launch = export("def run(y, total):\n print(cupy.cuda.get_current_stream().ptr, flush=True); 1 / 0")
    with cupy.Stream(7):
        with pytest.raises(ZeroDivisionError):
            launch(**arguments())
        assert cupy.cuda.get_current_stream().ptr == 7
    assert capfd.readouterr().out.endswith("record on 7\nwait on 0\n0\nrecord on 0\nwait on 7\n")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"x": cupy.asarray(X, "float64")}, "x must be float32, not float64"),
        ({"x": cupy.asarray(X).T}, "x must be contiguous"),
        ({"total": None}, "total must be a PyTorch, CuPy or Numba array"),
        ({"w": cupy.asarray([1, 2, 3])}, "but the scalars call for"),
        ({"x": cupy.empty((3, 2)), "y": None, "total": cupy.empty(3)}, "only where rows != 3"),
        ({"stream": 99}, "a CUDA graph cannot capture"),
    ],
)
def test_a_refused_call_does_not_even_import_the_winner(export, changes, cause):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=cause):
        export("raise SystemExit")(**arguments(**changes))


def test_a_scalar_outside_the_cases_warns_at_the_callers_line(export):
    with pytest.warns(RuntimeWarning, match="by is 3") as caught:
        export(IN_PLACE)(**arguments(by=3))
    assert caught[0].filename == __file__


def test_another_array_for_a_static_input_is_refused(export):
    launch = export(IN_PLACE)
    launch(**arguments())
    with pytest.raises(ValueError, match=r"w is static, .* Pass that array again"):
        launch(**arguments())


@pytest.mark.parametrize(
    ("returned", "cause"),
    [
        ("None", "not the outputs, y, total"),
        ("x, total, x", "not the outputs, y, total"),
        ("{'y': x, 'z': x}", "not the outputs, y, total"),
        ("x.astype('float64')", r"y as float64 \(2, 2\), not as float32 \(2, 2\)"),
        ("x[0]", r"y as float32 \(2,\)"),
        ("1.0", "no CuPy array for y"),
    ],
)
def test_a_wrong_result_is_an_error_and_is_not_converted(export, returned, cause):
    with pytest.raises(RuntimeError, match=cause):
        export(f"def run(x, total): return {returned}")(**arguments())


def test_two_winners_keep_their_own_modules_and_leave_the_programs_alone(export, monkeypatch):
    source = """import os
def run(y, total):
    from parts import state
    state.count += 1
    total[...] = state.count, os.path.exists(os.environ["CPATH"].split(":")[0] + "/own.h")
# @file parts/state.py
count = {}"""
    monkeypatch.setitem(sys.modules, "parts", own := object())
    path, environment = list(sys.path), dict(os.environ)
    launches, given = [export(source.format(start)) for start in (0, 50)], arguments()
    assert [launch(**given)[1].tolist() for launch in launches * 2] == [[1, 1], [51, 1], [2, 1], [52, 1]]
    assert (sys.modules["parts"], sys.path, dict(os.environ)) == (own, path, environment)
    assert not {"candidate", "parts.state"} & sys.modules.keys()


def test_a_winner_gets_tensors_unless_it_names_cupy_alone_and_has_no_cpp_launcher(task_folder):
    for imports, arrays in (("triton", "Torch"), ("cupy, torch", "Torch"), ("cupy", "CuPy")):
        files = HostExport("k", load_task(task_folder), f"import {imports}\n", ["sm_90a"]).files([])
        assert set(files) == {
            "k_kernel.py",
            "k_operator.py",
            "source/candidate.py",
            "include/0/own.h",
            "include/0/shared.py",
        }
        assert f"arrays=_{arrays}Arrays" in files["k_kernel.py"].decode()


def test_run_sees_strided_buffers_as_it_did_when_judged_and_takes_a_keyword_with_an_underscore(
    task_folder, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    text = TASK.replace('"cols"], ', '"cols"], strides = [1, "rows"], ').replace("by", "lambda")
    text = text.replace('["cols"], strides = [1, "rows"]', '["cols"]')
    (shutil.copytree(task_folder, tmp_path / "task") / "task.toml").write_text(text)
    source = "import cupy\ndef run(x, w, total, lambda_): return lambda_ * x + w, total + x[:, 0]\n"
    write_host_export(tmp_path / "out", load_task(tmp_path / "task"), source)
    launch = import_launch(tmp_path / "out/k_kernel.py", task_folder / "fake.so")
    columns, total = cupy.asarray([1, 3, 2, 4]), cupy.asarray([100, 200])
    y, _ = launch(x=columns, w=cupy.asarray(W), total=total, lambda_=2)
    assert (y.tolist(), total.tolist()) == ([12, 16, 24, 28], TOTAL)
