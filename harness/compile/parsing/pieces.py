"""Outlines one file, from its text and from the cursors that clang found in it."""

import bisect
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from clang import cindex
from clang.cindex import Cursor, CursorKind

from harness.compile.parsing import cursors
from harness.compile.parsing.cursors import Data, children, kind_of, span_of
from harness.compile.parsing.tokens import Spans, Token, names_in, stretches, tokenize

_DIRECTIVE = re.compile(r"#\s*(\w*)\s*(\w*)")
_OURS = re.compile(r"@ ?(?:launch|zero|workspace|options|tensor_?map|tune|entry)\b")
_TYPE_NAMES = (CursorKind.TYPE_REF, CursorKind.TEMPLATE_REF)


@dataclass
class ParsedFile:
    """A file of the user's. Its text has one character for each byte, since clang counts bytes."""

    path: str
    text: str
    declarations: list[Cursor] = field(default_factory=list)
    scopes: list[Cursor] = field(default_factory=list)
    """Its namespaces and `extern "C"` blocks."""
    macro_uses: list[tuple[int, int]] = field(default_factory=list)
    includes: list[Data] = field(default_factory=list)
    active: list[int] = field(default_factory=list)
    """Positions that were surely compiled."""

    def divide(self, skipped: Collection[tuple[int, int]]) -> None:
        """Sort the tokens into code and the rest."""
        active = sorted({*self.active, *(each.location.offset for each in self.declarations)})
        # The second inclusion of a header may skip what the first compiled.
        self._skipped_spans = [
            s for s in skipped if bisect.bisect_right(active, s[0]) == bisect.bisect_left(active, s[1])
        ]
        self._skipped = Spans(self._skipped_spans)
        self.tokens = tokenize(self.text)
        self._starts = [token.start for token in self.tokens]
        self._code = [t for t in self.tokens if t.kind not in ("comment", "directive") and self._is_active(t)]

    def outline(
        self,
        pasting: Collection[str],
        varying: Collection[str],
        inlined: dict[str, set[str]],
        variables: Collection[str],
        has_gaps: bool,
    ) -> Data:
        """Return a `FileOutline`.

        `pasting` are the macros that make new names, and `varying` those that depend on the architecture.
        `inlined` has the names in each header, for one that is included inside a declaration.
        `variables` are those outside any function, and `has_gaps` says whether some header is missing.
        """
        declared = sorted(((span_of(each), each) for each in self.declarations), key=lambda pair: pair[0])
        starts = [span[0] for span, _ in declared]
        uses, pieces = Spans(self.macro_uses), list[Data]()
        for code in stretches(self._code, Spans([s for s, _ in declared]), uses, self._scope_ends(uses)):
            start, end = code[0].start, code[-1].end
            own = [
                each
                for _, each in declared[bisect.bisect_left(starts, start) : bisect.bisect_left(starts, end)]
            ]
            mentions = names_in(self.between(start, end))
            if not mentions.isdisjoint(pasting):
                mentions |= {each.spelling for cursor in own for each in cursors.referenced(cursor)}
            mentions -= self._hidden(own, variables)
            for include in self.includes:
                if start < include["span"][0] < end and include["path"]:
                    mentions |= inlined[include["path"]]
            piece = self._declared(own, code) if own else _not_understood(code, has_gaps)
            pieces.append(
                {"types": [], "is_implicit": False, "is_variable": False, "host_members": [], "undefined": {}}
                | {"float_const": _float_const(own, code)}
                | piece
                | {
                    "span": self._with_comments(start, end),
                    "mentions": sorted(mentions),
                    "launches": any(token.text == "<<<" for token in code),
                }
            )
        opening = self.tokens[: next((n for n, t in enumerate(self.tokens) if t.kind != "comment"), 0)]
        lasting = [t for t in self.tokens if _lasts(t)] + opening
        spans = Spans([each["span"] for each in pieces])
        elsewhere = list(self._for_other_architectures(spans, varying))
        return {
            "path": self.path,
            "comment": decoded(self.text[: opening[-1].end]) if opening else "",
            "pieces": pieces if self.declarations else [],
            "includes": self.includes,
            "lasting": [(token.start, token.end) for token in lasting],
            "mentions": sorted(names_in(elsewhere)),
            "skipped": [] if elsewhere else self._skipped_spans,
        }

    def between(self, start: int, end: int) -> list[Token]:
        return self.tokens[bisect.bisect_left(self._starts, start) : bisect.bisect_left(self._starts, end)]

    def comment_above(self, start: int) -> str:
        return self.text[self._with_comments(start, start)[0] : start]

    def side_of(self, cursor: Cursor) -> str:
        """Return where a declaration may be used. nvcc lets kernels use constants and `constexpr` functions."""
        kind = kind_of(cursor)
        if kind not in (*cursors.FUNCTIONS, *cursors.METHODS, CursorKind.VAR_DECL):
            return "device"
        side = cursors.marked_side(cursor)
        if side != "host":
            return side
        head = {token.text for token in self.between(span_of(cursor)[0], cursor.location.offset)}
        is_constant = kind == CursorKind.VAR_DECL and cursor.type.get_canonical().is_const_qualified()
        is_trivial = kind in cursors.METHODS and (cursor.is_default_method() or cursor.is_deleted_method())
        return "device" if is_constant or is_trivial or head & {"constexpr", "consteval"} else "host"

    def _hidden(self, own: Sequence[Cursor], variables: Collection[str]) -> set[str]:
        """Return the variables whose names mean a parameter in this function."""
        if len(own) != 1 or kind_of(own[0]) not in cursors.FUNCTIONS:
            return set()
        hidden = {
            each.spelling for each in children(own[0], CursorKind.PARM_DECL) if each.spelling in variables
        }
        used = cursors.referenced(own[0]) if hidden else ()
        return hidden - {each.spelling for each in used if kind_of(each) != CursorKind.PARM_DECL}

    def _is_active(self, token: Token) -> bool:
        return not self._skipped.end_around(token.start)

    def _scope_ends(self, macro_uses: Spans) -> Spans:
        """Return the opening and the closing of each scope, either of which a macro may write."""
        spans = []
        for scope in self.scopes:
            start, end = span_of(scope)
            if end <= macro_uses.end_around(start):  # One macro writes all of it, and goes or stays whole.
                continue
            inside = [t for t in self.between(start, end) if t.kind != "comment" and self._is_active(t)]
            is_linkage = kind_of(scope) == CursorKind.LINKAGE_SPEC
            own = (
                each for each in scope.get_children() if str(each.location.file) == str(scope.location.file)
            )
            first = min((span_of(child)[0] for child in own), default=end)
            if is_linkage and not any(token.text == "{" and token.start < first for token in inside):
                continue
            opened = macro_uses.end_around(start) or next((t.end for t in inside if t.text == "{"), start)
            closing = next((use for use in self.macro_uses if use[1] == end), (end - 1, end))
            spans += [(start, opened), closing]
        return Spans(spans)

    def _with_comments(self, start: int, end: int) -> tuple[int, int]:
        """Extend a span over the comments above it, and one at the end of its last line."""
        first, last = bisect.bisect_left(self._starts, start), bisect.bisect_left(self._starts, end)
        while first and self.tokens[first - 1].kind == "comment" and not self._ends_a_line(first - 1):
            first -= 1
        has_last = last < len(self.tokens) and self.tokens[last].kind == "comment" and self._ends_a_line(last)
        return self.tokens[first].start, self.tokens[last].end if has_last else end

    def _ends_a_line(self, index: int) -> bool:
        return index > 0 and "\n" not in self.text[self.tokens[index - 1].end : self.tokens[index].start]

    def by_architecture(self, macros: Collection[str]) -> Iterator[Token]:
        """Yield the tokens under an `#if` that depends on the GPU's architecture, or on `macros` that do."""
        conditions: list[bool] = []
        for token in self.tokens:
            if token.kind == "directive" and (line := _DIRECTIVE.match(token.text)):
                conditions += [False] * line[1].startswith("if")
                if conditions and line[1].startswith(("if", "elif")):
                    conditions[-1] |= "__CUDA_ARCH" in token.text or not names_in([token]).isdisjoint(macros)
                del conditions[len(conditions) - (line[1] == "endif") :]
            if any(conditions):
                yield token

    def _for_other_architectures(self, pieces: Spans, macros: Collection[str]) -> Iterator[Token]:
        for token in self.by_architecture(macros):
            if (
                token.kind != "directive"
                and not self._is_active(token)
                and not pieces.end_around(token.start)
            ):
                yield token

    def _declared(self, own: Sequence[Cursor], code: Sequence[Token]) -> Data:
        sides = {self.side_of(each) for each in own}
        side = next(each for each in ("kernel", "device", "host") if each in sides)
        piece: Data = {"side": side, "names": [], "types": [], "host_members": [], "undefined": {}}
        if not any(map(_specialises_a_library, own)):
            piece["scopes"] = sorted(set.intersection(*map(cursors.scopes_of, own)))
        for cursor in own:
            kind = kind_of(cursor)
            piece["names"] += [(cursor.semantic_parent if cursors.is_method(cursor) else cursor).spelling]
            piece["names"] += _enumerators(cursor)
            if kind == CursorKind.USING_DIRECTIVE:
                piece["is_implicit"] = True
            elif kind == CursorKind.VAR_DECL:
                is_shared = bool(children(cursor, CursorKind.CUDASHARED_ATTR))
                piece["is_variable"] = not cursor.type.get_canonical().is_const_qualified() and not is_shared
                piece["is_implicit"] = side == "host" and _calls_own_function(cursor)
            elif kind == CursorKind.FUNCTION_DECL and side == "host" and _is_defined_elsewhere(cursor):
                piece["undefined"][cursor.mangled_name] = cursor.spelling
            elif kind in cursors.CLASSES:
                piece["host_members"] += self._host_members(cursor)
            if not cursors.is_method(cursor) and _is_found_by_type(cursor):
                piece["types"] += _types_named_by(cursor)
                piece["is_implicit"] = not piece["types"]
        # A spare semicolon is a declaration to clang, and is all that it lists of an explicit instantiation.
        is_idle = all(kind_of(each) in (CursorKind.STATIC_ASSERT, CursorKind.UNEXPOSED_DECL) for each in own)
        if not any(piece["names"]) and (not is_idle or "asm" in code[0].text):
            piece["is_implicit"] = True
        return piece

    def _host_members(self, record: Cursor) -> Iterator[tuple[int, int]]:
        for friend in children(record, CursorKind.FRIEND_DECL):
            if any(self.side_of(each) == "host" for each in children(friend, *cursors.FUNCTIONS)):
                yield span_of(friend)
        for member in children(record, *cursors.METHODS, *cursors.CLASSES, CursorKind.FUNCTION_TEMPLATE):
            if kind_of(member) in cursors.CLASSES:
                yield from self._host_members(member)
            elif self.side_of(member) == "host" and not member.is_virtual_method():
                yield span_of(member)


def macros_in(tokens: Iterable[Token]) -> Iterator[tuple[str, set[str]]]:
    """Yield each macro with the names in its body, and `##` if it makes new ones."""
    for token in tokens:
        if token.kind == "directive" and (line := _DIRECTIVE.match(token.text)) and line[1] == "define":
            yield line[2], names_in([token]) - {"define", line[2]} | ({"##"} if "##" in token.text else set())


def decoded(text: str) -> str:
    return text.encode("latin-1").decode(errors="replace")


def _lasts(token: Token) -> bool:
    if token.kind == "directive":
        return not re.match(r"#\s*pragma\s+(?:unroll|omp|nv_exec_check_disable)", token.text)
    return token.kind == "comment" and bool(_OURS.search(token.text))


def _float_const(own: Sequence[Cursor], code: Sequence[Token]) -> int | None:
    is_plain = own and all(
        kind_of(each) == CursorKind.VAR_DECL
        and cursors.is_float(each.type)
        and cursors.marked_side(each) == "host"
        and not any(kind_of(other) == CursorKind.FUNCTION_DECL for other in cursors.referenced(each))
        for each in own
    )
    if not is_plain or {"extern", "constexpr"} & {token.text for token in code}:
        return None
    return next((token.start for token in code if token.text == "const"), None)


def _enumerators(cursor: Cursor) -> list[str]:
    return [each.spelling for each in children(cursor, CursorKind.ENUM_CONSTANT_DECL)]


def _is_defined_elsewhere(function: Cursor) -> bool:
    is_instance = cindex.conf.lib.clang_getSpecializedCursorTemplate(function) is not None
    is_library = function.canonical.location.is_in_system_header
    is_invalid = cindex.conf.lib.clang_isInvalidDeclaration(function)
    return function.get_definition() is None and not (is_instance or is_library or is_invalid)


def _calls_own_function(variable: Cursor) -> bool:
    """Return whether a variable's initializer runs the user's code, which may set something else up."""
    return any(
        kind_of(each) == CursorKind.FUNCTION_DECL and not each.location.is_in_system_header
        for each in cursors.referenced(variable)
    )


def _is_found_by_type(cursor: Cursor) -> bool:
    """Return whether this is an operator, or specialises a library's template."""
    is_operator = kind_of(cursor) in cursors.FUNCTIONS and re.match(r"operator\W", cursor.spelling)
    return bool(is_operator) or _specialises_a_library(cursor)


def _specialises_a_library(cursor: Cursor) -> bool:
    primary = cindex.conf.lib.clang_getSpecializedCursorTemplate(cursor)
    return primary is not None and bool(primary.location.is_in_system_header)


def _types_named_by(cursor: Cursor) -> list[str]:
    names = (
        name
        for part in (cursor, *children(cursor, CursorKind.PARM_DECL))
        for name in children(part, *_TYPE_NAMES)
    )
    types = (name.referenced for name in names if not cursors.is_number(name.type))
    return [each.spelling for each in types if kind_of(each) not in cursors.TEMPLATE_PARAMETERS]


def _not_understood(code: Sequence[Token], has_gaps: bool) -> Data:
    """Describe code for which clang has no declaration. Only an alias can be of use to a kernel."""
    words = [token.text for token in code if token.kind == "name"]
    if words[:2] == ["using", "namespace"]:
        return {"names": [], "side": "device", "is_implicit": not has_gaps}
    if words[:1] in (["using"], ["namespace"], ["typedef"]):
        is_assigned = any(token.text == "=" for token in code)
        return {"names": words[1:2] if is_assigned else words[-1:], "side": "device"}
    return {"names": [], "side": "host"}
