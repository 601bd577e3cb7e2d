import secrets
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness.backends.compare import wrong_elements
from harness.backends.interface import Program, Trial, Workload
from harness.common.processes import python_environment
from harness.launch.planner import plan_launches
from harness.model.buffers import Buffer, ValueSet
from harness.model.dtypes import ELEMENT_TYPES
from harness.referee import Referee
from tests.harness.backends.gpu.probes import FETCH, ReachForTheAnswer, Statuses
from tests.harness.conftest import Bench
from tests.harness.tiny import GOOD, kernel, write_task

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def referee():
    with Referee.temporary("cuda:0") as made:
        yield made


@pytest.fixture(scope="module")
def bench(referee, tmp_path_factory):
    return Bench(referee, write_task(tmp_path_factory.mktemp("task")))


def run(referee, gpu_device, source, buffers, sets, cache="cold", **options):
    artifact = referee.compile_source(source).artifact
    program = Program(
        artifact, plan_launches(artifact, {"bytes": buffers[-1].nbytes}, buffers, gpu_device.info)
    )
    trials = [Trial(program, ValueSet(secrets.token_hex(), *values), **options) for values in sets]
    return gpu_device.run(Workload(buffers, cache), trials, lambda run: False)


COPY = """// @launch copy<<<ceil_div(bytes, 256), 256>>>((const char*)x, (char*)y, bytes)
__global__ void copy(const char* x, char* y, int bytes) {
    int i = blockIdx.x * 256 + threadIdx.x;
    if (i < bytes) y[i] = x[i];
}"""


@pytest.mark.parametrize("dtype", ELEMENT_TYPES)
def test_the_device_counts_exactly_the_wrong_elements_that_the_host_does(referee, gpu_device, dtype):
    element, rng = ELEMENT_TYPES[dtype], np.random.default_rng(3)
    raw = rng.integers(0, 2 if dtype == "bool" else 256, 5003 * element.size, dtype=np.uint8)
    got = raw.view(element.numpy)
    with np.errstate(all="ignore"):
        near = got.astype(np.float64) * rng.uniform(0.8, 1.2, got.size) if element.is_float else got
    x = Buffer(name="x", dtype=dtype, shape=got.shape, alignment=element.size)
    y = x.model_copy(update={"name": "y", "direction": "output", "atol": 1e-3, "rtol": 0.1})
    for want in (
        np.where(rng.random(got.size) < 0.5, near, np.roll(near, 1)),
        np.concatenate([got[:900], got[:899:-1]]),
    ):
        wrong = int(wrong_elements(y, got, want).sum())
        for allowed, passes in ((wrong, True), (wrong - 1, False)):
            buffers = (x, y.model_copy(update={"max_mismatches": allowed}))
            (result,) = run(referee, gpu_device, COPY, buffers, [({"x": got}, {"y": want})], move_to="open")
            assert (result.failure is None) == passes


@pytest.mark.parametrize(("worst", "passes"), [(1.5, True), (3, False), (np.nan, False)])
def test_the_device_excuses_no_element_beyond_max_error(referee, gpu_device, worst, passes):
    want = np.zeros(5003, np.float32)
    got = np.where(np.arange(want.size) == 77, np.float32(worst), want)
    x = Buffer(name="x", dtype="float32", shape=got.shape)
    y = x.model_copy(update={"name": "y", "direction": "output", "max_mismatches": 1, "max_error": 2.0})
    (result,) = run(referee, gpu_device, COPY, (x, y), [({"x": got}, {"y": want})], move_to="open")
    assert (result.failure is None) == passes


def test_nothing_survives_in_shared_memory_or_the_module_from_one_launch_to_the_next(referee, gpu_device):
    source = """#define WORDS 56000
    __device__ int mark;
    // @zero found
    // @launch look<<<sm_count, 1024, 4 * WORDS>>>(found)
    __global__ void look(int* found) {
        extern __shared__ volatile int shared[];
        for (int i = threadIdx.x; i < WORDS; i += 1024) {
            if (shared[i] == 12345) atomicAdd(found, 1);
            shared[i] = 12345;
        }
        if (blockIdx.x + threadIdx.x == 0) atomicAdd(found, mark++);
    }"""
    found = Buffer(name="found", dtype="int32", shape=(1,), direction="output")
    runs = run(referee, gpu_device, source, (found,), [({}, {})] * 4, keep_outputs=True)
    assert [int(each.outputs["found"][0]) for each in runs] == [0] * 4


def test_a_warm_cache_is_quicker_than_a_cold_one(referee, gpu_device):
    source = """// @launch chase<<<1, 1>>>(x, y)
    __global__ void chase(const int* x, int* y) {
        int at = 0;
        for (int i = 0; i < 200; ++i) at += 4096 + __ldcg(x + at);
        *y = at;
    }"""
    x = Buffer(name="x", dtype="int32", shape=(200 * 4096,))
    buffers, sets = (
        (x, Buffer(name="y", dtype="int32", shape=(1,), direction="output")),
        [({"x": np.zeros(x.shape, "i4")}, {})] * 9,
    )
    cold, warm = (
        np.median(
            [each.duration_ns for each in run(referee, gpu_device, source, buffers, sets, cache, timed=True)]
        )
        for cache in ("cold", "warm")
    )
    assert warm < 0.8 * cold


def test_the_expected_output_is_unmapped_while_a_kernel_runs(referee):
    job = ReachForTheAnswer(referee.compile_source(FETCH).artifact)
    assert referee.devices.call_fresh(job, Statuses).each == ["ok", "runtime_error"]


def test_without_cupti_the_timer_is_events_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNEL_MCP_TIMER", "events")
    with Referee.temporary("cuda:0") as referee:
        measurement = Bench(referee, write_task(tmp_path, n=8192)).run(GOOD, "submit").measurement
        assert (measurement.timer, measurement.verdict) == ("events", "faster")
        assert "CUDA events" in referee.device.notes[0]


def test_two_servers_on_one_gpu_do_not_disturb_each_other(bench, tmp_path):
    alone = bench.run(GOOD, "time").measurement.speedup.value
    with Referee.temporary("cuda:0") as other, ThreadPoolExecutor(2) as threads:
        benches = [bench, Bench(other, write_task(tmp_path))] * 3
        outcomes = list(threads.map(lambda each: each.run(GOOD, "time"), benches))
    assert [outcome.measurement.speedup.value for outcome in outcomes] == pytest.approx([alone] * 6, rel=0.1)


NEIGHBOUR = """
import time, torch
a = torch.randn(4096, 4096, device="cuda")
print(flush=True)
stop = time.time() + 25
while time.time() < stop:
    (a @ a).sum().item()
"""


def test_beside_a_foreign_process_the_baseline_is_the_same_or_unstable_but_never_faster(bench):
    pytest.importorskip("torch")
    command = [sys.executable, "-c", NEIGHBOUR]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=python_environment()) as neighbour:
        try:
            neighbour.stdout.readline()
            outcome = bench.run(f"{bench.task.initial_source}// The same.\n", "time")
        finally:
            neighbour.kill()
    assert outcome.status == "unstable" or outcome.measurement.verdict == "same"


@pytest.mark.parametrize(
    ("tool", "body", "words"),
    [
        (
            "memcheck",
            "if (n == 101 && i == 0) ((const volatile float*)x)[n + 1];",
            "after the nearest buffer, x,",
        ),
        (
            "racecheck",
            "__shared__ volatile float s[128]; s[threadIdx.x] = i; if (s[127 - threadIdx.x] == 0.25f) y[0] = 0;",
            "Race reported",
        ),
        ("initcheck", "if (i < n) ((volatile float*)y)[i];", "Uninitialized"),
    ],
)
def test_the_sanitizer_finds_by_line_what_the_gates_cannot_see(bench, tool, body, words):
    source = kernel(f"{body}\n    if (i < n) y[i] = 2 * x[i] + 1;")
    assert bench.run(source).status == "ok"
    outcome = bench.run(source, "sanitize")
    finding = next(check for check in outcome.checks if check.name == tool).findings[0]
    assert (outcome.status, outcome.line, finding.line) == ("runtime_error", 5, 5)
    assert words in finding.message


def test_the_simulators_second_opinion_lets_a_kernel_discard_unwritten_shared_memory(bench):
    body = (
        "__shared__ volatile float s[256]; s[threadIdx.x] = 1; __syncthreads(); float spare = s[128 + threadIdx.x];"
        "if (i < n) y[i] = 2 * x[i] + (n < 0 ? spare : 1);"
    )
    outcome = bench.run(kernel(body), "sanitize")
    assert (outcome.status, outcome.checks[-1].name, outcome.checks[-1].result) == (
        "ok",
        "simulator",
        "passed",
    )
