"""The manual names all that a user or an agent can meet."""

import json
import re
from pathlib import Path

import click
import pytest

from budgets.limits import DEFAULTS, PRESETS
from kernel_mcp.cli import COMMANDS, cli
from kernel_mcp.server import resources
from kernel_mcp.server.tools import AUTHORING_TOOLS, TOOLS

DOCS = Path(__file__).parents[2] / "docs"


def page(name):
    return (DOCS / f"{name}.md").read_text()


def tool_examples():
    """Yield each example on the tools page as its tool, its arguments and its reply, in the page's order."""
    for tool, section in re.findall(r"^### (\w+)\n(.*?)(?=^##)", page("tools"), re.MULTILINE | re.DOTALL):
        blocks = [json.loads(block) for block in re.findall(r"```json\n(.*?)```", section, re.DOTALL)]
        for arguments, reply in zip(blocks[::2], blocks[1::2], strict=True):
            yield tool, arguments, reply


def field_paths(value, parent=""):
    """Return the name of every field at any depth, such as `.audit.checks.holdout`."""
    if isinstance(value, list):
        return {path for item in value for path in field_paths(item, parent)}
    paths = set()
    for name, item in value.items() if isinstance(value, dict) else ():
        paths |= {f"{parent}.{name}", *field_paths(item, f"{parent}.{name}")}
    return paths


def test_the_commands_page_has_a_section_for_each_command_and_no_other():
    assert re.findall(r"^### (.+)", page("commands"), re.MULTILINE) == list(COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_synopsis_has_exactly_its_flags(name):
    synopsis = page("commands").partition(f"### {name}\n")[2].split("```")[1]
    command = cli.get_command(click.Context(cli), name)
    parameters = [
        each for part in getattr(command, "commands", {"": command}).values() for each in part.params
    ]
    flags = {flag for option in parameters if isinstance(option, click.Option) for flag in option.opts}
    flags = {flag for flag in flags if flag.startswith("--")}
    assert set(re.findall(r"--[a-z-]+", synopsis)) == flags


def test_the_tools_page_has_exactly_the_tools_and_their_arguments():
    table = page("tools").partition("## Tools\n")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| `(\w+)` \|([^|]*)\|", table, re.MULTILINE)
    documented = {name: set(re.findall(r"`(\w+)`", arguments)) for name, arguments in rows}
    assert documented == {name: set(tool.arguments) for name, tool in (TOOLS | AUTHORING_TOOLS).items()}


def test_the_tools_page_has_an_example_of_each_tool():
    assert {tool for tool, _, _ in tool_examples()} == {*TOOLS, *AUTHORING_TOOLS}


def test_the_tools_pages_calls_get_replies_with_the_status_and_the_fields_that_it_shows(serve):
    agent = serve(authoring=True)
    for tool, arguments, shown in tool_examples():
        arguments.pop("session", None)
        reply = agent.start(**arguments) if tool == "start_session" else agent.call(tool, **arguments)
        assert reply.get("status") == shown.get("status"), tool
        assert field_paths(shown) - field_paths(reply) == set(), tool


def test_the_tools_page_has_every_resource():
    listed = [each for best in ("best.cu", "best.py") for each in resources.list_resources({"SESSION": best})]
    assert [each.uri for each in listed if each.uri not in page("tools")] == []


def test_the_budgets_page_has_every_limit_with_its_default_and_every_preset():
    for name, default in DEFAULTS.items():
        assert f"| `{name}` | {'none' if default is None else default} |" in page("budgets")
    for preset in PRESETS:
        assert f"| `{preset}` |" in page("budgets")


def test_the_evidence_page_has_every_file_and_field(played):
    files = {re.sub(r"\d+", "N", path.name) for path in played.folder.glob("*.*")}
    entry = played.evidence("history.json")[1]
    names = {*files, *played.evidence("summary.json"), *entry, *entry["case_runs"][0]}
    assert {name for name in names if f"`{name}`" not in page("evidence")} == set()


def test_every_path_on_the_architecture_page_exists():
    paths = re.findall(r"`(?!\.venv)([\w.]+/[\w./]*)`", page("architecture"))
    assert "harness/referee.py" in paths
    assert [path for path in paths if not (DOCS.parent / path).exists()] == []


def test_every_link_between_pages_leads_to_a_file_and_a_heading():
    for file in (DOCS.parent / "README.md", *DOCS.glob("*.md")):
        prose = re.sub(r"```.*?```", "", file.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", prose):
            target = file.parent / path if path else file
            assert target.exists(), (file.name, path)
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
            ], (file.name, anchor)
