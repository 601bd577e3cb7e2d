"""Turns an engineer's .cu file into a candidate: the code that one kernel or launcher reaches, and how to start it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.model.errors import TaskError
from harness.sources import blanked, implied_headers, language_of, read_rule, scan
from harness.task.files import read_text
from harness.task.signature import Signature, parse_signature
from kernel_mcp.drafting.c_signature import signature_text
from kernel_mcp.drafting.choice import Choice
from kernel_mcp.drafting.cutting import Cut
from kernel_mcp.drafting.functions import ParsedSource, listed, plain_name
from kernel_mcp.drafting.launching import HELPERS, clearing, launch_rule, launcher
from kernel_mcp.drafting.meanings import names_in
from kernel_mcp.drafting.options import InitOptions, SourceFile

_LOCAL_HEADER = re.compile(r'^[ \t]*#[ \t]*include[ \t]*"([^"\n]+)"', re.MULTILINE)
_WORD = re.compile(r"\b[A-Za-z_]\w*")
_DIRECTIVE = re.compile(r"@(?= ?(?:launch|zero|workspace|tensor_map|entry)\b)")
_STANDARD_HEADERS = {
    "algorithm": "min max",
    "cassert": "assert",
    "cfloat": "FLT_MAX FLT_MIN FLT_EPSILON DBL_MAX DBL_MIN DBL_EPSILON",
    "cstdint": "int8_t uint8_t int16_t uint16_t int32_t uint32_t int64_t uint64_t uintptr_t",
    "cstdio": "printf fprintf",
    "iostream": "cout cerr",
    "limits": "numeric_limits",
    "stdexcept": "runtime_error invalid_argument",
    "type_traits": "is_same is_same_v enable_if enable_if_t conditional conditional_t",
    "vector": "vector",
}
_ABSENT = """void absent_{number}() asm("{symbol}");
void absent_{number}() {{
    std::fputs("{name} is in another file. Give init that file with --with.\\n", stderr);
    std::abort();
}}
"""


@dataclass(frozen=True)
class Cutout:
    """A user's file as a candidate."""

    cut: Cut
    head: str
    """A `#define` line for each `-D`, and the headers that nvcc would have brought along."""
    tail: str
    """The launch rule, or the function that calls the entry."""
    zeroed: Sequence[str] = ()
    """The outputs that the launch rule must clear."""

    @property
    def source(self) -> str:
        source = self.head + self.cut.main_text() + self.tail
        return zeroing(source, self.zeroed) if self.zeroed else source

    @property
    def shift(self) -> int:
        """How many lines are above the file's first."""
        return self.head.count("\n")

    @property
    def headers(self) -> dict[str, str]:
        """The cut headers, by their paths in the task."""
        return self.cut.headers()


def parse(
    file: SourceFile, choice: Choice, types: Sequence[str] = (), expressions: Sequence[str] = ()
) -> ParsedSource:
    """Return the file, parsed for this choice. Its own directives give way to an entry or a new launch.

    `types` and the constants in `expressions` are looked up in it.
    """
    if choice.entry or (choice.kernel and choice.launch):
        file = SourceFile(file.name, _DIRECTIVE.sub(" ", file.text), file.folder)
    words = names_in([*choice.launch, *choice.binds.values(), *expressions])
    return ParsedSource(
        file, choice, bool(choice.entry), tuple(types), choice.entry or choice.kernel, tuple(words)
    )


def cut_out(file: SourceFile, choice: Choice) -> Cutout:
    """Return the candidate that a settled choice makes of a file."""
    return cut_parsed(parse(file, choice), choice)


def cut_parsed(source: ParsedSource, choice: Choice) -> Cutout:
    signature = parse_signature(choice.signature)
    options = f"// @options {choice.options}\n" if choice.options else ""
    head = define_lines(choice.defines)
    if choice.entry:
        chosen = source.choose(choice.entry, "--kernel" if choice.launch else "--entry")
        uses = _WORD.findall(" ".join([*choice.launch, *choice.binds.values()]))
        roots = _WORD.findall(f"{chosen.call} {choice.setup}")
        cut = Cut(source, {*roots, *uses} - ({*signature.argument_names} - {*roots}))
        head += _host_includes(cut) + cut.stand_in_line
        name = "launch_task" if cut.mentions("launch") else "launch"
        return Cutout(
            cut,
            head,
            f"\n{options}{absent_functions(cut)}{launcher(name, source, chosen, signature, choice)}",
        )
    kernel = source.choose(choice.kernel, "--kernel") if choice.kernel else None
    rule = "" if has_launch_rule(source.text) else launch_rule(source, kernel, signature, choice)
    comments = [each.text for each in scan(source.text).comments] if not rule else []
    # A directive may go on in the comments below it.
    cut = Cut(
        source,
        {*_WORD.findall(" ".join([rule, *comments]))} - {*signature.argument_names, *HELPERS},
        _launched(f"{source.text}\n{rule}"),
        kernel.function if kernel else None,
    )
    code = blanked("\n".join([cut.main_text(), *cut.headers().values()]))
    head += "".join(f"#include <{header}>\n" for header in implied_headers(code))
    head += cut.stand_in_line
    tail = f"\n{options}{rule}" if options or rule else ""
    return Cutout(cut, head, tail, tuple(choice.zeroed))


def _host_includes(cut: Cut) -> str:
    """Include what a launcher uses of the standard library, and had from a missing header or an including file."""
    code = "\n".join([cut.main_text(), *cut.headers().values()])
    return "".join(
        f"#include <{header}>\n"
        for header, names in _STANDARD_HEADERS.items()
        if any(map(cut.mentions, names.split())) and f"<{header}>" not in code
    )


def has_launch_rule(source: str) -> bool:
    return bool(read_rule(source).launches) or "@launch" in source


def define_lines(defines: Sequence[str]) -> str:
    pairs = (each.partition("=") for each in defines)
    return "".join(
        f"#define {name} {value if equals else 1}".rstrip() + "\n" for name, equals, value in pairs
    )


def absent_functions(cut: Cut) -> str:
    """Return a definition that aborts for each function that is only declared. Error handlers often are."""
    definitions = (
        _ABSENT.format(number=number, symbol=symbol, name=name)
        for number, (symbol, name) in enumerate(cut.undefined.items(), 1)
    )
    return "#include <cstdio>\n#include <cstdlib>\n" * bool(cut.undefined) + "".join(definitions)


def launched_names(text: str) -> list[str]:
    """Return the kernels that launches name, as they are written."""
    return list(dict.fromkeys(name.strip() for name in re.findall(r"([\w:]+\s*(?:<[^\n]*?>)?)\s*<<<", text)))


def _launched(source: str) -> set[str]:
    comments = "\n".join(each.text for each in scan(source).comments if "@" in each.text)
    return {plain_name(name) for name in (*read_rule(source).kernels, *launched_names(comments))}


def zeroing(source: str, outputs: Sequence[str] | Mapping[str, str]) -> str:
    """Return the source with lines that clear these outputs first. For an entry, each comes with its size in bytes."""
    lines = source.split("\n")
    if isinstance(outputs, Mapping) and language_of(source) == "cuda":
        entry = max(number for number, line in enumerate(lines) if line.startswith("// @entry"))
        call = next(n for n in range(entry, len(lines)) if lines[n].startswith("    ::") or "<<<" in lines[n])
        return "\n".join(
            [*lines[:call], *(f"    {line}" for line in clearing(outputs, lines[entry:call])), *lines[call:]]
        )
    first = read_rule(source).launches[0].line - 1
    marker = "// " if lines[first].lstrip().startswith(("//", "/*")) else ""  # Else it is in a block comment.
    return "\n".join([*lines[:first], *(f"{marker}@zero {name}" for name in outputs), *lines[first:]])


def signatures(source: str) -> list[str]:
    """Return the signature of each kernel that the source defines, other than templates."""
    return _signatures(SourceFile("kernel.cu", source))


def find_signature(*files: SourceFile) -> str:
    """Return the kernel's signature from the first file that has exactly one kernel."""
    for file in files:
        if len(found := _signatures(file)) == 1:
            return found[0]
    raise TaskError(f"{files[0].name} has no kernel, or has several kernels. Give the signature.")


def as_candidate(file: SourceFile, signature: Signature, launches: Sequence[str], notes: list[str]) -> str:
    """Return the file's device code, with a launch rule if it had none."""
    declaration = (
        f"void {signature.kernel_name}({', '.join(f'int {name}' for name in signature.argument_names)})"
    )
    cutout = cut_out(file, Choice(signature=declaration, launch=tuple(launches)))
    notes += [f"Left out of {file.name}: {listed(cutout.cut.left_out)}."] if cutout.cut.left_out else []
    return cutout.source


def _signatures(file: SourceFile) -> list[str]:
    source = parse(file, Choice())
    kernels = (
        source.choose(f"{each.name}:{each.line}", "--kernel") for each in source.kernels if not each.template
    )
    return [signature_text(kernel, (), InitOptions(), {}) for kernel in kernels]


def local_headers(file: SourceFile) -> dict[str, str]:
    """Return the text of each local header that the file includes in quotes, directly or not.

    The keys are paths from the file's folder.
    """
    found: dict[str, str] = {}
    pending = [(Path(), file.text)]
    while pending and file.folder:
        inside, text = pending.pop()
        for written in _LOCAL_HEADER.findall(blanked(text)):
            for name in (inside / written, Path(written)):
                if ".." not in name.parts and not name.is_absolute() and (file.folder / name).is_file():
                    if name.as_posix() not in found:
                        found[name.as_posix()] = read_text(file.folder / name)
                        pending.append((name.parent, found[name.as_posix()]))
                    break
    return found
