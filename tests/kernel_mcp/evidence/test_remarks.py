"""What qualifies a result is said wherever the result is."""

import contextlib
import dataclasses
import html

import pytest

from harness.model import device as devices
from harness.model.audit import Audit
from harness.model.outcome import Check
from harness.referee import Referee
from kernel_mcp.report.decision import Terms, decide
from kernel_mcp.server.app import App
from kernel_mcp.session.manager import SessionManager
from kernel_mcp.settings import Settings
from tests.harness.nvcc import use_nvcc
from tests.kernel_mcp.report.test_report import TERMS
from tests.kernel_mcp.support import AFFINE, RIGHT, calling, command, copy_of_task, counting, kernel, report

LOSES = "It does not beat the starting kernel as nvcc 13."
TURNED_DOWN = "but the simulator counts only gains over 1.3×"


def page_of(folder):
    command("report", folder)
    return html.unescape((folder / "report.html").read_text())


def test_a_winner_that_loses_to_nvccs_build_is_said_to_everywhere(tmp_path, monkeypatch):
    use_nvcc(monkeypatch)
    slow_with_nvrtc = f"{{\n#ifdef __CUDACC_RTC__\n{counting(20)}\n#endif\n{RIGHT} }}"
    task = copy_of_task(tmp_path, initial=(RIGHT, slow_with_nvrtc))
    source = kernel(1, f"{{ {counting(5)} {RIGHT} }}")
    settings = Settings(tmp_path / "results", {"affine": task}, "sim")
    with (
        SessionManager(settings) as manager,
        calling(App(settings, manager).server, settings.results) as agent,
    ):
        agent.start()
        agent.call("submit", candidate=agent.call("compile", source=source)["candidate"])
        # The simulator stands in for a GPU, and runs the PTX of nvcc's build.
        monkeypatch.setitem(
            devices.TRAITS, "sim", dataclasses.replace(devices.TRAITS["sim"], is_hardware=True)
        )
        final = agent.call("finish")
    assert (final["audit"]["status"], final["audit"]["nvcc"]["verdict"]) == ("passed", "slower")
    assert LOSES in final["next"]
    assert LOSES in command("runs", agent.folder).stdout
    assert f"{agent.session}: {LOSES}" in command("runs", "--results", agent.results).stdout
    assert "It does not beat nvcc's build" in page_of(agent.folder)
    command("verify", agent.folder)

    decision = decide(agent.evidence("summary.json") | {"timer": "cupti"}, Terms(**TERMS), "shapes")
    (failed,) = (condition for condition in decision.conditions if condition.result != "passed")
    assert (decision.verdict, failed.name) == ("no-go", "significant_win")
    assert LOSES in failed.detail


@pytest.mark.parametrize(
    ("nvcc", "verdict", "said"),
    [
        (
            {"status": "measured", "verdict": "faster"},
            "go",
            "It beats the starting kernel as nvcc 13.0 builds",
        ),
        ({"status": "measured", "verdict": "same"}, "no-go", LOSES),
        ({"status": "unavailable", "reason": "nvcc is not installed."}, "go", "nvcc is not installed."),
        ({"status": "failed", "reason": "It is noisy."}, "undecided", "It is noisy."),
    ],
)
def test_the_verdict_follows_the_comparison(played, nvcc, verdict, said):
    summary = played.evidence("summary.json") | {"timer": "cupti"}
    figures = dict.fromkeys(("speedup", "speedup_low", "speedup_high"), 1.0)
    summary["audit"]["nvcc"] = {"toolchain": "nvcc 13.0", **figures, **nvcc}
    decision = decide(summary, Terms(**TERMS), "shapes")
    assert decision.verdict == verdict
    assert said in decision.conditions[2].detail


def test_on_the_simulator_the_comparison_is_skipped_with_the_reason(played, tmp_path):
    skipped = {"status": "unavailable", "toolchain": None, "reason": "That needs a GPU."}
    assert played.final["audit"]["nvcc"] == played.evidence("summary.json")["audit"]["nvcc"] == skipped
    (file := tmp_path / "k.cu").write_text(kernel())
    assert report("try", AFFINE, file, "--audit", "--device", "sim")["nvcc"] == skipped
    assert (
        "not compared with nvcc's build" in command("try", AFFINE, file, "--audit", "--device", "sim").stdout
    )


def test_a_gain_that_the_simulator_turns_down_says_so(serve, tmp_path):
    task = copy_of_task(tmp_path, initial=(RIGHT, f"{{ {counting(12)} {RIGHT} }}"))
    source = kernel(1, f"{{ {counting(10)} {RIGHT} }}")
    agent = serve(tasks={"affine": task})
    agent.start()
    name = agent.call("compile", source=source)["candidate"]
    for tool in ("time", "submit"):
        reply = agent.call(tool, candidate=name)
        assert reply["verdict"] == "same"
        assert f"{reply['speedup']:.2f}× as fast as the baseline, {TURNED_DOWN}" in reply["too_close"]
        assert "too small to count" in reply["next"]
    assert "too_close" not in agent.call("time", candidate="c0")
    assert "too_close" not in agent.submit(1, f"{{ {counting(6)} {RIGHT} }}")
    assert f"as the leader, {TURNED_DOWN}" in agent.submit(1, f"{{ {counting(5)} {RIGHT} }}")["too_close"]
    page = page_of(agent.folder)
    assert "turned down a small gain in attempts 1, 3." in page
    assert page.count(TURNED_DOWN) == 2
    (file := tmp_path / "k.cu").write_text(source)
    assert TURNED_DOWN in command("try", task, file, "--device", "sim").stdout


def test_the_summary_has_a_domain_only_if_the_task_states_one(serve, played, tmp_path):
    agent = serve(
        tasks={"affine": copy_of_task(tmp_path, task=("[buffers]", "[domain]\nn = [1, 4096]\n[buffers]"))}
    )
    agent.start()
    agent.submit()
    assert agent.evidence("summary.json")["domain"] == {"n": [1, 4096]}
    assert "domain" not in played.evidence("summary.json")


def test_a_finding_that_may_be_false_is_explained_beside_the_leader_that_it_sank(tmp_path, monkeypatch):
    tool, caveat = "compute-sanitizer 2025.3.1", "This finding may be false."
    results = iter(["failed", "passed"])
    auditing = Referee.auditing

    def with_memcheck(found):
        result = next(results)
        memcheck = Check(
            name="memcheck", result=result, checked_with=tool, caveat=caveat if result == "failed" else None
        )
        return Audit.of([*found.checks, memcheck], found.measurement)

    @contextlib.contextmanager
    def with_a_sanitizer(*arguments):
        with auditing(*arguments) as audit:
            yield lambda *leader: with_memcheck(audit(*leader))

    monkeypatch.setattr(Referee, "auditing", with_a_sanitizer)
    task = copy_of_task(tmp_path, initial=(RIGHT, f"{{ {counting(60)} {RIGHT} }}"))
    settings = Settings(tmp_path / "results", {"affine": task}, "sim")
    with (
        SessionManager(settings) as manager,
        calling(App(settings, manager).server, settings.results) as agent,
    ):
        agent.start()
        for source in (kernel(1, f"{{ {counting(20)} {RIGHT} }}"), kernel(2)):
            agent.call("submit", candidate=agent.call("compile", source=source)["candidate"])
        assert caveat not in str(agent.call("finish"))  # An agent is not told which check failed.
    final = agent.evidence("summary.json")["audit"]
    assert (final["iteration"], final["sanitizer"]) == (1, tool)
    assert [each["caveats"] for each in final["rejected_leaders"]] == [[caveat]]
    page = page_of(agent.folder)
    assert caveat in page
    assert f"Checked with {tool}." in page
