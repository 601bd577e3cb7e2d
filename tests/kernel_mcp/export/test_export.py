"""Both exports must queue exactly what the referee's own planner would. Here a fake driver listens."""

import random
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness.backends.choice import open_simulator
from harness.cexpr.expr import ExpressionError, parse_expression
from harness.compile.compiler import Compiler
from harness.launch.planner import plan_launches
from harness.model.plan import Pointer, TensorMap, Zero
from harness.task import load_task
from kernel_mcp.export import runtime
from kernel_mcp.export.expressions import Cpp, Python
from kernel_mcp.export.files import export_files
from tests.kernel_mcp.export.support import (
    NVCC,
    array,
    build,
    build_fake_driver,
    import_launch,
    needs_compilers,
    run_launcher,
)
from tests.kernel_mcp.support import command, report

HERE = Path(__file__).parent
SIZES = [(16, 128), (3, 21)]
ADDRESSES = {"x": 1 << 32, "y": 1 << 33, "partial": 1 << 40}
TASK = """description = "Nothing."
signature = "__global__ void k(const __nv_bfloat16* x, int rows, int cols, float* y, float lambda)"
reference = "k.cu"
initial = "k.cu"
assume = ["cols != 99"]
[buffers]
x = { shape = ["rows", "cols"], values = "zeros" }
y = { shape = ["rows"], direction = "output" }
""" + "".join(
    f'[[cases]]\npurpose = "performance"\nscalars = {{ rows = {r}, cols = {c}, lambda = 0.3 }}\n'
    for r, c in SIZES
)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    (folder / "task.toml").write_text(TASK)
    shutil.copy(HERE / "every_directive.cu", folder / "k.cu")
    task, compiler = load_task(folder), Compiler()
    artifact = compiler.compile(task.initial_source, arch="sm_90a").artifact
    for name, content in export_files("k", task, [artifact], ["A remark."]).items():
        (folder / name).write_bytes(content)
    includes = build_fake_driver(folder)
    sizes = {k.symbol: " ".join(str(p.size) for p in k.parameters) for k in artifact.kernels.values()}
    expected = "".join(line for case in task.cases for line in planned(artifact, case))
    return SimpleNamespace(folder=folder, includes=includes, sizes=sizes, expected=expected)


def planned(artifact, case):
    def shown(argument):
        if isinstance(argument, TensorMap):
            numbers = (*argument.dims, *argument.strides, *argument.box, *argument.element_strides)
            return f"map({ADDRESSES[argument.buffer]},{','.join(map(str, numbers))},1,1,0)"
        return (
            ADDRESSES[argument.name].to_bytes(8, "little") if isinstance(argument, Pointer) else argument
        ).hex()

    hopper = open_simulator().info.model_copy(update={"arch": "sm_90a", "sm_count": 132})
    plan = plan_launches(artifact, case.scalars, case.buffers, hopper)
    sizes = plan.workspaces | {buffer.name: buffer.nbytes for buffer in case.buffers}
    yield f"allocate {ADDRESSES['partial']} {sizes['partial']} on 7\n"
    for step in plan.steps:
        if isinstance(step, Zero):
            yield f"zero {ADDRESSES[step.name]} {sizes[step.name]} on 7\n"
        else:
            words = [
                artifact.kernels[step.kernel].symbol,
                *step.grid,
                *step.block,
                "shared",
                step.shared_bytes,
            ]
            words += ["cluster", *(step.cluster or (0, 0, 0)), "together", int(step.cooperative), "on 7:"]
            yield " ".join(map(str, [*words, *map(shown, step.args)])) + "\n"
    yield f"free {ADDRESSES['partial']} 0 on 7\n"


@pytest.fixture
def launch(exported, monkeypatch):
    for symbol, sizes in exported.sizes.items():
        monkeypatch.setenv(symbol, sizes)
    return import_launch(exported.folder / "k_kernel.py", exported.folder / "fake.so")


@needs_compilers
def test_the_module_queues_the_referees_plan_on_the_arrays_stream(exported, launch, capfd):
    for rows, cols in SIZES:
        launch(array(1 << 32, "<V2", rows, cols, stream=7), y=array(1 << 33, "<f4", rows), lambda_=0.3)
    assert capfd.readouterr().out == exported.expected


@needs_compilers
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"x": [1, 2]}, "x must be a PyTorch, CuPy or Numba array"),
        ({"x": array(1 << 32, "<f2", 4, 8)}, "x must be bfloat16, not float16"),
        ({"x": array(1 << 32, "<u2", 4, 8, strides=(2, 8))}, "x must be contiguous"),
        ({"x": array(16, "<u2", 4, 8)}, "aligned to 256"),
        ({"x": array(1 << 33, "<u2", 4, 8)}, "y overlaps x"),
        ({"x": array(1 << 32, "<u2", 4, 99)}, "only where cols != 99"),
        ({"rows": 8, "cols": 4}, "but the scalars call for"),
        ({"rows": 1 << 31}, "does not fit in int32"),
        ({"lambda_": None}, "needs lambda"),
    ],
)
def test_the_module_refuses_what_the_kernel_was_not_checked_on_and_queues_nothing(
    launch, capfd, changes, cause
):
    with pytest.raises((TypeError, ValueError), match=cause):
        launch(**{"x": array(1 << 32, "<u2", 4, 8), "y": array(1 << 33, "<f4", 4), "lambda_": 1} | changes)
    assert capfd.readouterr().out == ""


@needs_compilers
def test_the_launcher_queues_the_same_plan_and_refuses_the_same_faults(exported):
    calls = [(1 << 32, *size, 0) for size in SIZES] + [
        (16, 4, 8, 1),
        (1 << 33, 4, 8, 1),
        (1 << 32, 4, 99, 1),
        (1 << 32, 0, 8, 1),
    ]
    lines = (
        f"if (launch_k((__nv_bfloat16*){x}ull, {rows}, {cols}, (float*)(1ull << 33), 0.3f, (cudaStream_t)7)"
        f" != {error}) return 1;"
        for x, rows, cols, error in calls
    )
    printed = run_launcher(exported.folder, exported.includes, "".join(lines), exported.sizes)
    assert printed == exported.expected


@needs_compilers
def test_nvcc_builds_the_launcher_from_the_kernels_source_too(exported):
    build(
        exported.folder,
        NVCC,
        "-c",
        "-Werror=all-warnings",
        "-DKERNEL_FROM_SOURCE",
        "-arch=sm_90a",
        "k_launcher.cu",
    )
    assert (exported.folder / "k_launcher.o").stat().st_size


SEEDED = """// @launch k<<<1, 1>>>(y, seed, seed >> 60)
extern "C" __global__ void k(float* y, unsigned long long seed, int top) { *y = seed + top; }
"""


@needs_compilers
@pytest.mark.parametrize("judged", [5, 0x9E3779B97F4A7C15])
def test_a_seed_of_64_bits_arrives_whole_or_is_refused_and_a_plain_launcher_has_no_warning(
    exported, tmp_path, judged
):
    (tmp_path / "k.cu").write_text(SEEDED)
    (tmp_path / "task.toml").write_text(
        'description = "Nothing."\nsignature = "__global__ void k(float* y, unsigned long long seed)"\n'
        'reference = "k.cu"\ninitial = "k.cu"\n[buffers]\ny = { shape = [1], direction = "output" }\n'
        f'[[cases]]\npurpose = "performance"\nscalars = {{ seed = {judged} }}\n'
    )
    artifact = Compiler().compile(SEEDED, arch="sm_90a").artifact
    for name, content in export_files("k", load_task(tmp_path), [artifact], []).items():
        (tmp_path / name).write_bytes(content)
    call = f"launch_k((float*)256, 0x9E3779B97F4A7C15, 0) != {int(judged == 5)}"
    (tmp_path / "main.cpp").write_text(f'#include "k_launcher.cu"\nint main() {{ return {call}; }}')
    build(tmp_path, "g++", "-std=c++17", *exported.includes, "main.cpp", exported.folder / "fake.so")
    queued = build(tmp_path, "./a.out", env={"k": "8 8 4"})
    assert queued.split()[-2:] == ([] if judged == 5 else ["157c4a7fb979379e", "09000000"])
    if judged == 5:
        build(tmp_path, NVCC, "-c", "-Werror=all-warnings", "k_launcher.cu")


def expression(rng, depth):
    if not depth:
        return rng.choice(["n", "m", "f", "3", "7u", "0", "-5", "2.5f", "0.1", "sizeof(int)", "40ll"])
    a, b, c = (f"({expression(rng, rng.randrange(depth))})" for _ in "abc")
    symbols = "+ - * / % < >= == != && || & | ^ >>"
    forms = [f"{a} {symbol} {b}" for symbol in symbols.split()] + [
        f"{name}({a}, {b})" for name in ("min", "max", "ceil_div")
    ]
    forms += [
        f"{prefix}{a}"
        for prefix in ("-", "!", "~", "(int)", "(unsigned)", "(float)", "(bool)", "(unsigned char)")
    ]
    return rng.choice([*forms, f"{a} ? {b} : {c}", f"{a} << 3"])


@needs_compilers
def test_random_expressions_have_the_referees_value_in_both_languages(exported):
    rng, names, values = random.Random(1), {"n": 1001, "m": -37, "f": 0.75}, {}
    while len(values) < 400:
        text = expression(rng, 4)
        try:
            values[text] = parse_expression(text).evaluate(names)
        except ExpressionError:
            continue
    types = {"n": "int32", "m": "int32", "f": "float32"}
    for text, value in values.items():
        assert eval(Python(types)(text), vars(runtime) | names) == value, text
    prints = "".join(f'printf("%a\\n", double({Cpp(types)(text)}));\n' for text in values)
    main = f"int main() {{ int n = 1001, m = -37; float f = 0.75f; exported::Call call(0);\n{prints} }}"
    (exported.folder / "values.cpp").write_text(f'#include <cstdio>\n#include "k_launcher.cu"\n{main}')
    build(
        exported.folder,
        "g++",
        "-w",
        "-std=c++17",
        *exported.includes,
        "values.cpp",
        "./fake.so",
        "-o",
        "values",
    )
    printed = dict(zip(values, map(float.fromhex, build(exported.folder, "./values").split()), strict=True))
    assert printed == {text: float(value) for text, value in values.items()}


def test_only_an_audited_winner_is_exported_and_from_the_record(run, agent, tmp_path):
    (run / "best.cu").write_text("edited")
    made = report("export", run, "--out", tmp_path / "out", "--arch", "sm_80", "--name", "line")
    assert (tmp_path / "out/line_kernel.cu").read_text() == (run / "candidate-5.cu").read_text()
    assert "only on the simulator" in made["warnings"][0]
    assert made["good_for"] == "n from 37 to 173"
    assert (
        "no [domain], so outside what the cases span (n from 37 to 173) a call warns" in made["warnings"][-1]
    )
    assert "kernel_mcp" not in (tmp_path / "out/line_kernel.py").read_text()
    assert "exists already" in command("export", run, "--out", tmp_path / "out", exit_code=2).stderr
    assert "not audited yet" in command("export", agent.folder, exit_code=2).stderr
    agent.call("finish")
    assert "has no winner" in command("export", agent.folder, exit_code=2).stderr
