import pytest

from harness.backends.sim.device import SimDevice
from harness.compile.compiler import Compiler
from harness.model.counters import Culprits, HardwareCounters
from harness.model.profile import LaunchProfile
from harness.profile import ceilings
from harness.profile.findings import advise
from tests.harness.tiny import SLOW, kernel

INFO = SimDevice().info
ROOF = ceilings.Ceilings(
    copy_gb_s=3000, gflop_s={"float32": 60_000, "float64": 30_000, "tensor cores": 900_000}
)


def profile_of(bench, source):
    return bench.referee.profile(bench.lock, bench.build(source), bench.task.cases[1]).profile


def test_a_profile_gives_resources_occupancy_and_bandwidth(bench):
    profile = profile_of(bench, SLOW)
    (launch,) = profile.launches
    assert (launch.grid, launch.block, launch.limited_by) == ((1, 1, 1), (32, 1, 1), "blocks")
    assert launch.blocks_per_sm == bench.referee.device.max_blocks_per_sm
    assert profile.bytes_moved == 8192
    assert profile.bandwidth_gb_s == pytest.approx(8192 / profile.latency_ms / 1e6)
    assert "has 1 block for" in profile.findings[0].text
    if bench.referee.device.kind == "sim":
        assert profile.roofline is None
    else:
        assert 0.5 < profile.roofline.copy_gb_s / bench.referee.device.peak_bandwidth_gb_s < 1.1
        assert (launch.hardware is None) == (profile.counters_missing is not None)


def test_counters_show_a_strided_access(bench):
    profile = profile_of(bench, kernel("if (i < n) { i = i * 33ll % n; y[i] = 2 * x[i] + 1; }"))
    if profile.counters_missing:
        pytest.skip(profile.counters_missing)
    assert any(a.kind == "uncoalesced_access" and "8.0×" in a.text for a in profile.findings), profile


@pytest.mark.parametrize("arch", ["sm_75", "sm_90a", "sm_120"])
def test_the_ceiling_probes_compile_without_a_warning(arch):
    compiled = Compiler().compile(ceilings.SOURCE.read_text(), arch=arch)
    assert (compiled.status, compiled.diagnostics) == ("ok", ())


def test_the_assemblers_warning_of_serialized_tensor_instructions_reaches_the_agent():
    source = ceilings.SOURCE.read_text().replace(
        "i < 32; ++i)\n            asm", "i < 32; ++i, d[0] += 1) asm"
    )
    (warning,) = Compiler().compile(source, arch="sm_90a").diagnostics
    assert warning.message.startswith("Potential Performance Loss: wgmma")
    assert "only before its wgmma.fence or after its wait" in warning.message
    assert "d[0] += 1" in warning.text


def test_the_roof_is_the_slower_of_memory_and_arithmetic(bench):
    case = bench.task.cases[1]
    streaming = ceilings.roofline(ROOF, case, False, 8192 / 1500)
    assert (streaming.bound_by, streaming.share_of_roof) == ("memory", pytest.approx(0.5))
    heavy = ceilings.roofline(ROOF, case.model_copy(update={"flops": 6e7}), False, 4000)
    assert (heavy.bound_by, heavy.share_of_roof, heavy.floor_ms) == ("float32", 0.25, 0.001)


def launch(counters=None, **changes):
    healthy = dict.fromkeys(["l1_hit_rate", "l2_hit_rate", "tensor_core_use", "local_traffic"], 0) | {
        "duration_us": 100,
        "sm_throughput": 0.2,
        "memory_throughput": 0.3,
        "dram_throughput": 0.3,
        "achieved_occupancy": 0.9,
        "active_lanes": 32,
        "coalescing": 1,
        "bank_efficiency": 1,
        "stalls": {"long_scoreboard": 0.7, "wait": 0.3},
    }
    fields = {"kernel": "k", "grid": (99_000, 1, 1), "block": (256, 1, 1), "registers": 32, "spill_bytes": 0}
    fields |= {"local_bytes": 0, "shared_bytes": 0, "blocks_per_sm": 8, "occupancy": 1, "waves": 93.75}
    hardware = None if counters is None else HardwareCounters(**healthy | counters)
    return LaunchProfile(**fields | {"limited_by": "threads", "hardware": hardware} | changes)


def first(*launches, share=0.2):
    roof = ceilings.Roofline(bound_by="memory", share_of_roof=share, floor_ms=1, copy_gb_s=3000)
    advice = advise(INFO, launches, roof, None, False)
    assert 1 <= len(advice) <= 3
    return advice[0]


def test_of_two_kinds_of_waste_the_one_that_warps_wait_on_comes_first():
    both = {
        "coalescing": 0.25,
        "bank_efficiency": 0.25,
        "culprits": Culprits(uncoalesced=7, bank_conflicts=9),
    }
    assert "4.0× the global sectors that it needs, most of all at line 7" in first(launch(both)).text
    assert first(launch(both | {"stalls": {"mio_throttle": 0.9, "wait": 0.1}})).kind == "bank_conflicts"


def test_a_small_last_launch_is_not_blamed_for_its_one_block():
    last = {"grid": (1, 1, 1), "waves": 0.001}
    assert first(launch({}), launch({"duration_us": 2}, **last)).kind == "stalls"
    assert first(launch({}), launch({"duration_us": 900}, **last)).kind == "too_few_blocks"
    assert first(launch(), launch(**last)).kind == "far_from_the_roof"


def test_without_counters_spills_and_occupancy_are_still_named():
    assert first(launch(local_bytes=400, spill_bytes=380)).kind == "spills"
    assert "limited by registers" in first(launch(occupancy=0.125, limited_by="registers")).text


def test_a_kernel_at_the_roof_is_told_to_stop():
    assert first(launch({"coalescing": 0.5}, occupancy=0.1), share=0.93).kind == "at_the_roof"


def test_a_kernel_whose_tensor_cores_are_busy_is_not_told_to_raise_its_occupancy():
    few_warps = {"occupancy": 0.19, "limited_by": "registers"}
    assert "busy 83%" in first(launch({"tensor_core_use": 0.83}, **few_warps), share=0.79).text
    assert first(launch({"tensor_core_use": 0.3}, **few_warps), share=0.3).kind == "low_occupancy"


def test_without_counters_the_faults_that_they_would_name_are_listed():
    assert "bank conflicts" in first(launch()).text
