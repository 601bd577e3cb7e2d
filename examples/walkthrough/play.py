"""A script in an agent's place: it submits faster.cu by its path, through a real MCP client."""

import asyncio
from typing import Any

from kernel_mcp.server.client import connect


async def main() -> None:
    async with connect("rmsnorm", "--workspace", ".") as agent:
        ids: dict[str, Any] = {"session": (await agent.call("start_session"))["session"]}
        candidate = (await agent.call("compile", path="faster.cu", **ids))["candidate"]
        await agent.call("submit", candidate=candidate, summary="A block for each row", **ids)
        final = await agent.call("finish", **ids)
        print(f"{final['leader']['speedup']}x, timer: {final['timer']}, audit: {final['audit']['status']}")


asyncio.run(main())
