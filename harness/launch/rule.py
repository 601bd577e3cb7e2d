"""A candidate's launch rule: its directives, parsed but not yet worked out for a case."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from harness.cexpr.expr import Expression, ExpressionError, excerpt, parse_expression
from harness.launch.brackets import closing, unwrap
from harness.launch.constants import Constants, split_list
from harness.launch.directives import LAUNCH_EXAMPLE, Directive, find_directives
from harness.launch.lexer import scan
from harness.launch.options import read_options, setting_of
from harness.launch.pointers import PointerForm, read_pointer
from harness.launch.tensor_maps import TensorMapRule, read_tensor_map
from harness.model.errors import LaunchRuleError
from harness.task.declarations import MAX_NESTING

MAX_KERNELS = 64

_NAME = r"[A-Za-z_]\w*+"
_KERNEL = re.compile(rf"(?:::)?{_NAME}(?:::{_NAME})*+ ?(?:<[\w ,:<>()*/%+&|!=?.~^-]*>)?", re.ASCII)
_SHAPE = f"Write `@launch kernel<<<grid, block[, shared_bytes]>>>(args) [if cond]`, as in `{LAUNCH_EXAMPLE}`."


@dataclass(frozen=True)
class LaunchArgument:
    """One argument of a `@launch`."""

    expression: Expression
    cast_to: str | None = None
    """The pointee of an explicit pointer cast."""
    text: str = ""
    """All of it. Where it can only be a pointer, `expression` has no more than the buffer's name."""
    pointer: PointerForm | None = None
    struct: str | None = None
    """The type of a struct or vector that is built from `members`."""
    members: tuple[LaunchArgument, ...] = ()


@dataclass(frozen=True)
class LaunchStep:
    """A parsed `@launch` directive."""

    kernel: str
    grid: tuple[Expression, ...]
    block: tuple[Expression, ...]
    shared_bytes: Expression
    arguments: tuple[LaunchArgument, ...]
    condition: Expression | None
    cooperative: bool
    cluster: tuple[Expression, ...] | None
    line: int


@dataclass(frozen=True)
class ZeroStep:
    """A parsed `@zero` directive."""

    name: str
    condition: Expression | None
    line: int


@dataclass(frozen=True)
class WorkspaceRule:
    """A parsed `@workspace` directive: the size in bytes, and the directive's line."""

    size: Expression
    line: int


@dataclass
class Rule:
    """A source's parsed directives. It is shared through a cache, so only `read_rule` may change it."""

    steps: list[LaunchStep | ZeroStep] = field(default_factory=list)
    workspaces: dict[str, WorkspaceRule] = field(default_factory=dict)
    tensor_maps: dict[str, TensorMapRule] = field(default_factory=dict)
    options: dict[str, int] = field(default_factory=dict)
    """Each option's line."""
    constants: dict[str, int] = field(default_factory=dict)
    """The line of each constant that a directive uses."""
    local_constants: dict[str, int] = field(default_factory=dict)
    """The line of each constant declared inside braces, which a directive cannot use."""
    problems: list[tuple[str, int | None]] = field(default_factory=list)
    """Each message and its line. A rule with problems launches nothing."""

    @property
    def launches(self) -> list[LaunchStep]:
        return [step for step in self.steps if isinstance(step, LaunchStep)]

    @property
    def kernels(self) -> dict[str, int]:
        """The line of each kernel's first launch."""
        lines: dict[str, int] = {}
        for launch in self.launches:
            lines.setdefault(launch.kernel, launch.line)
        return lines


@lru_cache(maxsize=32)
def read_rule(source: str) -> Rule:
    """Parse a source's directives. Mistakes in them are listed in `problems`, and not raised."""
    code, comments = scan(source)
    constants = Constants(code)
    rule = Rule(constants=constants.used, local_constants=constants.local)
    for directive in find_directives(comments):
        if isinstance(directive, LaunchRuleError):
            rule.problems.append((str(directive), directive.line))
            continue
        try:
            _add(rule, directive, constants)
        except (LaunchRuleError, ExpressionError) as error:
            rule.problems.append((str(error), directive.line))
    if len(rule.kernels) > MAX_KERNELS:
        rule.problems.append((f"Over {MAX_KERNELS} different kernels are launched. Use fewer.", None))
    if not rule.launches and not rule.problems:
        message = f"The file has no @launch line. Add a comment for each launch, as in `{LAUNCH_EXAMPLE}`."
        rule.problems.append((message, None))
    return rule


def _add(rule: Rule, directive: Directive, constants: Constants) -> None:
    name, text, line = directive
    if any(line in lines for lines in constants.conditional_lines):
        raise LaunchRuleError(
            f"This @{name} is inside #if, which directives do not follow. Move it out or remove it; "
            "to choose a launch by case, end it with `if cond`."
        )
    if name == "launch":
        rule.steps.append(_launch(text, line, constants))
    elif name == "zero":
        if not (match := re.fullmatch(rf"({_NAME})(?:\s++(if\b.*))?", text)):
            raise LaunchRuleError(f"Cannot read `@zero {excerpt(text)}`. Write `@zero name [if cond]`.")
        rule.steps.append(ZeroStep(match[1], _condition(constants.expand(match[2] or "")), line))
    elif name == "workspace":
        if not (match := re.fullmatch(rf"({_NAME})\s++(.+)", text)):
            raise LaunchRuleError(f"Cannot read `@workspace {excerpt(text)}`. Write `@workspace name bytes`.")
        if earlier := rule.workspaces.get(match[1]):
            raise LaunchRuleError(f"Line {earlier.line} has a workspace `{match[1]}` too. Rename one.")
        rule.workspaces[match[1]] = WorkspaceRule(_expression(constants.expand(match[2])), line)
    elif name == "options":
        for option in read_options(text, line):
            for other in rule.options:
                if other != option and setting_of(other) == setting_of(option):
                    raise LaunchRuleError(f"@options has both {other} and {option}. Keep one.")
            rule.options[option] = line
    else:
        name, tensor_map = read_tensor_map(text, line, constants)
        if (first := rule.tensor_maps.setdefault(name, tensor_map)) is not tensor_map:
            raise LaunchRuleError(f"Line {first.line} has a tensor map `{name}` too. Rename one.")


def _launch(text: str, line: int, constants: Constants) -> LaunchStep:
    head, opened, rest = text.partition("<<<")
    configuration, closed, call = rest.partition(">>>")
    if not (opened and closed):
        raise LaunchRuleError(f"Cannot read `@launch {excerpt(text)}`: it has no `<<<...>>>`. {_SHAPE}")
    kernel, modifiers = _modifiers(" ".join(head.split()))
    if not _KERNEL.fullmatch(kernel) or kernel.count("(") != kernel.count(")") or "/*" in kernel:
        raise LaunchRuleError(f"`{excerpt(kernel)}` is not the name of a kernel. {_SHAPE}")
    settings = split_list(constants.expand(configuration))
    if len(settings) == 4 and settings[3] in (["0"], ["nullptr"], ["NULL"]):
        settings.pop()
    if len(settings) not in (2, 3):
        raise LaunchRuleError(f"`<<<...>>>` takes two or three values, and no stream. {_SHAPE}")
    tokens = constants.expand(call)
    end = closing(tokens)
    if end is None:
        raise LaunchRuleError(f"The arguments must follow `>>>` in parentheses. {_SHAPE}")
    return LaunchStep(
        kernel=kernel,
        grid=_dimensions(settings[0]),
        block=_dimensions(settings[1]),
        shared_bytes=_expression(settings[2] if len(settings) == 3 else ["0"]),
        arguments=tuple(_argument(item) for item in split_list(tokens[1:end])),
        condition=_condition(tokens[end + 1 :]),
        cooperative="cooperative" in modifiers,
        cluster=_dimensions(["dim3", *constants.expand(modifiers["cluster"])])
        if "cluster" in modifiers
        else None,
        line=line,
    )


def _modifiers(head: str) -> tuple[str, dict[str, str]]:
    """Split the text before `<<<` into the kernel's name and the text of each modifier before it."""
    modifiers: dict[str, str] = {}
    while match := re.match(r"(cooperative) |(cluster)(?:_dims)? ?(?=\()", head):
        name, head = match[1] or match[2], head[match.end() :]
        end = closing(list(head)) if match[2] else -1
        if end is None or name in modifiers:
            raise LaunchRuleError(
                "Write each modifier once, as in `@launch cluster(2, 1) kernel<<<...>>>(args)`."
            )
        modifiers[name], head = head[: end + 1], head[end + 1 :].strip()
    return head, modifiers


def _expression(tokens: list[str]) -> Expression:
    return parse_expression(" ".join(tokens))


def _condition(tokens: list[str]) -> Expression | None:
    tokens = tokens[1:] if tokens[:1] == [";"] else tokens
    if tokens and tokens[0] != "if":
        raise LaunchRuleError(
            f"`{excerpt(' '.join(tokens))}` follows the arguments. Only `if cond` or a `//` comment may."
        )
    return _expression(tokens[1:]) if tokens else None


def _dimensions(tokens: list[str]) -> tuple[Expression, ...]:
    tokens = unwrap(tokens)
    if "dim3" not in tokens and tokens[:1] != ["{"]:
        return (_expression(tokens),)
    bracketed = tokens[1:] if tokens[0] == "dim3" else tokens
    items = split_list(bracketed[1:-1])
    is_whole = len(bracketed) - 1 in (closing(bracketed), closing(bracketed, ("{", "}")))
    if not is_whole or not 1 <= len(items) <= 3:
        raise LaunchRuleError(
            f"Cannot read `{excerpt(' '.join(tokens))}`. Write one expression, or `dim3(x, y[, z])` "
            "with any `?:` inside the parentheses."
        )
    return tuple(_expression(item) for item in items)


def _argument(tokens: list[str]) -> LaunchArgument:
    tokens = unwrap(tokens)
    text = " ".join(tokens)
    if type_name := _struct_type(tokens):
        members = tuple(map(_plain_argument, _flattened(tokens[2:-1], depth=0)))
        return LaunchArgument(parse_expression("0"), text=text, struct=type_name, members=members)
    return _plain_argument(tokens)


def _plain_argument(tokens: list[str]) -> LaunchArgument:
    tokens = unwrap(tokens)
    text, pointer = " ".join(tokens), read_pointer(tokens)
    expression = parse_expression(pointer.base if pointer and pointer.is_certain else text)
    return LaunchArgument(expression, pointer.cast_to if pointer else None, text, pointer)


def _struct_type(tokens: list[str]) -> str | None:
    """Return the type that the tokens build, as `Params{a, b}`, `make_int2(a, b)` and `dim3(a, b, c)` do."""
    if closing(tokens[1:], ("{", "}")) == len(tokens) - 2:
        return tokens[0]
    is_call = closing(tokens[1:]) == len(tokens) - 2
    return tokens[0].removeprefix("make_") if is_call and re.match(r"make_|dim3$", tokens[0]) else None


def _flattened(tokens: list[str], depth: int) -> Iterator[list[str]]:
    """Yield the values between a struct's braces, with those of inner structs and arrays in their places."""
    for item in filter(None, split_list(tokens)):
        start = 2 if _struct_type(item) else 1 if closing(item, ("{", "}")) == len(item) - 1 else 0
        if start and depth < MAX_NESTING:
            yield from _flattened(item[start:-1], depth + 1)
        else:
            yield item
