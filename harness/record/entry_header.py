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
    dtypes = {
        dtype
        for each in signature.parameters
        for dtype in (each.dtype, each.declared and each.declared.dtype)
    }
    headers = {header for dtype, (_, header) in _NARROW_FLOATS.items() if dtype in dtypes}
    arguments = ", ".join(_arguments(signature))
    lines = [
        *(f"#include <{header}>" for header in sorted({"stdint.h", *headers})),
        f"#define KERNEL_MCP_ENTRY {entry}",
        f"#define KERNEL_MCP_ARGUMENTS {arguments}",
    ]
    return "\n".join(lines) + "\n"


def declaration(signature: Signature, entry: str) -> str:
    """Return the entry point's declaration, for a message or a brief."""
    declared: dict[str, str] = {}
    for each in signature.parameters:
        if each.owner:
            declared[each.owner] = signature.structs[each.owner].name
        else:
            named = each.declared or each.item
            declared[each.name] = (
                f"{'const ' * each.is_const}{named.name if named else _c_type(each.dtype)}{'*' * each.is_pointer}"
            )
    return f"void {entry}({', '.join(f'{c_type} {name}' for name, c_type in declared.items())})"


def _c_type(dtype: str) -> str:
    return _NARROW_FLOATS[dtype][0] if dtype in _NARROW_FLOATS else _PLAIN.get(dtype, f"{dtype}_t")


def _arguments(signature: Signature) -> list[str]:
    """Return the entry point's arguments. Each scalar and pointer has a slot, in a struct too."""
    arguments = dict.fromkeys(signature.argument_names, "")
    arguments |= {name: f"kernel_mcp::Struct<{each.size}>{{}}" for name, each in signature.structs.items()}
    for number, each in enumerate(signature.parameters):
        bits = f"slots[{number}].bits"
        value = (
            bits
            if each.is_pointer
            else f"({_c_type(each.dtype)})slots[{number}].{'real' if 'float' in each.dtype else 'bits'}"
        )
        if each.owner:
            arguments[each.owner] += f".with({each.offset}, {value})"
        else:
            arguments[each.name] = (
                f"kernel_mcp::Pointer<{_pointee(each)}>{{{bits}}}" if each.is_pointer else value
            )
    return list(arguments.values())


def _pointee(parameter: Parameter) -> str:
    declared = parameter.declared
    if declared and declared.size:  # Every buffer converts to `void*`.
        return _c_type(declared.dtype) if declared.dtype else f"kernel_mcp::Struct<{declared.size}>"
    return f"kernel_mcp::Struct<{parameter.item.size}>" if parameter.item else _c_type(parameter.dtype)
