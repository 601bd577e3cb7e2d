import importlib.util

import pytest

from harness.model.errors import TaskError
from harness.referee import Referee
from harness.task import load_task
from tests.harness.conftest import Bench
from tests.harness.tiny import GOOD, kernel, write_task


def with_vendor(parent, text):
    folder = write_task(parent, settings='vendor = "vendor.py"')
    (folder / "vendor.py").write_text(text)
    return folder


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("import torch\ndef call(x): pass", "no `def vendor"),
        ("def vendor(x): pass", "must import either torch or cupy"),
        ("import cupy, torch\ndef vendor(x): pass", "must import either torch or cupy"),
        ("import torch\ndef vendor(x:", "vendor.py, line 2"),
    ],
)
def test_a_vendor_file_that_cannot_work_is_refused_without_running_it(tmp_path, text, message):
    with pytest.raises(TaskError, match=message):
        load_task(with_vendor(tmp_path, text))


def test_without_a_gpu_the_task_runs_and_says_why_there_is_no_figure(tmp_path):
    text = '"""A library.\n\nMore."""\nfrom torch.nn import functional\ndef vendor(x): pass'
    with Referee.temporary("sim") as referee:
        lock = referee.lock(with_vendor(tmp_path, text))
    assert (lock.vendor.name, lock.vendor.status, lock.vendor.speedup) == ("A library", "unavailable", None)
    assert "needs a GPU" in lock.vendor.reason
    assert "vendor.py" in lock.file_hashes


@pytest.mark.parametrize(
    ("source", "status", "reason"),
    [
        (kernel("for (; i < n; i += 128) y[i] = 2 * x[i] + 1;", launch="1, 128"), "measured", ""),
        (kernel("if (i < n) y[i] = x[i];"), "failed", "vendor.cu failed a check"),
        (kernel("oops"), "failed", "vendor.cu does not compile"),
    ],
    ids=["right", "wrong", "broken"],
)
def test_a_vendor_file_in_a_candidates_form_is_judged_as_one(referee, tmp_path, source, status, reason):
    folder = write_task(tmp_path, settings='vendor = "vendor.cu"')
    (folder / "vendor.cu").write_text(source)
    bench = Bench(referee, folder)
    assert bench.lock.vendor.status == status
    assert reason in bench.lock.vendor.reason
    if status == "measured":
        assert bench.lock.vendor.speedup.value < 1 < bench.audit(GOOD).vendor.speedup.value


def test_such_a_file_cannot_be_the_only_baseline(tmp_path):
    folder = with_vendor(tmp_path, "def run(x): return 2 * x + 1")
    toml = folder / "task.toml"
    toml.write_text(toml.read_text().replace('initial = "initial.cu"', ""))
    with pytest.raises(TaskError, match="name it as `initial`"):
        load_task(folder)


@pytest.fixture
def locked(tmp_path):
    with Referee.temporary("cuda:0") as referee:

        def lock(library, body):
            if importlib.util.find_spec(library) is None:
                pytest.skip(f"{library} is not installed")
            return Bench(referee, with_vendor(tmp_path, f"import time, {library}\ndef vendor(x, y): {body}"))

        yield lock


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("library", "body"),
    [
        ("torch", "y.copy_(x); time.sleep(0.002); y.mul_(2).add_(1)"),
        ("torch", "half = x * 2; torch.cuda.current_stream().synchronize(); return {'y': half + 1}"),
        ("cupy", "return {'y': 2 * x + 1}"),
    ],
)
def test_a_vendor_call_is_timed_without_the_hosts_gaps_at_the_lock_and_in_the_audit(locked, library, body):
    bench = locked(library, body)
    vendor = bench.lock.vendor
    assert (vendor.status, vendor.reason) == ("measured", "")
    assert vendor.latency_ms < 0.05  # Far below the pauses of 2 and 50 ms that the calls hold.
    audit = bench.audit(GOOD)
    assert audit.passed
    assert audit.vendor.speedup.low > 1.3  # One kernel against two or three.


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("body", "reason"),
    [("return {'y': 2 * x}", "vendor.py failed a check"), ("x @ None", "vendor.py, line 2, in vendor()")],
)
def test_a_wrong_or_broken_vendor_call_has_no_time_and_stops_nothing(locked, body, reason):
    bench = locked("cupy", body)
    assert (bench.lock.vendor.status, bench.lock.vendor.case_ms) == ("failed", {})
    assert reason in bench.lock.vendor.reason
    assert bench.run(GOOD, "submit").measurement.leads


@pytest.mark.gpu
def test_what_the_library_freed_no_longer_holds_the_answer(locked):
    body = (
        "\n    stale = torch.empty_like(x)  # The block that held the last call's result."
        "\n    assert not (stale == 2 * x + 1).all()"
        "\n    return {'y': torch.add(2 * x, 1, out=stale)}"
    )
    assert locked("torch", body).lock.vendor.status == "measured"


@pytest.mark.gpu
def test_a_reference_that_computes_on_the_gpu_does_not_confuse_the_timer(tmp_path):
    pytest.importorskip("torch")
    reference = "def reference(x):\n    return 2 * x.cuda() + 1\n"
    with Referee.temporary("cuda:0") as referee:
        lock = referee.lock(write_task(tmp_path, reference=reference, settings='reference_takes = "torch"'))
    assert lock.baseline_ms < 0.1
