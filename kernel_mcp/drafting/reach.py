"""Finds the declarations of a source and its headers that some functions reach."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from harness.sources import FileOutline, ParsedFunction, Piece, header_bytes
from kernel_mcp.drafting.functions import ParsedSource

_DEFINED = re.compile(rb"^[ \t]*#[ \t]*define[ \t]+(\w+)", re.MULTILINE)
_TORCH_GLOBAL = re.compile(r"[A-Z0-9_]+|(?:gpu|THC)\w+")


class Reach:
    """The part of a parsed source that the names in `roots` reach.

    It goes by name, so that every overload and specialisation of a name stays, and code that clang could not
    understand still keeps what it mentions. A name counts only once its namespaces are named too. With no host
    compiler, only device code and the `kernels` can stay, and of one kernel's overloads `only` one.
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

        # Code for another architecture may use the names around it without their namespaces.
        pending += [
            s for file in self._files.values() if file.mentions for p in file.pieces for s in p.scopes
        ]
        by_scope = defaultdict[str, list[tuple[str, Piece]]](list)

        def keep(path: str, piece: Piece) -> None:
            if closed := next((scope for scope in piece.scopes if scope not in self._mentioned), None):
                by_scope[closed].append((path, piece))
            elif (path, piece.span[0]) not in self.kept:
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
                for path, piece in (*by_name.get(name, ()), *by_scope.pop(name, ())):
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

    def share_headers(self, other: "Reach") -> None:
        """Also keep what another source's cut keeps, since a task has one copy of each header."""
        self.kept |= {each for each in other.kept if each[0] != self._main.path}
        self._mentioned |= other._mentioned

    def _gives_something(self, file: FileOutline) -> bool:
        named = any(piece.names for piece in self.pieces(file, kept=True))
        return named or not self._mentioned.isdisjoint(m.decode() for m in _DEFINED.findall(self._raw(file)))
