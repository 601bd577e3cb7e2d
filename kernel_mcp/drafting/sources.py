"""Puts the author's code into a draft: the starting kernel, the reference, the vendor call and headers."""

import ast
import keyword
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from harness.model.errors import TaskError
from harness.task.named_files import files_named_by
from harness.task.python_source import top_level_names
from harness.task.table import located
from kernel_mcp.drafting.cuda_files import as_candidate, find_signature, local_headers
from kernel_mcp.drafting.draft import Draft
from kernel_mcp.drafting.options import InitOptions, SourceFile
from kernel_mcp.drafting.stated_types import with_stated_types

_HEADER_SUFFIXES = (".h", ".hpp", ".hh", ".hxx", ".cuh", ".inl", ".inc", ".tcc", "")
_VENDOR = '''"""The reference itself, in PyTorch on the GPU"""

import torch  # noqa: F401 (it says what kind of arrays this takes)

from reference import reference

OUTPUTS = {outputs!r}


def vendor({parameters}):
    result = reference({arguments})
    if isinstance(result, dict):
        return result
    return dict(zip(OUTPUTS, result if isinstance(result, tuple) else (result,)))
'''


def start_draft(options: InitOptions, folder: Path) -> Draft:
    """Return a new draft with all its code, but no buffer or case yet."""
    cuda = [code for code in (options.kernel, options.reference) if code and not code.is_python]
    if not cuda:
        raise TaskError("There is no kernel to start from. Give a .cu file.")
    draft = Draft(
        folder, "", " ".join(options.signature.split()) if options.signature else find_signature(*cuda)
    )
    draft.signature_text = with_stated_types(draft.signature_text, options.types)
    with located("The signature"):
        signature = draft.signature
    draft.description = (
        options.description or _opening_comment(cuda[0]) or f"What {signature.kernel_name} computes."
    )
    draft.settings = {"reference": "reference.cu", "initial": "initial.cu"}
    launch = options.launch or options.reference_launch
    draft.put("initial.cu", as_candidate(cuda[0], signature, launch, draft.notes))
    if options.reference and options.reference.is_python:
        _add_python_reference(draft, options.reference)
    else:
        draft.put("reference.cu", as_candidate(cuda[-1], signature, options.reference_launch or launch, []))
    if options.vendor:
        _add_python(draft, options.vendor, "vendor")
    if options.assume:
        draft.settings["assume"] = list(options.assume)
    _add_headers(draft, options, cuda)
    return draft


def reference_parameters(draft: Draft) -> list[str]:
    """Return the parameter names of the draft's Python reference, if it has one."""
    if draft.settings.get("reference") != "reference.py":
        return []
    functions = _functions(ast.parse(draft.get("reference.py")))
    function = functions.get("reference") or next(iter(functions.values()), None)
    return [each.arg for each in (*function.args.args, *function.args.kwonlyargs)] if function else []


def add_torch_vendor(draft: Draft) -> None:
    """Use a PyTorch reference as the vendor call too, unless the draft has one already."""
    known = {parameter.name for parameter in draft.signature.parameters}
    known |= {f"{name}_" for name in known if keyword.iskeyword(name)}
    names = [name for name in reference_parameters(draft) if name in known]
    if "reference_takes" in draft.settings and "vendor" not in draft.settings and names:
        outputs = tuple(name for name, buffer in draft.buffers.items() if buffer.direction != "input")
        arguments = ", ".join(f"{name}={name}" for name in names)
        draft.put(
            "vendor.py", _VENDOR.format(outputs=outputs, parameters=", ".join(names), arguments=arguments)
        )
        draft.settings["vendor"] = "vendor.py"


def _opening_comment(file: SourceFile) -> str:
    block = re.match(r"\s*((?://[^\n]*\n)+)", file.text)
    text = " ".join(line.lstrip("/ ") for line in block[1].splitlines() if "@" not in line) if block else ""
    return "" if re.search(r"copyright|licen[cs]e", text, re.IGNORECASE) else text.strip()[:600]


def _functions(module: ast.Module) -> dict[str, ast.FunctionDef]:
    return {n.name: n for n in module.body if isinstance(n, ast.FunctionDef) and not n.name.startswith("_")}


def _add_python_reference(draft: Draft, file: SourceFile) -> None:
    module = _add_python(draft, file, "reference")
    # A reference that converts to tensors itself expects NumPy arrays.
    if "torch" in _imports(module) and not re.search(r"from_numpy|as_tensor|\.numpy\(", file.text):
        draft.settings["reference_takes"] = "torch_float64"


def _add_python(draft: Draft, file: SourceFile, role: str) -> ast.Module:
    module, text = _parse(file), file.text
    if role not in set(top_level_names(module)):
        if len(functions := _functions(module)) != 1:
            raise TaskError(f"{file.name} needs one function, or one named {role}. Rename the one to use.")
        text = f"{text.rstrip()}\n\n\n{role} = {next(iter(functions))}\n"
    draft.put(f"{role}.py", text)
    draft.settings[role] = f"{role}.py"
    _add_named_files(draft, file)
    pending = list(_imports(module))
    while pending and file.folder:
        name = f"{pending.pop()}.py"
        if (file.folder / name).is_file() and not (draft.folder / name).exists():
            sibling = SourceFile.read(file.folder / name)
            draft.put(name, sibling.text)
            _add_named_files(draft, sibling)
            pending += _imports(_parse(sibling))
    return module


def _add_named_files(draft: Draft, module: SourceFile) -> None:
    """Copy the files that a module names by a relative path, since it will run in the task's folder."""
    if module.folder is None:
        return
    folder = module.folder.absolute()
    for path in files_named_by(folder / module.name, folder):
        name = path.relative_to(folder)
        if not (draft.folder / name).exists():
            (draft.folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, draft.folder / name)
            draft.notes.append(f"Copied {name}, which {module.name} names.")


def _parse(file: SourceFile) -> ast.Module:
    try:
        return ast.parse(file.text)
    except SyntaxError as error:
        raise TaskError(f"{file.name}, line {error.lineno}: {error.msg}.") from None


def _imports(module: ast.Module) -> Iterator[str]:
    for node in ast.walk(module):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module.partition(".")[0]


def _add_headers(draft: Draft, options: InitOptions, cuda: list[SourceFile]) -> None:
    folders = []
    for number, directory in enumerate(options.include_dirs, 1):
        folders.append(f"include-{number}")
        (draft.folder / folders[-1]).mkdir()
        # Headers only: a candidate can read all that is here, and a project's folder holds much else.
        for path in _header_files(directory):
            target = draft.folder / folders[-1] / path.relative_to(directory)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
    if beside := {name: text for file in cuda for name, text in local_headers(file).items()}:
        folders.insert(0, "include")
        for name, text in beside.items():
            draft.put(f"include/{name}", text)
        draft.notes.append(f"Copied the headers {', '.join(beside)}. Candidates can include them too.")
    if folders:
        draft.settings["include_dirs"] = folders


def _header_files(directory: Path) -> list[Path]:
    return [
        path
        for path in directory.rglob("*")
        if path.suffix.lower() in _HEADER_SUFFIXES
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(directory).parts)
    ]
