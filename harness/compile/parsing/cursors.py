"""Reads functions and types from libclang's cursors, as the plain data of `outline.py`."""

import ctypes
from collections.abc import Iterator
from typing import Any

from clang import cindex
from clang.cindex import Cursor, CursorKind, Type, TypeKind

Data = dict[str, Any]

FUNCTIONS = (CursorKind.FUNCTION_DECL, CursorKind.FUNCTION_TEMPLATE)
METHODS = (
    CursorKind.CXX_METHOD,
    CursorKind.CONSTRUCTOR,
    CursorKind.DESTRUCTOR,
    CursorKind.CONVERSION_FUNCTION,
)
CLASSES = (
    CursorKind.STRUCT_DECL,
    CursorKind.CLASS_DECL,
    CursorKind.UNION_DECL,
    CursorKind.CLASS_TEMPLATE,
    CursorKind.CLASS_TEMPLATE_PARTIAL_SPECIALIZATION,
)
TEMPLATE_PARAMETERS = (
    CursorKind.TEMPLATE_TYPE_PARAMETER,
    CursorKind.TEMPLATE_NON_TYPE_PARAMETER,
    CursorKind.TEMPLATE_TEMPLATE_PARAMETER,
)
_ON_DEVICE = (CursorKind.CUDADEVICE_ATTR, CursorKind.CUDACONSTANT_ATTR, CursorKind.CUDASHARED_ATTR)
_NUMBERS = range(TypeKind.BOOL.value, TypeKind.LONGDOUBLE.value + 1)
_ARRAYS = (TypeKind.CONSTANTARRAY, TypeKind.INCOMPLETEARRAY)
_DEEPEST = 8


class _Ranges(ctypes.Structure):
    _fields_ = (("count", ctypes.c_uint), ("ranges", ctypes.POINTER(cindex.SourceRange)))


def skipped_ranges(unit: cindex.TranslationUnit, path: str) -> list[tuple[int, int]]:
    """Return what `#if` leaves out of a file. The Python bindings lack this call."""
    function = cindex.conf.lib.clang_getSkippedRanges
    function.argtypes, function.restype = [cindex.TranslationUnit, cindex.File], ctypes.POINTER(_Ranges)
    found = function(unit, unit.get_file(path)).contents
    return [(each.start.offset, each.end.offset) for each in found.ranges[: found.count]]


def kind_of(cursor: Cursor) -> CursorKind:
    try:
        return cursor.kind
    except ValueError:  # The library has kinds that its bindings do not list.
        return CursorKind.UNEXPOSED_DECL


def span_of(cursor: Cursor) -> tuple[int, int]:
    extent = cursor.extent
    return extent.start.offset, extent.end.offset


def children(cursor: Cursor, *kinds: CursorKind) -> list[Cursor]:
    return [child for child in cursor.get_children() if kind_of(child) in kinds]


def is_method(cursor: Cursor) -> bool:
    return bool(cursor.semantic_parent) and kind_of(cursor.semantic_parent) in CLASSES


def marked_side(cursor: Cursor) -> str:
    """Return where a function or variable is, going by its attributes alone."""
    kinds = [kind_of(child) for child in cursor.get_children()]
    if CursorKind.CUDAGLOBAL_ATTR in kinds:
        return "kernel"
    return "device" if any(kind in _ON_DEVICE for kind in kinds) else "host"


def qualified_name(cursor: Cursor) -> str:
    names, parent = [cursor.spelling], cursor.semantic_parent
    while parent and kind_of(parent) != CursorKind.TRANSLATION_UNIT:
        names += [parent.spelling] if kind_of(parent) == CursorKind.NAMESPACE and parent.spelling else []
        parent = parent.semantic_parent
    return "::".join(reversed(names))


def scopes_of(cursor: Cursor) -> set[str]:
    """Return the namespaces in which a declaration is written, less those that are open to the code around."""
    names, parent = set(), cursor.lexical_parent
    while parent and kind_of(parent) != CursorKind.TRANSLATION_UNIT:
        if kind_of(parent) == CursorKind.NAMESPACE and not cindex.conf.lib.clang_Cursor_isInlineNamespace(
            parent
        ):
            names.add(parent.spelling)
        parent = parent.lexical_parent
    return names - {""}


def referenced(cursor: Cursor) -> Iterator[Cursor]:
    """Yield the declarations that the code under a cursor refers to."""
    pending = [cursor]
    while pending:
        pending += (each := pending.pop()).get_children()
        if (kind := kind_of(each)) == CursorKind.OVERLOADED_DECL_REF:
            yield each
        elif (kind.is_reference() or kind == CursorKind.DECL_REF_EXPR) and each.referenced:
            yield each.referenced


def describe_type(written: Type, depth: int = 0, is_member: bool = False) -> Data:
    """Return a `ParsedType`. An array is a pointer, as it is in a parameter."""
    real, aliases = written.get_canonical(), []
    while _kind(written) in (TypeKind.ELABORATED, TypeKind.TYPEDEF):
        if written.kind == TypeKind.TYPEDEF:
            aliases.append(written.get_declaration().spelling)
            written = written.get_declaration().underlying_typedef_type
        else:
            written = written.get_named_type()
    kind = _kind(real)
    spelling = real.spelling.replace("(anonymous namespace)::", "")
    found: Data = {"kind": "other", "aliases": aliases, "is_const": real.is_const_qualified()}
    source = written if _kind(written) == kind else real
    if kind in (TypeKind.POINTER, TypeKind.LVALUEREFERENCE, *_ARRAYS) and depth < _DEEPEST:
        pointee = source.element_type if kind in _ARRAYS else source.get_pointee()
        # A buffer's items hold no pointers, and structs that point to each other would multiply without end.
        target = describe_type(pointee, _DEEPEST if is_member and _holds_pointers(pointee) else depth + 1)
        target["is_const"] |= kind in _ARRAYS and found["is_const"]
        sign = "&" if kind == TypeKind.LVALUEREFERENCE else "*"
        return found | {
            "kind": "reference" if sign == "&" else "pointer",
            "spelling": f"{'const ' * target['is_const']}{target['spelling']}{sign}",
            "target": target,
            "array": spelling if kind in _ARRAYS else "",
            "is_const": False,
            "size": 8,
            "alignment": 8,
        }
    found["spelling"] = spelling.removeprefix("const ").removeprefix("volatile ")
    if kind.value in _NUMBERS or kind in (TypeKind.ENUM, TypeKind.RECORD):
        found |= {"size": max(real.get_size(), 0), "alignment": max(real.get_align(), 0)}
    if kind == TypeKind.VOID:
        found["kind"] = "void"
    elif kind.value in _NUMBERS:
        found["kind"] = "number"
    elif kind == TypeKind.ENUM:
        found |= {"kind": "enum", "target": describe_type(real.get_declaration().enum_type)}
    elif kind == TypeKind.RECORD:
        found["kind"] = "struct"
        found["members"] = list(_members(real, 0, depth)) if found["size"] and depth < _DEEPEST else []
    return found


def _holds_pointers(of: Type) -> bool:
    real = of.get_canonical()
    fields = real.get_fields() if _kind(real) == TypeKind.RECORD else ()
    return _kind(real) == TypeKind.POINTER or any(_holds_pointers(field.type) for field in fields)


def is_number(of: Type) -> bool:
    return _kind(of.get_canonical()).value in _NUMBERS


def is_float(of: Type) -> bool:
    return _kind(of.get_canonical()) in (TypeKind.FLOAT, TypeKind.DOUBLE)


def _kind(of: Type) -> TypeKind:
    try:
        return of.kind
    except ValueError:
        return TypeKind.UNEXPOSED


def _members(record: Type, base: int, depth: int) -> Iterator[Data]:
    """Yield a struct's members, but no bit-field. A union is taken to hold its first member."""
    fields = list(record.get_fields())
    for field in fields[:1] if kind_of(record.get_declaration()) == CursorKind.UNION_DECL else fields:
        offset, element, dims = base + field.get_field_offsetof() // 8, field.type, list[int]()
        while _kind(element.get_canonical()) == TypeKind.CONSTANTARRAY:
            array = element if _kind(element) == TypeKind.CONSTANTARRAY else element.get_canonical()
            element, dims = array.element_type, [*dims, array.element_count]
        if field.is_bitfield():
            continue
        if field.spelling.isidentifier():
            described = describe_type(element, depth + 1, is_member=True)
            yield {"name": field.spelling, "offset": offset, "dims": dims, "type": described}
        else:
            yield from _members(element.get_canonical(), offset, depth + 1)
