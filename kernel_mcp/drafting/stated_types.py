"""Writes the types that `--type` states into a signature."""

import re
from collections.abc import Sequence

from harness.model.errors import TaskError
from harness.task.table import show


def read_stated_types(entries: Sequence[str]) -> dict[str, str]:
    """Parse entries such as `vx=block_q4_0` or `p.data=float`."""
    found = {}
    for entry in entries:
        name, _, text = (part.strip() for part in entry.partition("="))
        text = " ".join(text.removesuffix("*").split())
        if not re.fullmatch(r"\w+(\.\w+)*", name) or not text or "*" in text:
            raise TaskError(
                f"Cannot read {show(entry)}. Give the type of the elements, as in --type x=float."
            )
        if name in found:
            raise TaskError(f"{name} is given a type twice. Keep one.")
        found[name] = text
    return found


def with_stated_types(signature: str, entries: Sequence[str]) -> str:
    """Return the signature with a `/* @type T */` comment after each pointer that the entries name."""
    for name, text in read_stated_types(entries).items():
        owner, _, own = name.rpartition(".")
        places = list(re.finditer(rf"\*[\s\w]*?\b{own}\b(?=\s*{'[;,]' if owner else '[,)]'})", signature))
        if not places or (owner and len(places) > 1):
            raise TaskError(
                f"--type {name}: the kernel has no one pointer of that name. Name a parameter, or a struct's "
                "member as in p.data."
            )
        end = places[-1].end()
        signature = f"{signature[:end]} /* @type {text} */{signature[end:]}"
    return signature
