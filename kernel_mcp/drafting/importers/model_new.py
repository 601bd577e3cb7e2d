"""Calls a `ModelNew` on a task's tensors.

kernel-mcp copies this file into each task of KernelBench's form. It runs in the candidate's process, and is trusted
no more than the candidate is.

The task's weights are those of `Model` built under the seed in `init_seed`. So a `ModelNew` built under that seed has
them too, whatever it calls them and however it repacks them. Only the perturbed ones have to be found and set.
"""

import contextlib
import dataclasses
import functools
import gc
import re
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any, cast

import torch
from model_call import (  # type: ignore[import-not-found]
    FLOATS,
    SEED,
    Problem,
    Tensors,
    buffer_name,
    named_outputs,
    problem_with,
    seeded,
    state_of,
)
from torch.nn.modules import module as hooks

_SHARED_BYTES = 1 << 20
"""A weight of this size is used where the task has it, so that no recording has to save a copy."""
_SYNONYMS = {
    "gamma": "weight",
    "scale": "weight",
    "w": "weight",
    "beta": "bias",
    "shift": "bias",
    "b": "bias",
}

_Plan = dict[str, tuple[str, int | None]]
"""For each perturbed weight: its counterpart's path, and its place among the tensors that were registered."""
_plans: dict[Problem, _Plan] = {}


def prepare(module: ModuleType, scalars: Mapping[str, Any]) -> None:
    """Give a solution's module the problem's names before it runs, as KernelBench's checker does."""
    problem = problem_with(**scalars)
    problem.set_math()
    vars(module).update({name: value for name, value in problem.names.items() if not name.startswith("__")})


def construct(kind: Any) -> None:
    """Make one and drop it, which builds any extension that its constructor loads."""
    _construct(kind, problem_with(), 0, "cpu")


@functools.cache
def compiled(model: Any) -> Any:
    """Return a model's class with its forward under torch.compile.

    A candidate is imported again for each placement of its buffers. A new class each time would be compiled again,
    and after eight times PyTorch would run it eagerly.
    """
    return type("ModelNew", (model,), {"forward": torch.compile(model.forward, dynamic=False)})


def as_run(kind: Any) -> Callable[..., Tensors]:
    """Return a `run` function that builds the model at its first call."""
    models: dict[Problem, _Bound] = {}

    def run(**tensors: Any) -> Tensors:
        problem = problem_with(**tensors)
        with torch.no_grad():
            if problem in models:
                return models[problem].call(tensors)
            written = [*problem.terms["changed_inputs"], *map(buffer_name, problem.terms["carried"])]
            before = {name: tensors[name].clone() for name in written}
            bound = _Bound(kind, problem, tensors, may_share=True)
            outputs = bound.call(tensors)
            if bound.restore_shared():  # It folds something into its weights at its first call.
                for name, values in before.items():
                    tensors[name].copy_(values)
                bound = _Bound(kind, problem, tensors, may_share=False)
                outputs = bound.call(tensors)
            models[problem] = bound
            return outputs

    return run


class _Bound:
    """A model that has the task's weights."""

    def __init__(self, kind: Any, problem: Problem, tensors: Tensors, *, may_share: bool) -> None:
        self._problem, terms = problem, problem.terms
        device = next(each.device for each in tensors.values() if torch.is_tensor(each))
        weights = {path: tensors[buffer_name(path)] for path in terms["weights"]}
        self._shared: list[tuple[Any, Any]] = []
        if may_share and terms["is_plain"] and _is_built_as(kind, problem.names["Model"]):
            self._model = _with_weights(kind, problem, weights, device)
        else:
            self._model = _rebuild(kind, problem, weights, int(tensors.get(SEED, 0)), device)
            self._move(weights if may_share else {}, device)
        if terms["mode"] == "eval":
            self._model.eval()
        for module in self._model.modules():
            if isinstance(module, torch.nn.RNNBase) and not isinstance(module, torch.jit.ScriptModule):
                module._init_flat_weights()  # cuDNN would else gather them at every call.
        self._carried = {path: self._holder(path, tensors[buffer_name(path)]) for path in terms["carried"]}

    def call(self, tensors: Tensors) -> Tensors:
        for path, (own_path, shape) in self._carried.items():
            _put(self._model, own_path, tensors[buffer_name(path)].view(shape))
        outputs = named_outputs(self._model(*self._problem.inputs_from(tensors)))
        wanted = self._problem.terms["outputs"]
        if len(outputs) != len(wanted):
            raise TypeError(
                f"ModelNew.forward returned {len(outputs)} tensors, and Model.forward {len(wanted)}."
            )
        state = state_of(self._model) if self._carried else {}
        carried = {buffer_name(path): state[own_path] for path, (own_path, _) in self._carried.items()}
        return dict(zip(wanted, outputs.values(), strict=True)) | carried

    def restore_shared(self) -> bool:
        """Undo any change to the weights that it shares with the task, and return whether there was one."""
        changed = [(own, view) for own, view in self._shared if not _equal(own, view)]
        for own, view in changed:
            view.copy_(own.view(view.shape))
        self._shared = []
        return bool(changed)

    def _move(self, weights: Tensors, device: Any) -> None:
        """Move the model to the device. The task's own memory takes the place of each large weight."""
        terms = self._problem.terms
        if dtype := FLOATS.get(terms["precision"]):
            self._model.to(dtype)
        for own in self._model.parameters():
            is_whole = own.is_contiguous() and own.untyped_storage().nbytes() == own.nbytes
            # One that is on the GPU already may be part of a graph that the constructor captured.
            if own.is_cpu and is_whole and own.nbytes >= _SHARED_BYTES:
                for view in (each for each in weights.values() if _equal(own, each)):
                    self._shared.append((own.data, view))
                    own.data = view.view(own.shape)
                    break
        self._model.to(device)
        # `to` leaves a plain attribute on the host, from where Model's own code would copy it at every call.
        for path, own in state_of(self._model).items():
            if path in terms["attributes"] and own.dim():
                _put(self._model, path, self._problem.cast(own).to(device))

    def _holder(self, path: str, like: Any) -> tuple[str, Any]:
        """Return the path and shape of the model's tensor for some carried state."""
        state = state_of(self._model)
        fitting = [
            each
            for each, own in state.items()
            if own.numel() == like.numel() and not isinstance(own, torch.nn.Parameter)
        ]
        if path not in state and not fitting:
            raise AttributeError(
                f"Model keeps `{path}` from one call to the next, and ModelNew has no such tensor."
            )
        found = path if path in state else max(fitting, key=lambda each: _likeness(path, each))
        return found, state[found].shape


def _is_built_as(kind: Any, model: Any) -> bool:
    """Return whether a class is `Model` with at most another forward, as the baseline is."""
    return bool(
        kind.__mro__[1] is model and all(name == "forward" or name[:2] == "__" for name in vars(kind))
    ) and (kind.__init__ is model.__init__)


def _with_weights(kind: Any, problem: Problem, weights: Tensors, device: Any) -> Any:
    """Return `Model` on the task's own tensors, which saves drawing its weights again on the host."""
    model = problem.build(0, "meta")
    model.__class__ = kind
    real = {
        id(own): weights[path].view(own.shape) if path in weights else problem.placeholder(own, device)
        for path, own in state_of(model).items()
    }
    for module in model.modules():
        for table in (module._parameters, module._buffers, vars(module)):
            table.update({name: real[id(own)] for name, own in table.items() if id(own) in real})
    return model


def _construct(kind: Any, problem: Problem, seed: int, device: Any) -> Any:
    given = [
        problem.cast(each).to(device) if torch.is_tensor(each) else each for each in problem.init_inputs(seed)
    ]
    with seeded(seed):
        model = kind(*given)
    if not isinstance(model, torch.nn.Module):
        raise TypeError("ModelNew must be a torch.nn.Module.")
    return model


def _rebuild(kind: Any, problem: Problem, weights: Tensors, seed: int, device: Any) -> Any:
    """Build the model under the seed, and set each perturbed weight as soon as its constructor registers it.

    Whatever the constructor then derives from that weight is right too. A first model shows which tensor is which.
    """
    terms = problem.terms

    def is_counterpart(path: str, own: Any) -> bool:
        view = weights[path]
        if own.numel() != view.numel() or not own.is_floating_point():
            return False
        return path in terms["replaced"] or _equal(problem.perturb(path, own, seed).to(view.dtype), view)

    def assign(path: str, own: Any) -> None:
        if is_counterpart(path, own):
            own.data.copy_(weights[path].view(own.shape))

    if problem not in _plans:
        _plans[problem] = {}
        if terms["perturbed"] or terms["replaced"]:
            with _registering(lambda place, tensor: None) as seen:
                first = _construct(kind, problem, seed, device)
            # A dropped layer is the last resort, as it may only be the pattern from which others were copied.
            for with_dropped in (False, True):
                _plans[problem] = _plan(problem, _held(first, seen, with_dropped), is_counterpart)
                if len(_plans[problem]) == len(terms["perturbed"]) + len(terms["replaced"]):
                    break
            del first, seen
            gc.collect()
    plan = _plans[problem]
    early = {place: path for path, (_, place) in plan.items() if place is not None}
    with _registering(lambda place, tensor: assign(early[place], tensor) if place in early else None):
        model = _construct(kind, problem, seed, device)
    state = state_of(model)
    for path, (own_path, _) in plan.items():
        if own_path in state:
            assign(path, state[own_path])
    return model


@dataclasses.dataclass
class _Held:
    """A tensor that a module holds, or held for a while."""

    tensor: Any
    role: tuple[type, str]
    """The module's class, and its name for the tensor."""
    place: int | None = None
    """Its turn among the tensors that were registered."""
    is_in_submodule: bool = False


@contextlib.contextmanager
def _registering(on_tensor: Callable[[int, Any], None]) -> Iterator[dict[int, _Held]]:
    """Call back whenever a module is given a tensor, alone or in a submodule. Give those tensors by their ids."""
    seen: dict[int, _Held] = {}

    def hook(parent: Any, name: str, value: Any) -> None:
        is_module = isinstance(value, torch.nn.Module) and not isinstance(value, torch.jit.ScriptModule)
        for tensor in [*value.parameters(), *value.buffers()] if is_module else [value]:
            if torch.is_tensor(tensor):
                held = seen.setdefault(id(tensor), _Held(tensor, (type(parent), name), len(seen)))
                held.is_in_submodule |= is_module
                on_tensor(cast("int", held.place), tensor)

    with (
        hooks.register_module_module_registration_hook(hook),
        hooks.register_module_parameter_registration_hook(hook),
        hooks.register_module_buffer_registration_hook(hook),
    ):
        yield seen


def _held(model: Any, seen: dict[int, _Held], with_dropped: bool) -> dict[str, _Held]:
    """Return a model's tensors by path, and if asked those of any layers that it folded into others and dropped."""
    found = {
        path: _Held(tensor, _role(model, path), seen[id(tensor)].place if id(tensor) in seen else None)
        for path, tensor in state_of(model).items()
    }
    kept = {held.place for held in found.values()}
    dropped = [held for held in seen.values() if held.is_in_submodule and held.place not in kept]
    return found | {f"({held.place}).{held.role[1]}": held for held in dropped if with_dropped}


def _role(model: Any, path: str) -> tuple[type, str]:
    prefix, _, name = path.rpartition(".")
    return type(model.get_submodule(prefix)), name


def _plan(problem: Problem, held: dict[str, _Held], is_counterpart: Callable[[str, Any], bool]) -> _Plan:
    """Pair weights with tensors that start with the same values: by role, then likeness of name, then in order."""
    paths = [*problem.terms["perturbed"], *problem.terms["replaced"]]
    # Where only some paths agree, that may be chance: dropping one layer renumbers those after it.
    if all(path in held and is_counterpart(path, held[path].tensor) for path in paths):
        return {path: (path, held[path].place) for path in paths}
    roles = {path: _role(problem.skeleton(), path) for path in paths}
    options = [(path, own) for path in paths for own in held if is_counterpart(path, held[own].tensor)]
    options.sort(key=lambda each: (roles[each[0]] == held[each[1]].role, _likeness(*each)), reverse=True)
    plan: _Plan = {}
    free = set(held)
    for path, own in options:
        if path not in plan and own in free:
            plan[path] = own, held[own].place
            free.remove(own)
    return plan


def _likeness(path: str, other: str) -> tuple[bool, int]:
    """Return whether two paths agree on being statistics, and how many words they have in common."""
    first, second = _words(path), _words(other)
    statistics = {"mean", "var"}
    return bool(first & statistics) == bool(second & statistics), len(first & second)


def _words(path: str) -> set[str]:
    """Return `batch`, `norm`, `norm2` and `bn` for `batch_norm2`. A layer's index is no word."""
    words = set(re.findall(r"[a-z]+\d+", path.lower()))
    for part in path.lower().split("."):
        letters = re.findall(r"[a-z]+", part)
        words |= {*letters, "".join(each[0] for each in letters)} if len(letters) > 1 else {*letters}
    return {_SYNONYMS.get(word, word) for word in words}


def _equal(own: Any, view: Any) -> bool:
    if (own.numel(), own.dtype) != (view.numel(), view.dtype):
        return False
    ours, theirs = own.reshape(-1), view.reshape(-1)
    return all(torch.equal(ours[:end].to(view.device), theirs[:end]) for end in (64, None))


def _put(model: Any, path: str, tensor: Any) -> None:
    prefix, _, name = path.rpartition(".")
    module = model.get_submodule(prefix)
    tables = (module._parameters, module._buffers, vars(module))
    next(table for table in tables if name in table)[name] = tensor
