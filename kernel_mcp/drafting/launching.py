"""Writes what starts the author's code: a launch rule, or a host function that calls an entry or launches a kernel."""

import re
from collections.abc import Mapping, Sequence

from harness.model.errors import TaskError
from harness.sources import Constants, ExpressionError, blanked, parse_expression, split_list
from harness.task.signature import Signature
from kernel_mcp.drafting.c_signature import as_argument, needs_host_code, passed
from kernel_mcp.drafting.choice import Choice
from kernel_mcp.drafting.functions import Chosen, ParsedSource, listed, plain_name
from kernel_mcp.drafting.meanings import NAME, names_in, spelled_out
from kernel_mcp.drafting.struct_binds import members_of

_IN_A_RULE = re.compile(
    r"ceil_div|(?:std::)?(?:min|max)|sizeof|dim3|make_\w+|cluster|if|u?int\w*|float|double"
)
HELPERS = {
    "ceil_div": "const auto ceil_div = [](long long a, long long b) { return (a + b - 1) / b; };",
    "min": "const auto min = [](auto a, auto b) { return b < a ? b : a; };",
    "max": "const auto max = [](auto a, auto b) { return a < b ? b : a; };",
    "sm_count": "int sm_count = 0; cudaDeviceGetAttribute(&sm_count, cudaDevAttrMultiProcessorCount, 0);",
}
"""What a launch rule's expressions know, for the same expressions in host code."""


def needs_launcher(source: ParsedSource, kernel: Chosen, binds: Mapping[str, str]) -> bool:
    """Return whether only host code can launch this kernel as it was asked."""
    text = " ".join([*(each.partition("<<<")[2] or each for each in source.choice.launch), *binds.values()])
    called = (name[0] for name in NAME.finditer(text) if text[name.end() :].lstrip().startswith("("))
    return (
        bool(source.choice.setup)
        or not all(map(_IN_A_RULE.fullmatch, called))
        or any(needs_host_code(each.type) for each in kernel.arguments if each.name not in binds)
    )


def launch_rule(source: ParsedSource, kernel: Chosen | None, signature: Signature, choice: Choice) -> str:
    """Return the `// @launch` lines. A constant that they could not read, such as a header's, is given by value."""
    if not choice.launch:
        own = re.search(r"<<<.*?>>>", blanked(source.text), re.DOTALL)
        launchers = [plain_name(each.name) for each in source.launchers]
        raise TaskError(
            f"{source.file.name} has no `// @launch` line. "
            + (
                f"Give the function that launches the kernel with --entry: {listed(launchers)}. Or give"
                if launchers
                else "Give"
            )
            + " its launch, over the kernel's scalars, as in --launch '<<<ceil_div(n, 256), 256>>>'."
            + (f" Its host code has {own[0][:120]}." if own else "")
        )
    name, arguments = signature.kernel_name, signature.argument_names
    if kernel is None and len(source.kernels) == 1 and not source.kernels[0].template:
        name = source.kernels[0].name
    if kernel:
        name, own_names = kernel.call, [each.name for each in kernel.arguments]
        if {*own_names} <= {*arguments, *choice.binds}:
            arguments = [choice.binds.get(each, each) for each in own_names]
    readable = Constants(blanked(source.text))
    meanings = {
        constant: str(value)
        for constant, value in source.constants.items()
        if constant not in signature.argument_names and not _is_readable(constant, readable)
    }
    launches = (_whole_launch(each, name, arguments, meanings | choice.binds) for each in choice.launch)
    return "".join(f"// @launch {re.sub(r'std::(?=min|max)', '', each)}\n" for each in launches)


def _is_readable(name: str, constants: Constants) -> bool:
    try:
        return not parse_expression(" ".join(constants.expand(name))).names
    except ExpressionError:
        return False


def _whole_launch(text: str, name: str, arguments: Sequence[str], meanings: Mapping[str, str]) -> str:
    text = " ".join(text.split()).removeprefix("//").strip().removeprefix("@launch").strip().removesuffix(";")
    written, _, rest = (text if "<<<" in text else f"<<<{text}>>>").partition("<<<")
    is_short = not written.strip() or (name.endswith(f"::{written.strip()}"))
    if ">>>" in rest:
        configuration, _, call = rest.rpartition(">>>")
        # A fourth part is the stream, which is always the default one.
        parts = [_as_dim3("".join(part).strip()) for part in split_list(configuration)[:3]]
        rest = f"{', '.join(parts)}>>>{call or '(' + ', '.join(arguments) + ')'}"
    return f"{name if is_short else written}<<<{spelled_out(rest, meanings)}"


def _as_dim3(text: str) -> str:
    """Read `(x, y)` and `{x, y}` as `dim3(x, y)`."""
    axes = re.fullmatch(r"(?:dim3\s*)?[({](.*)[)}]", text)
    return f"dim3({axes[1]})" if axes and len(split_list(axes[1])) > 1 and _is_balanced(axes[1]) else text


def _is_balanced(text: str) -> bool:
    return all(text[:end].count("(") >= text[:end].count(")") for end in range(len(text) + 1))


def launcher(name: str, source: ParsedSource, chosen: Chosen, signature: Signature, choice: Choice) -> str:
    """Return the entry point, which takes the task's parameters and calls or launches the author's function."""
    own = {each.name: each.type for each in chosen.arguments}
    if unknown := [each for each in own if each not in (*signature.argument_names, *choice.binds)]:
        raise TaskError(
            f"{chosen.name} takes {listed(unknown)}, which the signature lacks. Add each, or give it with --bind."
        )
    members = {member.name: member.type for each in chosen.arguments for member in members_of(each).values()}
    spellings = {name: passed(of).spelling for name, of in (members | own).items() if of.kind != "enum"}
    parameters = [
        f"{spellings.get(each) or _plain_type(signature, each)} {each}" for each in signature.argument_names
    ]
    arguments = [choice.binds.get(each) or as_argument(of, each) for each, of in own.items()]
    bound = {key: value for key, value in choice.binds.items() if key not in signature.argument_names}
    calls = [_whole_launch(each, f"::{chosen.call}", arguments, bound) for each in choice.launch]
    calls = calls or [f"::{chosen.call}({', '.join(arguments)})"]
    used = {*names_in([*choice.launch, *choice.binds.values()])} - {*signature.argument_names}
    body = [opening] if (opening := source.opening([*used, *names_in([choice.setup])])) else []
    body += [f"static const bool is_set_up = ({choice.setup}, true);"] if choice.setup else []
    body += [line for helper, line in HELPERS.items() if helper in used]
    body += [*clearing(choice.zeroed, body), *(f"{call};" for call in calls)]
    lines = "".join(f"    {line}\n" for line in body)
    return f"// @entry {name}\nvoid {name}({', '.join(parameters)}) {{\n{lines}}}\n"


def _plain_type(signature: Signature, name: str) -> str:
    if name in signature.pointers:
        return "void*"
    dtype = signature.scalars[name].dtype
    return {"float32": "float", "float64": "double", "bool": "bool", "int32": "int"}.get(dtype, "long long")


def clearing(sizes: Mapping[str, str], before: Sequence[str]) -> list[str]:
    """Return the lines that clear outputs of these sizes in bytes, to follow the lines `before`."""
    used, has = names_in(sizes.values()), {line.strip() for line in before}
    helpers = [line for helper, line in HELPERS.items() if helper in used and line not in has]
    return helpers + [f"cudaMemsetAsync({name}, 0, {size});" for name, size in sizes.items()]
