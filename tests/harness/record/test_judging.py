"""A `cuda` candidate through each of the referee's methods, on the simulator."""

import numpy as np
import pytest

from harness.task.replay_request import ReplayRequest
from harness.tune.variants import read_variants
from tests.harness.conftest import Bench
from tests.harness.record.support import LAUNCHERS, needs_host_code
from tests.harness.tiny import GOOD, write_task

pytestmark = needs_host_code

ORDINARY = (LAUNCHERS / "ordinary.cu").read_text()
TWIN = GOOD.replace("// @launch", "//") + (
    "void launch(const float* x, float* y, int n) { twice<<<(n + 127) / 128, 128>>>(x, y, n); }\n"
)


def test_compiling_and_rehearsing_name_the_language_and_the_kernels(sim_bench):
    referee = sim_bench.referee
    compiled = referee.rehearse(sim_bench.lock, referee.compile(sim_bench.task, ORDINARY))
    assert (compiled.status, compiled.confinement, compiled.artifact.language) == ("ok", "jail", "cuda")
    assert set(compiled.artifact.kernels) == {"scale", "shift"}
    assert all(kernel.registers for kernel in compiled.artifact.kernels.values())


def test_it_is_validated_with_its_launches_and_what_it_printed(sim_bench):
    outcome = sim_bench.run(ORDINARY)
    assert (outcome.status, outcome.printed) == ("ok", "tags 7 s\n")
    assert [(step.kernel, step.grid[0]) for step in outcome.cases[1].plan.steps] == [
        ("scale", 8),
        ("shift", 8),
    ]


def test_a_profile_times_each_launch_and_the_whole_includes_the_copies(sim_bench):
    case = sim_bench.task.performance_cases[0]
    profile = sim_bench.referee.profile(sim_bench.lock, sim_bench.build(ORDINARY), case).profile
    assert [launch.kernel for launch in profile.launches] == ["scale", "shift"]
    assert all(launch.registers and launch.blocks_per_sm == 16 for launch in profile.launches)
    assert 0 < sum(launch.time_ms for launch in profile.launches) < profile.latency_ms / 2


def test_one_kernel_takes_the_same_time_with_a_launch_rule_and_with_a_launcher(sim_referee, tmp_path):
    measurement = Bench(sim_referee, write_task(tmp_path, initial=GOOD)).run(TWIN, "submit").measurement
    assert (measurement.verdict, measurement.speedup.value) == ("same", 1)
    assert measurement.cases[0].host_ms > 0


def test_a_sweep_builds_and_times_each_variant(sim_bench):
    variants = read_variants(ORDINARY, ["THREADS=128,2048"])
    sweep = sim_bench.referee.sweep(sim_bench.lock, sim_bench.build(ORDINARY), variants)
    assert [tried.outcome.status for tried in sweep.tried] == ["ok", "runtime_error"]
    assert "cudaErrorInvalidConfiguration" in sweep.tried[1].outcome.message
    assert sweep.source == ORDINARY


def test_the_audit_passes_it_and_runs_it_live(sim_bench):
    audit = sim_bench.audit(ORDINARY)
    assert audit.passed, audit.checks
    assert {check.name: check.result for check in audit.checks}["live"] == "passed"


@pytest.mark.parametrize(("offset", "status"), [(1, None), (2, "wrong_result")])
def test_a_stored_request_is_replayed(sim_bench, tmp_path, offset, status):
    x = np.arange(40, dtype=np.float32)
    x.tofile(tmp_path / "x.bin")
    (2 * x + offset).tofile(tmp_path / "y.bin")
    buffer = {"kind": "buffer", "bytes": x.nbytes, "dtype": "float32", "shape": x.shape}
    tolerances = {"absolute_tolerance": 0, "relative_tolerance": 0}
    request = ReplayRequest(
        id="stored",
        source="best.cu",
        arguments=[
            buffer | {"name": "x", "direction": "input", "input_file": "x.bin"},
            buffer | {"name": "y", "direction": "output", "input_file": None},
            {"kind": "scalar", "name": "n", "type": "int32", "value": x.size},
        ],
        comparisons=[tolerances | {"output_index": 0, "dtype": "float32", "expected_file": "y.bin"}],
        warmup=1,
        iterations=3,
    )
    artifact = sim_bench.referee.compile_for(request, ORDINARY).artifact
    replayed = sim_bench.referee.replay(request, tmp_path, artifact)
    assert (replayed.failure and replayed.failure.status) == status
    assert (replayed.latency_ms is None) == bool(status)


def test_the_starting_kernel_may_have_host_code(sim_referee, tmp_path):
    bench = Bench(sim_referee, write_task(tmp_path, initial=ORDINARY))
    assert bench.run(GOOD, "submit").measurement.verdict == "faster"
