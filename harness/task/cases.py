"""Reads the `[buffers]` and `[[cases]]` of task.toml, and sizes each buffer for each case."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from pathlib import Path

from harness.model.buffers import Buffer, Direction, Scalars
from harness.model.dtypes import ELEMENT_TYPES
from harness.model.errors import TaskError
from harness.model.outcome import Purpose
from harness.task.data import check_data, sampled, saved_output
from harness.task.model import Case
from harness.task.numbers import convert, evaluate, parse_over
from harness.task.signature import Parameter, Signature
from harness.task.strides import LAYOUTS, span_expression, strides_of_layout, with_strides
from harness.task.table import Table, located, show
from harness.task.values import GENERATED, Values, parse_values

MAX_DIMENSIONS = 16
MAX_BUFFER_BYTES = 1 << 40
MAX_ALIGNMENT = 4096
MAX_PADDING = 1 << 20

_COMPARISON_KEYS = ("atol", "rtol", "max_bias", "max_mismatches", "max_error")
BUFFER_KEYS = ("shape", "values", "direction", *_COMPARISON_KEYS, "alignment", "padding", "static", "strides")
CASE_KEYS = ("purpose", "scalars", "values", "expected", "tolerances")
_DIRECTIONS: tuple[Direction, ...] = ("input", "output", "inout")
_PURPOSES: tuple[Purpose, ...] = ("correctness", "performance", "holdout")


@dataclass(frozen=True)
class Declared:
    """A buffer before any case has given it a size."""

    buffer: Buffer
    shape: tuple[str, ...]
    values: Values | None
    strides: tuple[str, ...] = ()

    @property
    def stored_shape(self) -> tuple[str, ...]:
        return (span_expression(self.shape, self.strides),) if self.strides else self.shape


def read_buffers(table: Table, signature: Signature) -> dict[str, Declared]:
    """Read the `[buffers]` table, which must describe every pointer of the signature."""
    table.allow_only(signature.pointers, "not a pointer of the signature")
    declared = {}
    for name, parameter in signature.pointers.items():
        table.require(name, '{ shape = ["n"], values = "normal(0, 1)" }')
        declared[name] = _read_buffer(table.table(name), parameter, signature)
    return declared


def _read_buffer(table: Table, parameter: Parameter, signature: Signature) -> Declared:
    table.allow_only(BUFFER_KEYS)
    element = ELEMENT_TYPES[parameter.dtype]
    direction = table.choice("direction", _DIRECTIONS)
    if parameter.is_const and direction != "input":
        raise table.error(
            "direction",
            f"is {direction}, but the signature makes {parameter.name} const. Change one of them.",
        )
    for key in _COMPARISON_KEYS:
        if key in table and direction == "input":
            raise table.error(key, 'an input is not compared. Add direction = "output", or remove this key.')
    for key in ("atol", "rtol", "max_bias", "max_error"):
        if not element.is_float and table.items.get(key, 0) != 0:
            raise table.error(key, f"{element.name} outputs compare exactly. Remove this key.")
    if "values" in table and direction == "output":
        raise table.error(
            "values", 'an output starts as poison. Use direction = "inout", or remove this key.'
        )
    if table.flag("static", False) and direction != "input":
        raise table.error("static", f"is for an input, and {parameter.name} is written. Remove this key.")
    alignment = table.integer("alignment", 256, element.size, MAX_ALIGNMENT)
    if alignment.bit_count() != 1:
        raise table.error("alignment", f"must be a power of two, such as 16 or 256, not {alignment}.")
    buffer = Buffer(
        name=parameter.name,
        dtype=parameter.dtype,
        shape=(),
        direction=direction,
        atol=table.number("atol", 0, 0, 1e300),
        rtol=table.number("rtol", 0, 0, 1e300),
        max_bias=table.number("max_bias", 1, 0.001, 1) if element.is_float else 1,
        max_mismatches=table.integer("max_mismatches", 0, 0, MAX_BUFFER_BYTES),
        max_error=table.number("max_error", 0, 0, 1e300) if "max_error" in table else None,
        alignment=alignment,
        padding=table.integer("padding", 0, 0, MAX_PADDING),
        static=table.flag("static", False),
        item=parameter.item,
    )
    if parameter.item and parameter.item.has_padding and direction != "input":
        raise table.error(
            "direction",
            f"{parameter.item.name} has padding, in which a kernel may leave any bytes, so it cannot be compared. "
            "Give the struct members that fill it, and have the kernel write them.",
        )
    lanes = (str(parameter.item.lanes),) if parameter.item else ()
    values = _read_values(table, "values", signature) if "values" in table else None
    if lanes and "strides" in table:
        raise table.error(
            "strides", "is for a buffer of plain numbers. State the lanes' type with /* @type T */."
        )
    shape = (*_read_shape(table, signature), *lanes)
    return Declared(
        buffer, shape, values, _read_strides(table, shape, signature) if "strides" in table else ()
    )


def _read_strides(table: Table, shape: tuple[str, ...], signature: Signature) -> tuple[str, ...]:
    written = table.items["strides"]
    layout = None if isinstance(written, list) else table.choice("strides", LAYOUTS)
    with located(table.place("strides")):
        if layout:
            return strides_of_layout(layout, shape)
        if len(written) != len(shape):
            raise TaskError(
                f"has {len(written)} entries for {len(shape)} axes. Give one for each, in elements."
            )
        return tuple(read_expression(entry, signature) for entry in written)


def _read_shape(table: Table, signature: Signature) -> tuple[str, ...]:
    table.require("shape", '["m", "n"]')
    written = table.items["shape"]
    entries = written if isinstance(written, list) else [written]
    with located(table.place("shape")):
        if len(entries) > MAX_DIMENSIONS:
            raise TaskError(f"has {len(entries)} dimensions, and the limit is {MAX_DIMENSIONS}.")
        return tuple(read_expression(entry, signature) for entry in entries) or ("1",)


def read_expression(entry: object, signature: Signature) -> str:
    """Check a number, or an expression over the signature's scalars, and return its text."""
    if isinstance(entry, bool) or not isinstance(entry, str | int | float):
        raise TaskError(f'needs a number or an expression in quotes, such as "m * n", not {show(entry)}.')
    text = " ".join(entry.split()) if isinstance(entry, str) else show(entry)
    parse_over(text, signature.scalars)
    return text


def _read_values(table: Table, key: str, signature: Signature) -> Values:
    text = table.text(key)
    with located(table.place(key)):
        return parse_values(text, signature.scalars)


@dataclass
class CaseReader:
    """Reads the `[[cases]]` tables of one task, and collects the data files that they name."""

    folder: Path
    signature: Signature
    declared: dict[str, Declared]
    assume: tuple[str, ...]
    flops: str | None
    has_generate: bool
    has_saved_outputs: bool
    data_files: set[Path] = field(default_factory=set)
    """The files that the cases read so far have named."""

    def read(self, table: Table, index: int) -> Case:
        """Check one case's table, and return the case with its buffers sized."""
        table.allow_only(CASE_KEYS)
        table.require("purpose", '"performance" (or "correctness" or "holdout").')
        purpose = table.choice("purpose", _PURPOSES)
        given = table.table("scalars")
        scalars = self._scalars(given)
        for condition in self.assume:
            with located(f"assume, for {table.path}"):
                if not evaluate(condition, scalars):
                    raise TaskError(
                        f"{show(condition)} is false. Change the case's scalars, or the condition."
                    )
        least = int(purpose == "performance")
        buffers = _with_tolerances(
            table, [_sized(each, scalars, table.path, least) for each in self.declared.values()]
        )
        values = self._values(table, buffers, scalars)
        # The numbers as written: 0.1 reads better than the float32 nearest to it.
        summary = ", ".join(f"{name}={_short(given.items[name], value)}" for name, value in scalars.items())
        return Case(
            index=index,
            purpose=purpose,
            scalars=scalars,
            buffers=buffers,
            values=values,
            expected=self._expected(table, buffers, values),
            size_summary=summary or ", ".join(f"{each.name}{list(each.shape)}" for each in buffers),
            flops=self._flops(scalars, table.path),
        )

    def _scalars(self, table: Table) -> dict[str, int | float]:
        table.allow_only(self.signature.scalars, "not a scalar of the signature")
        scalars = {}
        for name, parameter in self.signature.scalars.items():
            if name not in table:
                raise table.error(name, "missing. Each case gives every scalar of the signature a value.")
            value = table.items[name]
            if not isinstance(value, int | float) or (isinstance(value, bool) and parameter.dtype != "bool"):
                raise table.error(name, f"must be a number, without quotes, not {show(value)}.")
            with located(table.place(name)):
                scalars[name] = convert(value, ELEMENT_TYPES[parameter.dtype])
        return scalars

    def _values(self, case: Table, buffers: tuple[Buffer, ...], scalars: Scalars) -> dict[str, Values]:
        overrides = case.table("values")
        read = {buffer.name: buffer for buffer in buffers if buffer.is_read}
        overrides.allow_only(read, "not an input or inout buffer")
        found = {}
        for name, buffer in read.items():
            values, place = self.declared[name].values, f"buffers.{name}.values, for {case.path}"
            if name in overrides:
                values, place = _read_values(overrides, name, self.signature), overrides.place(name)
            with located(place):
                if values is None and not self.has_generate:
                    raise TaskError(
                        'missing. Add values = "normal(0, 1)" or the like, or direction = "output" if the '
                        f"kernel only writes {name}."
                    )
                found[name] = values = values or GENERATED
                if not buffer.count:  # Nothing is drawn, so `integers(0, n)` may be empty too.
                    continue
                values.numbers(buffer, scalars)
                if values.shuffle and buffer.view:
                    raise TaskError("a strided buffer cannot be shuffled. Give a holdout another file.")
                if values.kind == "file":
                    self.data_files.add(check_data(self.folder, values, buffer))
                if values.kind == "sample":
                    self.data_files.add(check_data(self.folder, values, sampled(self.folder, values, buffer)))
        return found

    def _expected(
        self, case: Table, buffers: tuple[Buffer, ...], inputs: dict[str, Values]
    ) -> dict[str, Values]:
        if not self.has_saved_outputs:
            if "expected" in case:
                raise case.error("expected", "the task has a reference too. Keep one of the two.")
            return {}
        for name, values in inputs.items():
            if values.kind not in ("file", "zeros", "constant") or values.shuffle:
                raise case.error(
                    "expected",
                    f"saved outputs answer fixed inputs only, but {name} is {values}. Give it the file that "
                    "they were made from, or give the task a reference.",
                )
        given, found = case.table("expected"), {}
        written = {buffer.name: buffer for buffer in buffers if buffer.is_written}
        given.allow_only(written, "not an output or inout buffer")
        for name, buffer in written.items():
            given.require(name, f"""'file("{name}.npy")'""")
            found[name] = values = _read_values(given, name, self.signature)
            with located(given.place(name)):
                if values.kind != "file" or values.shuffle:
                    raise TaskError(f"""must be a plain file, as in 'file("{name}.npy")'.""")
                self.data_files.add(
                    check_data(self.folder, values, saved_output(self.folder, values, buffer))
                )
        return found

    def _flops(self, scalars: Scalars, case: str) -> float | None:
        if self.flops is None:
            return None
        with located(f"flops, for {case}"):
            flops = evaluate(self.flops, scalars)
            if not 0 <= flops < 1e30:
                raise TaskError(f"comes to {show(flops)}, which is not a count of operations.")
        return float(flops)


def _with_tolerances(case: Table, buffers: list[Buffer]) -> tuple[Buffer, ...]:
    given = case.table("tolerances")
    given.allow_only([b.name for b in buffers if b.is_written and b.element.is_float], "not a float output")
    for place, buffer in enumerate(buffers):
        own = given.table(buffer.name)
        own.allow_only(("atol", "rtol", "max_mismatches", "max_error"))
        update: dict[str, float] = {key: float(own.number(key, 0, 0, 1e300)) for key in own.items}
        if "max_mismatches" in own:
            update["max_mismatches"] = own.integer("max_mismatches", 0, 0, max(buffer.count - 1, 0))
        buffers[place] = buffer.model_copy(update=update) if update else buffer
    return tuple(buffers)


def _sized(declared: Declared, scalars: Scalars, case: str, least: int) -> Buffer:
    name = declared.buffer.name
    shape = []
    with located(f"buffers.{name}.shape, for {case}"):
        for text in declared.shape:
            size = evaluate(text, scalars)
            if not least <= size < math.inf or size != int(size):
                rule = "1 or more in a scored case" if least else "0 or more"
                raise TaskError(f"{show(text)} comes to {show(size)}. A size is a whole number, {rule}.")
            shape.append(int(size))
        buffer = declared.buffer.model_copy(update={"shape": tuple(shape)})
    if declared.strides:
        with located(f"buffers.{name}.strides, for {case}"):
            buffer = with_strides(buffer, declared.strides, scalars)
    if buffer.nbytes > MAX_BUFFER_BYTES:
        raise TaskError(
            f"buffers.{name}.shape, for {case}: needs {show(buffer.nbytes)} bytes, and the limit is 1 TiB. "
            "Use smaller sizes."
        )
    if 0 < buffer.count <= buffer.max_mismatches:
        raise TaskError(
            f"buffers.{name}.max_mismatches, for {case}: all {buffer.count} elements could be wrong. "
            "Lower it, or use a larger case."
        )
    return buffer


def _short(written: int | float, value: int | float) -> str:
    return str(value) if isinstance(value, int) else show(written).removesuffix(".0")
