from pathlib import Path

import numpy as np
import pytest

from harness.backends.interface import TIMED
from harness.model.recording import DEPENDS_ON_VALUES, EARLY_START, Copy, Fill, HostRead, Upload
from harness.record.recorder import Setback
from tests.harness.record.support import Launcher, draw_x, line_of, needs_host_code

pytestmark = needs_host_code

LAUNCHERS = Path(__file__).parent / "launchers"
SOURCE = (LAUNCHERS / "runtime_calls.cu").read_text()
STORE = line_of(SOURCE, "// The store.")
RIGHT = [
    *("error_codes", "plain", "padding", "wide_struct", "launch_kernel", "cooperative", "launch_ex"),
    *("much_shared", "occupancy", "properties", "async_memory", "pitched", "copy_default", "symbols"),
    *("symbol_address", "fork_and_join", "per_thread", "host_thread", "constant_read", "counter", "table"),
]


@pytest.fixture(scope="module")
def launcher():
    made = Launcher(SOURCE)
    made.record(*RIGHT)
    made.record("endless", "overruns", "writes_input", "clusters", "used_after_free", "unjoined")
    return made


@pytest.mark.parametrize("mode", RIGHT)
def test_each_way_to_use_the_runtime_is_right_on_other_values_and_twice_in_a_row(launcher, mode):
    assert launcher.run(mode).failure is None


def test_copies_and_memsets_are_recorded_with_their_rows(launcher):
    steps = launcher.steps("pitched")[:-1]
    assert [type(step) for step in steps] == [Fill, Upload, Upload, HostRead, HostRead, Copy, Copy]
    assert (steps[0].rows, steps[0].pitch, steps[-1].rows, steps[-1].source_pitch) == (3, 512, 3, 512)


def test_work_on_two_streams_is_recorded_as_unordered(launcher):
    assert [step.after for step in launcher.steps("fork_and_join")] == [(), ()]
    assert [step.after for step in launcher.steps("async_memory")] == [(), (0,), (1,)]


def test_a_launch_keeps_its_attributes(launcher):
    ((number, value),) = launcher.steps("launch_ex")[0].attributes
    assert (number, value[0]) == (EARLY_START, 1)


def test_memory_that_was_set_up_once_is_saved_and_its_kernel_is_not_recorded(launcher):
    recording = launcher.record("table")[TIMED]
    assert [content.data for content in recording.prepared] == [np.float32(1).tobytes()]
    assert len(recording.calls[0].launches) == 2


def test_recording_a_plain_launcher_runs_no_kernel(launcher):
    assert not isinstance(launcher.record("endless"), Setback)
    assert launcher.run("endless").failure.status == "timeout"


def test_a_host_read_of_the_inputs_is_refused(launcher):
    failure = launcher.run("reads_values").failure
    assert (failure.status, failure.message) == ("runtime_error", DEPENDS_ON_VALUES.format(size=4))


def test_an_allocation_has_exact_bounds(launcher):
    failure = launcher.run("overruns").failure
    assert "writes byte 380 of an allocation of the host code, which has 380 bytes" in failure.message
    assert failure.line == STORE


@pytest.mark.parametrize(
    ("mode", "text"),
    [
        ("faults_before_read", "writes element 96 of `y`"),
        ("faults_in_set_up", "writes byte 4 of an allocation"),
    ],
)
def test_a_kernel_that_faults_in_the_jail_is_named_by_its_line(launcher, mode, text):
    setback = launcher.record(mode)
    assert (setback.is_kernel_fault, setback.failure.status, setback.failure.line) == (
        True,
        "runtime_error",
        STORE,
    )
    assert text in setback.failure.message


@pytest.mark.parametrize(
    ("mode", "status", "text"),
    [
        ("writes_input", "runtime_error", "A memset writes element 1 of `x`, which is an input"),
        ("unjoined", "runtime_error", "a stream that the caller's does not wait for"),
        ("no_threads", "runtime_error", "cudaErrorInvalidConfiguration"),
        ("long_memset", "runtime_error", "a memset of 385 bytes does not fit in `y`"),
        ("clusters", "unsupported", "a cluster launch"),
        ("managed", "unsupported", "managed memory (cudaMallocManaged)"),
        ("mapped", "unsupported", "host memory that is mapped into the GPU"),
        ("texture", "unsupported", "a texture"),
        ("graph", "unsupported", "a CUDA graph"),
        ("callback", "unsupported", "a host callback"),
        ("second_gpu", "unsupported", "a second GPU"),
        ("too_much_memory", "unsupported", "over 64 MiB of allocations"),
    ],
)
def test_a_mistake_or_a_missing_feature_is_named(launcher, mode, status, text):
    failure = launcher.run(mode).failure
    assert failure.status == status
    assert text in failure.message


def test_a_live_call_runs_its_kernels_on_the_given_values(launcher):
    x = draw_x()
    (outputs,) = launcher.run_live("table", x)
    assert np.allclose(outputs["y"], 2 * x + 1)


def test_a_live_call_shows_a_use_of_freed_memory(launcher):
    failure = launcher.run_live("used_after_free", draw_x()).failure
    assert failure.line == STORE
    assert "out of bounds" in failure.message


def test_cub_reduces_and_scans_across_the_device():
    launcher = Launcher((LAUNCHERS / "cub_calls.cu").read_text())
    launcher.record("reduce", "scan")
    assert [launcher.run(mode).failure for mode in ("reduce", "scan")] == [None, None]
    assert len(launcher.steps("scan")) == 4
