import csv
import io
import itertools
import math
import random
from collections import Counter

import pytest

from kernel_mcp.arena import tables
from kernel_mcp.arena.comparison import compare
from kernel_mcp.arena.entries import SessionScore
from kernel_mcp.errors import Refusal
from tests.kernel_mcp.browser import chromium, require_sound_page
from tests.kernel_mcp.support import MARKUP, VISIBLE_ONLY, command, kernel, report

TERMS = {"task hash": "a" * 64, "GPU model": "H100", "timer": "cupti", "budget": {"submissions": 7}}


def sessions(agent, task, *speedups, outcome="finished", **more):
    fields = {"terms": TERMS, "submissions": 1, "correct": 1} | more
    return [
        SessionScore(
            agent, task, trial, outcome, f"run-{agent}", speedup=speedup, leading=[speedup], **fields
        )
        for trial, speedup in enumerate(speedups, 1)
    ]


def test_every_task_weighs_the_same_and_the_interval_comes_from_the_repeats():
    (agent,) = compare([*sessions("a", "x", 1, 4), *sessions("a", "y", 8, 8, 8, 8)])["agents"]
    assert agent["speedup"] == pytest.approx(4)
    assert math.log(agent["speedup_high"] / 4) == pytest.approx(12.706 * math.log(2) / 2)
    assert agent["share_above"] == {"1": 5 / 6, "1.5": 5 / 6, "2": 5 / 6}
    assert agent["speedup_by_submissions"] == pytest.approx([1, 4])


def test_one_repeat_gives_no_interval_and_no_winner_on_these_tasks():
    compared = compare(
        [entry for task in "uvwxyz" for entry in (*sessions("a", task, 9), *sessions("b", task, 1))]
    )
    assert compared["agents"][0]["speedup_low"] is None
    (pair,) = compared["pairs"]
    assert (pair["verdict"], pair["across_tasks"]["winner"]) == ("undecided", "a")


def test_equal_agents_are_seldom_told_apart_and_unequal_ones_nearly_always():
    rng = random.Random(0)

    def decided(advantage):
        def draws(factor):
            return [factor * rng.lognormvariate(0.5, 0.3) for _ in range(3)]

        entries = [
            e
            for task in "uvwxyz"
            for e in (*sessions("a", task, *draws(advantage)), *sessions("b", task, *draws(1)))
        ]
        return compare(entries)["pairs"][0]["verdict"] == "decided"

    assert sum(decided(1) for _ in range(400)) <= 24
    assert sum(decided(1.7) for _ in range(100)) >= 95


@pytest.mark.parametrize(("tasks", "repeats"), [(1, 2), (1, 3), (2, 2), (3, 1), (3, 3), (6, 2)])
def test_equal_agents_that_win_or_get_nothing_are_seldom_told_apart_in_a_small_arena(tasks, repeats):
    rng, decided = random.Random(0), Counter()
    for _ in range(500):
        entries = [
            entry
            for task in range(tasks)
            for agent in "ab"
            for entry in sessions(agent, str(task), *(rng.choice([1, 3]) for _ in range(repeats)))
        ]
        (pair,) = compare(entries)["pairs"]
        decided.update(
            name for name, each in (("here", pair), ("across", pair["across_tasks"])) if each["winner"]
        )
    assert max(decided.values(), default=0) <= 25


def test_one_task_of_hits_and_misses_among_noisy_ones_seldom_parts_equal_agents():
    rng = random.Random(0)

    def is_decided():
        entries = [e for agent in "ab" for e in sessions(agent, "hard", *(rng.choice([1, 8]) for _ in "12"))]
        for task, agent in itertools.product("vwxyz", "ab"):
            entries += sessions(agent, task, *(rng.lognormvariate(0.5, 0.03) for _ in "12"))
        return compare(entries)["pairs"][0]["verdict"] == "decided"

    assert sum(is_decided() for _ in range(500)) <= 25


@pytest.mark.parametrize(
    ("tasks", "repeats", "winner"), [(1, 3, None), (1, 4, "a"), (2, 2, None), (2, 3, "a"), (3, 2, "a")]
)
def test_a_clean_sweep_needs_as_many_sessions_as_the_manual_says(tasks, repeats, winner):
    scores = itertools.product(map(str, range(tasks)), [("a", 3), ("b", 1)])
    entries = [e for task, (agent, score) in scores for e in sessions(agent, task, *[score] * repeats)]
    assert compare(entries)["pairs"][0]["winner"] == winner


def test_what_is_no_fault_of_an_agents_is_not_scored_and_its_task_is_left_out_for_all():
    entries = [
        *sessions("a", "x", 2),
        *sessions("a", "y", 50),
        *sessions("b", "x", 3),
        *sessions("b", "y", 1, outcome="our_fault"),
    ]
    compared = compare(entries)
    assert [(agent["agent"], round(agent["speedup"], 9)) for agent in compared["agents"]] == [
        ("b", 3),
        ("a", 2),
    ]
    assert "no scored session on them: y." in compared["notes"][1]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (
            {"task hash": "b" * 64},
            "hash for the task x. run-a .a. has aaaaaaaaaaaa, and run-b .b. has bbbbbbbbbbbb",
        ),
        ({"budget": {"submissions": 8}}, "budget, in submissions. run-a .a. has 7, and run-b .b. has 8"),
        ({"GPU model": "H200"}, "GPU model. run-a .a. has H100, and run-b .b. has H200"),
        ({"timer": "events"}, "timer. run-a .a. has cupti, and run-b .b. has events"),
    ],
)
def test_sessions_on_unequal_terms_are_not_pooled(change, named):
    with pytest.raises(Refusal, match=named):
        compare([*sessions("a", "x", 2), *sessions("b", "x", 2, terms=TERMS | change)])


def test_a_grant_is_a_different_budget_and_an_open_session_cannot_be_left_out_unseen(serve):
    names = []
    for granted in (False, True, None):
        agent = serve()
        agent.start()
        names += ["--agent", agent.name]
        if granted:
            command("grant", agent.folder, "--submissions", "1")
            extra = agent.session
        if granted is not None:
            agent.call("finish")
    words = ("compare", "--results", agent.results, *names)
    assert f"Still open: {agent.session}" in command(*words, exit_code=2).stderr
    agent.call("finish")
    assert "budget, in submissions" in command(*words, exit_code=2).stderr
    compared = report(*words, "--without", extra)
    assert [(each["speedup"], each["outcomes"]) for each in compared["agents"]] == [(1, {"finished": 1})] * 2
    assert compared["notes"][-1] == f"Left out on request: {extra}."


def test_a_session_that_counts_as_correct_by_a_kernel_with_no_audit_is_named(serve):
    agents = []
    for source in (kernel(1, VISIBLE_ONLY), kernel(32)):
        agents.append(agent := serve())
        agent.start()
        agent.call(
            "submit", candidate=agent.call("compile", source=source)["candidate"], summary="Its only one."
        )
        agent.call("finish")
    compared = report("compare", "--results", agent.results, *(f"--agent={each.name}" for each in agents))
    (note,) = (note for note in compared["notes"] if "no audit" in note)
    assert note.endswith(f"may be wrong: {agents[0].name} (1).")


def test_a_runs_score_is_that_of_its_summary(played):
    (agent,) = report("compare", "--results", played.results)["agents"]
    assert agent["speedup"] == pytest.approx(played.evidence("summary.json")["speedup_vs_baseline"])
    assert (agent["correct_share"], agent["rejected_leaders"], agent["speedup_without_fallback"]) == (
        5 / 7,
        1,
        1,
    )
    assert agent["speedup_by_submissions"][-1] == pytest.approx(agent["speedup"])


def test_an_agents_text_stays_text_in_the_page_and_in_a_spreadsheet(tmp_path):
    formula = '\t=HYPERLINK("x")\n'
    compared = compare(
        [*sessions("a", "=task", 2, 3, client=formula), *sessions("b", "=task", 1, 1, client=MARKUP)]
    )
    for written in (tables.agents_csv(compared), tables.sessions_csv(compared)):
        cells = [cell for row in csv.reader(io.StringIO(written.decode())) for cell in row]
        assert '\'=HYPERLINK("x")' in cells
        assert not [cell for cell in cells if cell[:1] in ("=", "\t")]
    (tmp_path / "page.html").write_bytes(tables.page(compared))
    with chromium() as browser:
        assert MARKUP in require_sound_page(browser, tmp_path / "page.html")
