"""Recordings that are made by hand, as a hostile jail could have written them."""

from dataclasses import replace

import numpy as np
import pytest

from harness.backends.interface import TIMED, Program
from harness.backends.sim.device import SimDevice
from harness.backends.sim.memory import ALLOCATION_SLOTS, allocation_address
from harness.model.recording import (
    Call,
    Content,
    Copy,
    Fill,
    HostRead,
    KernelLaunch,
    Module,
    Recording,
    SavedVariable,
    Span,
    Upload,
)
from tests.harness.backends.sim.running import simple

BLOCK = Span(allocation_address(ALLOCATION_SLOTS[0]), 1024)


class Scene:
    """A kernel that copies x to y, as a planned trial and as the parts of a recording."""

    def __init__(self):
        self.device, self.job = SimDevice(), simple("patterns.cu", "strided<<<2, 128>>>(x, y, 1)")
        self.planned = self.job.trial(self.device, {"y": self.job.inputs["x"]}, timed=True)
        self.artifact = self.planned.program.artifact
        self.spans = self.device.layouts(self.job.workload().buffers)[TIMED]
        self.x, self.y = self.spans["x"].address, self.spans["y"].address

    def launch(self, source=None, target=None, **changes):
        parameters = np.array([source or self.x, target or self.y, 1], np.uint64).tobytes()[:20]
        step = KernelLaunch(0, self.artifact.kernels["strided"].symbol, (2, 1, 1), (128, 1, 1), 0, parameters)
        return replace(step, **changes)

    def trial(self, *steps, second=None, returned=None, **changes):
        calls = (Call(steps, returned or {}), Call(second or steps, returned or {}))
        modules = {0: Module(self.artifact.ptx.encode(), ())}
        recording = Recording(repr([calls, changes]), self.spans, (BLOCK,), (), modules, calls, 0.0)
        program = Program(self.artifact, self.planned.program.plan, {TIMED: replace(recording, **changes)})
        return replace(self.planned, program=program)

    def run(self, *trials):
        return self.device.run(self.job.workload(), trials, lambda run: False)[-1]


@pytest.fixture
def scene():
    return Scene()


def test_every_placement_has_the_same_addresses(scene):
    layouts = scene.device.layouts(scene.job.workload().buffers)
    assert layouts == dict.fromkeys(("open", "start", "end", "random"), scene.spans)


def test_a_recorded_launch_has_the_time_and_counters_of_the_planned_one(scene):
    planned, recorded = scene.run(scene.planned), scene.run(scene.trial(scene.launch()))
    assert replace(recorded, busy_s=0) == replace(planned, busy_s=0)
    assert planned.launch_ns == pytest.approx((planned.duration_ns,))


def test_memsets_and_copies_take_time_but_are_no_launches(scene):
    plain = scene.run(scene.trial(scene.launch()))
    for step in (
        Fill(BLOCK.address, 0, 4, 256),
        Copy(BLOCK.address, scene.y, 1024),
        Upload(Content(BLOCK.address, bytes(1024))),
    ):
        run = scene.run(scene.trial(scene.launch(), step))
        assert run.duration_ns > plain.duration_ns + 1000
        assert run.launch_ns == plain.launch_ns


def test_timed_runs_are_cached_for_each_recording(scene):
    right, wrong = scene.trial(scene.launch()), scene.trial(scene.launch(grid=(1, 1, 1)))
    assert scene.run(right, right).busy_s == 0
    assert scene.run(wrong).failure.status == "wrong_result"


def test_prepared_memory_is_restored_and_the_rest_is_poison(scene):
    copy, x = scene.launch(source=BLOCK.address), scene.job.inputs["x"].tobytes()
    assert scene.run(scene.trial(copy, prepared=(Content(BLOCK.address, x),))).failure is None
    (mismatch,) = scene.run(
        scene.trial(copy, prepared=(Content(BLOCK.address, x[:1000]),))
    ).failure.mismatches
    assert (mismatch.count, mismatch.first_index) == (6, (250,))


def test_only_the_second_call_finds_what_the_first_left(scene):
    save, restore = scene.launch(target=BLOCK.address), scene.launch(source=BLOCK.address)
    keeps = scene.trial(save, scene.launch(), second=(restore,))
    assert scene.run(keeps, replace(keeps, keep_globals=True)).failure is None
    assert scene.run(keeps, scene.trial(restore)).failure.status == "wrong_result"


def test_a_returned_output_is_checked_where_it_lies_and_starts_as_poison(scene):
    returned, prepared = {"y": BLOCK.address}, (Content(BLOCK.address, scene.job.inputs["x"].tobytes()),)
    assert scene.run(scene.trial(scene.launch(target=BLOCK.address), returned=returned)).failure is None
    failure = scene.run(scene.trial(scene.launch(), returned=returned, prepared=prepared)).failure
    assert failure.mismatches[0].unwritten == 256


def test_a_memset_repeats_a_wide_value_in_each_row(scene):
    steps = Fill(BLOCK.address, 0, 1, 12), Fill(BLOCK.address, 0x0201, 2, 2, rows=2, pitch=6)
    wanted = HostRead(Content(BLOCK.address, bytes([1, 2, 1, 2, 0, 0] * 2)))
    assert scene.run(scene.trial(*steps, wanted, scene.launch())).failure is None


def test_no_step_may_write_an_input(scene):
    for step in (Fill(scene.x, 0, 1, 4), Copy(scene.x, scene.y, 4), Upload(Content(scene.x, b"1234"))):
        assert "element 0 of `x`, which is an input" in scene.run(scene.trial(step)).failure.message


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({"symbol": "absent"}, "which its module lacks"),
        ({"block": (2048, 1, 1)}, "no GPU allows"),
        ({"grid": (1, 2**32 - 1, 1)}, "no GPU allows"),
        ({"shared_bytes": 2**32 - 1}, "cannot be launched"),
        ({"parameters": b"short"}, "parameters of the wrong size"),
        ({"parameters": b"\x7f" * 20}, "out of bounds"),
    ],
)
def test_a_launch_that_makes_no_sense_is_a_failure(scene, changes, text):
    failure = scene.run(scene.trial(scene.launch(**changes))).failure
    assert failure.status == "runtime_error"
    assert text in failure.message


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({"blocks": (Span(4096, 64),)}, "cudaMalloc never gives"),
        ({"blocks": (Span(BLOCK.address + 1, 64),)}, "cudaMalloc never gives"),
        ({"blocks": (Span(BLOCK.address, 1 << 40),)}, "allocates over 256 MiB"),
        ({"prepared": (Content(BLOCK.end, b"1"),)}, "does not fit"),
        ({"modules": {0: Module(b"\x7fELF\xff\0", ())}}, "which its module lacks"),
        ({"modules": {0: Module(b".entry k() { .reg what; }", ())}}, "cannot run the declaration"),
        ({"modules": {0: Module(b".entry k() { .branchtargets a; }", ())}}, "cannot run this kernel"),
        (
            {"modules": {0: Module(b"", (SavedVariable("v", Span(8, 4), None),))}},
            "a variable that its module lacks",
        ),
        ({"modules": {2**32 - 1: Module(b"", ())}}, "too many modules"),
    ],
)
def test_memory_or_code_that_makes_no_sense_is_a_failure_and_the_next_trial_works(scene, changes, text):
    assert text in scene.run(scene.trial(scene.launch(), **changes)).failure.message
    assert scene.run(scene.trial(scene.launch())).failure is None
