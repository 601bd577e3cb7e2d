"""What the parser reports of a source file and its headers. Positions are offsets in a file's bytes."""

from typing import Literal

from harness.model.frozen import Frozen

Side = Literal["host", "kernel", "device"]
"""Where code runs. `device` is all that a kernel may use, so types and constants too."""
Span = tuple[int, int]


class ParsedMember(Frozen):
    """A data member of a struct."""

    name: str
    offset: int
    dims: tuple[int, ...]
    type: "ParsedType"


class ParsedType(Frozen):
    """A type, with every typedef, macro and template parameter resolved."""

    kind: Literal["number", "enum", "void", "pointer", "reference", "struct", "other"]
    spelling: str
    """Without its own `const`."""
    aliases: tuple[str, ...] = ()
    """The typedefs through which it was named."""
    is_const: bool = False
    size: int = 0
    alignment: int = 0
    target: "ParsedType | None" = None
    """What a pointer or reference refers to, or an enum's integer type."""
    members: tuple[ParsedMember, ...] = ()
    array: str = ""
    """For an array, whose kind is `pointer`, its own spelling."""


class ParsedArgument(Frozen):
    """A function's parameter."""

    name: str
    type: ParsedType
    default: str | None


class ParsedFunction(Frozen):
    """The definition of a function that is no member of a class."""

    name: str
    """With its namespaces."""
    side: Side
    path: str
    offset: int
    line: int
    template: str
    """Its template parameters. If there are any, the types of its arguments are not resolved."""
    is_specialisation: bool = False
    """Whether it is a `template <>` of a template that has no body."""
    head: tuple[str, str]
    """Its declaration as it is written, before and after its name."""
    arguments: tuple[ParsedArgument, ...]
    result: ParsedType
    comment: str
    errors: tuple[str, ...]
    """What is wrong with its declaration, each with the file and the line."""


class Piece(Frozen):
    """One declaration outside any function or class, with the comments above it."""

    span: Span
    names: tuple[str, ...]
    """Code that mentions one of these may need it."""
    types: tuple[str, ...]
    """So may code that has one of these types, which is how operators and traits are found."""
    scopes: tuple[str, ...] = ()
    """The namespaces that code must name, or be in, to find it."""
    mentions: tuple[str, ...]
    side: Side
    is_implicit: bool
    """Whether it has an effect without being named, as `using namespace` does."""
    is_variable: bool
    """Whether it defines a variable that host code may set."""
    float_const: int | None
    """Where its `const` is, if it defines a floating-point constant that could be `constexpr`."""
    launches: bool
    host_members: tuple[Span, ...]
    undefined: dict[str, str]
    """The host functions that it declares and that no file defines, by their symbols."""


class Include(Frozen):
    """An `#include` that the preprocessor acted on."""

    span: Span
    line: int
    written: str
    path: str | None
    """The file, if it is the user's own."""
    is_missing: bool


class FileOutline(Frozen):
    """One of the user's files."""

    path: str
    comment: str
    """The comments with which it opens."""
    is_shadowed: bool
    """Whether a compiler has a header of this name, which it would find before a task's."""
    is_stand_in: bool
    """Whether it is ours, in place of PyTorch's headers."""
    pieces: tuple[Piece, ...]
    includes: tuple[Include, ...]
    lasting: tuple[Span, ...]
    """What stays when the code around it goes: preprocessor lines, and comments that are directives."""
    mentions: tuple[str, ...]
    """The names in code that only another GPU architecture compiles."""
    skipped: tuple[Span, ...]
    """What its `#if` lines leave out, unless another architecture would compile some of that."""


class Outline(Frozen):
    """A source file, which comes first in `files`, and those of its headers that are the user's own."""

    files: tuple[FileOutline, ...]
    functions: tuple[ParsedFunction, ...]
    syntax_errors: tuple[str, ...]
    """Each with the file and the line. What follows one may be misread, or not seen at all."""
    macros: dict[str, tuple[str, ...]]
    """The names in each macro's body."""
    types: dict[str, ParsedType | str]
    """Each type that was asked for, or why there is none."""
    instances: dict[str, tuple[ParsedType, ...] | str]
    """The result and argument types of each template instance that was asked for, or why there is none."""
