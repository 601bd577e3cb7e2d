from pathlib import Path

import numpy as np
import pytest

from harness.task import load_task
from harness.task.draw import draw_inputs
from harness.task.signature import parse_signature
from kernel_mcp.drafting.cuda_files import as_candidate, find_signature
from kernel_mcp.drafting.options import SourceFile
from tests.kernel_mcp.support import command

LAUNCH = ("--launch", "<<<ceil_div(n, 128), 128>>>")
SCALING = ("scale.cu", *LAUNCH, "--case", "n=64,by=2")
SCALE = """// Scales a vector.
__global__ void scale(const float* x, float* y, int n, float by) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] * by;
}
"""
ROWS = """// @launch rows_sum<<<rows, 1>>>(x, y, rows, cols)
__global__ void rows_sum(const float* x, float* y, int rows, int cols) {
    float sum = 0;
    for (int i = 0; i < cols; ++i) sum += x[blockIdx.x * cols + i];
    y[blockIdx.x] = sum;
}
"""
RNG = np.random.default_rng(0)


def write(**files):
    for name, text in files.items():
        Path(name.replace("_", ".")).write_text(text)


def purposes(made):
    return [case["purpose"] for case in made["cases"]]


def test_a_kernel_and_a_size_are_enough_for_a_task_with_ragged_and_hidden_cases(init):
    write(scale_cu=SCALE)
    said, made = init("scale.cu", *LAUNCH, "--case", "n=512,by=1.5")
    assert made["description"] == "Scales a vector."
    assert purposes(made)[:3] == ["performance", "correctness", "holdout"]
    ragged, hidden = (case["scalars"] for case in made["cases"][1:3])
    assert ragged["n"] % 2 == hidden["n"] % 2 == 1
    assert f"n={hidden['n']}" not in said
    assert made["domain"] == {"n": [1, 5120], "by": [-6, 6]}
    assert "Domain: n from 1 to 5120, by from -6 to 6." in said
    tolerance = {"atol": 2e-5, "rtol": 1e-5, "max_bias": 0.5}
    assert made["buffers"]["y"] == {"shape": ["n"], "direction": "output", **tolerance}
    assert "the kernel is its own" in said


def test_data_gives_the_sizes_and_a_numpy_reference_the_tolerance(init):
    x = RNG.normal(size=(12, 300)).astype(np.float32) * 50
    np.savez("batch.npz", x=x, unrelated=np.zeros(9))
    write(
        rows_cu=ROWS,
        ref_py="from helper import wide\ndef total(x):\n    return wide(x).sum(axis=1)\n",
        helper_py="def wide(x):\n    return x.astype('float64')\n",
    )
    said, made = init(
        "rows.cu",
        "--data",
        "batch.npz",
        "--reference",
        "ref.py",
        "--shape",
        "x=rows,cols",
    )
    assert made["buffers"]["y"]["shape"] == ["rows"]
    assert made["cases"][0]["scalars"] == {"rows": 12, "cols": 300}
    assert "largest error is 0.00" in said
    assert 1e-3 < made["buffers"]["y"]["atol"] < 0.05
    # The real rows, in a case small enough to sanitize.
    assert any(case["scalars"]["cols"] == 300 and case["scalars"]["rows"] < 12 for case in made["cases"])
    task = load_task(Path("made"))
    drawn = draw_inputs(task, task.cases[0], RNG)["x"]
    assert not np.array_equal(drawn, x)
    assert sorted(map(tuple, drawn)) == sorted(map(tuple, x))


def test_saved_outputs_are_a_reference_and_a_second_set_is_the_holdout(init, manager):
    write(scale_cu=SCALE)
    for name in ("first", "second"):
        x = RNG.normal(size=200).astype(np.float32)
        np.savez(f"{name}.npz", x=x, y=x.astype(np.float64) * 3, by=np.float32(3))
    _, made = init("scale.cu", *LAUNCH, "--data", "first.npz", "--holdout-data", "second.npz")
    assert "reference" not in made
    assert purposes(made) == ["performance", "holdout"]
    referee, task = manager.referee, load_task(Path("made"))
    lock, source = referee.lock(task.folder), task.initial_source
    assert (
        referee.evaluate(
            lock, referee.compile(task, source.replace("* by", "* 3.01f")).artifact, "validate"
        ).status
        == "wrong_result"
    )
    table = f"__device__ float kept[] = {{{','.join(map(str, np.load('first.npz')['y']))}}};\n"
    learnt = referee.compile(task, table + source.replace("x[i] * by", "kept[i]")).artifact
    assert referee.evaluate(lock, learnt, "submit").status == "ok"
    with referee.auditing(lock, "saved") as audit:
        assert audit(learnt).checks[0].result == "failed"


def test_a_kernel_for_round_sizes_gets_ragged_cases_only_under_its_assumption(init):
    write(scale_cu=SCALE.replace("i < n", "i < n / 4 * 4"))
    said, made = init("scale.cu", *LAUNCH, "--case", "n=256,by=2")
    assert "It assumes n % 4 == 0" in said
    assert "@zero" not in Path("made/initial.cu").read_text()
    said, asked = init("scale.cu", *LAUNCH, "--case", "n=256,by=2", "--assume", "n % 4 == 0", out="round")
    assert "It assumes" not in said
    for task in (made, asked):
        assert (task["assume"], task["domain"]["n"]) == (["n % 4 == 0"], [4, 2560])
        assert {case["scalars"]["n"] % 8 for case in task["cases"]} == {0, 4}


def test_a_kernel_that_differs_from_its_reference_fails_and_leaves_nothing(init):
    write(scale_cu=SCALE, ref_py="def reference(x, by):\n    return x * by * 1.003\n")
    said = init("scale.cu", *LAUNCH, "--case", "n=64,by=2", "--reference", "ref.py", exit_code=1)
    assert "by more than rounding: y[" in said


def test_a_kernel_that_reads_its_output_is_never_turned_into_one_that_does_not(init):
    write(scale_cu=SCALE.replace("y[i] = ", "y[i] += "))
    words = ("scale.cu", *LAUNCH, "--case", "n=64,by=2")
    said, made = init(*words)
    assert "y is taken for inout" in said
    assert made["buffers"]["y"]["direction"] == "inout"
    assert "@zero" not in Path("made/initial.cu").read_text()
    assert made["buffers"]["y"]["values"] == "normal(0, 1)"
    assert made["domain"]["by"] == [-8, 8]


OUTER = """// @launch outer<<<m, n>>>(a, b, c, m, n)
__global__ void outer(const float* a, const float* b, float* c, int m, int n) {
    c[blockIdx.x * n + threadIdx.x] = a[blockIdx.x] * b[threadIdx.x];
}
"""


@pytest.mark.parametrize(
    ("body", "shape"),
    [("np.outer(a, b)", ["m", "n"]), ("np.outer(a, b).ravel()", ["m * n"])],
)
def test_a_python_reference_tells_equal_sizes_apart_in_an_outputs_shape(init, body, shape):
    write(outer_cu=OUTER, ref_py=f"import numpy as np\ndef reference(a, b):\n    return {body}\n")
    said, made = init(
        "outer.cu", "--reference", "ref.py", "--shape", "a=m", "--shape", "b=n", "--case", "m=16,n=16"
    )
    assert made["buffers"]["c"]["shape"] == shape
    assert "left out" not in said


def test_a_returned_shape_that_is_no_product_is_asked_for(init):
    kernel = SCALE.replace("i < n", "i < n - 1").replace("x[i] * by", "(x[i + 1] - x[i]) * by")
    write(diff_cu=kernel, ref_py="def reference(x, by):\n    return (x[1:] - x[:-1]) * by\n")
    words = ("diff.cu", *LAUNCH, "--reference", "ref.py", "--case", "n=64,by=2")
    said = init(*words, exit_code=1)
    assert "shape [63], not [64]" in said
    assert "--shape y=" in said
    assert init(*words, "--shape", "y=n-1")[1]["buffers"]["y"]["shape"] == ["n-1"]


def test_a_shape_may_divide_as_python_does(init):
    write(scale_cu=SCALE.replace("x[i]", "x[i / 2]"))
    _, made = init(*SCALING, "--shape", "x=(n+1)//2", "--shape", "y=n")
    assert made["buffers"]["x"]["shape"] == ["(n+1)/2"]


def test_a_reference_that_needs_round_sizes_leaves_the_guess_standing(init):
    write(scale_cu=SCALE, ref_py="def reference(x, by):\n    return x.reshape(-1, 4) * by\n")
    said, _ = init(
        "scale.cu", *LAUNCH, "--reference", "ref.py", "--case", "n=64,by=2", "--assume", "n % 4 == 0"
    )
    assert "y is taken to have the shape [n]" in said


def test_zeros_never_cover_up_a_wrongly_guessed_shape(init):
    write(sum_cu=SCALE.replace("y[i] = x[i] * by", "atomicAdd(y, x[i] * x[i] * by)"))
    words = ("sum.cu", *LAUNCH, "--case", "n=64,by=2", "--output", "y")
    assert "--shape y=" in init(*words, exit_code=1)
    init(*words, "--shape", "y=1")
    assert "@zero y" in Path("made/initial.cu").read_text()


def test_host_code_is_left_out_and_headers_come_along_from_a_file_as_windows_saves_it(init):
    folder = Path("mes noyaux é")
    (folder / "lib").mkdir(parents=True)
    Path("other").mkdir()
    (folder / "lib/one.cuh").write_text('#include "two.cuh"\n')
    (folder / "lib/two.cuh").write_text("#define TWO 2\n")
    Path("other/three.h").write_text("#define THREE 3\n")
    Path("other/secret.py").write_text("")
    text = '#include <torch/extension.h>\n#include "lib/one.cuh"\n#include <three.h>\n' + SCALE.replace(
        "* by", "* by * TWO * THREE"
    )
    text += 'namespace app {\nvoid run(float* y) { puts("}"); scale<<<1, 1>>>(y, y, 1, 1); }\n}\n'
    text += "static void bench() { app::run(0); }\nint main() { return 0; }\n"
    (folder / "scale.cu").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    said, made = init(
        folder / "scale.cu",
        "--launch",
        "ceil_div(n, 64), 64",
        "--case",
        "n=64, by=2",
        "--include",
        "other",
        out="ma tâche",
    )
    assert "as it is not reached: run, bench, main" in said
    assert made["include_dirs"] == ["include", "include-1"]
    assert not list(Path("ma tâche").rglob("secret.py"))


def test_a_launch_for_one_of_several_kernels_is_taken_whole():
    code = SourceFile("two.cu", SCALE + SCALE.replace("void scale", "void other"))
    signature = parse_signature(find_signature(SourceFile("one.cu", SCALE)))
    source = as_candidate(code, signature, ["other<<<1, 2>>>(x, y, n, 1);", "<<<3, 4>>>"], [])
    assert source.endswith(
        "// @launch other<<<1, 2>>>(x, y, n, 1)\n// @launch scale<<<3, 4>>>(x, y, n, by)\n"
    )


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["scale.cu", "--case", "n=9,by=1"], "has no `// @launch` line"),
        (["scale.cu", *LAUNCH], "No value is known for n, by"),
        (["scale.cu", *LAUNCH, "--case", "N=9"], "Did you mean 'n'?"),
        (["scale.cu", *LAUNCH, "--case", "n=lots"], "n cannot be 'lots'"),
        (["scale.cu", *LAUNCH, "--case", "n=0,by=1"], "A size is a whole number, 1 or more"),
        (["scale.cu", *LAUNCH, "--data", "x=weights.pt"], ".pt files are not read"),
        (["scale.cu", *LAUNCH, "--data", "x=objects.npy"], "not plain numbers"),
        (["scale.cu", *LAUNCH, "--data", "x=absent.npy"], "There is no data file"),
        (["scale.cu", *LAUNCH, "--data", "square.npy"], "as in x=square.npy"),
        (["scale.cu", *LAUNCH, "--data", "x=odd.bin"], "no whole number of float32"),
        (
            ["scale.cu", *LAUNCH, "--data", "x=wide.npy", "--case", "by=1"],
            "holds float64 elements, but x is float32",
        ),
        (["rows.cu", "--data", "x=square.npy", "--case", "rows=4,cols=4"], "could be rows or cols"),
        (["rows.cu", "--case", "rows=4,cols=4"], "as in --shape x=AXIS,AXIS --shape y=AXIS,AXIS."),
        (["rows.cu", "--reference", "two.py"], "one named reference"),
        (["template.cu"], "a template over <int N>. Give the instance, as in --kernel"),
        (["two.cu"], "has several kernels. Choose one with --kernel: scale, other"),
        (["--reference", "two.py"], "no kernel to start from"),
        (["rows.cu", "--shrink", "2"], "are for --kernelbench"),
        ([*SCALING, "--range", "n=1-512"], "as in n=1..8192"),
        ([*SCALING, "--range", "n=..512"], "Give both its ends"),
        ([*SCALING, "--range", "n=512..1"], "Write n=1..512"),
        ([*SCALING, "--range", "n=1.5..512"], "The range of n"),
        ([*SCALING, "--range", "n=100..512"], "A case has n outside its range"),
        ([*SCALING, "--range", "N=1..512"], "Did you mean 'n'?"),
        ([*SCALING, "--fixed", "n=64"], "Give only a name to fix"),
        ([*SCALING, "--fixed", "bye"], "Did you mean 'by'?"),
        ([*SCALING, "--fixed", "n", "--range", "n=1..99"], "n cannot be fixed"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(init, words, cause):
    write(
        scale_cu=SCALE,
        rows_cu=ROWS,
        two_cu=SCALE + SCALE.replace("void scale", "void other"),
        weights_pt="",
        odd_bin="12345",
        two_py="def a(): ...\ndef b(): ...",
    )
    write(template_cu=f"template <int N>\n{SCALE}")
    np.save("objects.npy", np.array([{}]))
    np.save("square.npy", np.ones((4, 4), np.float32))
    np.save("wide.npy", np.ones(4))
    assert cause in init(*words, exit_code=2)


def test_a_folder_with_anything_in_it_is_never_written_over(init):
    write(rows_cu=ROWS)
    assert "exists already" in init("rows.cu", exit_code=2, out=".")


def test_the_files_that_a_reference_reads_go_with_it(init):
    Path("data").mkdir()
    np.save("half.npy", 0.5)
    np.save("data/two.npy", 2.0)
    write(
        scale_cu=SCALE,
        ref_py="import numpy as np\nfrom helper import TWO\n"
        "def reference(x, by):\n    return x * by * np.load('half.npy') * TWO\n",
        helper_py="import numpy as np\nTWO = np.load('data/two.npy')\n",
    )
    said, _ = init(*SCALING, "--reference", "ref.py")
    assert "Copied half.npy, which ref.py names." in said
    assert np.load("made/data/two.npy") == 2.0


@pytest.mark.parametrize("taken_by", ["scale", "scale/other.cu"])
def test_a_program_or_a_folder_with_the_files_name_is_left_alone(init, taken_by):
    Path(taken_by).parent.mkdir(exist_ok=True)
    Path(taken_by).write_text("mine")
    write(scale_cu=f'// #ifdef __cplusplus\n// extern "C" {{\n// #endif\n\n{SCALE}')
    words = ("init", *SCALING, "--fixed", "n,by,x", "--device", "sim")
    assert command(*words).stdout.endswith("config claude-code scale_task\n")
    assert load_task(Path("scale_task")).description == "Scales a vector."
    assert "exists already" in command(*words, exit_code=2).output
    assert Path(taken_by).read_text() == "mine"
