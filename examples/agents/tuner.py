"""A script, not a model: it scales the starting kernel's constants, one at a time, and submits each gain."""

import asyncio
import re

from connection import connect

FACTORS = (0.25, 0.5, 2, 4, 8)


async def main() -> None:
    async with connect("script that tunes constants") as call:
        brief = await call("start_session")
        session, best = brief["session"], "c0"
        for name, value in re.findall(r"^#define (\w+) (\d+)$", brief.get("source", ""), re.MULTILINE):
            values = sorted({max(1, int(int(value) * factor)) for factor in FACTORS})
            tuned = await call(
                "tune", session=session, candidate=best, values=[f"{name}={','.join(map(str, values))}"]
            )
            if tuned.get("verdict") == "faster":
                summary = f"{name} = {tuned['values'][name]}"
                submitted = await call(
                    "submit", session=session, candidate=tuned["candidate"], summary=summary
                )
                best = tuned["candidate"] if submitted.get("is_best") else best
        await call("finish", session=session, reason="no more constants")


if __name__ == "__main__":
    asyncio.run(main())
