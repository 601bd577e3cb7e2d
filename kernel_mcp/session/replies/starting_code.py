"""What runs in the starting kernel's source, which the brief shows before anything else."""

import ast
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from harness.sources import blanked, directive_lines, entry_name, language_of
from kernel_mcp.evidence.documents import Document
from kernel_mcp.session.replies.truncation import MAX_REPLY_BYTES, size_of, truncate

_MOST_KERNELS = 8
_LEAST_PAGE_BYTES = 200
_SPARE_BYTES = 200


@dataclass(frozen=True)
class KernelDefinition:
    """Where a kernel is defined."""

    name: str
    header: str | None
    """None for the source itself."""
    line: int
    text: str

    @property
    def place(self) -> Document:
        return {"kernel": self.name, **({"header": self.header} if self.header else {}), "line": self.line}


def launch_lines(source: str) -> list[str]:
    """Return a source's launch rule, or for host code the name of the function that is called."""
    if (language := language_of(source)) != "device":
        return [] if language == "python" else [f"@entry {entry_name(source)}"]
    return directive_lines(source)


def find_definitions(
    source: str, kernels: Collection[str], headers: Mapping[str, str]
) -> list[KernelDefinition]:
    """Return the definitions of the kernels that were compiled, or of a Python source's Triton kernels.

    It is only a guide for the reader, so a kernel that a macro writes is left out.
    """
    if language_of(source) == "python":
        return list(_triton_kernels(source))[:_MOST_KERNELS]
    names = {re.sub(r"[<(].*", "", name).rpartition("::")[2].split()[-1] for name in kernels}
    texts: dict[str | None, str] = {None: source} | dict(headers.items())
    found = (each for header, text in texts.items() for each in _cuda_kernels(text, header))
    return [each for each in found if each.name in names][:_MOST_KERNELS]


def kernels_first(reply: Document, definitions: list[KernelDefinition]) -> Document:
    """Cut a brief to size. A kernel that it would not show takes the room of the start of the source."""
    plain = truncate(reply)
    shown = [plain.get("source", ""), *(header.get("text", "") for header in plain.get("headers", ()))]
    unseen = [each for each in definitions if not any(each.text in text for text in shown)]
    if not unseen:
        return plain
    room = MAX_REPLY_BYTES - size_of(reply | {"source": ""}) - _LEAST_PAGE_BYTES - _SPARE_BYTES
    entries = {each: each.place for each in definitions}
    for each in unseen:
        lines = each.text.split("\n")
        while lines and size_of(_excerpt(each, lines)) > room:
            del lines[-max(1, len(lines) // 8) :]
        if lines:
            entries[each] |= _excerpt(each, lines)
            room -= size_of(_excerpt(each, lines))
    return truncate(reply | {"kernels": list(entries.values())}, least_page=_LEAST_PAGE_BYTES)


def _excerpt(definition: KernelDefinition, lines: list[str]) -> Document:
    text = "\n".join(lines)
    return {"text": text} | ({} if text == definition.text else {"goes_on_at": definition.line + len(lines)})


def _cuda_kernels(text: str, header: str | None) -> Iterator[KernelDefinition]:
    code = blanked(text)
    for head in re.finditer(r"(?:template\s*<[^;{}]{0,600}?)?\b__global__\b[^;{}]{1,4000}\{", code):
        declared = head[0].partition("__global__")[2]
        names = re.findall(r"\b(?!__)(\w+)\s*(?:<[^()]*>\s*)?\(", declared)
        depth, end = 0, len(code)
        for brace in re.compile(r"[{}]").finditer(code, head.end() - 1):
            if not (depth := depth + (1 if brace[0] == "{" else -1)):
                end = brace.end()
                break
        start = code.rfind("\n", 0, head.start()) + 1
        for name in names[:2]:  # The first may be a macro, such as one for the launch bounds.
            yield KernelDefinition(name, header, code.count("\n", 0, start) + 1, text[start:end])


def _triton_kernels(source: str) -> Iterator[KernelDefinition]:
    try:
        statements = ast.parse(source).body
    except SyntaxError:  # One of its `@file`s is no Python.
        return
    lines = source.split("\n")
    for each in statements:
        if isinstance(each, ast.FunctionDef) and any("jit" in ast.unparse(d) for d in each.decorator_list):
            first = each.decorator_list[0].lineno
            yield KernelDefinition(each.name, None, first, "\n".join(lines[first - 1 : each.end_lineno]))
