"""Puts a CUDA file's kernel or launcher into a draft, with its signature, headers and CUDA or C++ reference."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from harness.model.errors import TaskError
from harness.sources import entry_name, language_of, read_rule
from harness.task.table import located
from kernel_mcp.drafting.c_signature import accessors, is_stream, settle_binds, signature_text
from kernel_mcp.drafting.choice import Choice
from kernel_mcp.drafting.cpu_reference import add_cpu_reference
from kernel_mcp.drafting.cuda_files import Cutout, cut_parsed, has_launch_rule, launched_names, parse
from kernel_mcp.drafting.draft import CodeOrigin, Draft
from kernel_mcp.drafting.functions import Chosen, ParsedSource, listed, plain_name
from kernel_mcp.drafting.launching import needs_launcher
from kernel_mcp.drafting.meanings import constants_meant, expressions_of, names_in, with_meanings
from kernel_mcp.drafting.options import InitOptions, SourceFile
from kernel_mcp.drafting.stated_types import read_stated_types, with_stated_types
from kernel_mcp.drafting.struct_binds import OpenedStructs

_HEADER_SUFFIXES = (".h", ".hpp", ".hh", ".hxx", ".cuh", ".inl", ".inc", ".tcc")
_PREPROCESSED = re.compile(rb'^#(?:include *[<"]|pragma |ifndef |define )', re.MULTILINE)
"""What tells a header with no suffix, as Eigen's are, from a Makefile or a script."""
_MOST_DESCRIPTION = 600


def start_cuda_draft(options: InitOptions, file: SourceFile, folder: Path) -> Draft:
    """Return a draft whose starting kernel is cut from `file`. It has a reference too, unless that is in Python."""
    choice = _asked(options, file)
    types, expressions = (
        list(read_stated_types(options.types).values()),
        [*expressions_of(options), *options.binds],
    )
    source = parse(file, choice, types, expressions)
    other = options.reference if options.reference and not options.reference.is_python else None
    answers = _reference_source(other, options, source) if other and other is not file else None
    chosen = _choose(source, answers, options)
    opened = OpenedStructs(chosen, options) if chosen else None
    options = opened.options if opened else options
    binds = settle_binds(opened.chosen, options) if opened else {}
    fillings = opened.fillings(binds) if opened else {}
    is_own = chosen is not None and chosen.function in source.outline.functions
    can_host = file.folder and choice.launch and not has_launch_rule(source.text)
    if chosen and is_own and can_host and (fillings or needs_launcher(source, chosen, binds)):
        choice = choice.model_copy(update={"entry": choice.kernel or chosen.call, "kernel": None})
        source = parse(file, choice, types, expressions)
        chosen = source.choose(str(choice.entry), "--kernel")
    if (choice.setup or fillings) and not choice.entry:
        what = "--setup runs before" if choice.setup else "A struct with a bound member is filled by"
        raise TaskError(f"{what} host code. Give --entry, or else --kernel and --launch.")
    flat = opened.chosen if opened and fillings else chosen
    parameters = [each.name for each in flat.arguments] if flat else names_in([str(options.signature)])
    constants = constants_meant(options, source.constants, parameters)
    options = with_meanings(options, constants)
    meanings = constants | binds
    if options.signature:
        text = with_stated_types(" ".join(options.signature.split()), options.types)
    else:
        assert flat
        text = signature_text(flat, binds, options, source.outline.types)
    draft = Draft(folder, "", text, {"reference": "reference.cu", "initial": "initial.cu"}, meanings=meanings)
    with located("The signature" if options.signature else f"The signature in {file.name}"):
        signature = draft.signature
    made = accessors(chosen, binds, with_meanings(options, meanings)) if chosen else {}
    draft.choice = choice = choice.model_copy(
        update={
            "signature": text,
            "binds": {name: value for name, value in binds.items() if name not in signature.argument_names}
            | made
            | fillings,
            "kernel": choice.kernel or (chosen.call if chosen and is_own and not choice.entry else None),
            "launch": () if has_launch_rule(source.text) else choice.launch,
        }
    )
    comments = (source.outline.files[0].comment, chosen.function.comment if chosen else "")
    draft.description = (
        options.description
        or next(filter(None, map(_description, comments)), "")
        or f"What {signature.kernel_name} computes."
    )
    cutouts = {"initial.cu": (source, cut_parsed(source, choice))}
    if answers and answers.has_host:
        add_cpu_reference(draft, answers, str(options.reference_name))
    elif answers:
        cutouts["reference.cu"] = (
            answers,
            cut_parsed(answers, answers.choice.model_copy(update={"signature": text})),
        )
    elif not (options.reference and options.reference.is_python):
        cutouts["reference.cu"] = cutouts["initial.cu"]
    _put_code(draft, cutouts, options)
    _explain(draft, source, cutouts["initial.cu"][1], chosen if is_own else None)
    return draft


def _asked(options: InitOptions, file: SourceFile) -> Choice:
    entry = options.entry
    # An agent's file, which has no folder, is device code: its server may allow no other.
    if (
        file.folder
        and not (entry or options.kernel_name or options.launch)
        and language_of(file.text) == "cuda"
    ):
        entry = entry_name(file.text)
    if entry and (options.kernel_name or options.launch):
        raise TaskError("An entry launches its kernels itself. Give --entry, or else --kernel and --launch.")
    for define in options.defines:
        if not re.fullmatch(r"[A-Za-z_]\w*(?:\([\w, .]*\))?(?:=.*)?", define):
            raise TaskError(f"Cannot read -D {define[:80]!r}. Write -D NAME or -D NAME=VALUE.")
    return Choice(
        kernel=options.kernel_name or (options.reference_name if file is options.reference else None),
        entry=entry,
        launch=() if entry else tuple(options.launch or options.reference_launch),
        defines=tuple(options.defines),
        include_dirs=tuple(map(str, options.include_dirs)),
        sources=_from_folder_of(file, options.sources),
        options=" ".join(options.compile_options),
        setup=(options.setup or "").strip().removesuffix(";"),
    )


def _from_folder_of(file: SourceFile, others: Sequence[Path]) -> tuple[str, ...]:
    folder = (file.folder or Path()).resolve()
    paths = (os.path.relpath(each.resolve(), folder) for each in others)
    return tuple(path for path in dict.fromkeys(paths) if path != file.name)


def _reference_source(file: SourceFile, options: InitOptions, kernel: ParsedSource) -> ParsedSource:
    """Return the reference's file, parsed for a function on the CPU or for a kernel."""
    name, asked = options.reference_name, kernel.choice
    others = _from_folder_of(file, options.sources)
    choice = Choice(defines=asked.defines, include_dirs=asked.include_dirs, sources=others)
    if name:
        is_same = kernel.has_host and (file.name, file.folder) == (kernel.file.name, kernel.file.folder)
        source = kernel if is_same and "<" not in name else ParsedSource(file, choice, True, named=name)
        kernels = {plain_name(each.name) for each in source.outline.functions if each.side == "kernel"}
        if plain_name(re.sub(r":\d+$", "", name)) not in kernels:
            return source
    launch = tuple(options.reference_launch or options.launch)
    if name and options.reference_launch:
        return parse(file, choice.model_copy(update={"kernel": name, "launch": launch}))
    source = parse(file, choice.model_copy(update={"launch": launch}))
    if not name and not source.kernels:
        functions = [
            each.name for each in source.outline.functions if each.path == source.outline.files[0].path
        ]
        raise TaskError(
            f"{file.name} has no kernel. For a function on the CPU, give --reference {file.name}::NAME."
            + (f" It has {listed(functions)}." if functions else "")
        )
    return parse(file, source.choice.model_copy(update={"kernel": name})) if name else source


def _choose(source: ParsedSource, answers: ParsedSource | None, options: InitOptions) -> Chosen | None:
    """Return the function whose parameters are the task's, or None where a given signature stands in for it."""
    choice, name = source.choice, source.file.name
    if choice.entry:
        return source.choose(choice.entry, "--entry")
    if choice.kernel:
        return source.choose(choice.kernel, "--kernel")
    if options.signature:
        return None
    for each in (source, *([answers] if answers and not answers.has_host else [])):
        if len(each.kernels) == 1 and not each.kernels[0].template:
            return each.choose(each.kernels[0].name, "--kernel")
    launched = list(read_rule(source.text).kernels) or launched_names("\n".join(choice.launch))
    if len(launched) == 1 or len(source.kernels) == 1:
        return source.choose(launched[0] if launched else source.kernels[0].name, "--kernel")
    if not source.kernels:
        raise TaskError(
            f"{name} has no __global__ function. Give the file that defines the kernel, and any -D that it "
            f"needs. {source.unseen_hint}".strip()
        )
    if launched:
        raise TaskError(
            f"{name} has several kernels. Name the task's buffers and scalars with a signature such as "
            "'__global__ void scale(const float* x, float* y, int n)', and give a whole launch for each kernel."
        )
    launchers = [plain_name(each.name) for each in source.launchers]
    raise TaskError(
        f"{name} has several kernels. Choose one with --kernel: {listed(plain_name(k.name) for k in source.kernels)}."
        + (f" Or give the function that launches it with --entry: {listed(launchers)}." if launchers else "")
    )


def _description(comments: str) -> str:
    """Return the first of these comments that is neither a licence nor code."""
    for block in re.findall(r"/\*.*?\*/|(?:[ \t]*//[^\n]*\n?)+", comments, re.DOTALL):
        lines = [line.strip().strip("/*!=-").strip() for line in block.splitlines() if "@" not in line]
        text = " ".join(filter(None, lines))
        is_code = [bool(re.search(r"^#\s*[a-z]+\b|[{};]$", line)) for line in lines if line]
        if 3 * sum(is_code) < len(is_code) and not re.search(r"copyright|licen[cs]e", text, re.IGNORECASE):
            return text[:_MOST_DESCRIPTION]
    return ""


def _put_code(draft: Draft, cutouts: dict[str, tuple[ParsedSource, Cutout]], options: InitOptions) -> None:
    folders = []
    for number, directory in enumerate(options.include_dirs, 1):
        folders.append(f"include-{number}")
        (draft.folder / folders[-1]).mkdir()
        # Headers only: a candidate can read all that is here, and a project's folder holds much else.
        for path in _header_files(directory):
            target = draft.folder / folders[-1] / path.relative_to(directory)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
    headers: dict[str, str] = {}
    for name, (source, cutout) in cutouts.items():
        for _, other in cutouts.values():
            cutout.cut.share_headers(other.cut)
        draft.put(name, cutout.source)
        draft.origins[name] = CodeOrigin(
            source.file.name, cutout.shift, cutout.cut.main_text().count("\n"), source.missing_hint
        )
        headers = cutout.headers | headers
    for name, text in headers.items():
        draft.put(name, text)
    if names := listed(name for _, cutout in cutouts.values() for name in cutout.cut.used_headers()):
        draft.notes.append(f"Copied what it reaches of the headers {names}. Candidates can include them too.")
    if folders := ["include"] * any(name.startswith("include/") for name in headers) + folders:
        draft.settings["include_dirs"] = folders


def _header_files(directory: Path) -> list[Path]:
    return [
        path
        for path in directory.rglob("*")
        if path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(directory).parts)
        and (
            path.suffix.lower() in _HEADER_SUFFIXES
            if path.suffix
            else _PREPROCESSED.search(path.read_bytes())
        )
    ]


def _explain(draft: Draft, source: ParsedSource, cutout: Cutout, chosen: Chosen | None) -> None:
    """Note what was left out or decided, where that could change what the task computes."""
    choice, name = draft.choice, source.file.name
    assert choice
    if cutout.cut.left_out:
        draft.notes.append(f"Left out of {name}, as it is not reached: {listed(cutout.cut.left_out)}.")
    if choice.entry and choice.launch:
        draft.notes.append(
            "A launch rule cannot start it as asked, so initial.cu has a launcher, which nvcc builds."
        )
    if cutout.cut.stand_in_line:
        draft.notes.append("PyTorch's headers have a stand-in, which is among the task's headers.")
    if source.missing:
        draft.notes.append(f"Left out, as they were not found: {listed(source.missing)}.")
    if undefined := listed(cutout.cut.undefined.values()):
        draft.notes.append(
            f"These are only declared, so calling one aborts: {undefined}. Add its file with --with."
        )
    if variables := cutout.cut.variables:
        how = "--setup must do it." if choice.setup else "give the call that does with --setup."
        draft.notes.append(
            f"It uses {listed(variables)}, which other code in the file may set. If that matters, {how}"
        )
    if chosen:
        own = {each.name: each for each in chosen.arguments}
        defaults = [
            f"{n}={v}"
            for n, v in choice.binds.items()
            if n in own and v == own[n].default and not is_stream(own[n])
        ]
        if defaults:
            draft.notes.append(
                f"These keep their defaults: {listed(defaults)}. Name one in --case or --shape to vary it."
            )
