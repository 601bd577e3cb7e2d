"""Puts the author's code into a draft: the starting kernel, the reference, the vendor call and headers."""

import ast
import keyword
import re
import shutil
from pathlib import Path

from harness.model.errors import TaskError
from harness.task.named_files import files_named_by
from harness.task.python_source import top_level_names
from kernel_mcp.drafting.arrays import EXPECTED, find_arrays
from kernel_mcp.drafting.cuda_code import start_cuda_draft
from kernel_mcp.drafting.draft import Draft
from kernel_mcp.drafting.meanings import spelled_out
from kernel_mcp.drafting.options import InitOptions, SourceFile
from kernel_mcp.drafting.python_cutting import imported_modules, parse_module
from kernel_mcp.drafting.python_entry import named_reference, own_reference, start_python_draft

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
    reference, start = options.reference, options.kernel or options.reference
    if start is None or (start.is_python and not options.kernel):
        raise TaskError("There is no kernel to start from. Give a .cu file.")
    if not start.is_python:
        draft = start_cuda_draft(options, start, folder)
    else:
        draft, entry = start_python_draft(options, start, folder)
        if reference and not reference.is_python:
            raise TaskError("A Python entry needs a reference in Python. Give --reference a .py file.")
        if not reference and not _has_saved_outputs(draft, options):
            reference = own_reference(entry, options)
    draft.source_file = start.folder and start.folder / start.name
    if reference and reference.is_python:
        name = options.reference_name
        _add_python_reference(draft, named_reference(reference, name, draft) if name else reference)
    if options.vendor:
        _add_python(draft, options.vendor, "vendor")
    if options.assume:
        draft.settings["assume"] = [spelled_out(each, draft.meanings) for each in options.assume]
    return draft


def _has_saved_outputs(draft: Draft, options: InitOptions) -> bool:
    arrays = find_arrays(options.data, draft.signature)
    written = (name for name, each in draft.signature.pointers.items() if not each.is_const)
    return any(
        name + EXPECTED in arrays or (name in arrays and name not in options.inouts) for name in written
    )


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


def _functions(module: ast.Module) -> dict[str, ast.FunctionDef]:
    return {n.name: n for n in module.body if isinstance(n, ast.FunctionDef) and not n.name.startswith("_")}


def _add_python_reference(draft: Draft, file: SourceFile) -> None:
    module = _add_python(draft, file, "reference")
    # A reference that converts to tensors itself expects NumPy arrays.
    if "torch" in imported_modules(module) and not re.search(r"from_numpy|as_tensor|\.numpy\(", file.text):
        draft.settings["reference_takes"] = "torch_float64"


def _add_python(draft: Draft, file: SourceFile, role: str) -> ast.Module:
    module, text = parse_module(file), file.text
    if role not in set(top_level_names(module)):
        if len(functions := _functions(module)) != 1:
            raise TaskError(f"{file.name} needs one function, or one named {role}. Rename the one to use.")
        text = f"{text.rstrip()}\n\n\n{role} = {next(iter(functions))}\n"
    draft.put(f"{role}.py", text)
    draft.settings[role] = f"{role}.py"
    _add_named_files(draft, file)
    pending = list(imported_modules(module))
    while pending and file.folder:
        name = f"{pending.pop()}.py"
        if (file.folder / name).is_file() and not (draft.folder / name).exists():
            sibling = SourceFile.read(file.folder / name)
            draft.put(name, sibling.text)
            _add_named_files(draft, sibling)
            pending += imported_modules(parse_module(sibling))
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
