"""Reads PTX text into functions, instructions and variables. It gives no meaning to an opcode."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from harness.backends.sim.faults import Unsupported
from harness.model.artifact import SOURCE_NAME


class Operand(NamedTuple):
    """One operand of an instruction."""

    kind: Literal["register", "number", "name", "address", "list"]
    text: str = ""
    bits: int = 0
    offset: int = 0
    negated: bool = False
    items: tuple[Operand, ...] = ()
    """The members of `{a, b}`, `(a, b)` or `a|b`, or the base of an address."""

    @property
    def members(self) -> tuple[Operand, ...]:
        return self.items if self.kind == "list" else (self,)

    @property
    def registers(self) -> list[str]:
        return [self.text] if self.kind == "register" else [r for item in self.items for r in item.registers]


@dataclass(eq=False)
class Instruction:
    """One PTX instruction, with the registers that it reads and writes and what later analysis found."""

    opcode: str
    operands: tuple[Operand, ...] = ()
    guard: Operand | None = None
    line: int | None = None
    in_cub: bool = False
    used: tuple[bool, ...] = ()
    """For each member of the destination, whether anything reads it afterwards."""
    is_peek: bool = False
    """A load that is meant to race: it polls a flag, or makes the first guess for an atomic."""
    is_speculative: bool = False
    """A load from a fixed address that only feeds selects, so that it may be the compiler's own idea."""
    load_round: int = 0
    """How many global loads of its basic block must come back, one after another, before it can start."""

    def __post_init__(self) -> None:
        self.op, *self.modifiers = self.opcode.split(".")
        has_result = self.op not in _NO_RESULT or "red" in self.modifiers
        results = int(has_result and bool(self.operands) and self.operands[0].kind != "address")
        self.writes = self.operands[0].registers if results else []
        self.reads = [register for operand in self.operands[results:] for register in operand.registers]
        if self.guard:  # Threads that skip it keep the old value.
            self.reads += [self.guard.text, *self.writes]
        if self.op in ("addc", "subc", "madc"):
            self.reads.append(CARRY.text)
        if "cc" in self.modifiers:
            self.writes.append(CARRY.text)


class Variable(NamedTuple):
    """A declared variable or parameter."""

    name: str
    space: str
    type: str
    size: int
    """In bytes. Zero for dynamic shared memory."""
    initial: str
    alignment: int = 1


@dataclass(eq=False)
class Function:
    """A kernel or a device function."""

    name: str
    parameters: list[Variable]
    results: list[Variable]
    attributes: str
    body: list[Instruction | str] = field(default_factory=list)
    """Instructions and labels."""
    variables: dict[str, Variable] = field(default_factory=dict)
    register_bits: dict[str, int] = field(default_factory=lambda: {CARRY.text: 1})
    jump_tables: dict[str, list[str]] = field(default_factory=dict)


@dataclass(eq=False)
class PtxModule:
    """The functions and module-level variables of one PTX text."""

    functions: dict[str, Function] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)


CARRY: Operand = Operand("register", "%carry", 1)

_NO_RESULT = {"bra", "brx", "bar", "barrier", "call", "nanosleep", "cp"}
_NOISE = re.compile(
    r'("[^"\n]*")|//[^\n]*|/\*.*?\*/|\.section\s[^{]*\{[^}]*\}|\.(?:version|target|address_size)\s[^\n]*',
    re.S,
)
_STATEMENT = re.compile(
    r"""\s*(?: (?P<brace>[{}]) | \.file\s[^\n]* | \.loc\s(?P<loc>[^\n]*)
    | (?P<label>[\w$]+)\s*:(?!:)
    | (?:\.\w+\s+)*?\.(?:entry|func)\b(?P<header>[^{;]*);? | (?P<plain>[^;]*); )""",
    re.X,
)
_HEADER = re.compile(r"\s*(?:\(([^)]*)\))?\s*([\w$]+)\s*(?:\(([^)]*)\))?(.*)", re.S)
_VARIABLE = re.compile(
    r"\.(global|const|shared|local|param)\b.*?(?:\.v(\d)\s+)?\.([bsuf](\d+))\s+(?:\.\w+\s*(?:\d+\s+)?)*"
    r"([\w$%]+)\s*((?:\[\d*\])*)\s*(?:=(.*))?$",
    re.S,
)
_INSTRUCTION = re.compile(r"(?:@\s*(!?\s*[\w$%]+)\s+)?([\w.:]+)\s*(.*)", re.S)
_OPERAND = re.compile(r"(?:\{[^}]*\}|\([^)]*\)|\[[^\]]*\]|[^,])+")
_OWN_FILE = re.compile(rf"(?:^|/){re.escape(SOURCE_NAME)}$|/kernel-mcp-\w+/source/")
"""The candidate's file, or one of several in a jail's folder. Each numbers its lines as the whole does."""


class _Scope:
    """The names declared between one pair of braces. Inline assembly reuses names freely."""

    def __init__(self, parent: _Scope | None, number: int) -> None:
        self.parent = parent
        self.suffix = f"#{number}" if parent else ""
        self.names: dict[str, Operand] = {}
        self.register_ranges: dict[str, int] = {}

    def find(self, name: str) -> Operand:
        if name in self.names:
            return self.names[name]
        if bits := self.register_ranges.get(name.rstrip("0123456789")):
            return Operand("register", name + self.suffix, bits)
        return self.parent.find(name) if self.parent else Operand("name", name)

    def declare_registers(self, text: str) -> None:
        if not (match := re.match(r"\.reg\s*\.(pred|b?[bsuf](\d+)(x2)?)\s*(.*)", text, re.S)):
            raise Unsupported(f"the declaration `{text[:80]}`")
        bits = int(match[2] or 1) * (2 if match[3] else 1)
        for name in map(str.strip, match[4].split(",")):
            if "<" in name:
                self.register_ranges[name.partition("<")[0]] = bits
            else:
                self.names[name] = Operand("register", name + self.suffix, bits)

    def operand(self, text: str) -> Operand:
        text = text.strip()
        if text[0] in "{(":
            members = [item for item in text[1:-1].split(",") if item.strip()]
            return Operand("list", items=tuple(map(self.operand, members)))
        if "|" in text:
            return Operand("list", items=tuple(map(self.operand, text.split("|"))))
        if text[0] == "!":
            return self.operand(text[1:])._replace(negated=True)
        if text[0].isdigit() or text[0] == "-":
            return Operand("number", text)
        base, _, rest = text.strip("[]").partition("+")
        offset = sum(int(term, 0) for term in rest.split("+")) if rest else 0
        if text[0] == "[":
            return Operand("address", offset=offset, items=(self.operand(base),))
        return self.find(base.strip())._replace(offset=offset)


class _Lines:
    """Follows `.loc` directives back to the candidate's own lines."""

    def __init__(self, text: str) -> None:
        files = re.findall(r'\.file\s+(\d+)\s+"([^"]*)"', text)
        self._own = {number for number, path in files if _OWN_FILE.search(path)}
        self._cub = {number for number, path in files if "/cub/" in path}
        self._seen: dict[tuple[str, ...], tuple[int | None, bool]] = {}
        self.current: tuple[int | None, bool] = (None, False)

    def move(self, loc: str) -> None:
        """Update the current line, and whether it is inside CUB, from a `.loc` directive."""
        place = tuple(loc.partition(",")[0].split())
        if place[0] not in self._own:
            line, in_cub = self._seen.get(tuple(loc.partition("inlined_at")[2].split()), (None, False))
            self.current = (line or self.current[0], in_cub or place[0] in self._cub)
        elif place[1] != "0":
            self.current = (int(place[1]), False)
        self._seen[place] = self.current


def parse(text: str) -> PtxModule:
    """Parse PTX text. Raises `Unsupported` for syntax that it cannot read."""
    text = _NOISE.sub(lambda match: match[1] or "", text)
    module, lines = PtxModule(), _Lines(text)
    function = Function("", [], [], "")
    scope: _Scope | None = None
    # Labels may be used before they are declared, so operands are read when the function ends.
    pending: list[str | tuple[str, _Scope, tuple[int | None, bool]]] = []
    position = 0
    while match := _STATEMENT.match(text, position):
        position = match.end()
        plain = (match["plain"] or "").strip()
        if match["header"]:
            function, lines.current = _function(match["header"]), (None, False)
        elif match["loc"]:
            lines.move(match["loc"])
        elif match["brace"] == "{":
            scope = _Scope(scope, position)
        elif scope is None:
            if variable := _variable(plain):
                module.variables[variable.name] = variable
        elif match["brace"]:
            if (scope := scope.parent) is None:
                function.body = [s if isinstance(s, str) else _instruction(function, *s) for s in pending]
                module.functions[function.name], pending = function, []
        elif label := match["label"]:
            scope.names[label] = Operand("name", label + scope.suffix)
            pending.append(label + scope.suffix)
        elif plain.startswith(".reg"):
            scope.declare_registers(plain)
        elif plain.startswith(".branchtargets"):
            function.jump_tables[str(pending.pop())] = plain.replace(",", " ").split()[1:]
        elif plain.startswith("."):
            if not plain.startswith(".call") and (variable := _variable(plain)):
                # Every call site declares its own `param0`. Those of one size can share their storage.
                name = f"{variable.name}#{variable.size}" if scope.parent else variable.name
                scope.names[variable.name] = Operand("name", name)
                function.variables[name] = variable
        elif plain:
            pending.append((plain, scope, lines.current))
    return module


def _function(header: str) -> Function:
    if not (match := _HEADER.match(header)):
        raise Unsupported(f"the function `{header[:80]}`")
    results, parameters = ([v for t in (match[i] or "").split(",") if (v := _variable(t))] for i in (1, 3))
    return Function(match[2], parameters, results, match[4])


def _variable(text: str) -> Variable | None:
    if not (match := _VARIABLE.search(text.strip())):
        return None
    space, lanes, type_name, bits, name, extents, initial = match.groups()
    count = math.prod(int(extent or 0) for extent in re.findall(r"\[(\d*)\]", extents))
    unit = int(lanes or 1) * int(bits) // 8
    aligned = re.search(r"\.align\s+(\d+)", match.string[: match.start(3)])  # A later one is a pointee's.
    return Variable(name, space, type_name, count * unit, initial or "", int(aligned[1]) if aligned else unit)


def _instruction(function: Function, text: str, scope: _Scope, place: tuple[int | None, bool]) -> Instruction:
    match = _INSTRUCTION.match(text)
    try:
        if not match:
            raise ValueError(text)
        operands = tuple(scope.operand(item) for item in _OPERAND.findall(match[3]))
    except (ValueError, IndexError):
        raise Unsupported(f"the instruction `{text.split()[0][:80]}`", place[0]) from None
    guard = scope.operand(match[1]) if match[1] else None
    for operand in (*operands, *([guard] if guard else [])):
        for item in operand.items or (operand,):
            if item.kind == "register":
                function.register_bits[item.text] = item.bits
    return Instruction(match[2], operands, guard, *place)
