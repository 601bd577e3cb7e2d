"""Cuts a source and its headers down to what some functions reach. Every line that stays keeps its number."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from harness.common.text import decode_text
from harness.sources import FileOutline, Include, ParsedFunction, Piece, header_bytes, linked_libraries
from kernel_mcp.drafting.functions import ParsedSource

_NARROW_FLOATS = (("__nv_fp8", "cuda_fp8.h"), ("bfloat16", "cuda_bf16.h"), ("half", "cuda_fp16.h"))


class Cut:
    """The part of a parsed source that the names in `roots` reach.

    It goes by name, so that every overload and specialisation of a name stays, and code that clang could not
    understand still keeps what it mentions. With no host compiler, only device code and the
    `kernels` can stay, and of one kernel's overloads `only` one.
    """

    def __init__(
        self,
        source: ParsedSource,
        roots: Iterable[str],
        kernels: Iterable[str] = (),
        only: ParsedFunction | None = None,
    ) -> None:
        self._source, self._outline = source, source.outline
        self._kernels, self._only = set(kernels), only
        self._roots = {*roots, *kernels}
        self._files = {file.path: file for file in self._outline.files}
        self._main = self._outline.files[0]
        self._folders = [Path(each).resolve() for each in source.choice.include_dirs]
        self.kept: set[tuple[str, int]] = set()
        """The file and the start of each piece that stays."""
        self._mentioned: set[str] = set()
        self._reach()

    def _reach(self) -> None:
        by_name, by_type = defaultdict[str, list[tuple[str, Piece]]](list), list[tuple[str, Piece]]()
        pending = [*self._roots, *(name for file in self._outline.files for name in file.mentions)]

        def keep(path: str, piece: Piece) -> None:
            if (path, piece.span[0]) not in self.kept:
                self.kept.add((path, piece.span[0]))
                pending.extend(piece.mentions)

        for file in self._outline.files:
            for piece in (each for each in file.pieces if self._may_stay(file, each)):
                for name in piece.names:
                    by_name[name].append((file.path, piece))
                by_type += [(file.path, piece)] if piece.types else []
                if piece.is_implicit:
                    keep(file.path, piece)
        while pending:
            if (name := pending.pop()) not in self._mentioned:
                self._mentioned.add(name)
                pending += self._outline.macros.get(name, ())
                # `make_float4` gives a float4 to code that never names the type.
                for path, piece in (
                    *by_name[name],
                    *(each for each in by_type if name.endswith(each[1].types)),
                ):
                    keep(path, piece)

    def _may_stay(self, file: FileOutline, piece: Piece) -> bool:
        if self._source.has_host:
            return "main" not in piece.names
        if piece.side != "kernel":
            return piece.side == "device"
        if (only := self._only) and only.name.rpartition("::")[2] in piece.names:
            # A launch rule cannot choose among overloads. A template's specialisations must stay with it.
            is_it = file.path == only.path and piece.span[0] <= only.offset < piece.span[1]
            others = (f for f in self._outline.functions if f.side == "kernel" and f.path == file.path)
            return is_it or not any(piece.span[0] <= f.offset < piece.span[1] for f in others)
        return not self._kernels.isdisjoint(piece.names)

    def mentions(self, name: str) -> bool:
        return name in self._mentioned

    def pieces(self, file: FileOutline, *, kept: bool) -> list[Piece]:
        return [piece for piece in file.pieces if ((file.path, piece.span[0]) in self.kept) == kept]

    @property
    def left_out(self) -> list[str]:
        """The names of the main file's kernels, host functions and host variables that go."""
        stay = {name for piece in self.pieces(self._main, kept=True) for name in piece.names}
        gone = (piece for piece in self.pieces(self._main, kept=False) if piece.side != "device")
        return [name for piece in gone for name in piece.names if name and name not in stay]

    @property
    def variables(self) -> list[str]:
        """The variables that stay, and that code which goes may have set."""
        files = self._outline.files
        gone = (piece for file in files for piece in self.pieces(file, kept=False) if piece.side == "host")
        used = {name for piece in gone for name in piece.mentions}
        kept = (piece for file in files for piece in self.pieces(file, kept=True) if piece.is_variable)
        return [name for piece in kept for name in piece.names if name in used]

    @property
    def undefined(self) -> dict[str, str]:
        """The host functions that it may call and that no file defines, by their symbols."""
        kept = (piece for file in self._outline.files for piece in self.pieces(file, kept=True))
        return {
            symbol: name for piece in kept for symbol, name in piece.undefined.items() if self.mentions(name)
        }

    def share_headers(self, other: "Cut") -> None:
        """Also keep what another source's cut keeps, since a task has one copy of each header."""
        self.kept |= {each for each in other.kept if each[0] != self._main.path}
        self._mentioned |= other._mentioned

    def main_text(self) -> str:
        return self._text(self._main, self._placed_includes(self._main))

    def headers(self) -> dict[str, str]:
        """Return the text of each header, by its path in the task. A library stays whole, and is left out."""
        places = {file.path: self._place(file.path) for file in self._outline.files[1:]}
        libraries = set(filter(self._is_library, {home for home, _ in places.values()}))
        return {
            f"{home}/{name}": self._text(self._files[path], self._placed_includes(self._files[path]))
            for path, (home, name) in places.items()
            if home not in libraries
        }

    def used_headers(self) -> list[str]:
        """Return the names in the task of the headers of which some declaration stays."""
        return [self._place(file.path)[1] for file in self._outline.files[1:] if self.pieces(file, kept=True)]

    def one_file(self) -> str:
        """Return the source with each header in the place of its first `#include`."""
        seen = set[str]()

        def inlined(file: FileOutline) -> str:
            seen.add(file.path)
            texts = {}
            for include in dict.fromkeys(each for each in file.includes if each.path):
                assert include.path
                text = "" if include.path in seen else inlined(self._files[include.path])
                texts[include] = f'{text}#line {include.line + 1} "{Path(file.path).name}"'
            text = re.sub(r"(?m)^[ \t]*#[ \t]*pragma[ \t]+once.*", "", self._text(file, texts))
            return f'#line 1 "{Path(file.path).name}"\n{text}'

        return inlined(self._main)

    def _text(self, file: FileOutline, new_includes: dict[Include, str]) -> str:
        raw = self._source.text.encode() if file is self._main else header_bytes(file.path)
        gone = [piece.span for piece in self.pieces(file, kept=False)]
        if not self._source.has_host:
            gone += [span for piece in self.pieces(file, kept=True) for span in piece.host_members]
        cut = bytearray(raw)
        for start, end in gone:
            cut[start:end] = re.sub(rb"[^\r\n]", b" ", raw[start:end])
        for start, end in file.lasting:
            cut[start:end] = raw[start:end]
        texts = {each: self._stand_in() for each in file.includes if self._is_unused(each)} | new_includes
        inside_gone = (each for each in file.includes if any(a < each.span[0] < b for a, b in gone))
        by_span = {each.span: text for each, text in (texts | dict.fromkeys(inside_gone, "")).items()}
        for (start, end), text in sorted(by_span.items(), reverse=True):
            cut[start:end] = text.encode()
        return re.sub(r"(?m)^ +$", "", decode_text(bytes(cut))).rstrip() + "\n"

    def _is_unused(self, include: Include) -> bool:
        """Return whether a header is missing, or is that of a library that nothing calls."""
        libraries = [] if include.path else linked_libraries(f"#include <{include.written}>")
        is_called = any(
            name.lower().startswith(library.lower()) for library in libraries for name in self._mentioned
        )
        return not is_called and bool(include.is_missing or libraries)

    def _stand_in(self) -> str:
        """Return what replaces an unused header. PyTorch's and cuBLAS's also bring the narrow floats."""
        declared = {name for file in self._outline.files for piece in file.pieces for name in piece.names}
        names = self._mentioned - declared
        header = next((file for sign, file in _NARROW_FLOATS if any(sign in name for name in names)), None)
        return f"#include <{header}>" if header else ""

    def _place(self, path: str) -> tuple[str, str]:
        """Return a header's include folder in the task, and its name there."""
        roots = {f"include-{number}": folder for number, folder in enumerate(self._folders, 1)}
        roots = {"include": Path(self._main.path).parent} | roots
        holders = [name for name, folder in roots.items() if Path(path).is_relative_to(folder)]
        home = max(holders, key=lambda name: len(roots[name].parts), default="include")
        name = re.sub(r"(?<![^/])\.\./", "parent/", os.path.relpath(path, roots[home]))
        return home, f"own_{name}" if "/" not in name and self._files[path].is_shadowed else name

    def _placed_includes(self, file: FileOutline) -> dict[Include, str]:
        """Return a new line for each `#include` that would not find its header in the task."""
        home, name = ("include", "") if file is self._main else self._place(file.path)
        lines = {}
        for include in file.includes:
            if include.path:
                place, beside = (
                    self._place(include.path),
                    os.path.normpath(Path(name).parent / include.written),
                )
                if include.written != place[1] and (home, beside) != place:
                    lines[include] = f'#include "{place[1]}"'
        return lines

    def _is_library(self, home: str) -> bool:
        """Return whether an `--include` folder compiles as it is, as CUTLASS does. Candidates then get all of it."""
        files = [file for file in self._outline.files[1:] if self._place(file.path)[0] == home]
        pieces = [piece for file in files for piece in file.pieces]
        has_host_code = any((piece.side == "host" and piece.names) or piece.host_members for piece in pieces)
        return (
            home != "include"
            and (self._source.has_host or not has_host_code)
            and not any(self._placed_includes(f) or any(map(self._is_unused, f.includes)) for f in files)
        )
