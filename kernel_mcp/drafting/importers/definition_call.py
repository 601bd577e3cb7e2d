"""Calls a function in the form of FlashInfer and SOL-ExecBench on a task's tensors, and draws structured inputs.

kernel-mcp copies this file into each such task, beside definition.json. It needs only PyTorch.
"""

import functools
import json
import math
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import torch

Tensors = dict[str, Any]


@functools.cache
def _terms() -> Any:
    """Return the `inputs`, `outputs` and `axes`, and the `recipes` of the inputs that have no `values`."""
    return json.loads(Path(__file__).with_name("definition.json").read_text(encoding="utf-8"))


def _shaped(side: str, tensors: Mapping[str, Any]) -> list[Any]:
    """Return the inputs or outputs in order. A task gives a tensor of no axes one of length 1."""
    return [
        tensors[name].reshape(()) if torch.is_tensor(tensors[name]) and not spec["shape"] else tensors[name]
        for name, spec in _terms()[side].items()
    ]


def as_run(function: Callable[..., Any], destination_passing: bool = False) -> Callable[..., Tensors]:
    """Return a candidate's `run` for an entry point that takes the definition's inputs in order.

    With `destination_passing` it then takes the outputs too. Otherwise it returns them.
    """

    def run(**tensors: Any) -> Tensors:
        inputs = _shaped("inputs", tensors)
        if destination_passing:
            function(*inputs, *_shaped("outputs", tensors))
            return {}
        return _named(
            function(*inputs), next(each.device for each in tensors.values() if torch.is_tensor(each))
        )

    return run


def as_reference(function: Callable[..., Any]) -> Callable[..., Tensors]:
    """Return the same for the definition's own `run`, whose results are converted to the stated types."""
    run = as_run(function)

    def reference(**tensors: Any) -> Tensors:
        found = {name: value.to(_dtype("outputs", name)) for name, value in run(**tensors).items()}
        return found | {name: tensors[name] for name in _terms()["changed_inputs"]}

    return reference


def _dtype(side: str, name: str) -> Any:
    return getattr(torch, _terms()[side][name]["dtype"])


def _named(returned: Any, device: Any) -> Tensors:
    names = list(_terms()["outputs"])
    if isinstance(returned, Mapping):
        returned = [returned[name] for name in names if name in returned]
    values = [] if returned is None else returned if isinstance(returned, tuple | list) else [returned]
    if len(values) != len(names):
        raise TypeError(
            f"The entry point returned {len(values)} values, but the outputs are {', '.join(names)}."
        )
    return {
        name: torch.tensor(value, dtype=_dtype("outputs", name), device=device)
        if isinstance(value, int | float)
        else value
        for name, value in zip(names, values, strict=True)
    }


def draw(
    make_custom: Any, seed: int, device: Any, wanted: Collection[str] | None, scalars: Mapping[str, Any]
) -> Tensors:
    """Draw the inputs that have no `values` in task.toml. `make_custom` is the definition's own function."""
    terms = _terms()
    torch.manual_seed(seed)
    axes = {name: scalars[size] if isinstance(size, str) else size for name, size in terms["axes"].items()}
    recipes = {name: each for name, each in terms["recipes"].items() if wanted is None or name in wanted}
    custom: Tensors = {}
    if "custom" in recipes.values():
        custom = make_custom(axes, torch.device(device))
    found = {}
    for name, recipe in recipes.items():
        shape = [axes[axis] if axis in axes else int(axis) for axis in terms["inputs"][name]["shape"]]
        drawn = (
            custom[name] if recipe == "custom" else _RECIPES[recipe](torch.randn(shape, device=device), name)
        )
        found[name] = drawn.to(_dtype("inputs", name))
    return found


def _causal_mask(normal: Any, name: str) -> Any:
    return torch.full_like(normal, torch.finfo(_dtype("inputs", name)).min).triu(1)


_RECIPES: dict[str, Callable[[Any, str], Any]] = {
    "causal_mask": _causal_mask,
    "cosines": lambda normal, _: normal.clamp(-math.pi, math.pi).cos(),
    "sines": lambda normal, _: normal.clamp(-math.pi, math.pi).sin(),
    "positive": lambda normal, _: normal.abs() + 0.1,
    "summed_decay": lambda normal, _: normal.uniform_(-0.1, 0).cumsum(-1),
    "probabilities": lambda normal, _: normal.softmax(-1),
}
"""Each makes a structured input of standard normal values."""
