"""Cuts a source and its headers down to what some functions reach. Every line that stays keeps its number."""

import os
import re
from pathlib import Path

from harness.common.text import decode_text
from harness.sources import FileOutline, Include, linked_libraries
from kernel_mcp.drafting.reach import Reach

_NARROW_FLOATS = (("__nv_fp8", "cuda_fp8.h"), ("bfloat16", "cuda_bf16.h"), ("half", "cuda_fp16.h"))


class Cut(Reach):
    """The text that stays of a source and its headers, and where each header goes in the task."""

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
            # NVRTC may decide an `#if` otherwise than clang did, and meet code that was never cut.
            gone += file.skipped if file is not self._main and not self.pieces(file, kept=True) else ()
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
        folders = (Path(each).resolve() for each in self._source.choice.include_dirs)
        roots = {f"include-{number}": folder for number, folder in enumerate(folders, 1)}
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
