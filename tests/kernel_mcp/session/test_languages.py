"""Which languages a session, a command or an arena takes. Nothing here builds host code."""

import json

import pytest

from harness.model.errors import HarnessError
from harness.model.outcome import CaseTime, Measurement
from harness.model.ratio import Ratio
from harness.referee import Referee
from harness.task import load_task
from kernel_mcp import api
from kernel_mcp.arena.plan import read_plan
from kernel_mcp.cli import serve as serve_command
from kernel_mcp.evidence.host_code import host_fields
from kernel_mcp.server import app
from kernel_mcp.session.replies.languages import language_fields
from kernel_mcp.session.replies.truncation import size_of
from tests.kernel_mcp.host_sources import LAUNCHER, TRITON
from tests.kernel_mcp.support import AFFINE, command, copy_of_task, kernel, report

ONLY_DEVICE = ("device",)


def task_with(parent, line):
    return copy_of_task(parent, task=("[buffers]", f"{line}\n\n[buffers]"))


def test_a_language_that_the_operator_left_out_is_unsupported_and_free_with_the_fix(serve):
    agent = serve(languages=ONLY_DEVICE)
    brief = agent.start()
    assert (brief["languages"], "host_code" in brief) == (["device"], False)
    assert brief["directives"].startswith("Send device code only")
    reply = agent.call("compile", source=LAUNCHER)
    assert (reply["status"], reply["language"], "candidate" in reply) == ("unsupported", "cuda", False)
    assert "--languages" in reply["error"]
    assert set(agent.used().values()) == {0}
    assert agent.call("compile", source=kernel())["language"] == "device"


def test_a_session_keeps_its_languages_under_a_server_that_allows_more(serve):
    first = serve(languages=ONLY_DEVICE)
    first.start()
    second = serve(agent=first.name)
    assert second.start()["languages"] == ["device"]
    assert second.call("compile", source=LAUNCHER)["status"] == "unsupported"


def test_a_sweep_cannot_turn_a_source_into_a_language_that_is_not_allowed(serve):
    agent = serve(languages=ONLY_DEVICE)
    agent.start()
    source = "#define KIND 1\nlaunch(const int* x, int* y, int n) {}\n"
    name = agent.call("compile", source=source)["candidate"]
    reply = agent.call("tune", candidate=name, values=["KIND=2,void"])
    assert (reply["status"], agent.used()["tune"]) == ("unsupported", 0)
    assert "`cuda` candidate" in reply["error"]


def test_a_task_whose_languages_cannot_be_judged_here_opens_no_session(serve, tmp_path):
    agent = serve(tasks={"affine": task_with(tmp_path, 'languages = ["python"]')})
    reply = agent.call("start_session")
    assert (reply["status"], "session" in reply) == ("unsupported", False)
    assert "has only python" in reply["error"]
    assert "It needs a GPU" in reply["error"]


def test_a_server_with_no_jail_marks_for_good_each_session_that_may_have_host_code(serve, monkeypatch):
    monkeypatch.setattr(Referee, "lacking", lambda self, language: None)
    for languages, is_marked in ((("device", "cuda"), True), (ONLY_DEVICE, False)):
        first = serve(languages=languages)
        first.start()
        assert first.evidence("summary.json")["unconfined"] is False
        serve(agent=first.name, unconfined=True).start()
        first.call("finish")
        assert first.evidence("summary.json")["unconfined"] is is_marked


@pytest.mark.parametrize(
    ("words", "languages"),
    [
        ([], ("device", "cuda", "python")),
        (["--http"], ONLY_DEVICE),
        (["--languages", "Python, cuda", "--http"], ("cuda", "python")),
    ],
)
def test_serve_allows_host_code_over_http_only_when_asked(words, languages, tmp_path, monkeypatch):
    served = []
    monkeypatch.setattr(app, "serve", served.append)
    monkeypatch.setattr(serve_command, "_serve_http", lambda settings, _: served.append(settings))
    monkeypatch.setattr(serve_command, "share_one_heap", lambda: None)
    monkeypatch.setattr(serve_command.gc, "freeze", lambda: None)
    command("serve", AFFINE, "--results", tmp_path, "--device", "sim", *words)
    assert served[0].languages == languages


def test_bad_choices_are_refused_with_the_fix(tmp_path):
    assert "Triton is python" in command("serve", "--languages", "triton", exit_code=2).stderr
    assert "not --isolated" in command("serve", "--http", "--isolated", "--unconfined", exit_code=2).stderr
    (file := tmp_path / "k.cu").write_text(LAUNCHER)
    refused = command("precompile", file, "--arch", "sm_90", "--out", tmp_path / "out", exit_code=2)
    assert "takes only `device`" in refused.stderr


def test_config_passes_both_options_to_serve():
    arguments = report("config", "claude-code", "--languages", "cuda", "--unconfined")["args"]
    assert arguments[-3:] == ["--languages", "cuda", "--unconfined"]


def test_try_and_the_api_keep_to_the_languages_that_they_are_given(tmp_path):
    (file := tmp_path / "k.cu").write_text(LAUNCHER)
    task = task_with(tmp_path, 'languages = ["device"]')
    assert "has only device" in command("try", task, file, "--device", "sim", exit_code=1).stdout
    with api.Judge(AFFINE, "sim", languages=["device"]) as judge:
        found = judge.judge(TRITON)
    assert (found.status, found.language, found.host_ms) == ("unsupported", "python", None)


def test_an_arena_takes_device_alone_unless_its_plan_says_more(tmp_path):
    def plan(line):
        text = f'tasks = [{json.dumps(str(AFFINE))}]\n{line}\n[agents.a]\ncommand = ["true"]\n'
        (tmp_path / "arena.toml").write_text(text)
        return read_plan(tmp_path / "arena.toml")

    assert plan("").languages == ONLY_DEVICE
    with pytest.raises(HarnessError, match="languages: There is no language 'rust'"):
        plan('languages = ["rust"]')
    file = plan('languages = ["device", "python"]').file
    refused = command("arena", file, "--results", tmp_path / "results", "--device", "sim", exit_code=2)
    assert "python, which cannot be judged here. It needs a GPU" in refused.stderr


def test_sessions_with_other_languages_are_not_pooled(serve, monkeypatch):
    monkeypatch.setattr(Referee, "lacking", lambda self, language: None)
    agents = [serve(), serve(languages=ONLY_DEVICE)]
    for agent in agents:
        agent.start()
        agent.call("finish")
    words = [word for agent in agents for word in ("--agent", agent.name)]
    assert (
        "differ in their languages"
        in command("compare", "--results", agent.results, *words, exit_code=2).stderr
    )


def test_create_task_runs_no_host_code_of_the_agents(serve):
    agent = serve(authoring=True)
    initial = LAUNCHER.replace(
        "void launch", 'const char* note = "@launch";\nvoid launch(const int*);\nvoid other'
    )
    refusal = agent.refused(
        "create_task",
        name="sly",
        description="y",
        cases=["n=64"],
        reference=kernel(),
        initial=initial,
        signature="__global__ void affine(const int* x, int* y, int n)",
    )
    assert "The file has no @launch line" in refusal  # Its host code was left out, as no kernel reaches it.


def test_the_lessons_are_short_and_tell_of_static_inputs_and_forbidden_libraries(tmp_path):
    folder = task_with(tmp_path, 'libraries = "forbid"')
    text = (folder / "task.toml").read_text().replace("const int* x,", "const int* x, const int* w,")
    static = 'w = { shape = [1], values = "zeros", static = true }\ny = {'
    (folder / "task.toml").write_text(text.replace("y = {", static))
    fields = language_fields(load_task(folder), ["cuda", "python"])
    assert (fields["libraries"], "directives" in fields) == ("forbid", False)
    assert "def run(x, w, y, n)" in fields["host_code"]["python"]
    assert all(words in fields["host_code"]["rules"] for words in ("`static`", "are refused", "decoy"))
    assert size_of(fields) < 1100


@pytest.mark.parametrize(
    ("timer", "host_ms", "is_warned"), [("cupti", 9, True), ("cupti", 1, False), ("model", 9, False)]
)
def test_a_host_is_warned_of_only_where_it_is_slower_than_a_real_gpu(timer, host_ms, is_warned):
    same = Ratio(value=1, low=1, high=1)
    cases = [
        CaseTime(case_index=index, latency_ms=2, baseline_ms=2, speedup=same, rounds=1, pairs=1, host_ms=ms)
        for index, ms in enumerate((1, host_ms))
    ]
    fields = host_fields(
        Measurement(timer=timer, cache="cold", cases=cases, latency_ms=2, speedup=same, verdict="same")
    )
    assert fields["host_ms"] == pytest.approx(host_ms**0.5)
    assert ("On case 1" in fields.get("host_warning", "")) == is_warned


@pytest.mark.parametrize(
    ("baseline_ms", "baseline_active_ms", "said"),
    [(36, 27, "0.90×"), (36, 33, ""), (30.5, 30.25, ""), (36, None, "")],
)
def test_a_gain_that_lies_only_in_pauses_is_warned_of(baseline_ms, baseline_active_ms, said):
    gain = Ratio(value=baseline_ms / 30, low=1.01, high=2)
    times = {
        "latency_ms": 30,
        "active_ms": 30,
        "baseline_ms": baseline_ms,
        "baseline_active_ms": baseline_active_ms,
    }
    case = CaseTime(case_index=0, speedup=gain, rounds=1, pairs=1, **times)
    fields = host_fields(
        Measurement(timer="cupti", cache="cold", cases=[case], latency_ms=30, speedup=gain, verdict="faster")
    )
    assert list(fields) == ["graph_warning"] * bool(said)
    assert said in fields.get("graph_warning", "")


def test_of_python_files_only_a_candidate_of_the_agents_own_can_be_named(serve, tmp_path):
    task = copy_of_task(tmp_path)
    helper = "def run(x):\n    return 'secret'\n"
    (task / "attempts").mkdir()
    for name, text in {
        "affine/helper.py": f"{helper}\n\nreference = run\n",
        "original.py": helper,
        "settings.py": "import os\nPASSWORD = 'secret'\n",
        "mine.py": TRITON,
        "affine/attempts/01.py": TRITON,
    }.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "link.cu").symlink_to(task / "reference.py")
    agent = serve(workspace=tmp_path, tasks={"affine": task}, authoring=True)
    agent.start(task="affine")
    for path, cause in {
        "affine/reference.py": "a task's reference",
        "link.cu": "a task's reference",
        "affine/helper.py": "Python in a task's folder",
        "original.py": "the text of a task's own Python",
        "settings.py": "no `def run(...)`",
    }.items():
        assert cause in agent.refused("compile", path=path)
    for path in ("mine.py", "affine/attempts/01.py"):
        assert agent.call("compile", path=path)["language"] == "python"
    asked = {"name": "t", "description": "y", "cases": ["n=1"], "reference_path": "mine.py"}
    assert "is not a .cu or .cuh file" in agent.refused("create_task", **asked)
    assert "secret" not in "".join(agent.heard)


def test_init_marks_a_static_input_which_the_brief_and_the_saved_requests_show(serve, tmp_path):
    (file := tmp_path / "scale.cu").write_text(
        "// @launch scale<<<1, 32>>>(x, w, y, n)\n"
        "__global__ void scale(const float* x, const float* w, float* y, int n) {\n"
        "  for (int i = threadIdx.x; i < n; i += 32) y[i] = w[i] * x[i];\n}\n"
    )
    words = ["init", file, "--case", "n=64", "--out", tmp_path / "scale", "--device", "sim", "--static"]
    for names, cause in {"x,w": "every input is static", "y": "is for an input", "n": "is a scalar"}.items():
        assert cause in command(*words, names, exit_code=2).stderr
    command(*words, "w")
    agent = serve(tasks={"scale": tmp_path / "scale"})
    assert [name for name, buffer in agent.start()["buffers"].items() if buffer.get("static")] == ["w"]
    assert [each["name"] for each in agent.evidence("best-case-0.json")["arguments"] if "static" in each] == [
        "w"
    ]
