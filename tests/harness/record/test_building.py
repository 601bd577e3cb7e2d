import pytest

from harness.jobs.rehearse import Rehearsal
from harness.model.failure import Failure
from harness.record.nvcc_options import nvcc_options
from harness.referee import Referee
from harness.workers.fleet import DeviceQueue
from tests.harness.record.support import LAUNCHERS, line_of, needs_host_code
from tests.harness.tiny import GOOD

pytestmark = needs_host_code

SEVERAL = (LAUNCHERS / "several_files.cu").read_text()


def test_several_files_with_a_named_entry_point_are_built_and_judged(sim_bench):
    outcome = sim_bench.run(SEVERAL)
    assert outcome.status == "ok"
    assert [step.kernel for step in outcome.cases[0].plan.steps] == ["scale", "add_term"]


def test_a_fault_in_a_second_file_names_its_line_in_the_whole(sim_bench):
    outcome = sim_bench.run(SEVERAL.replace("OVERRUN = 0", "OVERRUN = 1"))
    assert (outcome.status, outcome.line) == ("runtime_error", line_of(SEVERAL, "y[i] += term"))
    assert "element 101 of `y`" in outcome.message


@pytest.mark.parametrize("right", ["2 * x[i]", "+= term"], ids=["header", "unit"])
def test_an_error_in_another_file_names_its_line_in_the_whole(sim_bench, right):
    compiled = sim_bench.referee.compile(sim_bench.task, SEVERAL.replace(right, f"{right} * missing"))
    first = compiled.diagnostics[0]
    assert (compiled.status, first.line) == ("compile_error", line_of(SEVERAL, right))
    assert '"missing" is undefined' in first.message
    assert right in first.text


def test_an_entry_point_with_other_parameters_is_told_its_declaration(sim_bench):
    compiled = sim_bench.referee.compile(sim_bench.task, "void launch(const double* x, float* y, int n) {}")
    assert compiled.status == "compile_error"
    assert "`void launch(const float* x, float* y, int32_t n)`" in compiled.diagnostics[0].message


@pytest.mark.parametrize(
    ("before", "body", "status", "text", "line"),
    [
        ("", "cudaDeviceSetLimit(cudaLimitStackSize, 1);", "unsupported", "cudaDeviceSetLimit is not", None),
        ("__managed__ int shared;", "shared = 1;", "unsupported", "a __managed__ variable", None),
        (
            "__global__ void k(void** y) { *y = malloc(4); }",
            "k<<<1, 1>>>(0);",
            "compile_error",
            "Device malloc",
            1,
        ),
    ],
    ids=["missing function", "managed variable", "device malloc"],
)
def test_rehearsing_refuses_a_feature_by_name(sim_bench, before, body, status, text, line):
    source, referee = (
        f"{before}\nvoid launch(const float* x, float* y, int n) {{ {body} }}",
        sim_bench.referee,
    )
    compiled = referee.rehearse(sim_bench.lock, referee.compile(sim_bench.task, source))
    assert (compiled.status, compiled.diagnostics[0].line) == (status, line)
    assert text in compiled.diagnostics[0].message


def test_a_build_that_takes_too_long_is_stopped_and_the_next_one_works(sim_bench):
    class Hasty(Referee):
        host_limit_s = 1.0

    slow = "#include <cub/cub.cuh>\nvoid launch(const float* x, float* y, int n) {}"
    with Hasty.temporary("sim", spare=False) as referee:
        compiled = referee.compile(sim_bench.task, slow)
        assert compiled.status == "timeout"
        assert "The build was still running after 1 s" in compiled.diagnostics[0].message
        assert referee.compile(sim_bench.task, GOOD).status == "ok"


@pytest.mark.parametrize(
    ("code", "has_lambdas"),
    [
        (
            "#include <cuda_fp16.h>\n#include <cfloat>\n// x is [n] long\nvoid f(int* x) { x[0] = x[1] < 2; }",
            False,
        ),
        ("void f(int n) { each<<<1, 1>>>([n] __device__(int i) {}); }", True),
        ("#define EACH [=] \\\n  __device__", True),
        ("int f() { return std::min(1, 2); }", True),
        ("#include <cub/cub.cuh>", True),
        ('#include "tiles.cuh"', True),
    ],
)
def test_only_a_plain_source_is_built_without_extended_lambdas(code, has_lambdas):
    assert ("--extended-lambda" in nvcc_options([], code)) == has_lambdas


@pytest.mark.parametrize("fails", [False, True])
def test_what_a_rehearsal_built_is_kept_only_if_it_passed(sim_bench, monkeypatch, fails):
    referee = sim_bench.referee
    source = f"void launch(const float* x, float* y, int n) {{}}  // It fails: {fails}"
    compiled = referee.compile(sim_bench.task, source)
    failure = Failure(status="runtime_error", message="No space left on device") if fails else None
    rehearsal = Rehearsal(
        failure=failure, busy_s=0, built={**compiled.artifact.host.built, "late.failed": b""}
    )
    with monkeypatch.context() as patch:
        patch.setattr(DeviceQueue, "call", lambda *_: rehearsal)
        referee.rehearse(sim_bench.lock, compiled)
    assert ("late.failed" in referee.artifact(sim_bench.lock, source).host.built) == (not fails)
