"""Cuts a source and its headers down to what some functions reach. Every line that stays keeps its number."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from harness.common.text import decode_text
from harness.sources import FileOutline, Include, ParsedFunction, Piece, header_bytes, linked_libraries
from kernel_mcp.drafting.functions import ParsedSource

_DEFINED = re.compile(rb"^[ \t]*#[ \t]*define[ \t]+(\w+)", re.MULTILINE)
_TORCH_GLOBAL = re.compile(r"[A-Z0-9_]+|(?:gpu|THC)\w+")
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
        self._files = {file.path: file for file in self._outline.files if not file.is_stand_in}
        self._main = self._outline.files[0]
        self._folders = [Path(each).resolve() for each in source.choice.include_dirs]
        self.kept: set[tuple[str, int]] = set()
        """The file and the start of each piece that stays."""
        self._mentioned: set[str] = set()
        self._rivals: set[str] = set()
        self._unwanted: list[tuple[int, int]] = []
        """The stand-in's names that the author defines too, and the lines of the macros among them."""
        self._reach()
        self.stand_in_line = ""
        """The `#include` of the stand-in for PyTorch's headers, if the code that stays needs that."""
        if torch := next((file for file in self._outline.files if file.is_stand_in), None):
            self._take_stand_in(torch)

    def _take_stand_in(self, torch: FileOutline) -> None:
        """Reach into the stand-in too, less what the author's files define for themselves."""
        own = {name for file in self._files.values() for name in self._defined_in(file)}
        offered = set(filter(_TORCH_GLOBAL.fullmatch, self._defined_in(torch)))
        if self._mentioned.isdisjoint({"at", "c10", "torch"} | offered - own):
            return
        raw, rivals = self._raw(torch), offered & own
        lines = ((span, _DEFINED.match(raw[slice(*span)])) for span in torch.lasting)
        self._unwanted = [span for span, macro in lines if macro and macro[1].decode() in rivals]
        self._rivals, self._files[torch.path] = rivals, torch
        self.stand_in_line = f'#include "{Path(torch.path).name}"\n'
        self.kept, self._mentioned = set(), set()
        self._reach()

    def _defined_in(self, file: FileOutline) -> set[str]:
        macros = {name.decode() for name in _DEFINED.findall(self._raw(file))}
        return macros | {name for piece in file.pieces for name in piece.names}

    def _raw(self, file: FileOutline) -> bytes:
        return self._source.text.encode() if file is self._main else header_bytes(file.path)

    def _reach(self) -> None:
        by_name, by_type = defaultdict[str, list[tuple[str, Piece]]](list), list[tuple[str, Piece]]()
        pending = [*self._roots, *(name for file in self._outline.files for name in file.mentions)]

        def keep(path: str, piece: Piece) -> None:
            if (path, piece.span[0]) not in self.kept:
                self.kept.add((path, piece.span[0]))
                pending.extend(piece.mentions)

        for file in self._files.values():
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
                for path, piece in by_name.get(name, ()):
                    keep(path, piece)
                for path, piece in by_type:
                    # `make_float4` gives one of CUDA's types to code that never names it.
                    if any(name == of or (name.endswith(of) and of not in by_name) for of in piece.types):
                        keep(path, piece)

    def _may_stay(self, file: FileOutline, piece: Piece) -> bool:
        if file.is_stand_in and not self._rivals.isdisjoint(piece.names):
            return False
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
        places = {path: self._place(path) for path in list(self._files)[1:]}
        libraries = set(filter(self._is_library, {home for home, _ in places.values()}))
        return {
            f"{home}/{name}": self._text(self._files[path], self._placed_includes(self._files[path]))
            for path, (home, name) in places.items()
            if home not in libraries
        }

    def used_headers(self) -> list[str]:
        """Return the names in the task of the headers of which some declaration stays."""
        own = (file for file in self._outline.files[1:] if not file.is_stand_in)
        return [self._place(file.path)[1] for file in own if self.pieces(file, kept=True)]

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

        return "".join(inlined(file) for file in self._files.values() if file.is_stand_in) + inlined(
            self._main
        )

    def _text(self, file: FileOutline, new_includes: dict[Include, str]) -> str:
        raw = self._raw(file)
        gone = [piece.span for piece in self.pieces(file, kept=False)]
        if not self._source.has_host:
            gone += [span for piece in self.pieces(file, kept=True) for span in piece.host_members]
        cut, is_idle = bytearray(raw), file is not self._main and not self._gives_something(file)
        for start, end in gone:
            cut[start:end] = re.sub(rb"[^\r\n]", b" ", raw[start:end])
        for start, end in file.lasting:
            is_unwanted = file.is_stand_in and (start, end) in self._unwanted
            # A header that gives nothing has no say in how the rest is built.
            is_unwanted |= bool(is_idle and re.match(rb"#\s*error", raw[start:end]))
            cut[start:end] = re.sub(rb"[^\r\n]", b" ", raw[start:end]) if is_unwanted else raw[start:end]
        texts = {
            each: self._replacement(each) for each in file.includes if self._is_unused(each)
        } | new_includes
        inside_gone = (each for each in file.includes if any(a < each.span[0] < b for a, b in gone))
        by_span = {each.span: text for each, text in (texts | dict.fromkeys(inside_gone, "")).items()}
        by_span |= {(at, at + len("const")): "constexpr" for at in self._chained_floats(file)}
        for (start, end), text in sorted(by_span.items(), reverse=True):
            cut[start:end] = text.encode()
        return re.sub(r"(?m)^ +$", "", decode_text(bytes(cut))).rstrip() + "\n"

    def _gives_something(self, file: FileOutline) -> bool:
        named = any(piece.names for piece in self.pieces(file, kept=True))
        return named or not self._mentioned.isdisjoint(m.decode() for m in _DEFINED.findall(self._raw(file)))

    def _chained_floats(self, file: FileOutline) -> list[int]:
        """Return where `const` must be `constexpr`: unlike nvcc, NVRTC cannot make one `const float` from another."""
        if self._source.has_host:
            return []
        floats = [
            p for f in self._files.values() for p in self.pieces(f, kept=True) if p.float_const is not None
        ]
        pairs = ((a, b) for a in floats for b in floats if a is not b and {*b.names} & {*a.mentions})
        chained = {id(piece) for pair in pairs for piece in pair}
        return [p.float_const for p in file.pieces if id(p) in chained and p.float_const is not None]

    def _is_unused(self, include: Include) -> bool:
        """Return whether a header is missing, or is that of a library that nothing calls."""
        if not (include.path or self._source.has_host) and self._is_for_the_host(include.written):
            return True
        libraries = [] if include.path else linked_libraries(f"#include <{include.written}>")
        is_called = any(
            name.lower().startswith(library.lower()) for library in libraries for name in self._mentioned
        )
        return not is_called and bool(include.is_missing or libraries)

    def _is_for_the_host(self, header: str) -> bool:
        """Return whether this is a part of Thrust or CUB that the kernels do not use. NVRTC refuses most of them."""
        if header.startswith("thrust/"):
            stem = Path(header).stem
            return not (self.mentions("thrust") and any(name.endswith(stem) for name in self._mentioned))
        return header.startswith("cub/device/")

    def _replacement(self, include: Include) -> str:
        """Return what replaces an unused header. PyTorch's and cuBLAS's also bring the narrow floats."""
        if include.written.startswith("cub/device/") and self.mentions("cub"):
            return "#include <cub/cub.cuh>"
        declared = {name for file in self._files.values() for piece in file.pieces for name in piece.names}
        names = self._mentioned - declared
        header = next((file for sign, file in _NARROW_FLOATS if any(sign in name for name in names)), None)
        return f"#include <{header}>" if header else ""

    def _place(self, path: str) -> tuple[str, str]:
        """Return a header's include folder in the task, and its name there."""
        if self._files[path].is_stand_in:
            return "include", Path(path).name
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
                is_found = (home, beside) == place and not self._files[include.path].is_shadowed
                if include.written != place[1] and not is_found:
                    lines[include] = f'#include "{place[1]}"'
        return lines

    def _is_library(self, home: str) -> bool:
        """Return whether an `--include` folder compiles as it is, as CUTLASS does. Candidates then get all of it."""
        files = [file for file in list(self._files.values())[1:] if self._place(file.path)[0] == home]
        pieces = [piece for file in files for piece in file.pieces]
        has_host_code = any((piece.side == "host" and piece.names) or piece.host_members for piece in pieces)
        return (
            home != "include"
            and (self._source.has_host or not has_host_code)
            and not any(self._placed_includes(f) or any(map(self._is_unused, f.includes)) for f in files)
        )
