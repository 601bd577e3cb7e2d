"""Finds the headers of the checkout under test, so that an edit to one is judged like an edit to the kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.common.text import decode_text
from harness.task import Task
from kernel_mcp.drafting.cuda_files import local_headers
from kernel_mcp.drafting.options import SourceFile


@dataclass(frozen=True)
class Checkout:
    """The kernel under test, and where its headers are."""

    source: str
    folder: Path
    """The folder that holds the kernel's file."""
    include_dirs: Sequence[Path] = ()
    name: str = ""
    """The file's."""


@dataclass(frozen=True)
class Headers:
    """The include folders to compile a checkout with, and how its headers differ from the pack's."""

    include_dirs: tuple[Path, ...]
    edited: list[str]
    borrowed: list[str]
    """The headers that the kernel names and only the pack has."""


def find_headers(checkout: Checkout, task: Task, scratch: Path) -> Headers:
    """Find a checkout's headers, and compare them with the pack's.

    They are searched as nvcc would: beside the kernel, then the given folders, then an export's, then the
    pack's.
    """
    scratch.mkdir()
    # Copied, as the compiler may read all of an include folder, and the kernel's holds much else.
    beside = local_headers(SourceFile("", checkout.source, checkout.folder))
    for name, text in beside.items():
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / name).write_text(text, encoding="utf-8")
    exported = [checkout.folder / f"include/{number}" for number in range(len(task.include_dirs))]
    own = [scratch, *(each.resolve() for each in (*checkout.include_dirs, *exported) if each.is_dir())]
    packed, own_files = _files(task.include_dirs), _files(own)
    edited = [name for name in packed if name in own_files and _text(own_files[name]) != _text(packed[name])]
    borrowed = [name for name in packed if name not in own_files and name in checkout.source]
    # With the same headers, the pack's folders alone keep a precompiled artifact matching.
    is_same = not edited and own_files.keys() <= packed.keys()
    return Headers(task.include_dirs if is_same else (*own, *task.include_dirs), edited, borrowed)


def _files(folders: Sequence[Path]) -> dict[str, Path]:
    """Return the folders' files by the name under which each is included. The first folder wins."""
    return {
        path.relative_to(folder).as_posix(): path
        for folder in reversed(folders)
        for path in sorted(folder.rglob("*"))
        if path.is_file()
    }


def _text(file: Path) -> str:
    return decode_text(file.read_bytes())
