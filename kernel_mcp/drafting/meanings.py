"""Spells out the names in the author's expressions that a task does not know: bound parameters and constants."""

import dataclasses
import re
from collections.abc import Collection, Iterable, Mapping

from harness.model.errors import TaskError
from kernel_mcp.drafting.options import InitOptions, member_name, read_scalars

NAME = re.compile(r"(?<![\w.'])(?<!::)(?<!->)[A-Za-z_]\w*+(?:::\w++)*+")
"""A name, with its namespaces, that is no member and opens no literal."""
_WITH_MEMBER = re.compile(rf"({NAME.pattern})((?:\.\w+(?:\[\d+\])*)*)")


def names_in(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(NAME.findall(" ".join(texts))))


def spelled_out(text: str, meanings: Mapping[str, str]) -> str:
    """Return the text with each of these names replaced by its meaning, and so on within that meaning."""

    def replace(found: re.Match[str]) -> str:
        name, member = (flat, "") if (flat := member_name(found[0])) in meanings else found.groups()
        if name not in meanings:
            return found[0]
        meant = spelled_out(meanings[name], {key: meanings[key] for key in meanings.keys() - {name}})
        return (meant if re.fullmatch(r"[\w.:]+", meant) else f"({meant})") + member

    return _WITH_MEMBER.sub(replace, text)


def expressions_of(options: InitOptions) -> list[str]:
    """Return the text of the options in which a constant of the author's file may stand."""
    return [*options.shapes, *options.values, *options.assume, *options.cases, *options.ranges]


def constants_meant(
    options: InitOptions, constants: Mapping[str, int], parameters: Collection[str]
) -> dict[str, str]:
    """Return the value of each constant that no parameter hides. A case may repeat one, but cannot change it."""
    meant = {name: str(value) for name, value in constants.items() if name not in parameters}
    for part in (part for case in options.cases for part in case.split(",")):
        name, _, value = (each.strip() for each in part.partition("="))
        if name in meant and read_scalars(f"n={spelled_out(value, meant)}", "n")["n"] != constants[name]:
            raise TaskError(
                f"{name} is no parameter, but a constant of the file, where it is {meant[name]}. Leave it out of "
                f"--case. If the file lets the compiler set it, give -D {name}={value}."
            )
    return meant


def with_meanings(options: InitOptions, meanings: Mapping[str, str]) -> InitOptions:
    """Return the options with these names spelled out, and with no case that sets a constant."""

    def assigned(entry: str) -> str:
        name, equals, text = entry.partition("=")
        return name + equals + (text if "file(" in text or "sample(" in text else spelled_out(text, meanings))

    def case(text: str) -> str:
        parts = (part.partition("=") for part in text.split(","))
        return ",".join(
            assigned("".join(part)) for part in parts if meanings.get(part[0].strip()) != part[2].strip()
        )

    return dataclasses.replace(
        options,
        shapes=[assigned(each) for each in options.shapes],
        values=[assigned(each) for each in options.values],
        ranges=[
            assigned(each.replace("..", " .. ") if "..." not in each else each) for each in options.ranges
        ],
        cases=[case(each) for each in options.cases],
    )
