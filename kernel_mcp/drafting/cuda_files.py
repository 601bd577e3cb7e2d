"""Turns an engineer's .cu file into a candidate: the code that one kernel or launcher reaches, and how to start it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.model.errors import TaskError
from harness.sources import blanked, implied_headers, language_of, read_rule, scan
from harness.task.files import read_text
from harness.task.signature import Signature, parse_signature
from kernel_mcp.drafting.c_signature import passed, signature_text
from kernel_mcp.drafting.choice import Choice
from kernel_mcp.drafting.cutting import Cut
from kernel_mcp.drafting.functions import Chosen, ParsedSource, listed, plain_name
from kernel_mcp.drafting.options import InitOptions, SourceFile

_LOCAL_HEADER = re.compile(r'^[ \t]*#[ \t]*include[ \t]*"([^"\n]+)"', re.MULTILINE)
_WORD = re.compile(r"\b[A-Za-z_]\w*")
_DIRECTIVE = re.compile(r"@(?= ?(?:launch|zero|workspace|tensor_map|entry)\b)")
_ABSENT = """void absent_{number}() asm("{symbol}");
void absent_{number}() {{
    std::fputs("{name} is in another file. Give init that file with --with.\\n", stderr);
    std::abort();
}}
"""
_CEIL_DIV = "const auto ceil_div = [](long long a, long long b) { return (a + b - 1) / b; };"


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


def parse(file: SourceFile, choice: Choice, types: Sequence[str] = ()) -> ParsedSource:
    """Return the file, parsed for this choice. Its own directives give way to an entry or a new launch."""
    if choice.entry or (choice.kernel and choice.launch):
        file = SourceFile(file.name, _DIRECTIVE.sub(" ", file.text), file.folder)
    return ParsedSource(file, choice, bool(choice.entry), tuple(types), choice.entry or choice.kernel)


def cut_out(file: SourceFile, choice: Choice) -> Cutout:
    """Return the candidate that a settled choice makes of a file."""
    return cut_parsed(parse(file, choice), choice)


def cut_parsed(source: ParsedSource, choice: Choice) -> Cutout:
    signature = parse_signature(choice.signature)
    options = f"// @options {choice.options}\n" if choice.options else ""
    head = define_lines(choice.defines)
    if choice.entry:
        chosen = source.choose(choice.entry, "--entry")
        uses = " ".join([chosen.call, *choice.binds.values(), choice.setup])
        cut = Cut(source, _WORD.findall(uses))
        if source.lacks_torch and any(
            map(cut.mentions, ("getCurrentCUDAStream", "C10_CUDA_KERNEL_LAUNCH_CHECK"))
        ):
            head += Path(__file__).with_name("torch_stream.cuh").read_text()
        name = "launch_task" if cut.mentions("launch") else "launch"
        return Cutout(
            cut, head, f"\n{options}{absent_functions(cut)}{_calling(name, chosen, signature, choice)}"
        )
    kernel = source.choose(choice.kernel, "--kernel") if choice.kernel else None
    rule = "" if has_launch_rule(source.text) else _launch_rule(source, kernel, signature, choice)
    comments = [each.text for each in scan(source.text).comments] if not rule else []
    # A directive may go on in the comments below it.
    cut = Cut(
        source,
        _WORD.findall(" ".join([rule, *comments])),
        _launched(f"{source.text}\n{rule}"),
        kernel.function if kernel else None,
    )
    code = blanked("\n".join([cut.main_text(), *cut.headers().values()]))
    head += "".join(f"#include <{header}>\n" for header in implied_headers(code))
    tail = f"\n{options}{rule}" if options or rule else ""
    return Cutout(cut, head, tail, tuple(choice.zeroed))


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


def _launch_rule(source: ParsedSource, kernel: Chosen | None, signature: Signature, choice: Choice) -> str:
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
    return "".join(f"// @launch {_whole_launch(each, name, arguments)}\n" for each in choice.launch)


def _whole_launch(text: str, name: str, arguments: Sequence[str]) -> str:
    text = " ".join(text.split()).removeprefix("//").strip().removeprefix("@launch").strip().removesuffix(";")
    text = text if "<<<" in text else f"<<<{text}>>>"
    written, _, rest = text.partition("<<<")
    is_short = not written.strip() or (name.endswith(f"::{written.strip()}"))
    text = f"{name if is_short else written}<<<{rest}"
    return f"{text}({', '.join(arguments)})" if text.endswith(">>>") else text


def _calling(name: str, chosen: Chosen, signature: Signature, choice: Choice) -> str:
    """Return the entry point, which takes the task's parameters and calls the author's function."""
    own = {each.name: passed(each.type) for each in chosen.arguments}
    if unknown := [each for each in own if each not in (*signature.argument_names, *choice.binds)]:
        raise TaskError(
            f"{chosen.name} takes {listed(unknown)}, which the signature lacks. Add each, or give it with --bind."
        )
    parameters = [
        f"{own[each].spelling if each in own and own[each].kind != 'enum' else _plain_type(signature, each)} {each}"
        for each in signature.argument_names
    ]
    arguments = [
        choice.binds.get(each) or (f"static_cast<{of.spelling}>({each})" if of.kind == "enum" else each)
        for each, of in own.items()
    ]
    body = [f"static const bool is_set_up = ({choice.setup}, true);"] if choice.setup else []
    body += _clearing(choice.zeroed)
    body.append(f"::{chosen.call}({', '.join(arguments)});")
    lines = "".join(f"    {line}\n" for line in body)
    return f"// @entry {name}\nvoid {name}({', '.join(parameters)}) {{\n{lines}}}\n"


def _plain_type(signature: Signature, name: str) -> str:
    if name in signature.pointers:
        return "void*"
    dtype = signature.scalars[name].dtype
    return {"float32": "float", "float64": "double", "bool": "bool", "int32": "int"}.get(dtype, "long long")


def _clearing(sizes: Mapping[str, str]) -> list[str]:
    lines = [f"cudaMemsetAsync({name}, 0, {size});" for name, size in sizes.items()]
    return [_CEIL_DIV] * any("ceil_div" in line for line in lines) + lines


def zeroing(source: str, outputs: Sequence[str] | Mapping[str, str]) -> str:
    """Return the source with lines that clear these outputs first. For an entry, each comes with its size in bytes."""
    lines = source.split("\n")
    if isinstance(outputs, Mapping) and language_of(source) == "cuda":
        call = max(number for number, line in enumerate(lines) if line.startswith("    ::"))
        return "\n".join([*lines[:call], *(f"    {line}" for line in _clearing(outputs)), *lines[call:]])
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
