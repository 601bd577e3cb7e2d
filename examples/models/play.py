"""A script in an agent's place: for each task in a folder, it submits the kernel of that name in attempts/."""

import asyncio
import sys
from pathlib import Path
from typing import Any

from kernel_mcp.server.client import connect


async def main(folder: str) -> None:
    async with connect(folder) as agent:
        for task in (await agent.call("list_tasks"))["tasks"]:
            print(f"{task['name']}: {task['description']}")
            for file in Path(__file__).with_name("attempts").glob(f"{task['name'].partition('_')[2]}.*"):
                started = await agent.call("start_session", task=task["name"])
                ids: dict[str, Any] = {"session": started["session"]}
                compiled = await agent.call("compile", source=file.read_text(), **ids)
                if compiled["status"] != "ok":  # One of the kernels needs Hopper.
                    print(f"  {file.name}: {compiled['status']}")
                    await agent.call("finish", **ids)
                    continue
                submitted = await agent.call("submit", candidate=compiled["candidate"], **ids)
                final = await agent.call("finish", **ids)
                audit = final["audit"]["status"]
                print(f"  {file.name}: {submitted['status']}, {submitted.get('speedup')}x, audit: {audit}")


asyncio.run(main(sys.argv[1]))
