"""A task that is still being decided, and its folder."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomlkit

from harness.model.buffers import Direction
from harness.task import Purpose, Task, load_task
from harness.task.domain import Domain, domain_fields
from harness.task.load import TASK_FILE
from harness.task.signature import Signature, parse_signature
from kernel_mcp.drafting.choice import Choice
from kernel_mcp.drafting.options import Scalars


@dataclass
class DraftBuffer:
    """A draft's entry in `[buffers]`."""

    shape: list[str]
    direction: Direction = "input"
    values: str | None = None
    atol: float | None = None
    rtol: float | None = None
    max_bias: float | None = None
    static: bool | None = None
    strides: list[str] | None = None
    alignment: int | None = None


@dataclass
class DraftCase:
    """A draft's entry in `[[cases]]`."""

    purpose: Purpose
    scalars: Scalars
    values: dict[str, str] = field(default_factory=dict)
    expected: dict[str, str] = field(default_factory=dict)
    tolerances: dict[str, dict[str, float]] = field(default_factory=dict)
    reason: str = ""
    """What it tests, if we added it. Empty for the author's own."""

    @property
    def is_proposed(self) -> bool:
        return bool(self.reason)


@dataclass(frozen=True)
class CodeOrigin:
    """Where a draft's CUDA file comes from."""

    name: str
    shift: int
    """How many lines were put above the author's first."""
    lines: int
    """How many of the author's lines follow."""
    hint: str
    """What to add if it does not compile."""


@dataclass
class Draft:
    """A task that is still being decided, with notes on what was guessed."""

    folder: Path
    description: str
    signature_text: str
    settings: dict[str, Any] = field(default_factory=dict)
    buffers: dict[str, DraftBuffer] = field(default_factory=dict)
    cases: list[DraftCase] = field(default_factory=list)
    domain: Domain = field(default_factory=dict)
    """Empty until the proposed cases are settled."""
    asked_ranges: Domain = field(default_factory=dict)
    """The scalars whose range or fixed value the author gave."""
    fixed_buffers: set[str] = field(default_factory=set)
    """The buffers whose values no holdout may change."""
    guessed_integers: list[str] = field(default_factory=list)
    """The integer inputs that have neither given values nor data."""
    can_resize: bool = True
    """Whether its inputs can be made for other shapes."""
    may_need_zeros: bool = True
    """Whether to try clearing the outputs first if the kernel fails on poisoned ones.

    False where that failure could as well mean that the outputs are read, or are smaller than guessed.
    """
    guessed_shapes: list[str] = field(default_factory=list)
    """The buffers that have neither a given shape nor data."""
    open_directions: list[str] = field(default_factory=list)
    """The buffers whose direction only a run of the starting kernel can confirm."""
    meanings: dict[str, str] = field(default_factory=dict)
    """What each bound parameter and each constant of the author's file stands for in the options."""
    final_files: dict[str, str] = field(default_factory=dict)
    """The text of `initial.py` or `vendor.py`, where a quicker baseline stands in while the cases are tried."""
    doubts: list[str] = field(default_factory=list)
    """What may have been guessed wrongly, and how to correct it. They are told only if the draft fails."""
    notes: list[str] = field(default_factory=list)
    """What was decided for the author. No note describes a holdout."""
    choice: Choice | None = None
    """How the starting kernel was cut from the author's file."""
    origins: dict[str, CodeOrigin] = field(default_factory=dict)
    source_file: Path | None = None
    """The author's file that `choice` is for."""

    @property
    def signature(self) -> Signature:
        return parse_signature(self.signature_text)

    @property
    def scored(self) -> DraftCase:
        """The first scored case."""
        return next(case for case in self.cases if case.purpose == "performance")

    @property
    def assume(self) -> list[str]:
        return list(self.settings.get("assume", ()))

    def add_assumption(self, condition: str, reason: str) -> None:
        if condition not in self.assume:
            self.settings["assume"] = [*self.assume, condition]
            self.notes.append(f"It assumes {condition}, {reason}.")

    @property
    def has_narrow_reference(self) -> bool:
        """Whether the reference is CUDA or C++, and so may round just as the starting kernel does, unseen."""
        return str(self.settings.get("reference")).endswith((".cu", "cpu_reference.py"))

    def put(self, name: str, text: str) -> None:
        """Write a text file in the draft's folder."""
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text, encoding="utf-8")

    def get(self, name: str) -> str:
        """Read a text file in the draft's folder."""
        return (self.folder / name).read_text(encoding="utf-8")

    def save(self) -> Task:
        """Write task.toml, and return the task loaded from it."""
        document = tomlkit.document()
        document["description"] = tomlkit.string(self.description, multiline="\n" in self.description)
        document["signature"] = _plain(self.signature_text)
        document.update(self.settings)
        if self.source_file and self.choice:
            document["origin"] = {
                key: _plain(value) for key, value in self.choice.as_origin(self.source_file).items()
            }
        if self.domain:
            document["domain"] = domain_fields(self.domain, self.signature)
        document["buffers"] = {
            name: _inline({key: value for key, value in vars(buffer).items() if value not in (None, "input")})
            for name, buffer in self.buffers.items()
        }
        cases = tomlkit.aot()
        for case in self.cases:
            table = tomlkit.table()
            if case.is_proposed:
                table.add(tomlkit.comment(f"Proposed: {case.reason}. Remove it if that can never happen."))
            parts = {key: getattr(case, key) for key in ("scalars", "values", "expected", "tolerances")}
            table.update(
                {"purpose": case.purpose} | {key: _inline(part) for key, part in parts.items() if part}
            )
            cases.append(table)
        document["cases"] = cases
        self.put(TASK_FILE, tomlkit.dumps(document))
        return load_task(self.folder)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return _inline(value)
    is_quoting = isinstance(value, str) and '"' in value and "'" not in value and value.isprintable()
    return tomlkit.string(value, literal=True) if is_quoting else value


def _inline(items: dict[str, Any]) -> Any:
    table = tomlkit.inline_table()
    table.update({key: _plain(value) for key, value in items.items()})
    return table
