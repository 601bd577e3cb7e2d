"""The part of the brief that teaches each allowed language."""

import keyword
from collections.abc import Sequence

from harness.model.artifact import Language
from harness.sources import DIRECTIVE_HELP, declaration
from harness.task import Task
from harness.task.signature import parse_signature
from kernel_mcp.evidence.documents import Document

_CUDA = (
    "CUDA C++ for nvcc, with no @launch line. Define `{}`, which may take a last cudaStream_t. Its pointers are the "
    "GPU's. `// @entry NAME` gives it another name, and `// @file NAME` starts another file."
)
_PYTHON = (
    "Triton, load_inline, CuPy or anything else installed. Define `def run({})`: it gets the GPU tensors "
    "and scalars that it names, and writes the outputs in place or returns them. `# @file NAME` starts another file."
)
_RULES = (
    "Host code runs once in a jail, on decoy values, and the GPU work of its call is replayed on the real ones. So "
    "it may depend on shapes and scalars, but not on a buffer's values{}. All GPU work is timed, and host time is "
    "not. {}"
)
_STATIC = ", except that it sees a `static` input's real values, and may repack them once and keep the result"
_LIBRARIES = {
    "allow": "Library kernels (cuBLAS, PyTorch's own) are allowed, and their share is reported.",
    "forbid": "Library kernels (cuBLAS, PyTorch's own) are refused: every kernel must be yours.",
}


def language_fields(task: Task, allowed: Sequence[Language]) -> Document:
    """Return `languages`, with `directives` if `device` is among them and `host_code` if any other is."""
    fields: Document = {"languages": list(allowed)}
    signature = parse_signature(task.signature)
    names = [parameter.name for parameter in signature.parameters]
    lessons = {
        "cuda": _CUDA.format(declaration(signature, "launch")),
        "python": _PYTHON.format(
            ", ".join(f"{name}_" if keyword.iskeyword(name) else name for name in names)
        ),
    }
    taught = {language: lesson for language, lesson in lessons.items() if language in allowed}
    if "device" in allowed:
        fields["directives"] = "For `device`, the quickest to compile. " * bool(taught) + DIRECTIVE_HELP
    if taught:
        has_static = any(buffer.static for buffer in task.visible_cases[0].buffers)
        rules = _RULES.format(_STATIC * has_static, _LIBRARIES[task.libraries])
        fields |= {"host_code": taught | {"rules": rules}, "libraries": task.libraries}
    return fields
