"""The front door for work on a kernel's text that needs no device: reading it, and compiling it for export."""

from harness.cexpr import c_numbers
from harness.cexpr.c_types import C_TYPES, element_type_of
from harness.cexpr.expr import Expression, ExpressionError, Node, parse_expression
from harness.compile import precompiled
from harness.compile.compiler import Compiler
from harness.compile.cpu_function import build_cpu_function
from harness.compile.headers import implied_headers, is_host_header
from harness.compile.languages import UNIT_SUFFIXES, entry_name, language_of, source_name, split_files
from harness.compile.parsing.outline import (
    FileOutline,
    Include,
    Outline,
    ParsedArgument,
    ParsedFunction,
    ParsedType,
    Piece,
)
from harness.compile.parsing.parser import read_outline
from harness.compile.parsing.tokens import header_bytes, is_torch_header
from harness.compile.source import MAX_SOURCE_BYTES, clean_source
from harness.launch.arguments import NULL_NAMES, Address, Aggregate, Scalar, resolve_argument
from harness.launch.constants import Constants, split_list
from harness.launch.directives import DIRECTIVE_HELP, directive_lines
from harness.launch.lexer import blanked, scan
from harness.launch.ptx_entries import read_entries
from harness.launch.rule import LaunchStep, Rule, ZeroStep, read_rule
from harness.launch.tensor_maps import TensorMapRule
from harness.record.building import ENTRY_UNIT, linked_libraries
from harness.record.entry_header import HEADER as ENTRY_HEADER
from harness.record.entry_header import declaration, entry_header
from harness.record.inside.preloads import BUILDS_EXTENSIONS, uses_only_cupy
from harness.record.inside.python_entry import MODEL, MODEL_CALLER
from harness.record.nvcc_options import asked_options, nvcc_options
from harness.tune.variants import Variants, read_variants

__all__ = [
    "BUILDS_EXTENSIONS",
    "C_TYPES",
    "DIRECTIVE_HELP",
    "ENTRY_HEADER",
    "ENTRY_UNIT",
    "MAX_SOURCE_BYTES",
    "MODEL",
    "MODEL_CALLER",
    "NULL_NAMES",
    "UNIT_SUFFIXES",
    "Address",
    "Aggregate",
    "Compiler",
    "Constants",
    "Expression",
    "ExpressionError",
    "FileOutline",
    "Include",
    "LaunchStep",
    "Node",
    "Outline",
    "ParsedArgument",
    "ParsedFunction",
    "ParsedType",
    "Piece",
    "Rule",
    "Scalar",
    "TensorMapRule",
    "Variants",
    "ZeroStep",
    "asked_options",
    "blanked",
    "build_cpu_function",
    "c_numbers",
    "clean_source",
    "declaration",
    "directive_lines",
    "element_type_of",
    "entry_header",
    "entry_name",
    "header_bytes",
    "implied_headers",
    "is_host_header",
    "is_torch_header",
    "language_of",
    "linked_libraries",
    "nvcc_options",
    "parse_expression",
    "precompiled",
    "read_entries",
    "read_outline",
    "read_rule",
    "read_variants",
    "resolve_argument",
    "scan",
    "source_name",
    "split_files",
    "split_list",
    "uses_only_cupy",
]
