"""Makes a C++ function on the CPU a draft's reference."""

import re
from collections.abc import Sequence

from harness.model.errors import TaskError
from harness.sources import ParsedArgument, ParsedType, build_cpu_function, element_type_of
from harness.task.signature import Parameter, Signature
from kernel_mcp.drafting.c_signature import as_argument, passed
from kernel_mcp.drafting.cuda_files import absent_functions, define_lines
from kernel_mcp.drafting.cutting import Cut
from kernel_mcp.drafting.draft import Draft
from kernel_mcp.drafting.functions import Chosen, ParsedSource, listed

_CALLER = '''"""{call}, from {origin}, on the CPU"""

from pathlib import Path

from harness.compile.cpu_function import CpuFunction

reference = CpuFunction(Path(__file__).with_name("{file}"), {slots!r})
'''


def add_cpu_reference(draft: Draft, source: ParsedSource, name: str) -> None:
    """Write the function and what it reaches as one file, and the Python that calls it."""
    chosen, signature = source.choose(name, "--reference"), draft.signature
    assert draft.choice
    binds = {each.name: each.default for each in chosen.arguments if each.default} | draft.choice.binds
    binds = {key: value for key, value in binds.items() if key not in signature.argument_names}
    matched = _match(chosen, [each for each in chosen.arguments if each.name not in binds], signature)
    types = {each.name: passed(each.type) for each in chosen.arguments}
    slots = {parameter.name: _dtype(types[own], parameter, chosen) for own, parameter in matched.items()}
    names = {own: f"kernel_mcp_{own}" if own != each.name else own for own, each in matched.items()}
    lines = [f"auto {names[own]} = {_read(types[own], number)};" for number, own in enumerate(matched)]
    # A bound value may use a scalar that the function does not take.
    used = set(re.findall(r"\w+", " ".join(binds[each] for each in types if each in binds)))
    for scalar in (each for each in signature.scalars.values() if each.name in used - {*names.values()}):
        wide = ("double", "float64") if "float" in scalar.dtype else ("long long", "int64")
        if scalar.name in slots:
            lines.append(f"auto {scalar.name} = {next(names[o] for o, p in matched.items() if p is scalar)};")
        else:
            lines.append(f"auto {scalar.name} = *({wide[0]}*)slots[{len(slots)}];")
            slots[scalar.name] = wide[1]
    given = (
        as_argument(a.type, names[a.name]) if a.name in names else binds[a.name] for a in chosen.arguments
    )
    call = f"::{chosen.call}({', '.join(given)})"
    rest = [each for each in signature.pointers.values() if each.name not in slots and not each.is_const]
    if len(rest) == 1 and (returned := element_type_of(chosen.result.spelling)):
        call = f"*({chosen.result.spelling}*)slots[{len(slots)}] = {call}"
        slots[rest[0].name] = returned
    body = "".join(f"    {line}\n" for line in (*lines, f"{call};"))
    file = "cpu_reference" + (".cu" if source.file.name.endswith((".cu", ".cuh")) else ".cpp")
    cut = Cut(source, re.findall(r"\w+", call))
    code = define_lines(source.choice.defines) + cut.one_file() + absent_functions(cut)
    draft.put(file, f'{code}\n#line 1 "{file}"\nvoid kernel_mcp_reference(void** slots) {{\n{body}}}\n')
    try:
        build_cpu_function(draft.folder / file)
    except TaskError as error:
        raise TaskError(f"{error}\n{source.missing_hint}".strip()) from None
    draft.put(
        "cpu_reference.py", _CALLER.format(call=chosen.call, origin=source.file.name, file=file, slots=slots)
    )
    draft.settings["reference"] = "cpu_reference.py"
    if renamed := [f"{own} is {each.name}" for own, each in matched.items() if own != each.name]:
        draft.notes.append(f"In {chosen.name}, going by their order, {listed(renamed)}.")


def _match(chosen: Chosen, arguments: Sequence[ParsedArgument], signature: Signature) -> dict[str, Parameter]:
    """Pair the function's parameters with the task's: by name, and then pointers and scalars each in their order."""
    known = {each.name: each for each in signature.parameters}
    matched = {each.name: known[each.name] for each in arguments if each.name in known}
    unmatched = []
    for kind, parameters in ((True, signature.pointers), (False, signature.scalars)):
        own = [a.name for a in arguments if a.name not in matched and (a.type.kind == "pointer") == kind]
        free = [each for each in parameters.values() if each not in matched.values()]
        if kind and len(free) == len(own) + 1 and chosen.result.kind == "number":
            free.remove(next((each for each in reversed(free) if not each.is_const), free[-1]))
        if len(own) == len(free):
            matched |= dict(zip(own, free, strict=True))
        else:
            unmatched += own
    if unmatched:
        raise TaskError(
            f"The reference {chosen.name} takes {listed(unmatched)}, which cannot be matched by name or by order to "
            f"the task's {', '.join(known)}. Give each its argument, as in --bind {unmatched[0]}=EXPRESSION."
        )
    return {each.name: matched[each.name] for each in arguments}


def _dtype(own: ParsedType, parameter: Parameter, chosen: Chosen) -> str | None:
    """Return the type in which the function takes a buffer or scalar, or None if it takes the buffer's own bytes."""
    element = own.target if own.kind in ("pointer", "enum") and own.target else own
    dtype = element_type_of(element.spelling)
    is_raw = element.kind == "void" or (parameter.item is not None and parameter.item.size == element.size)
    if (own.kind == "pointer") != parameter.is_pointer or not (dtype or is_raw):
        raise TaskError(
            f"The reference {chosen.name} takes {own.spelling} where the task has {parameter.name}. A C++ reference "
            "takes numbers, and pointers to numbers or to the kernel's own structs."
        )
    return None if parameter.item and parameter.item.is_packed else dtype


def _read(own: ParsedType, slot: int) -> str:
    return f"({own.spelling})slots[{slot}]" if own.kind == "pointer" else f"*({own.spelling}*)slots[{slot}]"
