import json
import re

from harness.model.outcome import Outcome
from kernel_mcp.identity import Identity
from kernel_mcp.server.resources import GUIDES
from kernel_mcp.store import sessions
from tests.kernel_mcp.support import copy_of_task


def every_entry(agent, tool, field, reply):
    entries = reply[field]
    while found := re.search(rf"call {tool} with start=(\d+)", reply.get("cut", "")):
        reply = agent.call(tool, start=found[1])
        assert "shortened" not in reply
        entries += reply[field]
    return entries


def whole_text(agent, uri):
    pages = [agent.call("read", uri=uri)]
    while "cut" in pages[-1]:
        pages.append(agent.call("read", uri=uri, **dict(re.findall(r"(\w+)=(\d+)", pages[-1]["cut"]))))
    return "".join(page["text"] for page in pages)


def test_hundreds_of_tasks_are_all_listed(serve, tmp_path):
    folder = copy_of_task(tmp_path, task=("on integers", "é" * 150))
    names = [f"level1_{number:03d}" for number in range(300)]
    agent = serve(tasks=dict.fromkeys(names, folder))
    assert [
        task["name"] for task in every_entry(agent, "list_tasks", "tasks", agent.call("list_tasks"))
    ] == names
    assert "from 1 to 300" in agent.refused("list_tasks", start=301)
    assert "Did you mean level1_299?" in agent.refused("start_session", task="level1299")


def test_a_long_history_is_all_shown_from_status_and_from_a_resumed_session(session, manager):
    agent = session(submissions=200)
    with manager.results.write() as db:
        build = sessions.read_candidate(db, agent.session, 0).build
        for number in range(1, 101):
            sessions.add_candidate(db, agent.session, f"// {number}", build)
            sessions.add_submission(db, agent.session, Outcome(status="timeout"), number, "é" * 80, "")
    for first in (agent.call("status"), manager.session(Identity(agent.name), agent.session).resume()):
        assert [each["iteration"] for each in every_entry(agent, "status", "history", first)] == [
            *range(1, 101)
        ]
    with manager.results.write() as db:  # Or the shared publisher would draw them all.
        db.execute("delete from submissions where session = ?", [agent.session])


def test_the_guides_can_be_read_with_tools_alone(agent):
    for uri, file in {"kernel://guide": "basics.md", "kernel://guide/hopper": "hopper.md"}.items():
        assert whole_text(agent, uri) == (GUIDES / file).read_text()
    assert "There are kernel://guide," in agent.refused("read", uri="guide.md")


def test_the_locked_headers_and_a_long_brief_can_be_read_with_tools_alone_and_nothing_else_can(
    serve, tmp_path
):
    folder = copy_of_task(
        tmp_path, task=('description = "', f'include_dirs = ["inc"]\ndescription = "{"x" * 7000}')
    )
    texts = {"act.cuh": "#define LEAK 0.0137f\n", "my lib/é 100%.cuh": "// a line\n" * 2000}
    for name, text in texts.items():
        (folder / "inc" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "inc" / name).write_text(text)
    agent = serve(tasks={"affine": folder})
    started = agent.start()
    (folder / "inc/act.cuh").write_text("// edited since")
    brief = json.loads(whole_text(agent, re.search(r"uri=(\S+)\.", started["shortened"])[1]))
    assert len(brief["description"]) > 7000
    assert {header["name"]: whole_text(agent, header["uri"]) for header in brief["headers"]} == texts
    assert [header.get("text") for header in started["headers"]] == [texts["act.cuh"], None]
    assert agent.read("headers/act.cuh").text == texts["act.cuh"]
    for name in ("../task.toml", "..%2Freference.py", "/etc/hostname", ""):
        assert "There is no header" in agent.refused(
            "read", uri=f"kernel://sessions/{agent.session}/headers/{name}"
        )
    assert "There is no session" in serve().refused("read", uri=brief["headers"][0]["uri"])


def test_the_brief_shows_the_launch_and_the_kernels_that_run_however_much_comes_before_them(serve, tmp_path):
    folder = copy_of_task(tmp_path, task=('description = "', 'include_dirs = ["inc"]\ndescription = "'))
    second = "template <int N>\n__global__ void __launch_bounds__(32) second(int* y) { /* } */ }"
    for name, text in {"z/second.cuh": "// .\n" * 500 + second, **{f"{n}.h": "" for n in range(200)}}.items():
        (folder / "inc" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "inc" / name).write_text(text)
    own = (folder / "initial.cu").read_text()
    source = '#include "z/second.cuh"\n__global__ void idle() {}\n' + "// A licence.\n" * 900 + own
    source += "// @launch second<1><<<1, 1>>>(y)\n"
    (folder / "initial.cu").write_text(source)
    agent = serve(tasks={"affine": folder})
    brief = agent.start()
    assert brief["launch"] == ["@launch affine<<<1, THREADS>>>(x, y, n)", "@launch second<1><<<1, 1>>>(y)"]
    first, last = brief["kernels"]
    assert first["text"] == own[own.index("extern") :].strip()
    assert source.split("\n")[first["line"] - 1].startswith("extern")
    assert last == {"kernel": "second", "header": "z/second.cuh", "line": 501, "text": second}
    assert (brief["headers"][0]["name"], "193 more" in brief["more_headers"]) == ("z/second.cuh", True)
    assert "shortened" not in brief
    # The source still starts at its first line, and says where it goes on.
    assert source.startswith(brief["source"])
    assert f"line={brief['source'].count(chr(10)) + 1}." in brief["cut"]
    assert len(agent.call("status")["notice"]) < len(brief["notice"]) / 3
