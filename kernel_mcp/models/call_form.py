"""Writes down the form of a piece's arguments and of its result, as Python that a patch can run."""

import inspect
import keyword
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from harness.model.errors import TaskError
from kernel_mcp.models.patch_runtime import is_plain, written_function
from kernel_mcp.models.sites import CallSite

_TAKEN = re.compile(
    r"out\d*|batch|tokens|rows|size\d+|torch|ops|forward|compiled|Wide|self|args|kwargs|outputs|original|stream|sm_count"
    r"|size_of|is_usual_call|len|isinstance|getattr|tuple|list|str"
    r"|bool|char|const|default|double|float|half|int|long|new|short|signed|template|this|void"
)


def is_dense(tensor: Any) -> bool:
    """Return whether a tensor has a shape, strides and memory of its own, as a sparse or a nested one has not."""
    return tensor.layout == torch.strided and not tensor.is_nested


def literal(value: Any) -> str:
    """Return Python for a constant."""
    if isinstance(value, float) and value - value != 0:
        return f'float("{value}")'
    if isinstance(value, tuple | list):
        items = ", ".join(map(literal, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    return repr(value)


@dataclass
class CallForm:
    """A call's tensors, each with a name and a place, and the conditions that another call has the same form."""

    conditions: list[str] = field(default_factory=list)
    places: dict[str, str] = field(default_factory=dict)
    tensors: dict[str, Any] = field(default_factory=dict)
    weights: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, site: CallSite, args: tuple[Any, ...], kwargs: dict[str, Any]) -> "CallForm":
        """The tensors come in the order of `PieceCall.shapes`. Raise TaskError for an unfit argument."""
        form = cls([] if site.names else ["not self.training"])
        form.conditions += [f"len(args) == {len(args)}", f"len(kwargs) == {len(kwargs)}"]
        parameters = inspect.signature(
            written_function(site.function) if site.names else site.function
        ).parameters.values()
        names = [
            each.name
            for each in parameters
            if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        ]
        for number, value in enumerate(args):
            form._add(names[number] if number < len(names) else f"input{number}", f"args[{number}]", value)
        for key, value in kwargs.items():
            form.conditions.append(f"{key!r} in kwargs")
            form._add(key, f"kwargs[{key!r}]", value)
        for path, tensor in site.weights.items():
            place = "self"
            for part in path.split("."):
                place = f"{place}.{part}" if part.isidentifier() else f"getattr({place}, {part!r})"
            form._add(path, place, tensor)
            form.weights.add(next(reversed(form.tensors)))
        return form

    def _add(self, name: str, place: str, value: Any) -> None:
        if torch.is_tensor(value):
            if not is_dense(value):
                raise TaskError(f"{name} is a sparse or nested tensor.")
            name = self._free_name(name)
            self.conditions += (
                [] if place.startswith(("self", "getattr")) else [f"isinstance({place}, torch.Tensor)"]
            )
            self.places[name], self.tensors[name] = place, value
        elif type(value) in (tuple, list):
            self.conditions += [
                f"isinstance({place}, {type(value).__name__})",
                f"len({place}) == {len(value)}",
            ]
            for number, item in enumerate(value):
                self._add(f"{name}{number}", f"{place}[{number}]", item)
        elif value is None or isinstance(value, bool):
            self.conditions.append(f"{place} is {value}")
        elif is_plain(value):
            kind = "torch.dtype" if isinstance(value, torch.dtype) else type(value).__name__
            self.conditions += [f"isinstance({place}, {kind})", f"{place} == {literal(value)}"]
        else:
            advice = " Turn the cache off to reach it." * ("cache" in type(value).__name__.lower())
            raise TaskError(
                f"Its argument {name} is no tensor or constant, but {type(value).__name__}.{advice}"
            )

    def _free_name(self, name: str) -> str:
        """Return a name that suits C and Python, and that nothing else has."""
        name = re.sub(r"\W", "_", name, flags=re.ASCII).strip("_") or "x"
        while name[0].isdigit() or _TAKEN.fullmatch(name) or keyword.iskeyword(name) or name in self.tensors:
            name = f"in_{name}"
        return name


def result_form(result: Any) -> tuple[str, list[Any]]:
    """Return Python that builds such a result of `outputs`, and the result's tensors."""
    tensors: list[Any] = []

    def written(value: Any) -> Iterator[str]:
        if torch.is_tensor(value):
            yield f"outputs[{len(tensors)}]"
            tensors.append(value)
        elif type(value) in (tuple, list):
            items = "".join(f"{text}, " for item in value for text in written(item)).rstrip()
            yield f"[{items}]" if isinstance(value, list) else f"({items})"
        elif value is None:
            yield "None"
        else:
            raise TaskError(f"It returns a {type(value).__name__}, where a task needs tensors.")

    return "".join(written(result)), tensors
