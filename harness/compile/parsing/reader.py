"""The parser's own process. It reads a request as JSON, and prints an `Outline`.

It imports little, since it starts anew for each file.
"""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from clang import cindex
from clang.cindex import Cursor, CursorKind

from harness.compile.parsing import cursors
from harness.compile.parsing.cursors import Data, children, describe_type, kind_of, span_of
from harness.compile.parsing.pieces import ParsedFile, decoded, macros_in
from harness.compile.parsing.tokens import header_bytes, is_torch_header, names_in
from harness.sandbox import landlock

_PRELUDE = Path(__file__).with_name("prelude.h")
_TORCH = Path(__file__).resolve().with_name("torch_stand_in.cuh")
_KEEP_GOING = 0x200
"""libclang's flag to go on after a missing header."""
_PROBE = "__kernel_mcp_probe_"
_MEMORY_BYTES = 4 << 30
_FLAGS = (
    *("-xcuda", "--cuda-device-only", "--cuda-gpu-arch=sm_90", "-nocudainc", "-nocudalib", "-nostdinc"),
    *("-std=c++20", "-w", "-ferror-limit=0", "-fno-spell-checking", "-U__CUDA__", "-D__CUDACC__"),
    "-D__CUDA_ARCH_LIST__=900",
)


class _Reading:
    """One parse of a request's source."""

    def __init__(self, request: Data, recoded: Iterable[str], more_flags: Iterable[str] = ()) -> None:
        self._request, self._main = request, request["path"]
        self._asked = [*request["types"], *(f"decltype({name})" for name in request["instances"])]
        # The semicolon ends whatever the source left open.
        probes = "".join(f"\n;using {_PROBE}{number} = {text};" for number, text in enumerate(self._asked))
        self._source = request["source"].encode()
        self._unit = cindex.Index.create().parse(
            self._main,
            [*_FLAGS, *request["flags"], "-include", str(_PRELUDE), *more_flags],
            [
                (self._main, self._source + b"\n" + probes.encode()),
                *((each, header_bytes(each)) for each in recoded),
            ],
            cindex.TranslationUnit.PARSE_DETAILED_PROCESSING_RECORD | _KEEP_GOING,
        )
        self._files = {self._main: ParsedFile(self._main, self._source.decode("latin-1"))}
        self._probes: dict[str, Cursor] = {}
        self._collect(self._unit.cursor)
        self.missing = [
            i["written"] for file in self._files.values() for i in file.includes if i["is_missing"]
        ]

    def to_recode(self) -> set[str]:
        """Return the headers that clang cannot read from the disk."""
        return {
            path
            for path in self._files
            if path != self._main and header_bytes(path) != Path(path).read_bytes()
        }

    def outline(self) -> Data:
        files, macros = self._files.values(), dict[str, set[str]]()
        for file in files:
            file.divide(cursors.skipped_ranges(self._unit, file.path))
            for name, body in macros_in(file.tokens):
                macros.setdefault(name, set()).update(body)
        pasting = {"##"}
        while more := {name for name, body in macros.items() if body & pasting} - pasting:
            pasting |= more
        varying = {name for name, body in macros.items() if "__CUDA_ARCH__" in body}
        while more := {n for file in files for n, _ in macros_in(file.by_architecture(varying))} - varying:
            varying |= more
        inlined = {file.path: names_in(file.tokens) for file in files}
        variables = {
            c.spelling for file in files for c in file.declarations if kind_of(c) == CursorKind.VAR_DECL
        }
        errors = [each for each in self._unit.diagnostics if each.severity >= each.Error]
        self._errors = [(each.location, each.spelling) for each in errors if each.location.file]
        answers = [self._answer(number) for number in range(len(self._asked))]
        types, instances = self._request["types"], self._request["instances"]
        return {
            "files": [
                file.outline(pasting, varying, inlined, variables, bool(self.missing))
                | {"is_shadowed": self._is_shadowed(file), "is_stand_in": file.path == str(_TORCH)}
                for file in files
            ],
            "functions": [
                function for file in files if file.path != str(_TORCH) for function in self._functions(file)
            ],
            "syntax_errors": [
                f"{Path(own.path).name}, line {each.location.line}: {each.spelling}"
                for each in errors
                if each.category_name == "Parse Issue"
                and each.location.file
                and (own := self._file_at(each.location))
                and each.location.offset < len(own.text)
            ],
            "macros": {name: sorted(body) for name, body in macros.items()},
            "types": dict(zip(types, answers, strict=False)),
            "instances": dict(zip(instances, answers[len(types) :], strict=True)),
        }

    def _is_shadowed(self, file: ParsedFile) -> bool:
        name = Path(file.path).name
        return name in self._request["built_in"] or any(
            Path(each, name).exists() for each in self._request["system"]
        )

    def _collect(self, scope: Cursor) -> None:
        for cursor in scope.get_children():
            location = cursor.location
            if location.is_in_system_header or not location.file or location.file.name == str(_PRELUDE):
                continue
            file, kind = self._file(location.file.name), kind_of(cursor)
            if location.offset >= len(file.text):
                self._probes[cursor.spelling] = cursor
            elif kind in (CursorKind.NAMESPACE, CursorKind.LINKAGE_SPEC):
                file.scopes.append(cursor)
                self._collect(cursor)
            elif kind == CursorKind.MACRO_INSTANTIATION:
                file.macro_uses.append(span_of(cursor))
            elif kind == CursorKind.MACRO_DEFINITION:
                file.active.append(location.offset)
            elif kind == CursorKind.INCLUSION_DIRECTIVE:
                file.includes.append(self._include(cursor))
            elif not kind.is_attribute() and file.text[slice(*span_of(cursor))] != ";":
                file.declarations.append(cursor)

    def _file(self, name: str) -> ParsedFile:
        path = name if name == self._main else os.path.realpath(name)
        if path not in self._files:
            self._files[path] = ParsedFile(path, header_bytes(path).decode("latin-1"))
        return self._files[path]

    def _include(self, cursor: Cursor) -> Data:
        try:
            name = cursor.get_included_file().name
        except AssertionError:  # This is how the bindings say that there is no file.
            name = None
        is_own = name and not any(name.startswith(f"{folder}/") for folder in self._request["system"])
        return {
            "span": span_of(cursor),
            "line": cursor.location.line,
            "written": cursor.spelling,
            "path": self._file(name).path if is_own else None,
            "is_missing": name is None and cursor.spelling not in self._request["built_in"],
        }

    def _functions(self, file: ParsedFile) -> Iterator[Data]:
        for cursor in file.declarations:
            if kind_of(cursor) not in cursors.FUNCTIONS or cursors.is_method(cursor):
                continue
            if not (bodies := children(cursor, CursorKind.COMPOUND_STMT)):
                continue
            start, opened = span_of(cursor)[0], span_of(bodies[0])[0]
            template = [span_of(each) for each in children(cursor, *cursors.TEMPLATE_PARAMETERS)]
            primary = None if template else cindex.conf.lib.clang_getSpecializedCursorTemplate(cursor)
            if primary is not None and primary.get_definition() is not None:  # The template stands for it.
                continue
            first = cursor.canonical  # Default arguments are usually in the prototype.
            parameters = children(cursor, CursorKind.PARM_DECL)
            yield {
                "name": cursors.qualified_name(cursor),
                "side": file.side_of(cursor),
                "path": file.path,
                "offset": cursor.location.offset,
                "line": cursor.location.line,
                "template": decoded(", ".join(file.text[start:end] for start, end in template)),
                "is_specialisation": primary is not None,
                "head": [
                    decoded(file.text[start : cursor.location.offset]),
                    decoded(file.text[cursor.location.offset + len(cursor.spelling) : opened]),
                ],
                "arguments": [
                    {
                        "name": each.spelling or earlier.spelling,
                        "type": describe_type(each.type),
                        "default": self._default(each) or self._default(earlier),
                    }
                    for each, earlier in zip(parameters, children(first, CursorKind.PARM_DECL), strict=False)
                ],
                "result": describe_type(cursor.result_type),
                "comment": decoded(file.comment_above(start)),
                "errors": [
                    f"{Path(file.path).name}, line {place.line}: {message}"
                    for place, message in self._errors
                    if start <= place.offset < opened and self._file_at(place) is file
                ],
            }

    def _file_at(self, place: cindex.SourceLocation) -> ParsedFile | None:
        name = place.file.name
        return self._files.get(name) or self._files.get(os.path.realpath(name))

    def _default(self, parameter: Cursor) -> str | None:
        file, (start, end) = self._file_at(parameter.location), span_of(parameter)
        sign = next((t for t in file.between(start, end) if t.text == "="), None) if file else None
        return " ".join(decoded(file.text[sign.end : end]).split()) if file and sign else None

    def _answer(self, number: int) -> Data | list[Data] | str:
        line = self._source.count(b"\n") + 3 + number
        errors = [text for place, text in self._errors if (place.file.name, place.line) == (self._main, line)]
        if errors or (probe := self._probes.get(f"{_PROBE}{number}")) is None:
            return re.sub(r"; did you mean.*", "", errors[0]) if errors else "it cannot be read"
        named = probe.underlying_typedef_type
        if number < len(self._request["types"]):
            return describe_type(named)
        function = named.get_canonical()
        return [describe_type(each) for each in (function.get_result(), *function.argument_types())]


def _outline(request: Data) -> Data:
    recoded: set[str] = set()
    while more := (reading := _Reading(request, recoded)).to_recode() - recoded:
        recoded |= more
    if not reading.missing:
        return reading.outline()
    # PyTorch's and cuBLAS's headers bring the narrow floats with them.
    flags = ["-include", "cuda_fp8.h"]
    if not request["is_confined"] and any(map(is_torch_header, reading.missing)):
        flags += ["-include", str(_TORCH)]
    return _Reading(request, recoded, flags).outline()


def main() -> None:
    request = json.load(sys.stdin)
    cindex.Index.create()  # Loads the library while files can still be opened.
    readable = [Path(folder) for folder in (*request["system"], _PRELUDE.parent)]
    readable += [Path(flag[2:]) for flag in request["flags"] if flag.startswith("-I")]
    is_confined = request["is_confined"] and landlock.landlock_version()
    try:
        outline = landlock.run_confined(
            lambda: _outline(request),
            access=landlock.FileAccess(read=readable) if is_confined else None,
            timeout_s=request["timeout_s"],
            memory_bytes=_MEMORY_BYTES,
        )
    except TimeoutError:
        sys.exit(f"it took over {request['timeout_s']:g} s")
    except landlock.ChildDied:
        sys.exit("the parser crashed, or ran out of memory")
    json.dump(outline, sys.stdout)


if __name__ == "__main__":
    main()
