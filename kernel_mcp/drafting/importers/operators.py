"""Watches the operators that PyTorch code calls."""

from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

_OVERWRITING = ("copy_", "fill_", "zero_")


def memory_of(tensor: Any) -> int:
    """Return a number that is the same for all views of one tensor."""
    return int(tensor.untyped_storage()._cdata)


def tensors_in(*values: Any) -> list[Any]:
    return [leaf for leaf in pytree.tree_leaves(values) if torch.is_tensor(leaf)]


class Operators(TorchDispatchMode):  # type: ignore[misc]
    """Notes which memory is read before it is written, which is written, and which holds random numbers."""

    def __init__(self) -> None:
        super().__init__()
        self.read: set[int] = set()
        self.written: set[int] = set()
        self.random: set[int] = set()
        self.plain_draws: dict[int, str] = {}
        self.random_calls: list[str] = []
        self._alive: list[Any] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), func.overloadpacket.__name__
        schema = func._schema.arguments
        given = dict(zip((each.name for each in schema), args, strict=False)) | (kwargs or {})
        changed = tensors_in([given.get(e.name) for e in schema if e.alias_info and e.alias_info.is_write])
        sources = {memory_of(each) for each in tensors_in(args[name in _OVERWRITING :], kwargs)}
        targets = {memory_of(each) for each in tensors_in(changed, result)}
        is_random = torch.Tag.nondeterministic_seeded in func.tags and (
            given.get("dropout_p", 0 if "attention" in name else 1) and given.get("train", True)
        )
        self._alive += [each for each in tensors_in(args, result) if each.is_meta]  # Else an id is reused.
        self.read |= sources - self.written
        self.written |= set(map(memory_of, changed))
        if is_random or sources & self.random:
            self.random |= targets
        elif name in _OVERWRITING:
            self.random -= targets
        self.random_calls += [name] if is_random else []
        if name == "randint":
            self.plain_draws[memory_of(result)] = f"integers({given.get('low', 0)}, {given['high']})"
        elif name in ("rand", "randn"):
            self.plain_draws[memory_of(result)] = "uniform(0, 1)" if name == "rand" else "normal(0, 1)"
        return result
