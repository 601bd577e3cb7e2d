"""Works out a draft's buffers and cases from shapes, sizes and data, and says what it had to guess."""

import itertools
import math
from collections.abc import Mapping

from harness.model.buffers import Direction
from harness.model.dtypes import ELEMENT_TYPES
from harness.model.errors import TaskError
from harness.task import Purpose
from harness.task.domain import span_of
from harness.task.numbers import evaluate, parse_over
from harness.task.signature import Signature
from harness.task.table import located, show
from kernel_mcp.drafting.arrays import EXPECTED, DataArray, find_arrays, keep, values_like
from kernel_mcp.drafting.draft import Draft, DraftBuffer, DraftCase
from kernel_mcp.drafting.member_values import guessed_members, members_like
from kernel_mcp.drafting.options import (
    InitOptions,
    Scalars,
    assignments,
    read_ranges,
    read_scalars,
    read_shapes,
    require_known,
)
from kernel_mcp.drafting.sources import reference_parameters

Arrays = Mapping[str, DataArray]
_DWARFED = 100


def lay_out(draft: Draft, options: InitOptions) -> None:
    """Fill in the draft's buffers and cases from the author's options."""
    signature = draft.signature
    arrays = find_arrays(options.data, signature)
    values = assignments(options.values, signature.pointers, "values", "x=normal(0, 1)")
    shapes = read_shapes(options.shapes, signature.pointers)
    first, *others = [_typed(signature, read_scalars(text, signature.scalars)) for text in options.cases] or [
        {}
    ]
    unshaped = [name for name in signature.pointers if name not in shapes and not _array_of(name, arrays)]
    directions = _directions(draft, options, {*arrays, *values})
    scalars = _scalars(signature, first, shapes, arrays)
    for name in sorted(signature.pointers, key=lambda name: _array_of(name, arrays) is None):
        if shape := shapes.get(name) or _shape(draft, name, scalars, _array_of(name, arrays), shapes):
            shapes[name] = shape
    if unknown := [name for name in signature.pointers if name not in shapes]:
        raise TaskError(f"The size of {', '.join(unknown)} is not known. {_ask_for_axes(signature, unknown)}")
    draft.buffers = {
        name: DraftBuffer(shapes[name], directions[name], values.get(name)) for name in signature.pointers
    }
    written = [name for name, direction in directions.items() if direction != "input"]
    is_saved = options.reference is None and any(_saved(draft, name, arrays) for name in written)
    if is_saved:
        (draft.folder / draft.settings.pop("reference")).unlink(missing_ok=True)
        if others:
            raise TaskError("Saved outputs answer one case. Give one case, or a reference.")
    elif options.reference is None:
        draft.notes.append("There is no reference, so the kernel is its own: candidates must agree with it.")
    draft.guessed_shapes = unshaped
    if not (arrays or reference_parameters(draft)) and "initial.cu" in draft.origins:
        stated = (*options.outputs, *options.inouts)
        draft.open_directions = [
            n for n, each in signature.pointers.items() if not each.is_const and n not in stated
        ]
    _note_doubts(draft, options, is_saved)
    scored = add_data_case(draft, "performance", scalars, arrays, is_saved=is_saved)
    if not is_saved and (kept := ", ".join(n for n in scored.values if draft.buffers[n].values is None)):
        draft.notes.append(
            f"The sizes are fixed, as other values may not suit {kept}, which may hold indices. To vary them, "
            "give --values, or write `generate` in a Python reference."
        )
    _fill_values(draft)
    if others and not draft.can_resize:
        raise TaskError("Other cases need inputs of other sizes. Give values for each buffer of integers.")
    draft.cases += [DraftCase("performance", scalars | more) for more in others]
    if held := find_arrays(options.holdout_data, signature):
        sizes = {name for axes in shapes.values() for name in axes}
        rest = {name: value for name, value in scalars.items() if name not in sizes}
        own = scalars | _bound(signature, {}, shapes, held)
        add_data_case(draft, "holdout", rest | own, {**arrays, **held}, is_saved=is_saved)
    draft.can_resize &= not is_saved


def set_directions(draft: Draft, options: InitOptions, directions: Mapping[str, Direction]) -> None:
    """Change the directions of buffers that have no data, and all that followed from the old ones."""
    for name, direction in directions.items():
        buffer = draft.buffers[name]
        buffer.direction = direction
        if direction == "output":
            buffer.values = None
            draft.notes = [note for note in draft.notes if not note.startswith(f"{name} has no data")]
            draft.guessed_integers = [each for each in draft.guessed_integers if each != name]
    draft.doubts = []
    _note_doubts(draft, options, is_saved=False)
    _fill_values(draft)


def mark_static(draft: Draft, options: InitOptions) -> None:
    """Mark the inputs that `--static` names. Loading the task refuses an output, or every input."""
    for name in options.statics:
        if name in draft.signature.scalars:
            raise TaskError(
                f"{name} is a scalar, which host code sees anyway. Give --static an input buffer."
            )
        require_known(name, draft.buffers, "--static")
        draft.buffers[name].static = True


def read_asked_domain(draft: Draft, options: InitOptions) -> None:
    """Record what `--range` and `--fixed` ask for, and refuse what contradicts the author's own cases."""
    signature = draft.signature
    draft.asked_ranges = read_ranges(options.ranges, signature)
    own = span_of(case.scalars for case in draft.save().cases)
    for name in options.fixed:
        if "=" in name:
            raise TaskError(f"Give only a name to fix, not {show(name)}. Its value is that of the case.")
        require_known(name, [*signature.scalars, *signature.pointers], "a fixed value")
        if name in signature.pointers:
            draft.fixed_buffers.add(name)
        elif name in draft.asked_ranges or own[name].low != own[name].high:
            raise TaskError(f"{name} cannot be fixed, as it is given a range or several values. Keep one.")
        else:
            draft.asked_ranges[name] = own[name]
    for name, asked in draft.asked_ranges.items():
        if not all(map(asked.holds, own[name])):
            raise TaskError(f"A case has {name} outside its range. Widen the range, or change the case.")
        is_stuck = "reference" not in draft.settings or (
            name in size_scalars(signature) and not draft.can_resize
        )
        if is_stuck and asked != own[name]:
            raise TaskError(
                f"{name} cannot have a range, as the data suits only its own cases. Give a reference, and "
                "values for each buffer of integers."
            )


def add_data_case(
    draft: Draft, purpose: Purpose, scalars: Scalars, arrays: Arrays, *, is_saved: bool = False
) -> DraftCase:
    """Add a case, copying its arrays into the draft.

    The first data for a buffer also sets the range that other cases draw from.
    """
    case, types = DraftCase(purpose, scalars), draft.signature.pointers
    home = f"data/case-{len(draft.cases)}"
    for name, buffer in draft.buffers.items():
        shape = sized(name, buffer.shape, scalars)
        if name in arrays and buffer.direction != "output":
            array = arrays[name].read(name, types[name].dtype, shape)
            case.values[name] = keep(draft, f"{home}/{name}.npy", array)
            item = types[name].item
            like = buffer.values or (
                members_like(array, item, values_like) if item and item.is_packed else values_like(array)
            )
            buffer.values, draft.can_resize = like, draft.can_resize and like is not None
        if is_saved and buffer.direction != "input":
            if (saved := _saved(draft, name, arrays)) is None:
                raise TaskError(
                    f"The data has no saved output for {name}. Add {name}{EXPECTED}=FILE, or a reference."
                )
            is_wide = saved.dtype in ("float32", "float64") and ELEMENT_TYPES[types[name].dtype].is_float
            answer = saved.read(name, saved.dtype if is_wide else types[name].dtype, shape)
            case.expected[name] = keep(draft, f"{home}/{name}{EXPECTED}.npy", answer)
    draft.cases.append(case)
    return case


def sized(name: str, shape: list[str], scalars: Scalars) -> tuple[int, ...]:
    """Evaluate a buffer's shape for these scalars."""
    with located(f"The shape of {name}"):
        for axis in shape:
            parse_over(axis, scalars)
        sizes = [evaluate(axis, scalars) for axis in shape]
        if not all(1 <= size < 2**63 and size == int(size) for size in sizes):
            raise TaskError(f"comes to {sizes}. A size is a whole number, 1 or more.")
    return tuple(map(int, sizes))


def size_scalars(signature: Signature) -> list[str]:
    """Return the names of the integer scalars, any of which may be a size."""
    return [name for name, each in signature.scalars.items() if "int" in each.dtype]


def _typed(signature: Signature, scalars: Scalars) -> Scalars:
    return {name: float(v) if "float" in signature.scalars[name].dtype else v for name, v in scalars.items()}


def _note_doubts(draft: Draft, options: InitOptions, is_saved: bool) -> None:
    """Note which outputs the kernel may also read, and decide whether clearing them may be tried.

    With zeros, a kernel that reads its output would agree with itself, and we would draft the wrong task.
    """
    is_arbiter = bool(options.reference and options.reference.is_python)
    for name in (name for name, buffer in draft.buffers.items() if buffer.direction == "output"):
        if name not in options.outputs and not is_arbiter:
            taken = ", whose data was taken for its saved output" * is_saved
            draft.doubts.append(f"If the kernel reads {name}{taken}, give --inout {name}.")
            draft.doubts.append(
                f"If it only needs {name} cleared first, give --output {name}, and it gets @zero."
            )
    is_guessed = any(draft.buffers[name].direction == "output" for name in draft.guessed_shapes)
    draft.may_need_zeros = is_arbiter or not (draft.doubts or is_guessed)


def _saved(draft: Draft, name: str, arrays: Arrays) -> DataArray | None:
    own = arrays.get(name) if draft.buffers[name].direction == "output" else None
    return arrays.get(name + EXPECTED, own)


def _array_of(name: str, arrays: Arrays) -> DataArray | None:
    return arrays.get(name) or arrays.get(name + EXPECTED)


def _directions(draft: Draft, options: InitOptions, filled: set[str]) -> dict[str, Direction]:
    pointers = draft.signature.pointers
    if not pointers:
        raise TaskError("The kernel has no pointer, so it has no output to check.")
    for name in (*options.outputs, *options.inouts):
        require_known(name, pointers, "a direction")
    written = {*options.outputs, *options.inouts}
    if any(each.is_const for each in pointers.values()) and not options.outputs:
        written |= {name for name, each in pointers.items() if not each.is_const}
    if not written:
        empty = [name for name in pointers if name not in filled]
        written = set(empty if 0 < len(empty) < len(pointers) else list(pointers)[-1:])
    # A written buffer is inout if the reference reads it, or if the data has it both before and after.
    read = {
        *options.inouts,
        *reference_parameters(draft),
        *(name for name in filled if name + EXPECTED in filled),
    }
    read |= {entry.partition("=")[0].strip() for entry in options.values}
    read |= set(pointers) if len(pointers) == 1 else set()
    return {
        name: "input" if name not in written else "inout" if name in read - {*options.outputs} else "output"
        for name in pointers
    }


def _bound(signature: Signature, given: Scalars, shapes: Mapping[str, list[str]], arrays: Arrays) -> Scalars:
    """Return `given` plus the scalars found in the data: one-element arrays, and axes that shapes name."""
    found: Scalars = {}
    for name, array in arrays.items():
        if name in signature.scalars:
            if math.prod(array.shape) != 1 or array.dtype not in ELEMENT_TYPES:
                raise TaskError(
                    f"{name} is a scalar, but {array.path.name} has no plain number of that name."
                )
            found[name] = array.read(name, array.dtype, (1,)).item()
        elif len(axes := shapes.get(name.removesuffix(EXPECTED), [])) in (1, len(array.shape)):
            sizes = array.shape if len(axes) > 1 else (math.prod(array.shape),)
            found = {
                axis: size for axis, size in zip(axes, sizes, strict=False) if axis in signature.scalars
            } | found
    return found | given


def _scalars(signature: Signature, given: Scalars, shapes: dict[str, list[str]], arrays: Arrays) -> Scalars:
    found, sizes = _bound(signature, given, shapes, arrays), size_scalars(signature)
    if len(sizes) == 1 and sizes[0] not in found and (data := [n for n in signature.pointers if n in arrays]):
        found[sizes[0]] = max(math.prod(arrays[name].shape) for name in data)
    if missing := [name for name in signature.scalars if name not in found]:
        example = ",".join(f"{name}={256 if name in sizes else 0.5}" for name in missing)
        widest = max(arrays, key=lambda name: len(arrays[name].shape), default="")
        axes = f", or say which are the data's axes, as in --shape {widest}=AXIS,AXIS"
        raise TaskError(
            f"No value is known for {', '.join(missing)}. Give a case, as in --case {example}"
            f"{axes if arrays and set(missing) & set(sizes) else ''}."
        )
    return {name: found[name] for name in signature.scalars}


def _shape(
    draft: Draft, name: str, scalars: Scalars, array: DataArray | None, known: Mapping[str, list[str]]
) -> list[str] | None:
    """Return the shape of a buffer that was given none, or None if nothing shows it."""
    sizes = {each: int(scalars[each]) for each in size_scalars(draft.signature)}
    how = _ask_for_axes(draft.signature, [name])
    if array is None:
        like = next((each for each in draft.signature.pointers if each in known), None)
        if like and not draft.signature.pointers[name].is_const:
            return known[like]
        # A step or a count of iterations beside it is far smaller than a length.
        lengths = [each for each in sizes if sizes[each] * _DWARFED >= max(sizes.values())]
        is_flat = len(sizes) == 1 or all(shape == lengths for shape in known.values())
        return lengths if len(lengths) == 1 and is_flat else None
    if len(sizes) == 1 and math.prod(array.shape) in sizes.values():
        return list(sizes)
    shape = []
    for size in array.shape or (1,):
        ways = products_giving([sizes], [size]) if size > 1 else []
        if len(ways) > 1:
            raise TaskError(f"{name} has an axis of {size}, which could be {' or '.join(ways[:3])}. {how}")
        shape.append(ways[0] if ways else str(size))
    return shape


def _ask_for_axes(signature: Signature, names: list[str]) -> str:
    whose = "its axes" if len(names) == 1 else "the axes of each"
    example = " ".join(f"--shape {name}=AXIS,AXIS" for name in names)
    return f"Give {whose}, from {', '.join(size_scalars(signature)) or 'plain numbers'}, as in {example}."


def products_giving(cases: list[dict[str, int]], counts: list[int]) -> list[str]:
    """Return the shortest products of the scalars that come to each case's count."""
    for length in range(1, 6):
        choose = itertools.combinations_with_replacement if length == 2 else itertools.combinations
        ways = [
            factors
            for factors in choose(list(cases[0])[:16], length)
            if all(
                math.prod(case[f] for f in factors) == count
                for case, count in zip(cases, counts, strict=True)
            )
        ]
        if ways := [each for each in ways if len(set(each)) == length] or ways:
            return [" * ".join(factors) for factors in ways]
    return []


def _fill_values(draft: Draft) -> None:
    has_generate = "def generate" in draft.get("reference.py") if reference_parameters(draft) else False
    for name, buffer in draft.buffers.items():
        if buffer.direction == "output" or buffer.values or name in draft.cases[0].values or has_generate:
            continue
        element = ELEMENT_TYPES[draft.signature.pointers[name].dtype]
        buffer.values = "normal(0, 1)" if element.is_float else "integers(0, 2)"
        if (item := draft.signature.pointers[name].item) and item.is_packed:
            buffer.values = guessed_members(item)
        if element.is_float or element.name == "bool" or (item and item.is_packed):
            draft.notes.append(f"{name} has no data, so it is drawn as {buffer.values}.")
        else:  # Running the kernel will show how much wider they can be.
            draft.guessed_integers.append(name)
