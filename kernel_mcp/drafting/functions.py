"""Finds the function that the author named, among those that a source defines."""

import functools
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.common.text import did_you_mean
from harness.model.errors import TaskError
from harness.sources import (
    Outline,
    ParsedArgument,
    ParsedFunction,
    ParsedType,
    clean_source,
    is_host_header,
    is_torch_header,
    read_outline,
)
from kernel_mcp.drafting.choice import Choice
from kernel_mcp.drafting.options import SourceFile

_NAMED = re.compile(r"(?:::)?(?P<name>\w+(?:::\w+)*)\s*(?P<instance><.*>)?(?::(?P<line>\d+))?")
_NUMBER = "__kernel_mcp_number<__kernel_mcp_whole({})>"
_MOST_LISTED = 12
_OVERLOAD = "kernel_mcp_overload"
_NO_TORCH = (
    "A launcher that uses PyTorch's tensors or dispatch macros cannot be an entry. Give its kernel with "
    "--kernel and --launch, or a Python function that calls it."
)


@dataclass(frozen=True)
class Chosen:
    """A function, or one instance of a template."""

    function: ParsedFunction
    call: str
    """How code outside any namespace names it."""
    arguments: tuple[ParsedArgument, ...]
    result: ParsedType

    @property
    def name(self) -> str:
        return plain_name(self.function.name)


@dataclass(frozen=True)
class ParsedSource:
    """A user's CUDA or C++ file, as the compiler that will build it sees it."""

    file: SourceFile
    choice: Choice
    has_host: bool
    types: tuple[str, ...] = ()
    """Types to look up in it."""
    named: str | None = None
    """The function that will be chosen, if that is known. Naming a template's instance here saves a second parse."""
    words: tuple[str, ...] = ()
    """Names that may be those of its constants."""

    @functools.cached_property
    def text(self) -> str:
        others = "".join(f'\n#include "{each}"\n' for each in self.choice.sources)
        return clean_source(self.file.text) + others

    @functools.cached_property
    def outline(self) -> Outline:
        named = _NAMED.fullmatch((self.named or "").strip())
        return self._read([named["name"] + named["instance"]] if named and named["instance"] else [])

    def _read(self, instances: Sequence[str], more_code: str = "") -> Outline:
        return read_outline(
            self.text + more_code,
            self.file.name,
            self.file.folder,
            has_host=self.has_host,
            defines=self.choice.defines,
            include_dirs=[Path(each) for each in self.choice.include_dirs],
            types=[*self.types, *map(_NUMBER.format, self.words)],
            instances=instances,
        )

    @functools.cached_property
    def constants(self) -> dict[str, int]:
        """The value of each of `words` that is an integer constant: a macro, an enumerator or a variable."""
        defined = {*self.outline.macros, *(each.partition("=")[0] for each in self.choice.defines)}
        words = [word for word in self.words if word in defined or self._declares(plain_name(word), "device")]
        found = _numbers(self.outline, words)
        if opening := self.opening(word for word in words if word not in (*found, *defined)):
            found = _numbers(self._read([], f"\n{opening}\n"), words) | found
        return found

    def opening(self, words: Iterable[str]) -> str:
        """Return the lines that let code at the file's end use these names as the chosen function's namespace does."""
        if not any(self._declares(plain_name(word), "device", "host") for word in words):
            return ""
        own = plain_name(re.sub(r":\d+$", "", self.named or ""))
        named = [each for each in self.outline.functions if plain_name(each.name) == own] or self.kernels
        scopes = named[0].name.split("::")[:-1] if named else []
        return " ".join(f"using namespace ::{'::'.join(scopes[: n + 1])};" for n in range(len(scopes)))

    def _declares(self, name: str, *sides: str) -> bool:
        files = (file for file in self.outline.files if not file.is_stand_in)
        return any(name in piece.names and piece.side in sides for file in files for piece in file.pieces)

    @property
    def kernels(self) -> list[ParsedFunction]:
        """The file's own kernels, or those of its headers if it has none."""
        found = [each for each in self.outline.functions if each.side == "kernel"]
        return [each for each in found if each.path == self.outline.files[0].path] or found

    @property
    def launchers(self) -> list[ParsedFunction]:
        """The file's functions that launch a kernel, and whose parameters a task could supply."""
        main = self.outline.files[0]
        kernels = {plain_name(each.name) for each in self.outline.functions if each.side == "kernel"}
        spans = [piece.span for piece in main.pieces if piece.launches or kernels & {*piece.mentions}]
        return [
            each
            for each in self.outline.functions
            if (each.side, each.path) == ("host", main.path)
            and each.name != "main"
            and not each.errors
            and any(argument.type.kind == "pointer" for argument in each.arguments)
            and any(start <= each.offset < end for start, end in spans)
        ]

    @property
    def missing(self) -> list[str]:
        """Each header that was not found and could matter, and where it is included."""
        found = {
            include.written: f"{include.written} ({Path(file.path).name}, line {include.line})"
            for file in reversed(self.outline.files)
            for include in file.includes
            if include.is_missing
            and (self.has_host or not (is_host_header(include.written) or is_torch_header(include.written)))
        }
        return sorted(found.values())

    @property
    def lacks_torch(self) -> bool:
        """Whether its host code includes a header of PyTorch's, and none was found."""
        return any(map(is_torch_header, self.missing))

    @property
    def missing_hint(self) -> str:
        if not self.missing:
            return ""
        return f"These headers were not found: {listed(self.missing)}. " + (
            _NO_TORCH
            if self.lacks_torch and not self.choice.launch
            else "If the code needs one, give its folder with --include."
        )

    @property
    def unseen_hint(self) -> str:
        """What may have hidden a function from the parser, or made it look like another kind."""
        errors = self.outline.syntax_errors
        return (
            f"{self.missing_hint} {f'A syntax error may be the cause: {errors[0]}' if errors else ''}".strip()
        )

    def choose(self, written: str, option: str) -> Chosen:
        """Return the function that an option names, as `NAME`, `NAME<ARGUMENTS>`, or either with `:LINE`."""
        if not (named := _NAMED.fullmatch(written.strip())):
            raise TaskError(
                f"{option} cannot be {written[:80]!r}. Give a name, such as scale or 'scale<float, 4>'."
            )
        function, instance = self._find(named, option), named["instance"] or ""
        where = f"{function.name} ({Path(function.path).name}, line {function.line})"
        if function.errors:
            errors = "".join(f"\n  {error}" for error in dict.fromkeys(function.errors))
            takes_tensors = option == "--entry" and re.search(r"'(?:at|torch|c10)\b", errors)
            advice = _NO_TORCH if takes_tensors else self.missing_hint
            raise TaskError(f"The declaration of {function.name} cannot be read:{errors}\n{advice}".strip())
        if not function.template:
            call = function.name + (_written_instance(function) if function.is_specialisation else "")
            return Chosen(function, call, _with_names(function.arguments), function.result)
        if not instance:
            raise TaskError(
                f"{where} is a template over <{function.template}>. Give the instance, as in "
                f"{option} '{plain_name(function.name)}<...>'."
            )
        call = function.name + instance
        if isinstance(types := self._instance(function, instance), str):
            raise TaskError(
                f"{call} is no instance of {where}, a template over <{function.template}>: {types}."
            )
        if len(types) != len(function.arguments) + 1:
            raise TaskError(f"{where} has a pack of parameters, which have no names. Give a --signature.")
        pairs = zip(function.arguments, types[1:], strict=True)
        # A function's type has lost the `const` of what it takes by value.
        arguments = [
            each.model_copy(update={"type": real.model_copy(update={"is_const": each.type.is_const})})
            for each, real in pairs
        ]
        return Chosen(function, call, _with_names(arguments), types[0])

    def _instance(self, function: ParsedFunction, instance: str) -> tuple[ParsedType, ...] | str:
        """Return the result and argument types of a template's instance, or why there is none."""
        call, again = function.name + instance, ""
        if sum(each.name == function.name for each in self.outline.functions) > 1:
            # An overloaded name has no type, so this overload is declared again under a name of its own.
            *scopes, _ = function.name.split("::")
            opened = "".join(f"namespace {scope} {{ " for scope in scopes)
            again = f"{opened}{_OVERLOAD.join(function.head)};{' }' * len(scopes)}"
            call = "::".join([*scopes, _OVERLOAD]) + instance
        outline = self.outline if call in self.outline.instances else self._read([call], f"\n{again}\n")
        return outline.instances[call]

    def _find(self, named: re.Match[str], option: str) -> ParsedFunction:
        name, functions = named["name"], self.outline.functions
        found = [each for each in functions if each.name == name]
        found = found or [each for each in functions if each.name.endswith(f"::{name}")]
        sides = {"--kernel": ("kernel",), "--entry": ("host",)}.get(option, ("host", "kernel", "device"))
        if found and not any(each.side in sides for each in found):
            hint = self.unseen_hint if self.outline.syntax_errors else ""
            raise TaskError(f"{_OTHER_SIDE[found[0].side].format(name=name)} {hint}".strip())
        found = [each for each in found if each.side in sides]
        found = [each for each in found if _is_generic(each) == bool(named["instance"])] or found
        wanted = "".join((named["instance"] or "").split())
        found = [
            e for e in found if e.is_specialisation and "".join(_written_instance(e).split()) == wanted
        ] or found
        if not found:
            offered = self.kernels if option == "--kernel" else self.launchers if option == "--entry" else []
            names = [plain_name(each.name) for each in offered]
            known = names or [plain_name(each.name) for each in functions if each.side in sides]
            advice = did_you_mean(name, known) or (f" It has {listed(names)}." if names else "")
            raise TaskError(f"{self.file.name} defines no {name}.{advice} {self.unseen_hint}".strip())
        if named["instance"] and not _is_generic(found[0]):
            raise TaskError(f"{name} is no template. Give {option} {name}.")
        written = [_written_instance(each) for each in found if each.is_specialisation]
        if (
            wanted
            and len(written) == len(found)
            and {wanted, ""}.isdisjoint("".join(w.split()) for w in written)
        ):
            raise TaskError(
                f"{name} is defined only as {listed(name + each for each in written)}. Give one of those."
            )
        at_line = [each for each in found if not named["line"] or each.line == int(named["line"])]
        at_line = [each for each in at_line if each.path == self.outline.files[0].path] or at_line
        if len(at_line) != 1:
            lines = "".join(
                f"\n  {Path(each.path).name}, line {each.line}: {each.name}{' '.join(each.head[1].split())}"
                for each in found
            )
            example = shlex.quote(f"{name}{named['instance'] or ''}:{found[0].line}")
            raise TaskError(f"Say which {name}, by its line, as in {option} {example}.{lines}")
        return at_line[0]


_OTHER_SIDE = {
    "kernel": "{name} is a kernel. Give it with --kernel and --launch, or give --entry the function that launches it.",
    "host": "{name} is a host function. If it launches the kernel, give it with --entry, and no --launch.",
    "device": "{name} is a function for kernels to call. Give --kernel a __global__ function, or --entry its launcher.",
}


def _is_generic(function: ParsedFunction) -> bool:
    return bool(function.template) or function.is_specialisation


def _written_instance(function: ParsedFunction) -> str:
    """Return a specialisation's template arguments, or nothing if it leaves them to be deduced."""
    found = re.match(r"\s*(<.*?>)\s*\(", function.head[1], re.DOTALL)
    return " ".join(found[1].split()) if found else ""


def _numbers(outline: Outline, words: Iterable[str]) -> dict[str, int]:
    found = {word: outline.types[_NUMBER.format(word)] for word in words}
    return {
        word: int(value[1])
        for word, of in found.items()
        if isinstance(of, ParsedType) and (value := re.search(r"<(-?\d+)", of.spelling))
    }


def plain_name(name: str) -> str:
    """Return a function's name without namespaces or template arguments."""
    return name.partition("<")[0].rpartition("::")[2].strip()


def listed(names: Iterable[str]) -> str:
    names = list(dict.fromkeys(names))
    rest = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {rest} more" if rest > 0 else "")


def _with_names(arguments: Sequence[ParsedArgument]) -> tuple[ParsedArgument, ...]:
    return tuple(
        each if each.name else each.model_copy(update={"name": f"unnamed{number}"})
        for number, each in enumerate(arguments, 1)
    )
