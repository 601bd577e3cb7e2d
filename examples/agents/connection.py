"""All that an agent needs to reach an arena: the server's URL and its own token, from the environment."""

import contextlib
import json
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import httpx2
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client

Call = Callable[..., Awaitable[dict[str, Any]]]


@contextlib.asynccontextmanager
async def connect(name: str) -> AsyncIterator[Call]:
    """Gives a function that calls a tool and returns its reply. A refusal comes back as {"refused": why}."""
    headers = {"Authorization": f"Bearer {os.environ['KERNEL_MCP_TOKEN']}"}
    # A call answers within 45 s, if only to say that it is pending.
    async with httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http:
        transport = streamable_http_client(os.environ["KERNEL_MCP_URL"], http_client=http)
        async with Client(transport, client_info=types.Implementation(name=name, version="1")) as client:

            async def call(tool: str, **arguments: Any) -> dict[str, Any]:
                reply: dict[str, Any] = {"status": "pending"}
                while reply.get("status") in ("pending", "unstable"):  # Both say: the same call again.
                    result = await client.call_tool(tool, arguments)
                    reply = (
                        {"refused": result.content[0].text} if result.is_error else result.structured_content
                    )
                print(json.dumps({"tool": tool, "reply": reply}), flush=True)  # The arena keeps this.
                return reply

            yield call
