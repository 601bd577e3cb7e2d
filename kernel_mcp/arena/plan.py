"""Reads an arena's file: which agents, which tasks, how often and under what budget."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from budgets.limits import DEFAULTS, PRESETS, LimitError, Limits, read_budget, read_limits
from harness.model.artifact import Language
from harness.model.errors import TaskError
from harness.task import load_task
from harness.task.files import read_text
from harness.task.load import parse_toml
from harness.task.table import Table, located, show, suggest
from kernel_mcp.arena.presets import AGENT_PRESETS
from kernel_mcp.catalog import example_names, find_tasks, task_path
from kernel_mcp.errors import Refusal
from kernel_mcp.identity import check_agent
from kernel_mcp.settings import DEVICE_ONLY, read_languages

PLACEHOLDERS = (
    "prompt",
    "url",
    "token",
    "task",
    "agent",
    "trial",
    "mcp_config",
    "here",
    "python",
    "examples",
)
PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")
DEFAULT_PROMPT = (
    "Use the kernel server's tools to make the CUDA kernel of the task {task} as fast as you can. Call "
    "start_session and read the brief. Try one idea at a time: compile it, time it, and submit it only if it is "
    "right and faster than the leader. Profile when you need an idea, and tune the constants of a good one. If "
    "a reply is pending, make the same call again. When the ideas or the budget run out, call finish."
)


@dataclass(frozen=True)
class Contestant:
    """An agent in an arena, and how to run it. Its command and environment may hold placeholders."""

    name: str
    command: tuple[str, ...]
    environment: dict[str, str]
    preset: str | None


@dataclass(frozen=True)
class ArenaPlan:
    """An arena's file, read and checked."""

    file: Path
    agents: dict[str, Contestant]
    tasks: dict[str, Path]
    repeats: int
    parallel: int
    limits: Limits
    prompt: str
    languages: tuple[Language, ...] = DEVICE_ONLY
    from_suites: frozenset[str] = frozenset()
    """The tasks that only a suite or a glob brought in. One that cannot be locked is left out."""


def read_plan(file: Path) -> ArenaPlan:
    """Read and check an arena's TOML file. An error names the file and the key at fault."""
    file = file.resolve()
    with located(str(file)):
        table = parse_toml(read_text(file))
        table.allow_only(("tasks", "agents", "repeats", "parallel", "budget", "prompt", "languages"))
        table.require("tasks", '["matmul_f32", "tasks/rmsnorm"]')
        agents = table.table("agents")
        if not agents.items:
            raise table.error(
                "agents", 'there are none. Add [agents.NAME], with preset = "claude-code" or a command.'
            )
        prompt = table.text("prompt") if "prompt" in table else DEFAULT_PROMPT
        if others := [
            name for name in PLACEHOLDER.findall(prompt) if name in PLACEHOLDERS and name != "task"
        ]:
            raise table.error(
                "prompt",
                f"cannot use {{{others[0]}}}: all agents get one text. Put that in the command or env.",
            )
        contestants = {name: _contestant(name, agents.table(name)) for name in agents.items}
        tasks, from_suites = _tasks(table, file.parent)
        return ArenaPlan(
            file,
            contestants,
            tasks,
            table.integer("repeats", 1, 1, 1000),
            table.integer("parallel", 4, 1, 256),
            _limits(table, file.parent),
            prompt,
            _languages(table),
            from_suites,
        )


def _languages(table: Table) -> tuple[Language, ...]:
    try:
        return read_languages(table.texts("languages", most=16)) if "languages" in table else DEVICE_ONLY
    except Refusal as error:
        raise table.error("languages", str(error)) from None


def _tasks(table: Table, here: Path) -> tuple[dict[str, Path], frozenset[str]]:
    """Return the tasks' folders by name, and the names of those that the file does not name one by one."""
    found: dict[str, Path] = {}
    named = set()
    for text in table.texts("tasks", most=10_000):
        path = here / Path(text.replace("\\", "/")).expanduser()
        is_example = text in example_names() and not path.exists()
        with located("tasks"):
            folders = find_tasks(text if is_example else str(path))
        is_named = is_example or folders == [task_path(str(path))]
        for folder in folders:
            name = load_task(folder).name
            if found.setdefault(name, folder) != folder or (is_named and name in named):
                raise table.error("tasks", f"two are named {name}. Keep one, or rename its folder.")
            if is_named:
                named.add(name)
    if not found:
        raise table.error("tasks", "there are none. Name a task's folder, a suite, a glob or an example.")
    return found, frozenset(found.keys() - named)


def _limits(table: Table, here: Path) -> Limits:
    base, budget = {**DEFAULTS, **PRESETS["arena"]}, table.items.get("budget", {})
    try:
        if isinstance(budget, str):
            return {
                **base,
                **read_budget(budget if budget in PRESETS else str(here / budget.replace("\\", "/"))),
            }
        return {**base, **read_limits(table.table("budget").items)}
    except LimitError as error:
        raise table.error("budget", str(error)) from None


def _contestant(name: str, table: Table) -> Contestant:
    check_agent(name)
    table.allow_only(("preset", "command", "args", "env"))
    if ("preset" in table) == ("command" in table):
        raise TaskError(f"{table.path}: give either a preset ({', '.join(AGENT_PRESETS)}) or a command.")
    preset = table.choice("preset", tuple(AGENT_PRESETS)) if "preset" in table else None
    words = [*(AGENT_PRESETS[preset].command if preset else _words(table, "command")), *_words(table, "args")]
    if not words:
        raise table.error("command", "is empty. Name a program.")
    variables = table.table("env")
    if wrong := [
        key for key, value in variables.items.items() if not (isinstance(value, str) and key.isidentifier())
    ]:
        raise variables.error(wrong[0], "must be a variable's name, with its value in quotes.")
    for word in (*words, *variables.items.values()):
        for found in PLACEHOLDER.findall(word):
            if found not in PLACEHOLDERS:
                raise TaskError(
                    f"{table.path}: there is no placeholder {show(found)}. {suggest(found, PLACEHOLDERS)}"
                )
        if "\0" in word:
            raise TaskError(f"{table.path}: {show(word)} holds a NUL character. Remove it.")
    return Contestant(
        name, tuple(words), (AGENT_PRESETS[preset].environment if preset else {}) | variables.items, preset
    )


def _words(table: Table, key: str) -> list[str]:
    """Return a key's list of words.

    A single text is split as a shell would split it, before placeholders are filled. No shell ever runs it.
    """
    given = table.items.get(key, [])
    try:
        words = shlex.split(given) if isinstance(given, str) else given
    except ValueError as error:
        raise table.error(key, f"{error}. Write it as a list of words.") from None
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        raise table.error(key, 'must be a list of words in quotes, such as ["my-agent", "{url}"].')
    return words
