"""The tools' names, descriptions and arguments. Schemas are flat, since several clients take no more."""

import difflib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from mcp import types

from kernel_mcp.errors import Refusal

_EDIT = {
    "type": "object",
    "properties": {"old": {"type": "string"}, "new": {"type": "string"}},
    "required": ["old", "new"],
    "additionalProperties": False,
}
_LISTS = {"edits": _EDIT, "strings": {"type": "string"}}
_EXPECTED = {
    "string": "a string",
    "integer": "a whole number",
    "boolean": "true or false",
    "edits": 'a list such as [{"old": "TILE 16", "new": "TILE 32"}]',
    "strings": 'a list such as ["TILE=8,16,32", "UNROLL=2,4"]',
}


@dataclass(frozen=True)
class Argument:
    description: str
    type: Literal["string", "integer", "boolean", "edits", "strings"] = "string"
    required: bool = False
    default: object = None
    longest: int | None = 2000

    def read(self, name: str, value: Any) -> Any:
        if isinstance(value, str) and self.type != "string":  # Some clients send everything as JSON text.
            try:
                value = json.loads(value)
            except (ValueError, RecursionError):
                value = [value] if self.type == "strings" else None
        if self.type == "string" and isinstance(value, str):
            if self.longest and len(value) > self.longest:
                raise Refusal(f"{name} has {len(value):,} characters. Keep it within {self.longest:,}.")
            return value.encode(errors="replace").decode()
        if self.type == "integer" and isinstance(value, float) and value.is_integer():
            value = int(value)
        if type(value) is {"integer": int, "boolean": bool}.get(self.type):
            return value
        if self.type == "edits" and isinstance(value, list) and all(map(_is_edit, value)):
            if len(value) > 200:
                raise Refusal(f"{name} has {len(value):,} entries. Send at most 200, or the whole source.")
            return [(edit["old"], edit["new"]) for edit in value]
        if self.type == "strings" and isinstance(value, list) and all(isinstance(v, str) for v in value):
            return [Argument(self.description).read(f"An entry of {name}", entry) for entry in value]
        raise Refusal(f"{name} must be {_EXPECTED[self.type]}.")


def _is_edit(value: object) -> bool:
    return (
        isinstance(value, dict)
        and set(value) == {"old", "new"}
        and all(isinstance(v, str) for v in value.values())
    )


@dataclass(frozen=True)
class Tool:
    name: str
    title: str
    description: str
    arguments: Mapping[str, Argument]
    read_only: bool = False
    idempotent: bool = True

    def describe(self) -> types.Tool:
        properties = {
            name: {"type": argument.type, "description": argument.description}
            | ({"type": "array", "items": _LISTS[argument.type]} if argument.type in _LISTS else {})
            for name, argument in self.arguments.items()
        }
        required = [name for name, argument in self.arguments.items() if argument.required]
        return types.Tool(
            name=self.name,
            title=self.title,
            description=self.description,
            input_schema={
                "type": "object",
                "properties": properties,
                "required": required,
                "additionalProperties": False,
            },
            annotations=types.ToolAnnotations(
                read_only_hint=self.read_only,
                destructive_hint=False,
                idempotent_hint=self.idempotent,
                open_world_hint=False,
            ),
        )

    def read(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The checked arguments, with defaults filled in, so that equal calls compare equal."""
        for name in given:
            if name not in self.arguments:
                guess = "".join(
                    f" Did you mean {near}?"
                    for near in difflib.get_close_matches(name[:40], self.arguments, 1)
                )
                raise Refusal(
                    f"{self.name} has no argument {name[:40]!r}.{guess} "
                    f"It takes: {', '.join(self.arguments) or 'none'}."
                )
        values = {}
        for name, argument in self.arguments.items():
            value = given.get(name)
            if value == "":  # Some models fill in every argument, with this for those they do not want.
                value = None
            if value is None and argument.required:
                raise Refusal(f"{self.name} needs {name}: {argument.description}")
            values[name] = argument.default if value is None else argument.read(name, value)
        return values


_SESSION = {"session": Argument("The id that start_session returned, such as run-001.", required=True)}
_CANDIDATE = _SESSION | {"candidate": Argument("A name that compile returned, such as c1.", required=True)}

TOOLS = {
    tool.name: tool
    for tool in (
        Tool("list_tasks", "List tasks", "Names and describes the tasks on this server.", {}, read_only=True),
        Tool(
            "start_session",
            "Start or resume a session",
            "Opens your session on a task, or resumes it. Returns the session id, the budget and the brief: "
            "signature, cases, tolerances, directive syntax, device, and the starting kernel (candidate c0).",
            {"task": Argument("A name from list_tasks. Optional when the server has one task.")},
        ),
        Tool(
            "compile",
            "Compile a kernel",
            "Compiles one CUDA file: device code, with its launch rule in // @launch comments and no host code. "
            "Give source, or base with edits. Returns a candidate name, diagnostics, registers and shared memory.",
            _SESSION
            | {
                "source": Argument("The whole file, at most 1 MiB.", longest=None),
                "base": Argument("An earlier candidate to edit, such as c0."),
                "edits": Argument(
                    "Replacements applied to base, in order. Each old text must occur exactly once.",
                    "edits",
                    default=(),
                ),
            },
        ),
        Tool(
            "validate",
            "Check a kernel",
            "Checks a candidate on the visible cases and says where it is wrong. Returns its printf text.",
            _CANDIDATE
            | {
                "sanitize": Argument(
                    "Also run compute-sanitizer, as the final audit will: a few seconds, and it gives the "
                    "line of a bad access or race. Default false.",
                    "boolean",
                    default=False,
                )
            },
            idempotent=False,
        ),
        Tool(
            "time",
            "Time a kernel",
            "Validates a candidate, then measures it beside the baseline. Spends no submission.",
            _CANDIDATE,
            idempotent=False,
        ),
        Tool(
            "profile",
            "Profile a kernel",
            "Says what limits a candidate on one case: occupancy, its place on the roofline and, with Nsight "
            "Compute, stalls, coalescing, bank conflicts and the hottest lines. Ends with what to try next.",
            _CANDIDATE
            | {
                "case": Argument("A case number from the brief. Default: the largest scored case.", "integer")
            },
            idempotent=False,
        ),
        Tool(
            "tune",
            "Sweep a kernel's constants",
            "Compiles, checks and times every combination of values for a candidate's file-scope #define or "
            "constexpr constants, and returns the fastest as a new candidate. Each combination costs 1 of the "
            "tune budget.",
            _CANDIDATE
            | {
                "values": Argument(
                    'One entry for each constant, such as ["TILE=8,16,32", "UNROLL=2,4"].',
                    "strings",
                    required=True,
                )
            },
            idempotent=False,
        ),
        Tool(
            "submit",
            "Submit a kernel",
            "Spends one submission, pass or fail: all checks on unseen values, then the ranked measurement. "
            "Only submissions can win. The last one also closes the session.",
            _CANDIDATE
            | {
                "summary": Argument("One line for the record: what you changed.", default=""),
                "hypothesis": Argument("Why you expect it to be faster.", default=""),
            },
        ),
        Tool(
            "status",
            "Show the session",
            "Shows the budget, the submissions and the leader; with a candidate, its source and results. Free.",
            _SESSION
            | {
                "candidate": Argument("A candidate to show, such as c1."),
                "line": Argument(
                    "The source line to start from, for a long file. Default 1.", "integer", default=1
                ),
                "column": Argument(
                    "Where to start in that line, if it is very long. Default 1.", "integer", default=1
                ),
            },
            read_only=True,
        ),
        Tool(
            "finish",
            "Finish the session",
            "Audits the leader, writes the final evidence and closes the session for good.",
            _SESSION | {"reason": Argument("Why you are stopping, for the record.", default="")},
        ),
    )
}
