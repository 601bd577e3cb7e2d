import dataclasses
import importlib
from types import SimpleNamespace

import pytest

from harness.compile.toolchain import Toolchain
from harness.model import device as devices
from harness.model.errors import MachineError
from harness.model.outcome import Check, Outcome
from harness.referee import Referee
from tests.kernel_mcp.support import command, report

doctor = importlib.import_module("kernel_mcp.cli.doctor")


def rows(name, exit_code=0):
    checks = report("doctor", "--device", "sim", exit_code=exit_code)["checks"]
    return [(check["result"], check["detail"]) for check in checks if check["check"] == name]


@pytest.mark.parametrize(("version", "is_advised"), [("12.8", True), ("13.0", True), ("13.1", False)])
def test_a_newer_nvrtc_is_advised_only_before_13_1(version, is_advised):
    toolchain = Toolchain(
        nvrtc_version=version, library="", header_dirs=(), header_version=version, confinement="landlock"
    )
    found = doctor._compiler(SimpleNamespace(toolchain=toolchain))
    assert (
        any("Use NVRTC 13.1 or newer" in row.detail for row in found if row.result == "warning") == is_advised
    )


def test_a_missing_nvcc_is_a_warning_only_on_a_gpu(monkeypatch):
    monkeypatch.setattr(doctor, "find_tool", lambda name: None)
    monkeypatch.setattr(doctor, "version_of", lambda name: None)
    assert doctor._nvcc(is_used=False)[1:] == ("ok", "Not found. Here, only `cuda` candidates use it.")
    monkeypatch.setitem(devices.TRAITS, "sim", dataclasses.replace(devices.TRAITS["sim"], is_hardware=True))
    ((result, detail),) = rows("nvcc")
    assert result == "warning"
    assert "put it on PATH" in detail


def test_each_language_has_a_row_that_says_what_it_lacks(monkeypatch):
    monkeypatch.setattr(
        Referee, "lacking", lambda self, name: "It needs a GPU." if name == "python" else None
    )
    checks = report("doctor", "--device", "sim")["checks"]
    found = {row["check"]: (row["result"], row["detail"]) for row in checks if "language" in row["check"]}
    assert [result for result, _ in found.values()] == ["ok", "ok", "warning"]
    assert found["language python"] == ("warning", "Off. It needs a GPU.")


def test_a_machine_that_compiles_but_cannot_run_a_kernel_fails(tmp_path, monkeypatch):
    broken = "from harness.backends.sim.device import SimDevice\ndel SimDevice.run\n"
    (tmp_path / "sitecustomize.py").write_text(broken)  # Every worker runs this as it starts.
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    ((result, detail),) = rows("a test kernel", exit_code=1)
    assert (result, "A worker failed" in detail) == ("failed", True)


def test_a_command_is_printed_whole_on_a_line_of_its_own(monkeypatch):
    install = f"/{'deep/' * 40}python -m pip install '/my clone[cu12]'"

    def refuse(self):
        raise MachineError(f"The driver is older. Run: {install}")

    monkeypatch.setattr(Referee, "device", property(refuse))
    assert install in command("doctor", "--device", "sim", exit_code=1).stdout.splitlines()


@pytest.mark.parametrize(
    ("check", "result", "words"),
    [
        ({"result": "passed", "checked_with": "compute-sanitizer 2026.4.0"}, "ok", "2026.4.0 ran"),
        (
            {"result": "not_run", "checked_with": "it", "detail": "Device not supported"},
            "warning",
            "not supported",
        ),
        ({"result": "not_run"}, "warning", "pip install"),
        ({"result": "failed"}, "failed", "no audit can pass"),
    ],
)
def test_the_sanitizers_row_says_how_it_fared_on_the_test_kernel(check, result, words):
    status = "runtime_error" if result == "failed" else "ok"
    row = doctor._sanitizer(Outcome(status=status, checks=[Check(name="memcheck", **check)]))
    assert (row.result, words in row.detail) == (result, True)
