"""Lets `--bind` name a struct's members. The others become the task's parameters, and a launcher fills the struct."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping

from harness.sources import ParsedArgument, ParsedType
from kernel_mcp.drafting.c_signature import as_argument, passed
from kernel_mcp.drafting.functions import Chosen
from kernel_mcp.drafting.meanings import spelled_out
from kernel_mcp.drafting.options import InitOptions, member_name


def members_of(argument: ParsedArgument) -> dict[str, ParsedArgument]:
    """Return each number and pointer of a struct that is passed by value, as a parameter, by its path."""
    return {
        path: ParsedArgument(name=member_name(argument.name + path), type=of, default=None)
        for path, of in _leaves("", passed(argument.type))
        if path
    }


def _leaves(path: str, of: ParsedType) -> Iterator[tuple[str, ParsedType]]:
    if of.kind != "struct":
        yield path, of
    for member in of.members:
        for indices in itertools.product(*map(range, member.dims)):
            yield from _leaves(f"{path}.{member.name}{''.join(f'[{i}]' for i in indices)}", member.type)


class OpenedStructs:
    """The structs that have a bound member. In `chosen` and `options`, their members are plain parameters."""

    def __init__(self, chosen: Chosen, options: InitOptions) -> None:
        bound = {member_name(entry.partition("=")[0].strip()) for entry in options.binds}
        bound -= {each.name for each in chosen.arguments}
        self._structs = [
            each for each in chosen.arguments if bound & {member.name for member in members_of(each).values()}
        ]
        groups = (members_of(each).values() if each in self._structs else [each] for each in chosen.arguments)
        self.chosen = dataclasses.replace(chosen, arguments=tuple(itertools.chain(*groups)))
        flat = {member.name: member.name for each in self._structs for member in members_of(each).values()}
        self.options = dataclasses.replace(
            options,
            binds=[spelled_out(each, flat) for each in options.binds],
            types=[spelled_out(each, flat) for each in options.types],
            shapes=[spelled_out(each, flat) for each in options.shapes],
        )

    def fillings(self, binds: Mapping[str, str]) -> dict[str, str]:
        """Return the C++ expression that makes each struct. It is an lvalue, since a launcher may take a `T&`."""
        made = {}
        for each in self._structs:
            spelling = passed(each.type).spelling
            lines = " ".join(
                f"filled{path} = {as_argument(member.type, spelled_out(member.name, binds))};"
                for path, member in members_of(each).items()
            )
            made[each.name] = f"*[&]({spelling}&& filled) {{ {lines} return &filled; }}({{}})"
        return made
