"""A script, not a model: it submits a task's recorded attempts, in order.

Usage: replay.py FOLDER, where FOLDER/TASK/attempts/attempts.toml lists them.
"""

import asyncio
import sys
import tomllib
from pathlib import Path

from connection import connect


async def main(tasks: Path) -> None:
    async with connect("script that replays attempts") as call:
        brief = await call("start_session")
        session, folder = brief["session"], tasks / brief["task"] / "attempts"
        # After an interruption this starts again from the top. A repeated source or submission costs nothing.
        for attempt in tomllib.loads((folder / "attempts.toml").read_text(encoding="utf-8"))["attempts"]:
            compiled = await call(
                "compile", session=session, source=(folder / attempt["file"]).read_text(encoding="utf-8")
            )
            if compiled.get("status") == "ok":
                await call(
                    "submit", session=session, candidate=compiled["candidate"], summary=attempt["summary"]
                )
        await call("finish", session=session, reason="no more recorded attempts")


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
