import csv
import json
import signal
import sqlite3
import subprocess
from pathlib import Path

import psutil
import pytest

from harness.common.processes import python_command, python_environment
from kernel_mcp.arena.plan import read_plan
from kernel_mcp.arena.presets import AGENT_PRESETS
from kernel_mcp.arena.usage import reported_usage
from kernel_mcp.catalog import EXAMPLES, example_names
from tests.kernel_mcp.support import command, copy_of_task, is_alive, query, report, until

ONE_CALL = Path(__file__).with_name("one_call.py").read_text()


def start(file, *flags):
    words = [
        *python_command("kernel_mcp"),
        "arena",
        file,
        "--results",
        file.parent / "results",
        "--device",
        "sim",
    ]
    return subprocess.Popen(
        [*words, "--json", *flags],
        env=python_environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def ended(process, exit_code):
    with process:
        out, err = process.communicate()
    assert process.returncode == exit_code, err
    return json.loads(out) if out else err


def count(results, sql):
    try:
        return (
            query(results, f"select count(*) from {sql}")[0][0] if (results / "kernel-mcp.db").exists() else 0
        )
    except sqlite3.OperationalError as error:
        if "no such table" not in str(error):
            raise
        return 0


def test_an_arena_is_interrupted_killed_and_resumed_and_every_agent_has_had_the_same(arena_file):
    file = arena_file('tasks = ["one", "t*"]\nrepeats = 2\nparallel = 2')
    copy_of_task(file.parent, "twisted", reference=("3 * x + 1", "3 * x + 2"))  # It cannot be locked.
    results = file.parent / "results"
    first = start(file)
    until(lambda: count(results, "matches where outcome not null") or first.poll() is not None)
    assert "running in" in command("arena", file, "--results", results, "--device", "sim", exit_code=2).stderr
    first.send_signal(signal.SIGINT)
    assert "resumes it" in ended(first, 130)
    assert 0 < count(results, "matches where outcome not null") < 8

    (file.parent / "one/reference.py").write_text(
        "def reference(x):\n    return {'y': x}\n"
    )  # Too late to matter.
    submitted, second = count(results, "submissions"), start(file)
    until(lambda: count(results, "submissions") > submitted or second.poll() is not None)
    family = psutil.Process(second.pid).children(recursive=True)
    second.kill()
    ended(second, -9)
    until(lambda: not any(map(is_alive, family)))

    compared = ended(start(file), 0)
    assert [match["outcome"] for match in compared["matches"]] == ["finished"] * 8
    assert max(match["launches"] for match in compared["matches"]) > 1
    assert count(results, "sessions") == 8
    assert count(results, "grants where name = 'interruption_minutes' and amount > 0")
    assert count(results, "(select distinct json_extract(lock, '$.values_folder') from sessions)") == 2
    assert count(results, "tokens where revoked_at is null") == 0
    assert compared["budget"]["wall_minutes"] == 60
    replay, tuner = compared["agents"]
    assert (replay["agent"], replay["submissions"], replay["correct_share"]) == ("replay", 8, 0.75)
    assert (replay["rejected_leaders"], tuner["rejected_leaders"], tuner["submissions"]) == (2, 0, 4)
    assert replay["speedup_without_fallback"] == pytest.approx(replay["speedup"] ** 0.5)
    assert [replay["fast_p"][p]["share"] for p in ("0", "1")] == [1, 1]
    assert compared["notes"][-1] == "Left out, as they could not be locked: twisted."
    (pair,) = compared["pairs"]  # Four sessions each could be a lucky sweep, however clear the ratio.
    assert (pair["first"], pair["low"] > 1.01, pair["verdict"]) == ("replay", True, "undecided")
    for session in compared["sessions"]:
        summary = json.loads((results / session["run_id"] / "summary.json").read_text())
        assert summary["speedup_vs_baseline"] == session["speedup"]
        command("verify", results / session["run_id"])
    assert '"tool": "finish"' in (results / "transcripts/tuner/two-2.out").read_text()
    assert len(list(csv.DictReader((results / "sessions.csv").open()))) == 8
    later = report("compare", "--results", results)
    assert (later["agents"], later["notes"]) == (compared["agents"], compared["notes"])

    file.write_text(file.read_text() + "[budget]\nsubmissions = 9\n")
    assert (
        "began with submissions = 7"
        in command("arena", file, "--results", results, "--device", "sim", exit_code=2).stderr
    )


def test_each_way_of_going_wrong_has_its_own_name(arena_file, tmp_path):
    (tmp_path / "call.py").write_text(ONE_CALL)
    ways = {
        "leaves": "start_session 0",
        "crashes": "start_session 1",
        "hangs": "start_session hang",
        "looks": "list_tasks 0",
    }
    agents = "".join(
        f'[agents.{name}]\ncommand = "{{python}} {{here}}/call.py {way} {{prompt}}"\n'
        for name, way in ways.items()
    )
    agents += '[agents.absent]\ncommand = ["{python}", "-c", "pass"]\n'
    settings = 'tasks = ["one"]\nparallel = 5\nprompt = "$(touch x); {other} {task}"\nbudget = { wall_minutes = 0.05 }'
    compared = ended(start(arena_file(settings, agents)), 1)
    assert {match["agent"]: match["outcome"] for match in compared["matches"]} == {
        "leaves": "abandoned",
        "crashes": "failed",
        "hangs": "timed_out",
        "looks": "failed",
        "absent": "never_connected",
    }
    assert count(tmp_path / "results", "sessions where state != 'closed'") == 0
    figures = {
        agent["agent"]: (agent["speedup"], agent["mean_tokens"], agent["mean_cost"])
        for agent in compared["agents"]
    }
    assert (figures["leaves"], figures["looks"], figures["absent"][0]) == ((1, 77, 0.5), (1, 77, 0.5), None)
    assert max(session["wall_minutes"] for session in compared["sessions"]) == 0.05
    saw = json.loads((tmp_path / "results/transcripts/leaves/one-1.out").read_text())["saw"]
    assert saw == [[], ["$(touch x); {other} one"]]


def test_the_servers_own_failure_is_not_held_against_the_agent_and_is_played_again(arena_file, tmp_path):
    (tmp_path / "call.py").write_text(ONE_CALL)
    # While this file is there, the agent takes the locked task away before it calls.
    (tmp_path / "spoil.sh").write_text(
        '[ -e "$1/broken" ] && mv "$1/results/store/tasks" "$1/away" && touch "$1/results/store/tasks"\n'
        'shift\nexec "$@"\n'
    )
    (tmp_path / "broken").touch()
    file = arena_file(
        'tasks = ["one"]',
        '[agents.a]\ncommand = "sh {here}/spoil.sh {here} {python} {here}/call.py start_session 1"',
    )
    compared = ended(start(file), 1)
    assert (compared["matches"][0]["outcome"], compared["agents"][0]["speedup"]) == ("our_fault", None)
    (tmp_path / "broken").unlink()
    (tmp_path / "results/store/tasks").unlink()
    (tmp_path / "away").rename(tmp_path / "results/store/tasks")
    assert ended(start(file), 0)["matches"][0]["outcome"] == "failed"


@pytest.mark.parametrize(
    ("settings", "agents", "cause"),
    [
        ('task = ["one"]', "", "Did you mean 'tasks'?"),
        ('tasks = ["three"]', "[agents.a]\ncommand = 'true'", "There is no task folder"),
        ('tasks = ["one"]', "", "agents: there are none"),
        ('tasks = ["one"]', "[agents.a]\npreset = 'claude'", "Did you mean 'claude-code'?"),
        ('tasks = ["one"]', "[agents.a]\ncommand = 'true {ulr}'", "Did you mean 'url'?"),
        ('tasks = ["one"]\nprompt = "{url}"', "[agents.a]\ncommand = 'true'", "prompt: cannot use {url}"),
        ('tasks = ["one"]', "[agents.a]\ncommand = './absent'", "which is not there"),
        ('tasks = ["one"]', "[agents.'../a']\ncommand = 'true'", "cannot be an agent's name"),
        (
            'tasks = ["one"]\nbudget = { submisions = 3 }',
            "[agents.a]\ncommand = 'true'",
            "Did you mean submissions?",
        ),
    ],
)
def test_a_broken_file_names_its_cause_before_anything_is_made(arena_file, tmp_path, settings, agents, cause):
    assert (
        cause
        in command("arena", arena_file(settings, agents), "--results", tmp_path / "r", exit_code=2).stderr
    )
    assert not (tmp_path / "r").exists()


def test_the_examples_arena_has_every_example_and_each_preset_reads(arena_file):
    assert sorted(read_plan(EXAMPLES / "arena.toml").tasks) == example_names()
    agents = "".join(
        f"[agents.{name}]\npreset = '{name.upper()}'\nargs = '--model m'\n" for name in AGENT_PRESETS
    )
    assert {agent.command[-1] for agent in read_plan(arena_file(agents=agents)).agents.values()} == {"m"}


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        (
            {
                "type": "result",
                "total_cost_usd": 0.25,
                "usage": {"input_tokens": 1, "cache_read_input_tokens": 2, "output_tokens": 4},
            },
            {"tokens": 14, "cost": 0.5},
        ),
        (
            {
                "type": "turn.completed",
                "usage": {"input_tokens": 9, "cached_input_tokens": 5, "output_tokens": 1},
            },
            {"tokens": 20},
        ),
        (
            {"type": "result", "stats": {"total_tokens": 6, "input_tokens": 4, "output_tokens": 1}},
            {"tokens": 12},
        ),
        ({"type": "assistant", "usage": {"input_tokens": 9}}, {}),
        ({"type": "result", "cost": float("nan"), "usage": {"input_tokens": "many"}}, {}),
    ],
)
def test_reported_usage_is_summed_over_launches_and_nonsense_is_ignored(tmp_path, event, expected):
    (tmp_path / "out").write_bytes(2 * (b"{broken\xff\n" + json.dumps(event).encode() + b"\n"))
    assert reported_usage(tmp_path / "out") == expected


@pytest.mark.parametrize(
    ("budget", "minutes"),
    [('"none.toml"', None), ('{ Wall-Minutes = "None" }', None), ('"silent.toml"', 60), ('"quick"', 60)],
)
def test_an_arena_has_60_wall_minutes_only_if_its_budget_does_not_say(tmp_path, budget, minutes):
    (tmp_path / "none.toml").write_text('wall_minutes = "none"')
    (tmp_path / "silent.toml").write_text("submissions = 2")
    (file := tmp_path / "a.toml").write_text(
        f"tasks = ['matmul_f32']\nbudget = {budget}\nagents.a.preset = 'codex'"
    )
    assert read_plan(file).limits["wall_minutes"] == minutes
