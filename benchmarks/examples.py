"""Each example's best attempt beside its vendor call, through a real client: `submit`, then the audit.

With --tune it sweeps the values that each attempts.toml lists instead, and prints the replies.
"""

import json
import tempfile
import time
from pathlib import Path
from typing import Any

import anyio

from benchmarks.common import WITHOUT_NSIGHT, arguments, print_table
from harness.errors import HarnessError
from kernel_mcp.catalog import EXAMPLES, example_names
from kernel_mcp.cli.demo import recorded_attempts
from kernel_mcp.server.client import Agent, connect

Reply = dict[str, Any]
HEADINGS = ("example", "case", "best attempt", "vendor call", "× vendor", "× starting kernel", "of its roof")


async def settled(agent: Agent, tool: str, **given: Any) -> Reply:
    while (reply := await agent.call(tool, **given))[
        "status"
    ] == "unstable":  # Refunds run out, so this ends.
        pass
    if reply["status"] != "ok":
        raise HarnessError(f"{tool}: {reply}")
    return reply


async def judge(agent: Agent, name: str, results: Path, ids: Reply) -> list[list[str]]:
    roof = (await settled(agent, "profile", **ids)).get("roofline")
    await settled(agent, "submit", **ids)
    await agent.call("finish", session=ids["session"])
    summary = json.loads((results / ids["session"] / "summary.json").read_text())
    vendor = summary["vendor"]
    print(f"{name}: audit {summary['audit']}, vendor {vendor}, on {summary['device']['name']}; {roof}")
    if summary["audit"]["status"] != "passed":
        return [[name, "no audited winner", *[""] * 5]]
    scored = [case for case in summary["cases"] if case["latency_ms"]]
    rows = [
        [
            name,
            case["size_summary"],
            f"{1e3 * case['latency_ms']:.1f} µs",
            f"{1e3 * case['vendor_ms']:.1f} µs" if case["vendor_ms"] else vendor["status"],
            f"{case['vendor_ms'] / case['latency_ms']:.3f}" if case["vendor_ms"] else "",
            f"{summary['speedup_vs_baseline']:.2f}" if case is scored[0] else "",
            "",
        ]
        for case in scored
    ]
    profiled = json.loads((results / ids["session"] / "profiles/profile-1.json").read_text())["case_index"]
    for row, case in zip(rows, scored, strict=True):
        if roof and case["case_index"] == profiled:
            row[-1] = f"{roof['floor_ms'] / case['latency_ms']:.0%} of {roof['bound_by']}"
    return rows


async def sweep(agent: Agent, name: str, values: list[str], ids: Reply) -> None:
    started = time.perf_counter()
    reply = await agent.call("tune", values=values, **ids) if values else await agent.call("time", **ids)
    shown = {field: value for field, value in reply.items() if field not in ("session", "budget", "next")}
    print(f"{name}, {time.perf_counter() - started:.0f} s: {json.dumps(shown)}\n", flush=True)


async def main(device: str, names: list[str], jobs: int, tune: bool) -> None:
    rows: dict[str, list[list[str]]] = {}
    limiter = anyio.CapacityLimiter(jobs)

    async def one(name: str) -> None:
        best: Reply = recorded_attempts(EXAMPLES / name)[-1]
        async with limiter:
            with tempfile.TemporaryDirectory() as results:
                async with connect(
                    name, "--results", results, "--device", device, environment=WITHOUT_NSIGHT
                ) as agent:
                    brief = await agent.call("start_session")
                    compiled = await settled(
                        agent, "compile", session=brief["session"], source=best["source"]
                    )
                    ids = {"session": brief["session"], "candidate": compiled["candidate"]}
                    if tune:
                        print(f"{name}: vendor {brief['vendor']}", flush=True)
                        await sweep(agent, name, best.get("tune", []), ids)
                    else:
                        rows[name] = await judge(agent, name, Path(results), ids)

    async def guarded(name: str) -> None:
        try:
            await one(name)
        except HarnessError as error:  # The other examples still have figures to give.
            print(f"{name} FAILED: {error}", flush=True)
            rows[name] = [[name, "failed", *[""] * 5]]

    async with anyio.create_task_group() as group:
        for name in names:
            group.start_soon(guarded, name)
    if rows:
        print()
        print_table(HEADINGS, (row for name in names for row in rows.get(name, ())))


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("names", nargs="*", default=example_names())
    parser.add_argument("--jobs", type=int, default=4, help="sessions at a time; they take turns on the GPU")
    parser.add_argument("--tune", action="store_true")
    options = parser.parse_args()
    anyio.run(main, options.device, options.names, options.jobs, options.tune)
