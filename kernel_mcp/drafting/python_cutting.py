"""Cuts a Python script down to what one function reaches, so that its demos and benchmarks never run."""

import ast
import symtable
from collections.abc import Iterable, Iterator

from harness.common.text import did_you_mean
from harness.model.errors import TaskError
from kernel_mcp.drafting.options import SourceFile

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def parse_module(file: SourceFile) -> ast.Module:
    try:
        return ast.parse(file.text)
    except SyntaxError as error:
        raise TaskError(f"{file.name}, line {error.lineno}: {error.msg}.") from None


def imported_modules(module: ast.Module) -> Iterator[str]:
    for node in ast.walk(module):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module.partition(".")[0]


def find_function(file: SourceFile, name: str) -> ast.FunctionDef:
    """Return the last definition of a function at the file's top level."""
    functions = {each.name: each for each in parse_module(file).body if isinstance(each, ast.FunctionDef)}
    if name not in functions:
        advice = did_you_mean(name, functions) or f" It has {', '.join(functions) or 'none'}."
        raise TaskError(f"{file.name} has no function {name[:80]} at its top level.{advice}")
    return functions[name]


def cut_module(file: SourceFile, roots: Iterable[str]) -> SourceFile:
    """Keep only the statements that define or set up what these names need. Lines keep their numbers."""
    statements = [each for each in parse_module(file).body if not _is_main_guard(each)]
    uses = {each: _names(each) for each in statements}
    imported = {name for each in statements if _is_import(each) for name in uses[each][0]}
    needed, kept = set(roots), list[ast.stmt]()
    while more := [s for s in statements if s not in kept and _is_needed(s, uses[s][0], needed, imported)]:
        kept += more
        needed.update(*(uses[each][1] for each in more))
    lines = file.text.split("\n")
    shown = {number for each in kept for number in range(_first_line(each, lines), each.end_lineno or 0)}
    shown |= set(range(next((n for n, line in enumerate(lines) if not line.startswith("#")), 0)))
    text = "\n".join(line if number in shown else "" for number, line in enumerate(lines))
    return SourceFile(file.name, text.rstrip() + "\n", file.folder)


def _names(statement: ast.stmt) -> tuple[set[str], set[str]]:
    """Return the module's names that a statement binds, and those that it reads."""
    table = symtable.symtable(ast.unparse(statement), "statement", "exec")
    bound = {each.get_name() for each in table.get_symbols() if each.is_assigned() or each.is_imported()}
    read, pending = (
        {each.get_name() for each in table.get_symbols() if each.is_referenced()},
        table.get_children(),
    )
    for scope in pending:
        read |= {each.get_name() for each in scope.get_symbols() if each.is_global()}
        pending += scope.get_children()
    return bound, read


def _is_needed(statement: ast.stmt, bound: set[str], needed: set[str], imported: set[str]) -> bool:
    if isinstance(statement, ast.ImportFrom) and (
        statement.module == "__future__" or statement.names[0].name == "*"
    ):
        return True
    # A library's functions are called for the script's own ends. Its settings may change the answers.
    return bool(
        bound & needed or {*_assigned_into(statement)} & needed or {*_called(statement)} & (needed - imported)
    )


def _assigned_into(statement: ast.stmt) -> Iterator[str]:
    """Yield `a` for `a.b = ...` and `a[b] = ...`, outside any function."""
    for node in _outside_functions(statement):
        if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
            yield _root(node)


def _called(statement: ast.stmt) -> Iterator[str]:
    """Yield `a` for `a.append(...)` and `@a.register`, which may change it."""
    for node in _outside_functions(statement):
        if (
            isinstance(node, ast.Expr)
            and isinstance(node.value, ast.Call)
            and isinstance(node.value.func, ast.Attribute)
        ):
            yield _root(node.value.func)
    if isinstance(statement, _DEFINITIONS):
        yield from (
            _root(each) for each in statement.decorator_list if "." in ast.unparse(each).partition("(")[0]
        )


def _outside_functions(node: ast.AST) -> Iterator[ast.AST]:
    if not isinstance(node, _DEFINITIONS):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _outside_functions(child)


def _root(node: ast.expr) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def _is_import(statement: ast.stmt) -> bool:
    return any(isinstance(each, ast.Import | ast.ImportFrom) for each in _outside_functions(statement))


def _is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "'__main__'" in ast.unparse(statement.test)


def _first_line(statement: ast.stmt, lines: list[str]) -> int:
    """Return the index of a statement's first line, counting its decorators and the comments just above it."""
    decorators = statement.decorator_list if isinstance(statement, _DEFINITIONS) else []
    first = min([statement.lineno, *(each.lineno for each in decorators)]) - 1
    while first and lines[first - 1].startswith("#"):
        first -= 1
    return first
