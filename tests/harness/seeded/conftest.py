"""Jobs run in this process, so that all these tests share one import of PyTorch by the reference's process."""

import pytest

from harness.backends.sim.device import SimDevice
from harness.seeded.keeper import end_job
from harness.workers.context import WorkerContext


@pytest.fixture(scope="session")
def own_device(device, request):
    pytest.importorskip("torch")
    return SimDevice() if device == "sim" else request.getfixturevalue("gpu_device")


@pytest.fixture
def worker(own_device):
    yield WorkerContext(own_device, lambda seconds: None)
    end_job(own_device)
