"""Every example's kernels, on both back ends. Only the performance cases are changed, to shrink them."""

import math
import re
import tomllib
from pathlib import Path

import pytest

from benchmarks.examples import shown_attempts
from harness.compile.compiler import Compiler
from harness.compile.languages import language_of
from harness.compile.tile import uses_tile
from harness.referee import Referee
from harness.task import load_task
from kernel_mcp.catalog import EXAMPLES, example_names
from tests.examples.shrinking import shrunk_copy

SMALL = {
    "causal_attention_f16": {"heads": 2, "seq": 16},
    "gaussian_blur_f32": {"height": 64, "width": 256},
    "gemm_bf16": {"m": 64, "n": 64, "k": 64},
    "histogram_u8": {"n": 8192},
    "matmul_f32": {"m": 32, "n": 32, "k": 32},
    "prefix_scan_i32": {"n": 8192},
    "rmsnorm_bf16": {"rows": 8},
    "sobel_f32": {"height": 64, "width": 256},
    "softmax_f32": {"rows": 8},
    # Its tolerance is meant for a long sum, and a constant could pass a short one.
    "sum_f32": {"n": 1 << 20},
    "transpose_f32": {"rows": 128, "cols": 192},
    "vector_add_f32": {"n": 16384},
}
NEEDS_TENSOR_CORES = {"causal_attention_f16/02_tensor_cores.cu"}
NEEDS_HOPPER = {
    "causal_attention_f16/03_tma_wgmma.cu",
    "gemm_bf16/02_tma_wgmma.cu",
    "gemm_bf16/03_cuda_tile.cu",
    "gemm_bf16/04_triton.py",
    "histogram_u8/02_cluster.cu",
}
NEEDS_A_GPU = {"gemm_bf16/01_mma_sync.cu", *NEEDS_HOPPER}
NEEDS_HOPPER |= {"prefix_scan_i32/03_rounds.cu"}  # Only for its shared memory, which the simulator has too.
WRONG_ON_PURPOSE = {"matmul_f32/04_async_strips.cu"}  # The demo shows it being rejected.


def attempts(name):
    return tomllib.loads((EXAMPLES / name / "attempts/attempts.toml").read_text())["attempts"]


def source_of(name, attempt):
    return (EXAMPLES / name / "attempts" / attempt["file"]).read_text()


def with_software_mma(source):
    start, end = source.index("// c += a b"), source.index("// Starts to copy")
    return source[:start] + Path(__file__).with_name("software_mma.cuh").read_text() + source[end:]


@pytest.fixture(scope="module")
def referee(device):
    with Referee.temporary(device) as referee:
        yield referee


@pytest.fixture(scope="module")
def compiler():
    return Compiler()


@pytest.mark.parametrize("name", example_names())
def test_an_example_has_a_vendor_call_a_holdout_and_small_correctness_cases(name):
    task = load_task(EXAMPLES / name)
    assert task.vendor
    assert task.holdout_cases
    sizes = [case.nbytes for case in task.cases if case.purpose == "correctness"]
    assert 0 < max(sizes) < 512 * 1024


@pytest.mark.parametrize("name", example_names())
def test_every_attempt_is_listed_and_each_sweep_holds_its_file_s_own_values(name):
    files = sorted(file.name for file in (EXAMPLES / name / "attempts").glob("[0-9]*"))
    assert [attempt["file"] for attempt in attempts(name)] == files
    for attempt in attempts(name):
        assert attempt["summary"]
        assert attempt["hypothesis"]
        defined = dict(
            re.findall(r"^(?:#define )?(\w+) (?:= )?(\d+)$", source_of(name, attempt), re.MULTILINE)
        )
        sweep = {knob: values.split(",") for knob, values in (t.split("=") for t in attempt.get("tune", ()))}
        assert [knob for knob, values in sweep.items() if defined.get(knob) not in values] == []
        assert math.prod(map(len, sweep.values())) <= 24


@pytest.mark.parametrize("name", example_names())
def test_an_example_locks_and_its_attempts_pass_its_cases_and_holdouts(name, referee, tmp_path):
    folder = shrunk_copy(EXAMPLES / name, tmp_path, **SMALL[name])
    # As correctness cases the holdouts are run by the gates, which is much quicker than an audit.
    text = (folder / "task.toml").read_text()
    (folder / "task.toml").write_text(text.replace('purpose = "holdout"', 'purpose = "correctness"'))
    task, lock = load_task(folder), referee.lock(folder)
    assert [warning for warning in lock.calibration.warnings if "would pass" in warning] == []
    assert lock.calibration.tolerance_used < 0.5

    def status_of(source):
        compiled = referee.compile(task, source)
        if compiled.artifact is None:
            return compiled.status, compiled.log
        outcome = referee.evaluate(lock, compiled.artifact, "validate")
        return outcome.status, outcome.message

    is_simulated = referee.device.kind == "sim"
    for attempt in attempts(name):
        label, source = f"{name}/{attempt['file']}", source_of(name, attempt)
        if label in NEEDS_HOPPER and referee.device.arch != "sm_90a":
            continue
        language = language_of(source)
        if referee.lacking(language) or (is_simulated and language != "device"):
            continue
        if is_simulated and label in NEEDS_TENSOR_CORES:
            assert status_of(source)[0] == "unsupported"
            source = with_software_mma(source)
        expected = "wrong_result" if label in WRONG_ON_PURPOSE else "ok"
        if (is_simulated and label in NEEDS_A_GPU) or (
            uses_tile(source) and not referee.toolchain.tile_version
        ):
            expected = "unsupported"
        status, message = status_of(source)
        assert status == expected, f"{label}: {message}"


@pytest.mark.parametrize("name", example_names())
def test_the_best_attempts_compile_without_spills_and_for_ampere_too_unless_they_need_hopper(name, compiler):
    for attempt in shown_attempts(EXAMPLES / name):
        if language_of(attempt["source"]) != "device":
            continue
        for arch in ["sm_90a"] if f"{name}/{attempt['file']}" in NEEDS_HOPPER else ["sm_80", "sm_90a"]:
            compiled = compiler.compile(attempt["source"], arch=arch)
            assert compiled.artifact, compiled.diagnostics
            assert [kernel for kernel in compiled.artifact.kernels.values() if kernel.spill_store_bytes] == []
