"""Makes the patch that `report` keeps with a run."""

import difflib
import io
from pathlib import Path

from harness.model.errors import HarnessError
from harness.sources import language_of
from harness.task.coverage import good_for
from kernel_mcp.drafting.functions import listed
from kernel_mcp.drafting.options import SourceFile
from kernel_mcp.drafting.origin import Origin
from kernel_mcp.evidence.patch import Patch
from kernel_mcp.evidence.winner import Winner
from kernel_mcp.export.patching.cuda_files import put_back_cuda
from kernel_mcp.export.patching.merging import Merged, NotMechanical
from kernel_mcp.export.patching.python_files import put_back_python


def make_patch(winner: Winner, origin: Origin, path: Path) -> Patch:
    """Return the patch for the user's file as it is now, or one that says why there is none."""
    digest = winner.candidate.source_hash
    try:
        file = SourceFile.read(path)
        merged = put_back(file, origin, winner.candidate.source, winner.task.include_dirs)
        diff = unified_diff(path.read_bytes(), file.text, merged.text, origin.file)
    except HarnessError as error:
        return Patch(origin.file, digest, reason=str(error))
    bound = listed(f"{name} = {value}" for name, value in origin.choice.binds.items())
    scope = f"Nothing in the patch checks a call. The winner is good for {good_for(winner.task)}"
    scope += f" It was judged only with {bound}." * bool(bound)
    return Patch(origin.file, digest, diff, (*merged.steps, scope))


def put_back(file: SourceFile, origin: Origin, winner: str, headers: tuple[Path, ...]) -> Merged:
    """Return the file with the winner in it, or raise `NotMechanical`."""
    if (language_of(winner) == "python") != file.is_python:
        raise NotMechanical("The winner is in another language.")
    if file.is_python:
        return put_back_python(file, origin.choice, winner)
    return put_back_cuda(file, origin, winner, headers)


def unified_diff(raw: bytes, before: str, after: str, name: str) -> str:
    """Return a patch to a file's very bytes, so that its line ends and its comments' encoding stay.

    A byte that is not UTF-8 is held as Python's `surrogateescape` holds it.
    """
    lines = [line.decode(errors="surrogateescape") for line in io.BytesIO(raw)]
    old, new = (io.StringIO(text).readlines() for text in (before, after))
    if [_ascii(line) for line in lines] != [_ascii(line) for line in old]:
        raise NotMechanical("The file is in UTF-16 or in Markdown. Save its code alone, as UTF-8.")
    newline = "\r\n" if lines[0].endswith("\r\n") else "\n"
    patched: list[str] = []
    for kind, a, b, c, d in difflib.SequenceMatcher(None, old, new).get_opcodes():
        patched += lines[a:b] if kind == "equal" else [line.replace("\n", newline) for line in new[c:d]]
    if raw.startswith(b"\xef\xbb\xbf") and not patched[0].startswith("\ufeff"):
        patched = [f"\ufeff{patched[0]}", *(line.removeprefix("\ufeff") for line in patched[1:])]
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
        for line in difflib.unified_diff(lines, patched, f"a/{name}", f"b/{name}")
    )


def _ascii(line: str) -> bytes:
    return line.encode("ascii", errors="ignore").rstrip()
