"""Finds a model's modules and the named functions that they call, and intercepts their calls."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from kernel_mcp.models.patch_runtime import function_at, written_function


@dataclass(frozen=True, eq=False)
class CallSite:
    """One module, or one function."""

    module: Any
    path: str
    """The module's place in the model."""
    names: tuple[str, ...]
    """For a function, the global names that lead to it from the module's `forward`."""
    function: Callable[..., Any]
    """What a call runs."""

    @property
    def name(self) -> str:
        return self.names[-1] if self.names else type(self.module).__name__

    @property
    def code(self) -> object:
        """Equal for the sites that have the same code, and that a patch finds by the same names."""
        return (self.function, self.names) if self.names else type(self.module)

    @property
    def weights(self) -> dict[str, Any]:
        return {} if self.names else dict(self.module.named_parameters()) | dict(self.module.named_buffers())


Around = Callable[[CallSite, tuple[Any, ...], dict[str, Any]], Any]


def find_sites(model: Any) -> list[CallSite]:
    """Return every module, and each function that a `forward` reaches by global names, outside PyTorch itself."""
    sites, seen = [], set()

    def follow(module: Any, path: str, caller: Any, names: tuple[str, ...]) -> None:
        caller = written_function(caller)
        if not inspect.isfunction(caller) or str(caller.__module__).partition(".")[0] == "torch":
            return
        for name in caller.__code__.co_names:
            found: Any = caller.__globals__.get(name)
            is_function = inspect.isfunction(found) or (
                isinstance(found, torch.nn.Module) and not found.state_dict()
            )
            if is_function and (place := (id(caller.__globals__), name)) not in seen:
                seen.add(place)
                sites.append(CallSite(module, path, (*names, name), found))
                follow(module, path, found, (*names, name))

    for path, module in model.named_modules():
        sites.append(CallSite(module, path, (), module.forward))
        follow(module, path, type(module).forward, ())
    return sites


@contextlib.contextmanager
def intercepting(sites: Iterable[CallSite], around: Around) -> Iterator[None]:
    """Have `around` run in place of each of these sites during the block."""

    def stand_in(site: CallSite) -> Callable[..., Any]:
        return functools.wraps(site.function, updated=())(lambda *args, **kwargs: around(site, args, kwargs))

    places: Sequence[Any] = [
        (site, *(function_at(site.module, site.names) if site.names else (vars(site.module), "forward")))
        for site in sites
    ]
    before = [table.get(key) for _, table, key in places]
    for site, table, key in places:
        table[key] = stand_in(site)
    try:
        yield
    finally:
        for (_, table, key), original in zip(places, before, strict=True):
            del table[key]
            table.update({} if original is None else {key: original})
