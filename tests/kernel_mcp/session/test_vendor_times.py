import json
import threading

import pytest

from harness.orchestration import locking
from kernel_mcp.evidence.folder import RunFolder
from tests.kernel_mcp.support import copy_of_task, kernel, until


@pytest.fixture
def tasks(tmp_path, request):
    """A task whose vendor call runs on the simulator, and which no other test has locked."""
    task = copy_of_task(tmp_path, task=("initial =", 'vendor = "vendor.cu"\ninitial ='))
    (task / "vendor.cu").write_text(kernel(4, note=request.node.name))
    return {"affine": task}


@pytest.fixture
def library(monkeypatch):
    """Holds every measurement of a vendor call back until it is set, and counts them."""
    measure, library = locking.measure_vendor, threading.Event()
    library.measurements = 0

    def when_loaded(*arguments):
        library.measurements += 1
        assert library.wait(60)
        return measure(*arguments)

    monkeypatch.setattr(locking, "measure_vendor", when_loaded)
    yield library
    library.set()


def test_sessions_open_and_work_before_the_vendor_call_is_timed_and_all_get_its_times(serve, tasks, library):
    first, second = serve(tasks=tasks), serve(tasks=tasks)
    for agent in (first, second, first):
        brief = agent.start()
        assert brief["vendor"]["status"] == "pending"
        assert brief["vendor"].keys() == {"name", "status", "reason", "library"}
        assert not any("vendor_ms" in case for case in brief["cases"])
    assert "speedup_vs_vendor" not in first.submit()
    library.set()
    for agent in (first, second):
        until(lambda agent=agent: agent.evidence("summary.json")["vendor"]["status"] == "measured")
        assert agent.start()["cases"][1]["vendor_ms"] > 0
    assert second.submit()["speedup_vs_vendor"] > 2
    assert serve(tasks=tasks).start()["vendor"]["status"] == "measured"
    assert library.measurements == 1


@pytest.mark.parametrize("has_winner", [True, False])
def test_a_session_closes_with_the_times_though_its_server_never_took_them(
    serve, manager, tasks, monkeypatch, has_winner
):
    monkeypatch.setattr(type(manager), "_time_vendor", lambda *_: None)
    agent = serve(tasks=tasks)
    assert agent.start()["vendor"]["status"] == "pending"
    if has_winner:
        agent.submit()
    agent.patiently("finish")
    summary = json.loads((agent.folder / "summary.json").read_text())
    assert summary["vendor"]["status"] == "measured"
    assert (summary["speedup_vs_vendor"] > 1) == has_winner
    until(lambda: not RunFolder(manager.results, agent.session).differences())
