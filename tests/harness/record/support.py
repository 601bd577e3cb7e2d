"""Builds host code once, and records it in this process. A launcher's `mode` picks what it does."""

import re
import shutil
import tempfile
import uuid
from pathlib import Path

import numpy as np
import pytest

from harness.backends.interface import TIMED, Program, Trial, Workload
from harness.backends.sim.device import SimDevice
from harness.model.artifact import HostCode
from harness.model.buffers import Buffer, ValueSet
from harness.record.building import HostBuild
from harness.record.recorder import Recorder, Setback, Subject
from harness.record.summary import plan_of
from harness.sandbox.ruleset import landlock_version
from tests.harness.nvcc import TOOLKITS, WHEELS

needs_host_code = pytest.mark.skipif(
    not ((TOOLKITS or WHEELS) and shutil.which("g++") and landlock_version() >= 3),
    reason="it needs nvcc, g++ and Landlock version 3",
)

LAUNCHERS = Path(__file__).parent / "launchers"
N = 96
BUFFERS = (
    Buffer(name="x", dtype="float32", shape=(N,), padding=16),
    Buffer(name="y", dtype="float32", shape=(N,), direction="output", atol=1e-4),
)


def build(source, signature="void k(const float* x, float* y, int n, int mode)", **terms):
    host = HostCode(language="cuda", **terms)
    with tempfile.TemporaryDirectory() as cache:
        return HostBuild(source, host, signature, "sm_90a", False, (), True).compile(Path(cache))


def line_of(source, text):
    (number,) = (number for number, line in enumerate(source.split("\n"), 1) if text in line)
    return number


def draw_x():
    return np.random.default_rng().normal(size=N).astype(np.float32)


class Launcher:
    """A built source whose `enum Mode` names the things that it can do. Each should give y = 2x + 1."""

    def __init__(self, source):
        self.source, compiled = source, build(source)
        assert compiled.artifact, compiled.log
        self.artifact, self.device = compiled.artifact, SimDevice()
        self.modes = re.findall(r"\w+", re.search(r"enum Mode \{(.*?)\}", source, re.DOTALL)[1])
        self._recorder = Recorder(self.device, (), 10)

    def subject(self, mode):
        return Subject(BUFFERS, {"n": N, "mode": self.modes.index(mode)}, {}, lambda: {"x": draw_x()})

    def with_terms(self, **terms):
        host = self.artifact.host.model_copy(update=terms)
        return self.artifact.model_copy(update={"host": host, "key": self.artifact.key + repr(terms)})

    def record(self, *modes, **terms):
        """Record these modes in one jail, and return the first one's recordings or its setback."""
        return self._recorder.record(self.with_terms(**terms), [self.subject(mode) for mode in modes])

    def steps(self, mode):
        return self.record(mode)[TIMED].calls[0].steps

    def run(self, mode, **terms):
        """Replay two calls in a row on new values. Return the last run, or the setback of recording."""
        if isinstance(found := self.record(mode, **terms), Setback):
            return found
        program = Program(self.artifact, plan_of(found[TIMED].calls[0]), found)
        sets = [ValueSet(uuid.uuid4().hex, {"x": x}, {"y": 2 * x + 1}) for x in (draw_x(), draw_x())]
        trials = [Trial(program, sets[0]), Trial(program, sets[1], keep_globals=True)]
        return self.device.run(Workload(BUFFERS), trials, lambda run: False)[-1]

    def run_live(self, mode, x):
        return next(self._recorder.run_live(self.artifact, [(self.subject(mode), [{"x": x}])]))
