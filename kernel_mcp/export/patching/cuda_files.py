"""Puts a CUDA winner back into the file that its task was cut from."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.sources import Piece, blanked, directive_lines, language_of, split_files
from kernel_mcp.drafting.choice import Choice
from kernel_mcp.drafting.cuda_files import Cutout, cut_parsed, parse
from kernel_mcp.drafting.functions import ParsedSource, listed
from kernel_mcp.drafting.options import SourceFile
from kernel_mcp.drafting.origin import Origin
from kernel_mcp.export.patching.merging import (
    READ_HOST_CODE,
    Edit,
    Merged,
    NotMechanical,
    SourcePart,
    edited,
    merge,
    unjudged_users,
)

_TOKEN = re.compile(r'"(?:\\.|[^"\\\n])*"|\w+|[-+*/%&|^<>=!:#]+|\S')
_PREPROCESSOR = re.compile(r"^[ \t]*(#[ \t]*(\w*)[ \t]*(\w*)(?:\\\n|[^\n])*)", re.MULTILINE)
_DIRECTIVE = re.compile(
    r"^[ \t]*//[ \t]*@ ?(?:launch|zero|workspace|options|tensor_map|entry)\b(?:\\\n|.)*\n?", re.MULTILINE
)


@dataclass(frozen=True)
class _Parts:
    """A file's top level."""

    pieces: dict[SourcePart, Piece]
    lines: list[SourcePart]
    """Its preprocessor lines. A `#define` has a name."""
    scopes: list[str]
    """The tokens of all else: namespaces, and code that an `#if` leaves out."""


def put_back_cuda(file: SourceFile, origin: Origin, winner: str, headers: Sequence[Path]) -> Merged:
    """Return the file with the winner in it, or raise `NotMechanical`. `headers` are the task's include folders."""
    choice = origin.choice_for(file, winner)
    if language_of(winner) != ("cuda" if choice.entry else "device"):
        was, now = ("a host launcher", "kernels alone") if choice.entry else ("kernels alone", "host code")
        raise NotMechanical(f"The task started from {was}, and the winner has {now}.")
    if len(split_files(winner)) > 1:
        raise NotMechanical("The winner is several files.")
    source = parse(file, choice)
    cutout, own = cut_parsed(source, choice), _parts(source, file.text)
    # With no folder, the parser is confined, as it must be for an agent's code.
    folders = Choice(include_dirs=tuple(map(str, headers)))
    theirs = ParsedSource(SourceFile("winner.cu", winner), folders, source.has_host)
    new = _parts(theirs, winner)
    caller = _form(_PREPROCESSOR.sub("", cutout.tail))
    if caller not in _form(_PREPROCESSOR.sub("", winner)):
        raise NotMechanical(
            f"The winner changes the function that the task added to call your {choice.entry}."
        )
    wanted = [each for each in new.pieces if each.form not in caller]
    scopes = iter(own.scopes)
    if not all(token in scopes for token in new.scopes):
        raise NotMechanical("The winner has a namespace or an `#if` of its own, outside any function.")

    text, changed, kept = _merged(file.text, source, cutout, own, new, wanted)
    if not choice.entry and directive_lines(winner) != directive_lines(cutout.source):
        # So that the gate launches it as it was judged.
        rule = "".join(f"// {line}\n" for line in directive_lines(winner))
        text = f"{_DIRECTIVE.sub('', text).rstrip()}\n\n{rule}"
    patched = SourceFile(file.name, text, file.folder)
    _confirm(patched, origin.choice_for(patched, winner), theirs, new)
    others = [each for each in own.pieces if each not in kept]
    steps = [*_options_step(winner), *_branches_step(winner, cutout), *unjudged_users(changed, kept, others)]
    if choice.entry:
        return Merged(text, [READ_HOST_CODE, *steps])
    launch = (
        f"{'The launch has changed, and the' if _launches(winner) != _launches(cutout.source) else 'The'} patch leaves "
        f"your host code as it is. Make it launch exactly as the winner was judged: {'; '.join(_launches(winner))}"
    )
    return Merged(text, [launch, *steps])


def _merged(
    text: str, source: ParsedSource, cutout: Cutout, own: _Parts, new: _Parts, wanted: list[SourcePart]
) -> tuple[str, set[str], list[SourcePart]]:
    """Return the merged text, the names that changed, and the file's declarations that the winner corresponds to."""
    main, *headers = source.outline.files
    forms, reached = {each.form for each in wanted}, cutout.cut.pieces(main, kept=True)
    kept = [each for each, piece in own.pieces.items() if piece in reached or each.form in forms]
    taken = {name for each in own.pieces if each not in kept for name in each.names}
    taken |= {name for header in headers for piece in header.pieces for name in piece.names}
    edits, added, changed = _preprocessor_edits(own, new, cutout, source)
    end = kept[-1].end if kept else len(text.rstrip())
    end += len(re.match(r"[ \t]*(?://[^\n]*)?", text[end:])[0])  # type: ignore[index]
    more, names = merge(kept, sorted([*wanted, *added], key=lambda each: each.start), taken, end, "\n\n")
    partial = [name for each in kept if own.pieces[each].host_members for name in each.names if name in names]
    if partial and not source.has_host:
        raise NotMechanical(f"The winner changes {listed(partial)}, and never saw its methods for the host.")
    return edited(text, [*edits, *more]), changed | names, kept


def _preprocessor_edits(
    own: _Parts, new: _Parts, cutout: Cutout, source: ParsedSource
) -> tuple[list[Edit], list[SourcePart], set[str]]:
    """Return the edits for new headers and changed macros, the new macros, and the names of the changed ones."""
    known = {_form(found[1]) for found in _PREPROCESSOR.finditer(blanked(cutout.source))}
    known |= {each.form for each in own.lines}
    includes = [each for each in own.lines if re.match(r"#\s*include", each.text)]
    top = min(each.start for each in (includes or [*own.lines, *own.pieces]))
    edits, added, changed = list[Edit](), [], set[str]()
    for line in (each for each in new.lines if each.form not in known):
        rivals = [each for each in own.lines if each.names == line.names]
        if re.match(r"#\s*include", line.text):
            edits.append((top, top, f"{line.text}\n"))
        elif not line.names:
            raise NotMechanical(f"The winner has `{line.text[:60]}` of its own, outside any function.")
        elif len(rivals) == 1:
            edits.append((rivals[0].start, rivals[0].end, line.text))
            changed.update(line.names)
        elif line.names[0] in source.outline.macros or f"#define {line.names[0]} " in cutout.head:
            raise NotMechanical(f"The winner changes {line.names[0]}, which a header, an `#if` or -D sets.")
        else:
            added.append(line)
    return edits, added, changed


def _confirm(file: SourceFile, choice: Choice, theirs: ParsedSource, new: _Parts) -> None:
    """Cut the patched file as the gate will, and require that this gives the winner's code and no other."""
    source = parse(file, choice)
    cutout, now = cut_parsed(source, choice), _parts(source, file.text)
    reached, forms = cutout.cut.pieces(source.outline.files[0], kept=True), {each.form for each in new.pieces}
    extra = [each for each, piece in now.pieces.items() if piece in reached and each.form not in forms]
    macros = {each.form for each in new.lines}
    extra += [
        each
        for each in now.lines
        if each.names and each.form not in macros and cutout.cut.mentions(each.names[0])
    ]
    if names := [name for each in extra for name in each.names]:
        raise NotMechanical(f"The winner does without your {listed(names)}, which it would then use.")
    main = theirs.outline.files[0].path
    placed = {each.name for each in source.outline.functions} | set(re.findall(r"\w+", cutout.tail))
    if moved := [f.name for f in theirs.outline.functions if f.path == main and f.name not in placed]:
        raise NotMechanical(f"The winner has {listed(moved)} in another namespace than yours.")
    if not choice.entry and _launches(cutout.source) != _launches(theirs.text):
        raise NotMechanical(
            "Your file's launch rule cannot be replaced, as it is not on `//` lines of its own."
        )


def _parts(source: ParsedSource, text: str) -> _Parts:
    """Divide a source's own text, of which the parser may have seen a copy with its directives blanked."""
    raw, code, pieces = text.encode(), blanked(text), {}
    for piece in source.outline.files[0].pieces:
        first, last = (len(raw[:offset].decode(errors="replace")) for offset in piece.span)
        start, end = last - len(code[first:last].lstrip()), first + len(code[first:last].rstrip())
        seen = bytearray(raw[: piece.span[1]])
        for a, b in piece.host_members if not source.has_host else ():
            seen[a:b] = b" " * (b - a)
        above = first if text[:first].strip() else start  # The file's opening comment stays at its top.
        form = _form(seen[piece.span[0] :].decode(errors="replace"))
        comment = _DIRECTIVE.sub("", text[above:start])
        if blanked(f"{comment};").strip() != ";":  # A directive's line opened or closed a comment.
            comment = ""
        found = SourcePart(
            piece.names, form, text[start:end], comment, start, above, frozenset(piece.mentions)
        )
        pieces[found] = piece
    rest = edited(code, ((each.start, each.end, " " * len(each.text)) for each in pieces))
    lines = [
        SourcePart(
            (line[3],) * (line[2] == "define"),
            _form(line[1]),
            text[line.start(1) : line.start(1) + len(line[1].rstrip())],
            "",
            line.start(1),
            line.start(1),
        )
        for line in _PREPROCESSOR.finditer(rest)
    ]
    return _Parts(pieces, lines, _TOKEN.findall(_PREPROCESSOR.sub("", rest)))


def _form(code: str) -> str:
    return " ".join(_TOKEN.findall(blanked(code)))


def _launches(source: str) -> list[str]:
    return [line for line in directive_lines(source) if not line.startswith("@options")]


def _branches_step(winner: str, start: Cutout) -> list[str]:
    """Return a step that names the winner's own conditions, which the user's compiler may decide otherwise."""
    before, now = (
        [line[1] for line in _PREPROCESSOR.finditer(blanked(code)) if line[2].startswith(("if", "elif"))]
        for code in (start.source, winner)
    )
    known = set(map(_form, before))
    new = listed(f"`{' '.join(line.split())[:60]}`" for line in now if _form(line) not in known)
    return [f"Read the code under {new}: your build may take a branch that was not judged."] if new else []


def _options_step(winner: str) -> list[str]:
    options = [line.partition(" ")[2] for line in directive_lines(winner) if line.startswith("@options")]
    return [f"Build it with {' '.join(options)}, as it was judged."] if options else []
