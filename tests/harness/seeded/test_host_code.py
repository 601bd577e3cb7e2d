import pytest

from harness.check.live import run_live
from harness.jobs.evaluate import Evaluate
from harness.measure.runner import Failed, Runner
from harness.record import feed
from harness.seeded import sets as seeded_sets
from harness.task.value_sets import PRACTICE
from tests.harness.record.support import needs_host_code
from tests.harness.seeded.support import calibrate, write_task

pytestmark = needs_host_code

# It keeps the static weights, is wrong from its third call on if m is 63, and looks for its values on disk.
SOURCE = """
#include <cstdlib>
#include <unistd.h>
__global__ void affine(const float* x, float* y, int m, float a, float b) {
    if (threadIdx.x < m) y[threadIdx.x] = a * x[threadIdx.x] + b;
}
void launch(const float* x, const float* w, float* y, int n, int m) {
    static float weights[2];
    static int calls;
    if (!calls++) cudaMemcpy(weights, w, sizeof weights, cudaMemcpyDeviceToHost);
    if (access("input-0-0-x", F_OK) == 0) abort();
    affine<<<1, 64>>>(x, y, m, weights[0], weights[1] + (m == 63 && calls > 1));
}
"""


@pytest.fixture
def locked(referee, worker, tmp_path):
    def lock(size):
        _, context = calibrate(referee, worker, write_task(tmp_path / "task", n=size, m=size))
        runner, (case,) = Runner(worker.device, context.task), context.task.cases
        artifact = referee.compile(context.task, SOURCE).artifact
        work = [(case, runner.read_pool(context.values_folder / PRACTICE, case))]
        return context, artifact, lambda: run_live(runner, artifact, work)

    return lock


def test_host_code_is_recorded_on_short_decoys_and_run_live_through_the_pipes(locked, worker, monkeypatch):
    monkeypatch.setattr(seeded_sets, "DECOY_ELEMENTS", 10)
    monkeypatch.setattr(feed, "CHUNK_BYTES", 100)
    context, artifact, live = locked(64)
    assert Evaluate(context, artifact, "validate", None, 1e9).run(worker).status == "ok"
    live()


def test_the_last_live_call_is_checked_where_there_is_room_for_only_one(locked, monkeypatch):
    monkeypatch.setattr(feed, "_OUTPUTS_SHARE", 0)
    with pytest.raises(Failed, match=r"Run live, call (2|12) is wrong\. 63 of 63 elements of y"):
        locked(63)[2]()
