"""Learns what a KernelBench problem reads, writes and draws, by running it on tensors that hold no values."""

import dataclasses
import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from harness.model.buffers import Direction
from harness.model.errors import TaskError
from kernel_mcp.drafting.importers.model_call import (
    SEED,
    Problem,
    buffer_name,
    named_outputs,
    on_device,
    seeded,
    state_of,
)
from kernel_mcp.drafting.importers.operators import Operators, memory_of, tensors_in

_REAL_BYTES = 256 << 20
"""The most that a problem may hold if it cannot run without values, and must be run on the CPU."""
_RECURRENT = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
_NORMS = {torch.nn.functional.batch_norm: "training", torch.nn.functional.instance_norm: "use_input_stats"}
_MODULES_OWN = {"_parameters", "_buffers", "_flat_weights"}


@dataclass(frozen=True)
class TracedTensor:
    """One buffer of the task."""

    dtype: str
    shape: tuple[int, ...]
    direction: Direction = "input"
    strides: tuple[int, ...] = ()
    """Empty if it is contiguous."""
    values: str | None = None
    """Its distribution, if it is one plain draw."""
    is_static: bool = False


@dataclass(frozen=True)
class TracedProblem:
    """What one forward pass showed."""

    tensors: dict[str, TracedTensor]
    terms: dict[str, Any]
    """The entries of problem.json."""
    random_calls: tuple[str, ...]
    """The operators by which forward draws random numbers."""


class _Layers(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Notes the statistics that norms keep but do not use, and cuts a recurrent layer short to one step."""

    def __init__(self) -> None:
        super().__init__()
        self.statistics: set[int] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _NORMS:
            given = inspect.signature(func).bind(*args, **kwargs)
            given.apply_defaults()
            if given.arguments[_NORMS[func]]:
                kept = tensors_in(given.arguments["running_mean"], given.arguments["running_var"])
                self.statistics |= set(map(memory_of, kept))
        if func in _RECURRENT and args[0].is_meta and isinstance(args[3], bool):
            steps = int(args[-1])  # The last argument is batch_first.
            first, *state = func(args[0].narrow(steps, 0, 1), *args[1:], **kwargs)
            return first.new_empty(*args[0].shape[:2], first.shape[2]), *state
        return func(*args, **kwargs)


def trace_problem(file: Path, sizes: dict[str, Any], mode: str, precision: str) -> TracedProblem:
    """Build and call the model at these sizes. Whatever the problem's own code raises is passed on."""
    problem = Problem(file, sizes, {"mode": mode, "precision": precision})
    with Operators() as building:
        try:
            model = problem.build(0, "meta")
            is_plain = not _holds_tensors_in_lists(model)
        except (RuntimeError, TypeError):  # It looks at values, or it is broken and will say so again.
            is_plain = False
        if not is_plain:
            building.random.clear()
            model = problem.build(0)
    with Operators() as drawing:
        arguments = {name: value for name, value in problem.arguments.items() if torch.is_tensor(value)}
    state = state_of(model)
    try:
        found = _Call(problem, model, {name: _like(value) for name, value in arguments.items()}, "meta")
    except (RuntimeError, TypeError) as error:
        if sum(each.nbytes for each in (*arguments.values(), *state.values())) > _REAL_BYTES:
            raise TaskError(
                f"It does not run on tensors without values ({str(error)[:300]}), and is too large to run "
                "here. Make it smaller with --shrink."
            ) from error
        with seeded(0):
            found = _Call(problem, problem.build(0), problem.draw(0), "cpu")
    if not found.outputs:
        raise TaskError("Model.forward returns no tensor.")
    weights = [path for path in state if path not in found.changed_state]
    terms = {
        "mode": mode,
        "precision": precision,
        "is_plain": is_plain,
        "has_seed": bool(state) or not is_plain,
        "weights": weights,
        "perturbed": [
            p for p in weights if memory_of(state[p]) not in building.random and _is_trained(p, state[p])
        ],
        "carried": found.carried,
        "attributes": sorted(
            state.keys() - dict(model.named_parameters()).keys() - dict(model.named_buffers()).keys()
        ),
        "changed_inputs": found.changed_inputs,
        "outputs": list(found.outputs),
    }
    tensors = {}
    for name, value in arguments.items():
        is_own = sum(memory_of(other) == memory_of(value) for other in arguments.values()) == 1
        is_whole = (
            value.untyped_storage().nbytes() == value.nbytes and memory_of(value) not in drawing.written
        )
        tensors[name] = dataclasses.replace(
            _described(problem.cast(value), "inout" if name in found.changed_inputs else "input"),
            strides=() if value.is_contiguous() or _overlaps(value) else tuple(value.stride()),
            values=drawing.plain_draws.get(memory_of(value)) if is_own and is_whole else None,
        )
    _require_distinct([*weights, *found.carried])
    for path in weights:
        tensors[buffer_name(path)] = dataclasses.replace(
            _described(problem.cast(state[path])), is_static=True
        )
    tensors |= {buffer_name(path): _described(problem.cast(state[path]), "inout") for path in found.carried}
    tensors |= {SEED: TracedTensor("int64", (1,), is_static=True)} if terms["has_seed"] else {}
    tensors |= {name: _described(value, "output") for name, value in found.outputs.items()}
    return TracedProblem(tensors, terms, found.random_calls)


class _Call:
    """One watched call of forward."""

    def __init__(self, problem: Problem, model: Any, tensors: dict[str, Any], device: str) -> None:
        own = state_of(model)
        before = {path: problem.cast(_like(t) if device == "meta" else t.detach()) for path, t in own.items()}
        tensors, after = {name: problem.cast(value) for name, value in tensors.items()}, dict(before)
        inputs = tuple(problem.inputs_from(tensors))
        with torch.no_grad(), on_device(device), _Layers() as layers, Operators() as operators:
            self.outputs = named_outputs(torch.func.functional_call(model, after, inputs))
        self.random_calls = tuple(dict.fromkeys(operators.random_calls))
        self.changed_inputs = [
            name for name, value in tensors.items() if memory_of(value) in operators.written
        ]
        unused = {
            p for p, t in before.items() if memory_of(t) in layers.statistics or "num_batches_tracked" in p
        }
        changed = [p for p, t in before.items() if after[p] is not t or memory_of(t) in operators.written]
        self.changed_state = unused | set(changed)
        self.carried = [
            path for path in changed if path not in unused and memory_of(before[path]) in operators.read
        ]


def _like(tensor: Any) -> Any:
    return torch.empty_like(tensor, device="meta").detach()


def _described(tensor: Any, direction: Direction = "input") -> TracedTensor:
    return TracedTensor(str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape), direction)


def _overlaps(tensor: Any) -> bool:
    return any(stride == 0 and size > 1 for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


def _is_trained(path: str, tensor: Any) -> bool:
    is_statistic = path.endswith(("running_mean", "running_var"))
    return bool(tensor.is_floating_point()) and (isinstance(tensor, torch.nn.Parameter) or is_statistic)


def _holds_tensors_in_lists(model: Any) -> bool:
    return any(
        isinstance(value, list | tuple | dict) and name not in _MODULES_OWN and tensors_in(value)
        for module in model.modules()
        for name, value in vars(module).items()
    )


def _require_distinct(paths: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    for path in paths:
        if (other := seen.setdefault(buffer_name(path), path)) != path:
            raise TaskError(f"Its tensors {other} and {path} would both be {buffer_name(path)}. Rename one.")
