import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from harness.model.buffers import Buffer
from harness.task import load_task
from harness.task.cases import BUFFER_KEYS, CASE_KEYS
from harness.task.draw import draw_inputs
from harness.task.load import TASK_KEYS
from harness.task.python_reference import PythonReference
from tests.harness.task.folders import KERNEL, MATMUL, copy_task, refusal, write_task

ROOT = Path(__file__).parents[3]
TOP = 'initial = "initial.cu"'


def test_a_task_loads_with_every_shape_worked_out(tmp_path):
    task = load_task(write_task(tmp_path / "my matmul"))
    assert (task.name, task.kernel_name, task.description) == ("my matmul", "matmul", "C = A x B.")
    assert (task.initial_source, task.reference_source) == (KERNEL, KERNEL)
    assert (task.cache, task.allow_fast_math, task.launch_timeout_s) == ("cold", True, 10)
    assert task.shapes == {"a": ("m", "k"), "b": ("k", "n"), "c": ("m", "n")}
    groups = (task.visible_cases, task.performance_cases, task.holdout_cases)
    assert [[case.index for case in group] for group in groups] == [[0, 1], [1], [2]]
    case = task.cases[0]
    assert case.buffers == (
        Buffer(name="a", dtype="float32", shape=(31, 29)),
        Buffer(name="b", dtype="float32", shape=(29, 37)),
        Buffer(name="c", dtype="float32", shape=(31, 37), direction="output", atol=1e-4, rtol=1e-3),
    )
    assert (case.size_summary, case.flops, case.nbytes) == ("m=31, n=37, k=29", None, 12476)
    assert [str(case.values["a"]) for case in task.cases] == ["normal(0, 1)"] * 2 + ["normal(3, 0.5)"]
    assert pickle.loads(pickle.dumps(task)) == task == load_task(task.folder / "task.toml")


def test_the_optional_keys_are_read(tmp_path):
    options = """
schema_version = 1
flops = "2 * m * n * k * 1000000"
cache = "Warm"
allow_fast_math = false
launch_timeout_s = 2.5
assume = "k > 8"
include_dirs = ['lib\\headers']"""
    toml = MATMUL.replace(TOP, TOP + options).replace('"output"', '"OUTPUT"').replace("holdout", "Holdout")
    toml = toml.replace("atol = 1e-4, rtol = 1e-3", "alignment = 4, padding = 64, max_mismatches = 2")
    task = load_task(write_task(tmp_path, toml, {"lib/headers/a.h": ""}))
    assert (task.cache, task.allow_fast_math, task.launch_timeout_s) == ("warm", False, 2.5)
    assert (task.assume, task.include_dirs) == (("k > 8",), (tmp_path / "lib/headers",))
    assert (task.cases[1].flops, task.cases[2].purpose) == (65536e6, "holdout")
    c = task.cases[0].buffers[2]
    assert (c.direction, c.atol, c.rtol) == ("output", 0, 0)
    assert (c.alignment, c.padding, c.max_mismatches) == (4, 64, 2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_the_way_an_editor_saved_the_files_makes_no_difference(tmp_path, encoding, newline):
    clean = load_task(write_task(tmp_path))
    for file in tmp_path.iterdir():
        file.write_bytes(file.read_text().replace("\n", newline).encode(encoding))
    assert load_task(tmp_path) == clean


@pytest.mark.parametrize(("comment", "encoding"), [("Größe, naïve café", "cp1252"), ("矩阵乘法", "gbk")])
def test_a_comment_in_a_legacy_encoding_stops_no_file(tmp_path, comment, encoding):
    clean = load_task(write_task(tmp_path))
    for file in tmp_path.iterdir():
        marker = "//" if file.suffix == ".cu" else "#"
        file.write_bytes(f"{marker} {comment}\n{file.read_text()}".encode(encoding))
    task = load_task(tmp_path)
    assert task.cases == clean.cases
    assert task.initial_source.partition("\n")[2] == clean.initial_source


BROKEN = [
    ("description", "descripton", "descripton: unknown key. Did you mean 'description'?"),
    ("atol", "atoll", "buffers.c.atoll: unknown key. Did you mean 'atol'?"),
    ("a = { shape", "A = { shape", "buffers.A: not a pointer of the signature. Did you mean 'a'?"),
    ("scalars = { m = 31", "scalar = { m = 31", "cases[0].scalar: unknown key. Did you mean 'scalars'?"),
    ('"holdout"', '"hold-out"', "cases[2].purpose: cannot be 'hold-out'. Did you mean 'holdout'?"),
    ('purpose = "holdout"', "", "cases[2].purpose: missing"),
    ('"performance"', '"correctness"', 'cases: none has purpose = "performance"'),
    (TOP, "", 'initial: missing. Add it, as in initial = "initial.cu"'),
    (TOP, TOP + '\nvendor = "v.py"', "vendor: 'v.py' does not exist"),
    (TOP, TOP + "\nschema_version = 2\nnew_key = 1", "schema_version: is 2, and this release reads only 1"),
    (TOP, TOP + '\nassume = ["k % 2 == 1"]', "assume, for cases[1]: 'k % 2 == 1' is false"),
    (TOP, TOP + '\nassume = ["m < 65"]', "assume, for cases[2]: 'm < 65' is false"),
    (TOP, TOP + '\nflops = "2 * M"', "flops: 'M' is not a scalar of the signature. Did you mean 'm'?"),
    (TOP, TOP + '\nflops = "-m"', "flops, for cases[0]: comes to -31"),
    (TOP, TOP + "\nlaunch_timeout_s = 0", "launch_timeout_s: must be from 0.01 to 3600, not 0"),
    (TOP, TOP + '\nallow_fast_math = "false"', "allow_fast_math: must be true or false, without quotes"),
    (TOP, TOP + "\nallow_fast_math = False", "Write true and false in lower case"),
    (TOP, TOP + '\ninclude_dirs = ["."]', "include_dirs: '.' holds task.toml, which a candidate could"),
    (TOP, TOP + '\ninclude_dirs = ["initial.cu"]', "include_dirs: 'initial.cu' must be a folder"),
    ('0.5)" }', '0.5)" }\ncache = "warm"', "cache: is below a [heading]"),
    ('"initial.cu"', '"Initial.cu"', "does not exist in the task folder. Did you mean 'initial.cu'?"),
    ('"initial.cu"', '"../initial.cu"', "initial: '../initial.cu' is not a relative path inside"),
    ('"initial.cu"', "'C:\\k\\initial.cu'", "is not a relative path inside the task folder"),
    ('"initial.cu"', '"src\\initial.cu"', "separate folders with /"),
    ('"initial.cu"', '"src\\best.cu"', "a backslash starts an escape"),
    ('"initial.cu"', '"attempts/1.cu"', "attempts/, which is never part of a task"),
    ('"initial.cu"', '"task.toml"', "initial: 'task.toml' must be a .cu or .py file"),
    ('"initial.cu"', "\u201cinitial.cu\u201d", "Replace the typographic quotes"),
    ('["m", "k"]', "[m, k]", "Put names, expressions and other text in quotes"),
    ("float* c", "const float* c", "buffers.c.direction: is output, but the signature makes c const"),
    ("float* c", "int* c", "buffers.c.atol: int32 outputs compare exactly"),
    ('direction = "output", ', "", "buffers.c.atol: an input is not compared"),
    ('direction = "output", atol = 1e-4, rtol = 1e-3', 'values = "zeros"', "buffers: none is an output"),
    ("atol = 1e-4", 'values = "zeros"', "buffers.c.values: an output starts as poison"),
    ('"output"', '"inout"', "buffers.c.values, for cases[0]: missing"),
    ("atol = 1e-4", "atol = -1", "buffers.c.atol: must be from 0"),
    ("atol = 1e-4", "atol = nan", "buffers.c.atol: must be from 0"),
    ("atol = 1e-4", "atol = inf", "buffers.c.atol: must be from 0"),
    ("atol = 1e-4", 'atol = "1e-4"', "buffers.c.atol: must be a number, without quotes"),
    ("atol = 1e-4", "alignment = 24", "buffers.c.alignment: must be a power of two"),
    ("atol = 1e-4", "alignment = 2", "buffers.c.alignment: must be from 4 to 4096, not 2"),
    ("atol = 1e-4", "max_mismatches = 1147", "for cases[0]: all 1147 elements could be wrong"),
    ("m = 31, ", "", "cases[0].scalars.m: missing"),
    ("m = 31", "m = 31, q = 1", "cases[0].scalars.q: not a scalar of the signature"),
    ("m = 31", "m = 2147483648", "scalars.m: 2147483648 is outside the range of int32"),
    ("m = 31", "m = 31.5", "scalars.m: 31.5 is not a whole number"),
    ("m = 31", "m = true", "scalars.m: must be a number, without quotes, not true"),
    ("m = 31", "m = -1", "buffers.a.shape, for cases[0]: 'm' comes to -1"),
    ("m = 31", "m = -4", "buffers.a.shape, for cases[0]: 'm' comes to -4"),
    ("m = 31, n = 37", "m = 2000000000, n = 2000", "the limit is 1 TiB"),
    ('["m", "k"]', '["m", "k * 0.5"]', "'k * 0.5' comes to 14.5"),
    ('["m", "k"]', '["m / (k - 29)"]', "buffers.a.shape, for cases[0]: In `m / (k - 29)`"),
    ('{ a = "normal(3', '{ c = "normal(3', "cases[2].values.c: not an input or inout buffer"),
    ("normal(3, 0.5)", "normal(3, 0)", "cases[2].values.a: normal(3, 0) needs an sd above 0"),
    ('b = { shape = ["k", "n"], values = "uniform(-1, 1)" }', "", "buffers.b: missing"),
]


@pytest.mark.parametrize(("old", "new", "message"), BROKEN)
def test_a_broken_task_is_refused_with_the_file_the_key_and_the_fix(tmp_path, old, new, message):
    assert old in MATMUL
    error = refusal(write_task(tmp_path, MATMUL.replace(old, new)))
    assert error.startswith(f"{tmp_path}/task.toml: ")
    assert message in error


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"initial.cu": " \n"}, "initial: initial.cu is empty"),
        ({"initial.cu": b"\x7fELF\2\1\1\0\0"}, "holds NUL bytes, so it is not plain text"),
        ({"task.toml": "#" * (2**20 + 1)}, "over the limit of 1 MiB"),
        ({"task.toml": "a = " + "[" * 5000}, "nested too deeply"),
        ({"task.toml": MATMUL.split("[[cases]]")[0] + "[cases]\npurpose = 'x'"}, "in double brackets"),
        ({"task.toml": MATMUL + "[[cases]]\n" * 254}, "there are 257, and the limit is 256"),
    ],
)
def test_an_unusable_file_is_refused(tmp_path, files, message):
    assert message in refusal(write_task(tmp_path, files=files))


def test_a_folder_that_is_no_task_is_refused(tmp_path):
    assert "is not a folder" in refusal(tmp_path / "nowhere")
    (tmp_path / "task.toml.txt").touch()
    assert "Did you mean 'task.toml.txt'?" in refusal(tmp_path)


def test_a_link_out_of_the_folder_is_refused(tmp_path):
    folder = write_task(tmp_path / "task")
    (folder / "initial.cu").rename(tmp_path / "outside.cu")
    (folder / "initial.cu").symlink_to(tmp_path / "outside.cu")
    assert "'initial.cu' is a link out of the task folder" in refusal(folder)


def test_scalars_hold_what_the_kernel_will_see(tmp_path):
    toml = MATMUL.replace("int k)", "int k, float eps, double s, bool on, size_t big)")
    toml = toml.replace("scalars = {", "scalars = { eps = 0.1, s = 2, on = true, big = 1e10,")
    case = load_task(write_task(tmp_path, toml)).cases[0]
    assert list(case.scalars.values()) == [31, 37, 29, float(np.float32(0.1)), 2.0, 1, 10**10]
    assert [type(value) for value in case.scalars.values()] == [int, int, int, float, float, int, int]
    assert case.size_summary == "m=31, n=37, k=29, eps=0.1, s=2, on=1, big=10000000000"


def test_a_scored_shape_takes_a_holdouts_values_and_follows_its_own_scalars(tmp_path):
    holdout = "[[cases]]\npurpose = 'holdout'\nscalars = { m = 9, n = 900 }\nvalues = { x = '%s' }"
    task = load_task(copy_task(tmp_path, "zeros", "int", m=50, more=holdout % "integers(1, n)"))
    mixed = task.cases[0].with_values_of(task.cases[1])
    assert (mixed.index, mixed.purpose, mixed.buffers) == (0, "performance", task.cases[0].buffers)
    assert set(draw_inputs(task, mixed, np.random.default_rng(0))["x"].flat) == {1, 2, 3}

    task = load_task(copy_task(tmp_path, "zeros", "int", more=holdout % "integers(10, n)"))
    assert task.cases[0].with_values_of(task.cases[1]) == task.cases[0]


def test_loading_imports_no_numpy_and_runs_none_of_the_tasks_python(tmp_path):
    python = "raise SystemExit(3)\ndef reference(x): ...\ndef generate(rng): ..."
    copy_task(tmp_path, 'file("x.npy")', python=python)
    np.save(tmp_path / "x.npy", np.zeros((3, 4), np.float32))
    script = (
        "import sys, pathlib, harness.task, harness.task.store\n"
        "print(harness.task.load_task(pathlib.Path(sys.argv[1])).has_generate, 'numpy' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], cwd=ROOT, text=True)
    assert output.split() == ["True", "False"]


def test_the_manuals_example_loads_and_its_reference_runs(tmp_path):
    page = (ROOT / "docs/tasks.md").read_text()
    toml, python, cuda = (
        re.findall(rf"```{kind}\n(.*?)```", page, re.S)[0] for kind in ("toml", "python", "cuda")
    )
    task = load_task(write_task(tmp_path, toml, {"reference.py": python, "initial.cu": cuda}))
    assert [case.purpose for case in task.cases] == ["correctness", "performance", *["holdout"] * 3]
    assert task.domain_fields == {"rows": [1, 600], "cols": [1, 1100], "eps": 1e-5}
    inputs = draw_inputs(task, task.cases[0], np.random.default_rng(0))
    y = PythonReference(task).outputs(task.cases[0], inputs)["y"]
    np.testing.assert_allclose((y**2).mean(axis=1), 1, rtol=1e-3)
    assert [key for key in (*TASK_KEYS, *BUFFER_KEYS, *CASE_KEYS) if f"`{key}`" not in page] == []
