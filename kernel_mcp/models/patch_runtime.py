"""What a package from `model apply` needs to patch a model. Its text is copied into each, less this docstring."""

from __future__ import annotations

import hashlib
import inspect
import types
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self

import torch

_ABSENT = object()


def is_plain(value: object) -> bool:
    """Return whether a value is a constant that its `repr` describes in full."""
    if isinstance(value, tuple | list):
        return all(map(is_plain, value))
    return value is None or type(value) in (bool, int, float, str, torch.dtype)


def written_function(function: Any) -> Any:
    """Return a function less its decorators. Some, such as those of transformers, make a module that calls it."""
    if isinstance(function, torch.nn.Module):
        forward = type(function).forward
        held = inspect.getclosurevars(forward).nonlocals.values()
        function = next(filter(inspect.isfunction, held), function.forward)
    return inspect.unwrap(function)


def function_at(module: Any, names: Sequence[str]) -> tuple[dict[str, Any], str]:
    """Return where a function is looked up, given the chain of global names that leads to it from `forward`."""
    scope = inspect.unwrap(type(module).forward).__globals__
    for name in names[:-1]:
        scope = written_function(scope[name]).__globals__
    return scope, names[-1]


def _code_of(function: Any) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):  # It was typed at a prompt, or is not written in Python.
        return str(getattr(function, "__qualname__", ""))


def fingerprint(module: Any, names: Sequence[str]) -> str:
    """Return a digest of a function's code, or of a module's code and settings with those of its parts."""
    if names:
        scope, name = function_at(module, names)
        facts: list[object] = [_code_of(written_function(scope[name]))]
    else:
        facts = [
            (
                path,
                type(part).__qualname__,
                _code_of(type(part).forward),
                [
                    (k, v)
                    for k, v in sorted(vars(part).items())
                    if k[0] != "_" and k != "training" and is_plain(v)
                ],
                [name for name, _ in part.named_parameters(recurse=False)],
            )
            for path, part in module.named_modules()
        ]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def is_usual_call(has_host_code: bool) -> bool:
    """Return whether nothing about the moment rules a winner out."""
    if torch.is_autocast_enabled():
        return False
    may_be_captured = has_host_code and not torch.compiler.is_compiling() and torch.cuda.is_initialized()
    return not (may_be_captured and torch.cuda.is_current_stream_capturing())


def size_of(value: Any, axis: int) -> Any:
    """Return an axis's size, or 0 for a value that has no such axis, which no winner accepts."""
    return value.shape[axis] if isinstance(value, torch.Tensor) and value.dim() > axis else 0


class Swap(NamedTuple):
    """One winner, and the places where it goes."""

    replace: Callable[[Any], Any]
    """Given the original function, returns the one that tries the winner first."""
    instances: Mapping[str, str]
    """The fingerprint of each module, by its path in the model."""
    names: Sequence[str]
    """For a function, the global names that lead to it from that module's `forward`."""


class ModelPatch:
    """The replacements in one model. As a context manager, it undoes them at the end."""

    def __init__(self, model: Any, pieces: Mapping[str, Swap], only: Collection[str] | None) -> None:
        if unknown := set(only or ()) - pieces.keys():
            raise ValueError(f"There is no piece {min(unknown)}. Choose from {', '.join(pieces)}.")
        self._changes: dict[tuple[int, str], tuple[dict[str, Any], str, Any, Any]] = {}
        for name, piece in pieces.items():
            for path in piece.instances if only is None or name in only else ():
                self._prepare(name, piece, model, path)

    def _prepare(self, name: str, piece: Swap, model: Any, path: str) -> None:
        try:
            module = model.get_submodule(path)
            table, key = function_at(module, piece.names) if piece.names else (vars(module), "forward")
            original = table[key] if piece.names else table.get(key, _ABSENT)
        except (AttributeError, KeyError):
            raise ValueError(
                f"The model has no {'.'.join([path, *piece.names])}, where {name} goes. Pass the model that "
                "get_model() returns, and not a part or a wrapper of it."
            ) from None
        if hasattr(original, "is_winner") if piece.names else original is not _ABSENT:
            raise ValueError(f"{key} of {path or 'the model'} is replaced already. Undo that first.")
        if fingerprint(module, piece.names) != piece.instances[path]:
            raise ValueError(
                f"The code or the settings of {'.'.join([path, *piece.names])} are not those that {name} was "
                "proven on. Scan this model, or leave that piece out with `only`."
            )
        fallback = original if piece.names else type(module).forward
        # A place that is called in two forms may have a winner for each.
        if earlier := self._changes.get((id(table), key)):
            fallback = earlier[-1] if piece.names else earlier[-1].__func__
        replacement = piece.replace(fallback)
        replacement.is_winner = True
        bound = replacement if piece.names else types.MethodType(replacement, module)
        self._changes[id(table), key] = table, key, original, bound

    def apply(self) -> Self:
        """Put the winners in, as after `undo`."""
        for table, key, _, replacement in self._changes.values():
            table[key] = replacement
        return self

    def undo(self) -> None:
        """Put the original code back."""
        for table, key, original, replacement in self._changes.values():
            if table.get(key) is replacement:
                del table[key]
                table.update({} if original is _ABSENT else {key: original})

    def __enter__(self) -> Self:
        return self.apply()

    def __exit__(self, *_: object) -> None:
        self.undo()
