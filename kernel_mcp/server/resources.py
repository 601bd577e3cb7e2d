"""What a client can read: the guide, the device, and each of its own sessions' documents."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mcp import types

from kernel_mcp.errors import Refusal
from kernel_mcp.identity import Identity

if TYPE_CHECKING:
    from kernel_mcp.session.manager import SessionManager

GUIDES = Path(__file__).with_name("guide")
_GENERAL = {
    "guide": ("A short guide to making CUDA kernels faster.", "text/markdown"),
    "guide/hopper": ("Tensor maps, TMA, wgmma and clusters, for sm_90.", "text/markdown"),
    "guide/tile": ("How to write a kernel in CUDA Tile C++.", "text/markdown"),
    "guide/triton": ("How to write a kernel in Triton, or as a PyTorch extension.", "text/markdown"),
    "device": ("The device's name and limits.", "application/json"),
}
_OF_A_SESSION = {
    "brief": ("The task, as start_session gives it, uncut.", "application/json"),
    "history": ("Every submission with its source and results.", "application/json"),
    "best.cu": ("The leader's source.", "text/x-cuda"),
    "best.py": ("The leader's source, where it is Python.", "text/x-python"),
    "heatmap.png": ("Submissions by cases, as a picture.", "image/png"),
}
_HEADER = ("A header of the task, by the name that #include takes. The brief lists them.", "text/x-cuda")


def list_resources(sessions: Mapping[str, str | None]) -> list[types.Resource]:
    """`sessions` has the name of each one's best kernel's file, which is the only such name listed."""
    entries = _GENERAL | {
        f"sessions/{session}/{name}": entry
        for session, best_file in sessions.items()
        for name, entry in _OF_A_SESSION.items()
        if name == (best_file or "best.cu") or not name.startswith("best.")
    }
    return [
        types.Resource(
            uri=f"kernel://{path}", name=path.removeprefix("sessions/"), description=text, mime_type=kind
        )
        for path, (text, kind) in entries.items()
    ]


def list_templates() -> list[types.ResourceTemplate]:
    return [
        types.ResourceTemplate(
            uri_template=f"kernel://sessions/{{session}}/{name}", name=name, description=text, mime_type=kind
        )
        for name, (text, kind) in (_OF_A_SESSION | {"headers/{name}": _HEADER}).items()
    ]


def read_resource(
    manager: Callable[[], SessionManager], agent: Identity, uri: str
) -> types.TextResourceContents | types.BlobResourceContents:
    match = re.fullmatch(r"kernel://(?:sessions/([^/]+)/)?(.+)", uri)
    session, name = match.groups() if match else (None, "")
    kinds = _OF_A_SESSION if session else _GENERAL
    if session and name.startswith("headers/"):
        kinds = {name: _HEADER}
    if name not in kinds:
        raise Refusal(
            f"There is no resource {uri[:100]!r}. There are {', '.join(f'kernel://{each}' for each in _GENERAL)} "
            f"and, under kernel://sessions/SESSION/, {', '.join(_OF_A_SESSION)} and headers/NAME."
        )
    content: object
    if session:
        content = manager().session(agent, session).document(name)
    elif name == "device":
        content = manager().device()
    else:
        content = (GUIDES / f"{name.partition('/')[2] or 'basics'}.md").read_text(encoding="utf-8")
    if isinstance(content, bytes):
        return types.BlobResourceContents(
            uri=uri, mime_type=kinds[name][1], blob=base64.b64encode(content).decode()
        )
    text = content if isinstance(content, str) else json.dumps(content, indent=1)
    return types.TextResourceContents(uri=uri, mime_type=kinds[name][1], text=text)


def read_as_tool(
    manager: SessionManager, agent: Identity, uri: str, line: int, column: int
) -> dict[str, Any]:
    """Carry out `read`, which serves clients that show their model no resources."""
    content = read_resource(lambda: manager, agent, uri := uri.strip())
    if not isinstance(content, types.TextResourceContents):
        raise Refusal("That is a picture, and read gives only text. The session's history has its figures.")
    return manager.page_of(uri, content.text, line, column)
