"""The parts of recording and replaying on a GPU that need none."""

import base64
import itertools
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from harness.backends.gpu.cupti import Record, cupti_library
from harness.backends.gpu.device import with_times
from harness.backends.gpu.layouts import fixed_layout, fixed_sites
from harness.backends.gpu.recorded_cubins import inspect_cubin
from harness.backends.gpu.recorded_steps import assign_streams
from harness.backends.gpu.recorder import window
from harness.backends.gpu.timers import Timing, timing_of, timing_of_library
from harness.backends.interface import TIMED, Program, Run, Trial, Unloadable, VendorCall
from harness.compile.nvrtc import run_nvrtc
from harness.model.buffers import Buffer
from harness.model.plan import Plan
from harness.model.recording import Call, Fill, KernelLaunch, Module, Recording
from harness.record.native import cuda_headers, native_library

PAGE = 2 << 20
BUFFERS = (
    Buffer(name="x", dtype="float32", shape=(1000,)),
    Buffer(name="whole_pages", dtype="uint8", shape=(2 * PAGE,)),
    Buffer(name="empty", dtype="uint8", shape=(0,)),
    Buffer(name="y", dtype="float16", shape=(3,), direction="output", alignment=2, padding=10),
)


def cubin_of(source):
    cuda_headers()  # This loads NVRTC.
    output = run_nvrtc(source, ["--gpu-architecture=sm_90"], [], {})
    assert output["cubin"], output["log"]
    return base64.b64decode(output["cubin"])


def streams_of(*afters, most=8):
    return assign_streams([Fill(0, 0, 1, 1, after=after) for after in afters], most)


def test_a_chain_of_steps_stays_on_one_stream_and_branches_get_their_own():
    assert streams_of((), (0,), (1,)) == [0, 0, 0]
    assert streams_of((), (0,), (0,), (1, 2), (3,)) == [0, 0, 1, 0, 0]
    assert streams_of((), (), (0,), (1,)) == [0, 1, 0, 1]


def test_branches_past_the_limit_share_the_stream_that_has_waited_longest():
    assert streams_of((), (), (), (), (), most=2) == [0, 1, 0, 1, 0]


def test_a_span_runs_from_the_first_start_to_the_last_end_of_kernels_and_copies():
    kernels = [Record(20, 90, True, 8), Record(30, 40, True, 7)]
    assert timing_of(kernels, []) == (70, (10, 70), 70, 0, 0)
    assert timing_of(kernels, [Record(5, 15, False), Record(95, 105, False)]).ns == 100


def test_the_active_time_leaves_out_only_what_no_kernel_or_copy_covers():
    found = timing_of([Record(0, 50, True, 1), Record(1250, 1300, True, 2)], [Record(40, 70, False)])
    assert (found.ns, found.active_ns) == (1300, 120)


def test_the_hosts_pauses_are_left_out_of_a_span_that_is_too_long_to_queue_ahead():
    def times(count):
        found = timing_of([Record(9000 * n, 9000 * n + 1000, True, n) for n in range(count)], [])
        return found.ns, round(found.doubt_ns), found.excused_ns

    assert times(1000) == (999 * 9000 + 1000, 0, 0)
    assert times(2000) == (1999 * 2500 + 1000, 1999 * 500, 1999 * 6500)


def test_only_gaps_that_the_first_launches_had_too_are_excused():
    def excused_ns(first_gap, later_gap):
        starts = itertools.accumulate([0] + [1000 + first_gap] * 999 + [1000 + later_gap] * 2000)
        return timing_of([Record(start, start + 1000, True) for start in starts], []).excused_ns

    assert (excused_ns(1000, 9000), excused_ns(2500, 1000)) == (0, 999 * 1000)


@pytest.mark.parametrize(
    ("count", "gap_ns", "doubt_ns"), [(201, 900, 0), (201, 8000, 100_000), (1001, 900, 300_000)]
)
def test_a_vendors_pauses_are_in_doubt_if_it_waited_for_the_host(count, gap_ns, doubt_ns):
    starts = range(0, count * (2000 + gap_ns), 2000 + gap_ns)
    found = timing_of_library([Record(start, start + 2000, True) for start in starts])
    assert (found.active_ns, round(found.doubt_ns)) == (2000 * count, doubt_ns)


def test_each_launched_module_that_stays_loaded_adds_to_the_doubt():
    def doubt_ns(program, is_second=False):
        trial = Trial(program, None, timed=True, keep_globals=is_second)
        return with_times(Run(0), trial, Timing(9000, doubt_ns=100)).doubt_ns

    def launching(*numbers):
        return Call(tuple(KernelLaunch(each, "k", (1, 1, 1), (1, 1, 1), 0, b"") for each in numbers), {})

    small, large = Module(bytes(1 << 20), ()), Module(bytes((1 << 20) + 1), ())
    calls = launching(0, 1, 1, 2), launching(0)
    recording = Recording("key", {}, (), (), {0: small, 1: large, 2: large, 3: large}, calls, 0.5)
    plan = Plan(steps=(), workspaces={})
    assert doubt_ns(Program(None, plan, {TIMED: recording})) == 100 + 2 * 750
    assert doubt_ns(Program(None, plan, {TIMED: recording}), is_second=True) == 100
    assert doubt_ns(Program(None, plan)) == 100
    assert doubt_ns(VendorCall(None, {})) == 100 + 750


@pytest.mark.parametrize("placement", ["open", "start", "end", "random"])
def test_fixed_buffers_are_aligned_apart_and_in_the_window(placement):
    spans, sites = fixed_layout(BUFFERS, placement, PAGE), fixed_sites(BUFFERS, placement, PAGE)
    for buffer in BUFFERS:
        (start, site), span = sites[buffer.name], spans[buffer.name]
        assert span.address % buffer.alignment == 0
        assert window.BUFFERS_START < start <= span.address <= span.end + buffer.padding <= start + site.size
    for (first, site), (second, _) in itertools.pairwise(sites.values()):
        assert second - first - site.size >= 4 * PAGE


def test_the_timed_placement_has_the_addresses_of_the_one_that_ends_at_unmapped_memory():
    assert fixed_layout(BUFFERS, "random", PAGE) == fixed_layout(BUFFERS, "end", PAGE)
    assert (fixed_layout(BUFFERS, "end", PAGE)["y"].end + 10) % PAGE == 0


def test_the_jailed_process_maps_new_memory_in_the_lower_half_of_the_window():
    code = (
        "import ctypes, mmap; from harness.backends.gpu.recorder import bench, window;"
        "bench._fill_addresses_above(window.MIDDLE); held = mmap.mmap(-1, 32 << 20);"
        "print(ctypes.addressof(ctypes.c_char.from_buffer(held)))"
    )
    address = int(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
    assert window.START <= address < window.MIDDLE


@pytest.mark.skipif(not shutil.which("g++"), reason="it needs g++")
def test_the_recorder_builds_against_the_installed_headers():
    library, source = cupti_library(), Path(window.__file__).with_name("recorder.cpp")
    built = native_library(source, (library.parents[1] / "include", *cuda_headers()), (library,))
    assert b"recorder_attach" in built


def test_a_variable_that_starts_with_an_address_is_found():
    source = "__device__ int z[4]; __device__ int* at[2] = {0, z}; __global__ void k() { *at[1] = 1; }"
    facts = inspect_cubin(cubin_of(source))
    assert (sorted(facts.variables), facts.addresses_in) == (["at", "z"], {"at": [8]})


def test_a_cubin_that_uses_the_device_heap_is_unsupported():
    with pytest.raises(Unloadable, match="device malloc") as raised:
        inspect_cubin(cubin_of("__global__ void k(void** p) { *p = malloc(8); }"))
    assert raised.value.failure.status == "unsupported"


def test_a_cubin_whose_tables_reach_past_its_end_is_refused():
    whole = cubin_of("__global__ void k(int* p) { *p = 1; }")
    inspect_cubin(whole)
    (table,) = struct.unpack_from("<Q", whole, 0x28)
    overlong = bytearray(whole)
    struct.pack_into("<Q", overlong, table + 64 + 32, len(whole))
    for image in (b"", b".version 8.0", whole[: len(whole) // 2], bytes(overlong)):
        with pytest.raises(Unloadable, match="damaged"):
            inspect_cubin(image)
