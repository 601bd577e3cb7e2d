"""A small client for scripts: it starts the real server over stdio and waits out `pending`."""

import contextlib
import json
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mcp import Client, StdioServerParameters, types

from harness.common.processes import python_command, python_environment
from kernel_mcp.errors import Refusal


class Agent:
    """A connected client that calls tools as an agent would."""

    def __init__(self, client: Client) -> None:
        self.client = client

    async def call(self, tool: str, **arguments: Any) -> dict[str, Any]:
        """Call a tool, repeating while it is pending, and return its result.

        A tool error raises `Refusal`.
        """
        while True:
            result = await self.client.call_tool(tool, arguments)
            if result.is_error:
                raise Refusal(
                    " ".join(part.text for part in result.content if isinstance(part, types.TextContent))
                )
            reply: dict[str, Any] = result.structured_content
            if reply.get("status") != "pending":
                return reply

    async def read_json(self, uri: str) -> Any:
        """Return the document that a resource holds."""
        (content,) = (await self.client.read_resource(uri)).contents
        assert isinstance(content, types.TextResourceContents)
        return json.loads(content.text)


def server_command(
    arguments: Sequence[str | Path], environment: Mapping[str, str] = {}
) -> StdioServerParameters:
    command, *start = python_command("kernel_mcp")
    return StdioServerParameters(
        command=command,
        args=[*start, "serve", *map(str, arguments)],
        env={**python_environment(), **environment},
    )


@contextlib.asynccontextmanager
async def connect(*arguments: str | Path, environment: Mapping[str, str] = {}) -> AsyncIterator[Agent]:
    """Run `kernel-mcp serve ARGUMENTS...` for as long as the block lasts, and yield a client of it."""
    try:
        async with Client(server_command(arguments, environment)) as client:
            yield Agent(client)
    except BaseExceptionGroup as group:
        error: BaseException = group
        # The client's task groups wrap a lone error in layers of exception groups.
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        raise error from error.__cause__
