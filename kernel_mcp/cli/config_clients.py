"""What a client is told: the process to start, in any folder and a bare environment, in its own format."""

from __future__ import annotations

import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import kernel_mcp

SERVER_NAME = "kernel"

# For each client: the key that holds its servers, and the file that holds that key.
_SETTINGS = {
    "claude-code": ("mcpServers", ".mcp.json in your project"),
    "claude-desktop": ("mcpServers", "claude_desktop_config.json (Settings > Developer > Edit Config)"),
    "cursor": ("mcpServers", ".cursor/mcp.json in your project, or ~/.cursor/mcp.json"),
    "vscode": ("servers", ".vscode/mcp.json in your project"),
    "codex": ("mcp_servers", "~/.codex/config.toml"),
    "gemini": ("mcpServers", ".gemini/settings.json in your project, or ~/.gemini/settings.json"),
}
CLIENTS = tuple(_SETTINGS)

_SEARCH_PATHS = ("PYTHONPATH", "LD_LIBRARY_PATH")
_CUDA_VARIABLES = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_HOME", "CUDA_PATH")
_OUR_VARIABLES = re.compile(r"KERNEL_MCP_(?!(URL|TOKEN|TASK|PROMPT)\Z)\w+")
"""The server's own settings. The four left out are what an arena tells an agent, and one is a secret."""
_FIND_PACKAGE = "import importlib.util as u; s = u.find_spec('kernel_mcp'); print(s and s.origin)"


@dataclass(frozen=True)
class Server:
    """The process that a client must start: its command, arguments and environment."""

    command: str
    args: tuple[str, ...]
    env: dict[str, str] = field(default_factory=dict)


def local_server(serve_args: Sequence[str]) -> Server:
    """Return the command that runs `serve` with this installation, whatever the client's environment."""
    env = {name: os.environ[name] for name in _CUDA_VARIABLES if name in os.environ}
    env |= {name: value for name, value in sorted(os.environ.items()) if _OUR_VARIABLES.fullmatch(name)}
    for name in _SEARCH_PATHS:
        entries = [Path(entry).absolute() for entry in os.environ.get(name, "").split(os.pathsep) if entry]
        if entries:
            env[name] = os.pathsep.join(map(str, entries))
    if not _finds_this_package(env):
        checkout = str(Path(kernel_mcp.__file__).resolve().parents[1])
        env["PYTHONPATH"] = os.pathsep.join(filter(None, (checkout, env.get("PYTHONPATH"))))
    # -P keeps a `harness.py` in the client's folder from hiding our package.
    return Server(sys.executable, ("-P", "-m", "kernel_mcp", "serve", *serve_args), env)


def remote_server(serve_args: Sequence[str], host: str, remote_command: str) -> Server:
    """Return the command that runs `serve` on a host over SSH.

    `remote_command` is shell text, so it may set variables or activate an environment first.
    """
    line = " ".join([remote_command, "serve", *map(_quote_remote, serve_args)])
    # A terminal would garble the protocol, and a password prompt would hang the client.
    return Server("ssh", ("-T", "-o", "BatchMode=yes", "-o", "ServerAliveInterval=30", host, line))


def _finds_this_package(env: dict[str, str]) -> bool:
    """Return whether Python imports this kernel_mcp with only this environment.

    It does not in a checkout that was never installed, which only the working directory makes importable.
    """
    home = {"HOME": os.environ["HOME"]} if "HOME" in os.environ else {}
    probe = subprocess.run([sys.executable, "-P", "-c", _FIND_PACKAGE], env=home | env, capture_output=True)
    return Path(os.fsdecode(probe.stdout.strip())).resolve() == Path(kernel_mcp.__file__).resolve()


def _quote_remote(word: str) -> str:
    """Quote all but a leading `~/`, which is the remote shell's to expand."""
    home = re.match(r"~[\w.-]*(/|\Z)", word, re.ASCII)
    if home is None:
        return shlex.quote(word)
    rest = word[home.end() :]
    return home[0] + (shlex.quote(rest) if rest else "")


@dataclass(frozen=True)
class Setup:
    """How to add the server to one client: settings to merge into a file, or a command to run."""

    settings: dict[str, Any]
    settings_file: str
    add_command: str | None
    """A line for a POSIX shell, where the client has a command for this."""

    @property
    def text(self) -> str:
        return self.add_command or json.dumps(self.settings, indent=2)

    @property
    def instruction(self) -> str:
        if self.add_command:
            if self.add_command.startswith("claude "):
                return "Run this in the folder where you use the client, then start it:"
            return "Run this once, for all your projects, then start the client:"
        return f"Merge this into {self.settings_file}, then restart the client:"


def set_up(client: str, server: Server) -> Setup:
    """Return the settings, and any command, that add the server to this client."""
    entry: dict[str, Any] = {"type": "stdio"} if client in ("claude-code", "cursor", "vscode") else {}
    entry |= {"command": server.command, "args": list(server.args)}
    if server.env:
        entry["env"] = server.env
    key, file = _SETTINGS[client]
    words = _add_command(client, server)
    return Setup({key: {SERVER_NAME: entry}}, file, shlex.join(words) if words else None)


def _add_command(client: str, server: Server) -> list[str] | None:
    env = [word for name, value in server.env.items() for word in ("--env", f"{name}={value}")]
    if client in ("claude-code", "codex"):
        # The name comes first because Claude Code's --env takes every word up to the next option.
        program = client.removesuffix("-code")
        return [program, "mcp", "add", SERVER_NAME, *env, "--", server.command, *server.args]
    # `gemini mcp add` drops an empty variable and cuts a value at its first "=".
    if client == "gemini" and all(value and "=" not in value for value in server.env.values()):
        scope = ("--scope", "user")  # Its default scope fails in a folder that it does not trust yet.
        return ["gemini", "mcp", "add", *scope, *env, SERVER_NAME, server.command, "--", *server.args]
    return None
