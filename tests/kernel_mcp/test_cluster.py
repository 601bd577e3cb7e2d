"""Sessions on a real Ray cluster, which this starts on loopback."""

import os
import socket
import subprocess
import sys
import tempfile

import pytest

from harness.common.processes import python_environment
from harness.machine import lacking_on_nodes
from kernel_mcp.server.app import App
from kernel_mcp.session.manager import SessionManager
from kernel_mcp.settings import Settings
from tests.kernel_mcp.host_sources import LAUNCHER, require
from tests.kernel_mcp.support import AFFINE, RIGHT, WRONG, calling, counting, kernel, report, until


@pytest.fixture
def address(monkeypatch, tmp_path, tmp_path_factory):
    home = tmp_path_factory.getbasetemp()  # Ray keeps a token there, once for each process.
    # Without this file Ray asks the clouds' metadata servers where it is, even with its usage reports off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Its own address is then loopback's.
    ray = pytest.importorskip("ray")
    for name, value in {"RAY_USAGE_STATS_ENABLED": "0", "XDG_CACHE_HOME": str(tmp_path / "cache")}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PYTHONPATH", python_environment().get("PYTHONPATH", ""))
    with tempfile.TemporaryDirectory(prefix="ray") as scratch:  # Short, as sockets go in it.
        options = {"num_cpus": 0, "object_store_memory": 80 << 20, "include_dashboard": False}
        context = ray.init(
            "local", _node_ip_address="127.0.0.1", _temp_dir=scratch, log_to_driver=False, **options
        )
        yield context.address_info["address"]
        ray.shutdown()


def test_a_session_survives_its_actors_being_killed_mid_job_and_is_charged_once(address, tmp_path, caplog):
    import ray

    settings = Settings(tmp_path / "results", {"affine": AFFINE}, "sim,sim", ray=address)
    with (
        SessionManager(settings) as manager,
        calling(App(settings, manager).server, settings.results) as agent,
    ):
        agent.start()
        pools = manager.referee.devices.fleet.pools
        assert agent.submit(8, WRONG)["status"] == "wrong_result"
        sent = sum(pool.bytes_sent for pool in pools)
        assert agent.submit(16)["is_best"]
        assert sum(pool.bytes_sent for pool in pools) == sent > 0  # The node has the task already.

        slow = agent.soon("submit", candidate=agent.compile(32, f"{counting(600)} {RIGHT}"))
        until(lambda: any(pool.jobs_running for pool in pools))
        for pool in pools:
            ray.kill(pool.actor)
        assert slow.result()["status"] == "ok"
        assert "Its job is run again" in caplog.text
        assert sum(pool.bytes_sent for pool in pools) == sent

        assert agent.call("profile", candidate="c2")["status"] == "ok"
        assert agent.call("finish")["audit"]["status"] == "passed"
        summary = agent.evidence("summary.json")
    assert (summary["attempt_count"], summary["budget"]["submissions"]["used"]) == (3, 3)
    assert summary["cost"]["server_faults"] == 0
    assert not list((tmp_path / "cache").rglob("*.bin"))


def test_host_code_is_built_here_and_recorded_on_a_node_which_says_what_it_lacks(address, tmp_path):
    require("cuda")
    settings = Settings(tmp_path / "results", {"affine": AFFINE}, "sim", ray=address)
    with (
        SessionManager(settings) as manager,
        calling(App(settings, manager).server, settings.results) as agent,
    ):
        assert agent.start()["languages"] == ["device", "cuda"]
        name = agent.patiently("compile", source=LAUNCHER)["candidate"]
        assert agent.patiently("validate", candidate=name)["status"] == "ok"
        lacking = lacking_on_nodes(manager.referee.devices, "python", is_confined=True)
    assert f"node {socket.gethostname()} cannot record it. It needs a GPU" in lacking


def test_judge_takes_solutions_to_the_clusters_devices(address, tmp_path):
    for name, source in (("right", kernel(32)), ("wrong", kernel(32, WRONG))):
        (tmp_path / f"{name}.cu").write_text(source)
    options = ["--results", tmp_path / "results", "--device", "sim,sim", "--ray", address]
    judged = report("judge", AFFINE, *sorted(tmp_path.glob("*.cu")), *options)
    assert [each["verdict"] for each in judged["solutions"]] == ["faster", "wrong_result"]


def test_without_the_flag_nothing_imports_ray(tmp_path):
    script = (
        "import sys, kernel_mcp.cli.serve, kernel_mcp.cli.arena, harness.referee as r\n"
        "with r.Referee.temporary('sim') as referee: referee.device\n"
        "assert 'harness.workers.devices' in sys.modules\n"
    )
    (tmp_path / "ray.py").write_text("import os; os._exit(3)")
    environment = python_environment()
    environment["PYTHONPATH"] = os.pathsep.join([str(tmp_path), environment.get("PYTHONPATH", "")])
    assert subprocess.run([sys.executable, "-c", script], env=environment).returncode == 0
