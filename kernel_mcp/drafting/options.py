"""The options of `init`, which the `create_task` tool shares, and their parsers."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from harness.model.dtypes import ELEMENT_TYPES
from harness.model.errors import TaskError
from harness.sources import split_list
from harness.task.domain import Bounds, Domain
from harness.task.files import read_text
from harness.task.markdown import without_markdown
from harness.task.numbers import convert, evaluate
from harness.task.signature import Signature
from harness.task.table import located, show, suggest

Scalars = dict[str, int | float]


@dataclass(frozen=True)
class SourceFile:
    """A CUDA or Python file that the author gave."""

    name: str
    text: str
    folder: Path | None = None
    """Where to look for the headers and modules that it names. None for a file that an agent sent."""

    @classmethod
    def read(cls, file: Path) -> Self:
        return cls(file.name, read_text(file), file.parent)

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", without_markdown(self.text))

    @property
    def is_python(self) -> bool:
        return self.name.lower().endswith(".py")


@dataclass(frozen=True)
class InitOptions:
    """What the author gave to `init` or `create_task`. Most entries are text that is yet to be parsed."""

    kernel: SourceFile | None = None
    reference: SourceFile | None = None
    vendor: SourceFile | None = None
    description: str | None = None
    signature: str | None = None
    launch: Sequence[str] = ()
    reference_launch: Sequence[str] = ()
    cases: Sequence[str] = ()
    shapes: Sequence[str] = ()
    values: Sequence[str] = ()
    outputs: Sequence[str] = ()
    inouts: Sequence[str] = ()
    assume: Sequence[str] = ()
    data: Sequence[str] = ()
    holdout_data: Sequence[str] = ()
    include_dirs: Sequence[Path] = ()
    atol: float | None = None
    rtol: float | None = None
    fixed: Sequence[str] = ()
    ranges: Sequence[str] = ()
    statics: Sequence[str] = ()
    types: Sequence[str] = ()
    entry: str | None = None
    kernel_name: str | None = None
    reference_name: str | None = None
    binds: Sequence[str] = ()
    defines: Sequence[str] = ()
    compile_options: Sequence[str] = ()
    setup: str | None = None
    sources: Sequence[Path] = ()

    def __post_init__(self) -> None:
        """Read the options that list names, such as `x,p.rows`."""
        for option in ("outputs", "inouts", "fixed", "statics"):
            names = (name.strip() for entry in getattr(self, option) for name in entry.split(","))
            object.__setattr__(self, option, tuple(dict.fromkeys(member_name(n) for n in names if n)))


def assignments(entries: Sequence[str], known: Collection[str], what: str, example: str) -> dict[str, str]:
    """Parse `NAME=TEXT` entries into a dict, refusing unknown and repeated names."""
    found = {}
    for entry in entries:
        name, equals, text = (part.strip() for part in entry.partition("="))
        if not (equals and text):
            raise TaskError(f"Cannot read {show(entry)}. Write {what} as in {example}.")
        name = member_name(name)
        require_known(name, known, what)
        if name in found:
            raise TaskError(f"{name} is given {what} twice. Keep one.")
        found[name] = text
    return found


def member_name(written: str) -> str:
    """Return the name by which a task knows a struct's member: `p.dims[0]` is `p_dims_0`."""
    return re.sub(r"[.\[]", "_", written).replace("]", "") if "." in written else written


def require_known(name: str, known: Collection[str], what: str) -> None:
    """Raise TaskError unless `name` is one of the known parameters."""
    if name not in known:
        raise TaskError(
            f"{show(name)} cannot be given {what}: the kernel has no such parameter. {suggest(name, known)}"
        )


def read_shapes(entries: Sequence[str], buffers: Collection[str]) -> dict[str, list[str]]:
    """Parse entries such as `x=rows,cols` into each buffer's axes. Python's `//` is read as C's `/`."""
    given = assignments([e.replace("//", "/") for e in entries], buffers, "a shape", "x=rows,cols")
    bare = {name: re.sub(r"^\[(.*)\]$", r"\1", text) for name, text in given.items()}
    return {name: ["".join(axis).strip() for axis in split_list(text)] for name, text in bare.items()}


def read_scalars(text: str, known: Collection[str]) -> Scalars:
    """Parse text such as `rows=512,eps=1e-5`."""
    given = assignments(
        [part for part in text.split(",") if part.strip()], known, "a value", "rows=512,eps=1e-5"
    )
    return {name: _number(name, value) for name, value in given.items()}


def read_ranges(entries: Sequence[str], signature: Signature) -> Domain:
    """Parse entries such as `cols=1..8192`."""
    ranges = {}
    for name, text in assignments(entries, signature.scalars, "a range", "cols=1..8192").items():
        ends = [end.strip() for end in re.split(r"\.{2,3}(?!\.)", text)]
        if len(ends) != 2 or not all(ends):
            raise TaskError(f"Cannot read the range {show(text)}. Give both its ends, as in {name}=1..8192.")
        with located(f"The range of {name}"):
            low, high = (
                convert(_number(name, end), ELEMENT_TYPES[signature.scalars[name].dtype]) for end in ends
            )
        if low > high:
            raise TaskError(f"The range of {name} is empty. Write {name}={ends[1]}..{ends[0]}.")
        ranges[name] = Bounds(low, high)
    return ranges


def _number(name: str, text: str) -> int | float:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        return int(text)
    except ValueError:
        try:
            number = float(text if text.lower().endswith("inf") else text.rstrip("fF"))
        except ValueError:
            return _worked_out(name, text)
    if math.isnan(number):
        raise TaskError(f"{name} cannot be {show(text)}. Give a number.")
    return number


def _worked_out(name: str, text: str) -> int | float:
    """Return the value of a C expression over numbers alone, such as `1 << 20`."""
    try:
        return evaluate(text, {})
    except TaskError:
        raise TaskError(f"{name} cannot be {show(text)}. Give a number.") from None
