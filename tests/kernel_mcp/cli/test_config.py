import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import kernel_mcp
from harness.model.errors import TaskError
from kernel_mcp.catalog import EXAMPLES
from kernel_mcp.cli import cli
from kernel_mcp.cli.config import config
from kernel_mcp.cli.config_clients import CLIENTS

SERVE = [sys.executable, "-P", "-m", "kernel_mcp", "serve"]
AWKWARD = 'Zoë\'s "best" task; `id` *'
CARRIED = (
    "PYTHONPATH",
    "LD_LIBRARY_PATH",
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "CUDA_HOME",
    "CUDA_PATH",
)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in CARRIED:
        monkeypatch.delenv(name, raising=False)
    return tmp_path


def run(*args):
    result = CliRunner().invoke(config, args, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def record(*args):
    return json.loads(run(*args, "--json").stdout)


def script(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def words_received(argv, here):
    """Runs a command among the stand-in programs, which print each word that they are given."""
    env = {"PATH": f"{here / 'bin'}:{os.defpath}", "HOME": "/home/far away"}
    return subprocess.check_output(argv, env=env, text=True).split("\0")[:-1]


@pytest.mark.parametrize(
    ("client", "program"), [("claude-code", "claude"), ("codex", "codex"), ("gemini", "gemini")]
)
def test_an_add_command_passes_awkward_paths_through_a_shell_unchanged(here, monkeypatch, client, program):
    shutil.copytree(EXAMPLES / "matmul_f32", here / AWKWARD)
    script(here / "bin" / program, r"""printf '%s\0' "$@" """)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    env = [word for item in record(client)["env"].items() for word in ("--env", "=".join(item))]
    result = run(client, AWKWARD, "--results", "my results")

    server = [*SERVE, str(here / AWKWARD), "--results", str(here / "my results")]
    expected = ["kernel", *env, "--", *server]
    if client == "gemini":
        expected = ["--scope", "user", *env, "kernel", server[0], "--", *server[1:]]
    assert words_received(["/bin/sh", "-c", result.stdout], here) == ["mcp", "add", *expected]
    assert "CUDA_VISIBLE_DEVICES=1" in env
    assert result.stdout.count("\n") == 1
    assert result.stderr.startswith("Run this in the folder" if client == "claude-code" else "Run this once")


@pytest.mark.parametrize(
    ("client", "key", "kind", "file"),
    [
        ("claude-desktop", "mcpServers", None, "claude_desktop_config.json"),
        ("cursor", "mcpServers", "stdio", ".cursor/mcp.json"),
        ("VSCode", "servers", "stdio", ".vscode/mcp.json"),
    ],
)
def test_other_clients_get_json_alone_on_stdout_and_no_file_is_written(here, client, key, kind, file):
    result = run(client)
    entry = json.loads(result.stdout)[key]["kernel"]
    assert [entry["command"], *entry["args"]] == [*SERVE, "--results", str(here / "results")]
    assert entry.get("type") == kind
    assert file in result.stderr
    assert list(here.iterdir()) == []


def test_options_reach_serve_with_absolute_paths(here):
    (here / "budget.toml").write_text("time = 3\n")
    options = [
        "--device",
        "cuda:1",
        "--agent",
        "me",
        "--max-iterations",
        "3",
        "--limit",
        "time=5",
        "--limit",
        "compile=9",
    ]
    assert record("cursor", "matmul_f32", "matmul_f32", *options, "--budget", "budget.toml")["args"][4:] == [
        *(str(EXAMPLES / "matmul_f32"), "--results", str(here / "results")),
        *(*options, "--budget", str(here / "budget.toml")),
    ]
    assert record("gemini", "--agent", "1.50")["args"][-1] == "--agent=1.50"


@pytest.mark.parametrize("client", CLIENTS)
def test_the_json_form_agrees_with_the_plain_one(client):
    whole, plain = record(client), run(client).stdout.strip()
    assert plain == (whole["add_command"] or json.dumps(whole["settings"], indent=2))
    (servers,) = whole["settings"].values()
    assert (servers[whole["name"]]["command"], servers["kernel"]["args"]) == (whole["command"], whole["args"])


def test_search_paths_become_absolute_and_other_variables_stay_behind(here, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "site:")
    monkeypatch.setenv("LD_LIBRARY_PATH", "/opt/lib:lib")
    monkeypatch.setenv("SOME_TOKEN", "x")
    env = record("cursor")["env"]
    assert env.pop("PYTHONPATH").split(":")[-1] == str(here / "site")
    assert env == {"LD_LIBRARY_PATH": f"/opt/lib:{here}/lib"}


@pytest.mark.parametrize("client", ["codex", "cursor"])
def test_our_own_variables_are_carried_but_an_arenas_token_is_not(monkeypatch, client):
    monkeypatch.setenv("KERNEL_MCP_TIMER", "events")
    monkeypatch.setenv("KERNEL_MCP_TOKEN", "kmcp_secret")
    assert record(client)["env"]["KERNEL_MCP_TIMER"] == "events"
    said = run(client).stdout
    assert ("KERNEL_MCP_TIMER" in said, "kmcp_secret" in said) == (True, False)


def test_a_checkout_that_is_not_installed_is_the_one_that_starts(here):
    package = Path(kernel_mcp.__file__).parent
    for folder in (package, package.parent / "harness", package.parent / "budgets"):
        shutil.copytree(folder, here / "checkout" / folder.name)
    code = "from kernel_mcp.cli.config import config; config(['cursor', '--json'])"
    server = json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=here / "checkout"))
    probe = [server["command"], "-P", "-c", "import kernel_mcp; print(kernel_mcp.__file__)"]
    found = subprocess.check_output(probe, env=server["env"], cwd="/", text=True)
    assert found.strip() == str(here / "checkout/kernel_mcp/__init__.py")


def test_gemini_gets_what_its_add_command_can_store(monkeypatch):
    assert "may expand the $" in run("gemini", "--results", "$cash").stderr
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert json.loads(run("gemini").stdout)["mcpServers"]["kernel"]["env"]["CUDA_VISIBLE_DEVICES"] == ""


def test_over_ssh_the_remote_shell_sees_each_path_as_typed(here, monkeypatch):
    script(here / "bin/ssh", 'for last; do :; done; exec /bin/sh -c "$last"')
    script(here / "bin/kernel-mcp", r"""printf '%s\0' "$GPU" "$@" """)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    tasks = [AWKWARD, "$HOME", "~/my tasks/a", "~;id/b"]
    options = ["--ssh", "me@gpu.test", "--remote-command", "GPU=2 kernel-mcp", "--results", "~/r"]
    server = record("claude-desktop", *tasks, *options)
    assert (server["command"], server["env"]) == ("ssh", {})
    assert server["args"][:3] + server["args"][-2:-1] == ["-T", "-o", "BatchMode=yes", "me@gpu.test"]
    assert words_received([here / "bin/ssh", *server["args"]], here) == [
        *("2", "serve", AWKWARD, "$HOME", "/home/far away/my tasks/a", "~;id/b"),
        *("--results", "/home/far away/r"),
    ]
    assert record("codex", "--ssh", "gpu.test")["args"][-1] == "kernel-mcp serve"


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["emacs"], "'emacs' is not one of"),
        (["codex", "--ssh=-oProxyCommand=x"], "is not [USER@]HOST"),
        (["codex", "--ssh", "me@-x"], "is not [USER@]HOST"),
        (["codex", "--ssh", "gpu.test -p 22"], "~/.ssh/config"),
        (["codex", "--ssh", ""], "is not [USER@]HOST"),
        (["codex", "--ssh", "gpu.test", "--remote-command=-oX"], "must begin with a program"),
        (["codex", "--remote-command", "k"], "needs --ssh"),
        (["codex", "--device", "gpu"], "Use auto, sim, or cuda:N"),
        (["codex", "--agent", "a/b"], "cannot be an agent's name"),
        (["codex", "--limit", "tme=5"], "Did you mean time?"),
        (["codex", "--max-iterations", "9999999999"], "up to 1,000,000,000"),
        (["codex", "--limit", "time"], "time=5"),
        (["codex", "--max-iterations", "0"], "--max-iterations"),
        (["codex", "--budget", "missing.toml"], "missing.toml"),
        (["codex", "--agent", " "], "it is empty"),
        (["codex", "--results", ""], "it is empty"),
        (["codex", "--results", f"{__file__}/results"], "is not a folder that you can write in"),
    ],
)
def test_bad_input_exits_with_2_and_prints_no_config(args, message):
    result = CliRunner().invoke(cli, ["config", *args])
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_missing_broken_or_twice_named_task_is_refused_now(here):
    with pytest.raises(TaskError, match="There is no task folder 'nowhere'"):
        run("codex", "nowhere")
    shutil.copytree(EXAMPLES / "matmul_f32", here / "mine/matmul_f32")
    assert "both named" in CliRunner().invoke(config, ["codex", "mine/matmul_f32", "matmul_f32"]).stderr
    (here / "mine/matmul_f32/initial.cu").unlink()
    with pytest.raises(TaskError, match=r"'initial\.cu' does not exist"):
        run("codex", "mine/matmul_f32")
