"""Compiles a draft's CUDA code first, so that its errors come at once, and places errors in the author's files."""

import re

from harness.model.artifact import Diagnostic
from harness.referee import Referee
from kernel_mcp.drafting.draft import CodeOrigin, Draft
from kernel_mcp.drafting.probing import UnfitError


def require_compiling(draft: Draft, referee: Referee) -> None:
    """Raise `UnfitError` with the compiler's errors, if there are any."""
    for name, origin in draft.origins.items():
        if not (draft.folder / name).exists():
            continue
        compiled = referee.compile(draft.save(), draft.get(name))
        if compiled.status == "compile_error":
            errors = [_placed(each, origin) for each in compiled.diagnostics if each.severity == "error"]
            errors += [f"The compiler says {more} more." for more in [compiled.omitted_diagnostics] if more]
            raise UnfitError("\n  ".join([f"{origin.name} does not compile:", *errors, origin.hint]).rstrip())


def in_authors_file(problem: str, draft: Draft) -> str:
    """Return a run's fault with the file and lines as the author has them, if it lies in their code."""
    found = re.search(r"(\w+\.cu): Line (\d+)", problem)
    origin = draft.origins.get(found[1]) if found else None
    if not (found and origin and 1 <= int(found[2]) - origin.shift <= origin.lines):
        return problem
    rest = re.sub(
        r"(?<=\b[Ll]ine )\d+", lambda line: str(int(line[0]) - origin.shift), problem[found.end(1) :]
    )
    return problem[: found.start()] + origin.name + rest


def _placed(error: Diagnostic, origin: CodeOrigin) -> str:
    if not error.line:
        return error.message
    line = error.line - origin.shift
    if 1 <= line <= origin.lines:
        return f"{origin.name}, line {line}: {error.message}"
    place = f"`{error.text}`" if error.text else "the launch"
    return f"In {place}, which is written from the options: {error.message}"
