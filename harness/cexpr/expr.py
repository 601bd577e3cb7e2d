"""C expressions over named numbers, for shapes, conditions and launch rules. Parsed, never executed."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from typing import NamedTuple

from harness.cexpr import c_numbers
from harness.cexpr.c_numbers import ExpressionError, Number
from harness.cexpr.c_types import C_TYPES, INTEGER_WORDS, QUALIFIERS, VECTOR_BYTES, element_type_of, size_of

__all__ = ["C_TYPES", "Expression", "ExpressionError", "element_type_of", "parse_expression"]

MAX_CHARACTERS = 4096
MAX_TOKENS = 400
MAX_NESTING = 48

FUNCTIONS = ("ceil_div", "min", "max")

TOKEN = re.compile(
    r"""\.?[0-9](?:[eE][-+]|'?\w|\.)*      # a number, read greedily as C does
      | [A-Za-z_]\w*(?:::[A-Za-z_]\w*)*
      | <<|>>|<=|>=|==|!=|&&|\|\||\+\+|--
      | \S""",
    re.VERBOSE | re.ASCII,
)
_NAME = re.compile(r"[A-Za-z_]")
_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols.split()}


class Node(NamedTuple):
    """One node of an expression's syntax tree."""

    kind: str
    """`number`, `name`, `cast`, `unary`, `binary` or `?`."""
    text: str = ""
    operands: tuple[Node, ...] = ()
    number: Number = Number(0, "int32")


@dataclass(frozen=True)
class Expression:
    """A parsed C expression, with its text and the names that it uses."""

    text: str
    names: frozenset[str]
    root: Node = field(repr=False, compare=False)

    def evaluate(self, names: Mapping[str, int | float]) -> int | float:
        """Return the expression's value, or raise `ExpressionError`.

        Integers in `names` count as 64-bit and floats as doubles. A comparison gives 0 or 1.
        """
        return self.evaluate_typed(names).value

    def evaluate_typed(self, names: Mapping[str, int | float]) -> Number:
        """Return the value as `evaluate` does, together with its C type."""
        try:
            if unknown := sorted(name for name in self.names if name not in names):
                raise ExpressionError(f"unknown name `{unknown[0]}`; {_known(names)}")
            return _evaluate(self.root, {n: c_numbers.from_python(n, names[n]) for n in self.names})
        except ExpressionError as error:
            raise ExpressionError(f"In `{excerpt(self.text)}`: {error}.") from None


@lru_cache(maxsize=1024)
def parse_expression(text: str) -> Expression:
    """Parse a C expression. Raises `ExpressionError` if it is malformed, too long or too deeply nested."""
    try:
        if len(text) > MAX_CHARACTERS:
            raise ExpressionError(f"it has over {MAX_CHARACTERS} characters; write a shorter expression")
        parser = _Parser(TOKEN.findall(text))
        root = parser.whole()
    except ExpressionError as error:
        raise ExpressionError(f"In `{excerpt(text)}`: {error}.") from None
    return Expression(text, frozenset(parser.names), root)


def excerpt(text: str, limit: int = 100) -> str:
    """Return the start of a text, on one line, for a message."""
    short = " ".join(text[: 4 * limit].split())
    return short if len(short) <= limit else short[:limit] + "..."


def _known(names: Iterable[str]) -> str:
    known = sorted(names)
    if not known:
        return "no names are defined here, so write a number"
    return f"the known names are {excerpt(', '.join(known), 400)}"


def _is_type_word(token: str) -> bool:
    return token in QUALIFIERS or token in VECTOR_BYTES or token == "void" or bool(element_type_of(token))


class _Parser:
    """A recursive-descent parser, with a method for each level of C's grammar."""

    def __init__(self, tokens: list[str]) -> None:
        if len(tokens) > MAX_TOKENS:
            raise ExpressionError(f"it has over {MAX_TOKENS} tokens; write a shorter expression")
        self.tokens = tokens
        self.position = 0
        self.depth = 0
        self.names: set[str] = set()

    def peek(self, ahead: int = 0) -> str:
        index = self.position + ahead
        return self.tokens[index] if index < len(self.tokens) else ""

    def take(self) -> str:
        self.position += 1
        return self.peek(-1)

    def accept(self, token: str) -> bool:
        found = self.peek() == token
        self.position += found
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.wanted(f"`{token}`")

    def wanted(self, what: str) -> ExpressionError:
        found = f"`{excerpt(self.peek(), 40)}`" if self.peek() else "the end"
        return ExpressionError(f"expected {what} but found {found}; write a C expression")

    def nested(self, parse: Callable[[], Node]) -> Node:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise ExpressionError(f"it nests more than {MAX_NESTING} deep; write a flatter expression")
        node = parse()
        self.depth -= 1
        return node

    def whole(self) -> Node:
        node = self.conditional()
        if self.peek():
            raise self.wanted("an operator")
        return node

    def conditional(self) -> Node:
        condition = self.binary(0)
        if not self.accept("?"):
            return condition
        when_true = self.nested(self.conditional)
        self.expect(":")
        return Node("?", operands=(condition, when_true, self.nested(self.conditional)))

    def binary(self, lowest: int) -> Node:
        left = self.unary()
        while (level := _PRECEDENCE.get(self.peek(), -1)) >= lowest:
            symbol = self.take()
            left = Node("binary", symbol, (left, self.binary(level + 1)))
        return left

    def unary(self) -> Node:
        if self.peek() in ("-", "+", "!", "~"):
            symbol = self.take()
            return Node("unary", symbol, (self.nested(self.unary),))
        if self.peek() == "(" and self.type_ends_with(")"):
            type_text = self.type_between("(", ")")
            return _cast(type_text, self.nested(self.unary))
        return self.primary()

    def type_ends_with(self, closer: str) -> bool:
        """Return whether the tokens after the next one spell a type and then `closer`."""
        ahead = 1
        while _is_type_word(self.peek(ahead)) or (ahead > 1 and self.peek(ahead) == "*"):
            ahead += 1
        return ahead > 1 and self.peek(ahead) == closer

    def type_between(self, opener: str, closer: str) -> str:
        is_type = self.type_ends_with(closer)
        self.expect(opener)
        if not is_type:
            raise self.wanted("a built-in type, such as float or unsigned int,")
        start, self.position = self.position, self.tokens.index(closer, self.position) + 1
        return " ".join(self.tokens[start : self.position - 1])

    def parenthesised(self) -> Node:
        self.expect("(")
        node = self.nested(self.conditional)
        self.expect(")")
        return node

    def primary(self) -> Node:
        token = self.peek()
        if token == "(":
            return self.parenthesised()
        if re.match(r"\.?[0-9]", token):
            return Node("number", number=c_numbers.literal(self.take()))
        if not _NAME.match(token) or (token in INTEGER_WORDS and self.peek(1) != "("):
            raise self.wanted("a number, a name or `(`")
        self.take()
        if token in ("true", "false"):
            return Node("number", number=Number(int(token == "true"), "int32"))
        if token == "sizeof":
            type_text = self.type_between("(", ")")
            if (size := size_of(type_text)) is None:
                raise ExpressionError(f"`{type_text}` has no size; write the number of bytes")
            return Node("number", number=Number(size, "uint64"))
        if token == "static_cast":
            type_text = self.type_between("<", ">")
            return _cast(type_text, self.parenthesised())
        if self.peek() == "(":
            return _cast(token, self.parenthesised()) if element_type_of(token) else self.call(token)
        name = self.members(token)
        self.names.add(name)
        return Node("name", name)

    def members(self, name: str) -> str:
        """Read on through `.dims[0]` or the like. A struct's members are known by names such as `p_dims_0`."""
        while self.peek() == "." and _NAME.match(self.peek(1)):
            self.take()
            name += f"_{self.take()}"
            while self.peek() == "[" and self.peek(1).isdecimal() and self.peek(2) == "]":
                name += f"_{self.peek(1)}"
                self.position += 3
        return name

    def call(self, name: str) -> Node:
        function = name.removeprefix("cuda::").removeprefix("std::")
        if function not in FUNCTIONS:
            raise ExpressionError(f"unknown function `{excerpt(name, 40)}`; use {', '.join(FUNCTIONS)}")
        self.expect("(")
        operands = [self.nested(self.conditional)]
        while self.accept(","):
            operands.append(self.nested(self.conditional))
        self.expect(")")
        if len(operands) != 2:
            raise ExpressionError(f"`{function}` takes two arguments, not {len(operands)}")
        return Node("binary", function, tuple(operands))


def _cast(type_text: str, operand: Node) -> Node:
    element = element_type_of(type_text)
    if element is None or ("float" in element and element not in c_numbers.RANKS):
        raise ExpressionError(f"cannot cast to `{type_text}`; use an integer type, bool, float or double")
    return Node("cast", element, (operand,))


def _evaluate(node: Node, names: Mapping[str, Number]) -> Number:
    if node.kind == "number":
        return node.number
    if node.kind == "name":
        return names[node.text]
    first = _evaluate(node.operands[0], names)
    if node.kind == "cast":
        return c_numbers.cast(first, node.text)
    if node.kind == "unary":
        return c_numbers.unary(node.text, first)
    if node.kind == "?":
        taken, other = node.operands[1:] if first.value else node.operands[:0:-1]
        result = _evaluate(taken, names)
        return c_numbers.cast(result, c_numbers.common_type(result.type, _type_of(other, names)))
    if node.text in ("&&", "||"):
        is_settled = bool(first.value) == (node.text == "||")
        return c_numbers.cast(first if is_settled else _evaluate(node.operands[1], names), "bool")
    return c_numbers.binary(node.text, first, _evaluate(node.operands[1], names))


def _type_of(node: Node, names: Mapping[str, Number]) -> str:
    """Return a node's type without computing its value.

    The branch of `?:` that is not evaluated still has a say in the result's type.
    """
    if node.kind in ("number", "name"):
        return _evaluate(node, names).type
    if node.kind == "cast":
        return c_numbers.promoted(node.text)
    if node.text in c_numbers.COMPARISONS or node.text in ("!", "&&", "||"):
        return "int32"
    operands = node.operands[:1] if node.text in ("<<", ">>") else node.operands[-2:]
    return reduce(c_numbers.common_type, [_type_of(operand, names) for operand in operands])
