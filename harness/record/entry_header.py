"""Writes the header that tells `entry.cu` how to call a `cuda` candidate's entry point."""

from harness.task.signature import Parameter, Signature

HEADER = "kernel_mcp_entry.h"

_NARROW_FLOATS = {
    "float16": ("__half", "cuda_fp16.h"),
    "bfloat16": ("__nv_bfloat16", "cuda_bf16.h"),
    "float8_e4m3fn": ("__nv_fp8_e4m3", "cuda_fp8.h"),
    "float8_e5m2": ("__nv_fp8_e5m2", "cuda_fp8.h"),
}
_PLAIN = {"bool": "bool", "float32": "float", "float64": "double"}


def entry_header(signature: Signature, entry: str) -> str:
    headers = {_NARROW_FLOATS[each.dtype][1] for each in signature.parameters if each.dtype in _NARROW_FLOATS}
    arguments = ", ".join(_argument(each, number) for number, each in enumerate(signature.parameters))
    lines = [
        *(f"#include <{header}>" for header in sorted({"stdint.h", *headers})),
        f"#define KERNEL_MCP_ENTRY {entry}",
        f"#define KERNEL_MCP_ARGUMENTS {arguments}",
    ]
    return "\n".join(lines) + "\n"


def declaration(signature: Signature, entry: str) -> str:
    """Return the entry point's declaration, for a message or a brief."""
    parameters = (
        f"{'const ' * p.is_const}{_c_type(p)}{'*' * p.is_pointer} {p.name}" for p in signature.parameters
    )
    return f"void {entry}({', '.join(parameters)})"


def _c_type(parameter: Parameter) -> str:
    if parameter.dtype in _NARROW_FLOATS:
        return _NARROW_FLOATS[parameter.dtype][0]
    return _PLAIN.get(parameter.dtype, f"{parameter.dtype}_t")


def _argument(parameter: Parameter, number: int) -> str:
    if parameter.is_pointer:
        return f"kernel_mcp::Pointer<{_c_type(parameter)}>{{slots[{number}].bits}}"
    return f"({_c_type(parameter)})slots[{number}].{'real' if 'float' in parameter.dtype else 'bits'}"
