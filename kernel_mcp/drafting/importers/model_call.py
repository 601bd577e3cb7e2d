"""Runs a problem in KernelBench's form as a function of named tensors.

kernel-mcp copies this file into each such task, beside problem.py and problem.json. It needs only PyTorch and NumPy.
"""

import ast
import contextlib
import functools
import inspect
import json
import random
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

Tensors = dict[str, Any]
SEED = "init_seed"
"""The static input that holds the seed under which the model was built."""
FLOATS = {"fp16": torch.float16, "bf16": torch.bfloat16}
_RESERVED = re.compile(
    r"out\d*|p_\w*|init_seed|bool|char|const|default|double|float|int|long|new|short|signed|template|this|void"
)


def assigned_names(statement: ast.stmt) -> list[str]:
    targets = statement.targets if isinstance(statement, ast.Assign) else [getattr(statement, "target", None)]
    return [node.id for each in targets if each for node in ast.walk(each) if isinstance(node, ast.Name)]


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the host's generators for the block alone, so that a random forward pass stays random."""
    before = torch.get_rng_state(), np.random.get_state(), random.getstate()
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)
    try:
        yield
    finally:
        torch.set_rng_state(before[0])
        np.random.set_state(before[1])
        random.setstate(before[2])


class _Redirect(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Sends to one device what the code asks to have on a GPU."""

    def __init__(self, device: Any) -> None:
        super().__init__()
        self._device = torch.device(device)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def moved(value: Any) -> Any:
            is_gpu = isinstance(value, str | torch.device) and str(value).startswith("cuda")
            return self._device if is_gpu else value

        if func is torch.Tensor.cuda:
            return args[0].to(self._device)
        return func(*map(moved, args), **{name: moved(value) for name, value in (kwargs or {}).items()})


class _SkipValues(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Leaves out the commonest ways to fill a tensor that has no values. PyTorch would import SymPy for them."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        target = args[0] if args else kwargs.get("tensor")
        fills = func is torch.Tensor.normal_ or getattr(func, "__module__", "") == "torch.nn.init"
        if fills and torch.is_tensor(target) and target.is_meta:
            return target
        if func in (torch.tril, torch.triu) and args and target.is_meta and "out" not in kwargs:
            return torch.empty(target.shape, dtype=target.dtype, device="meta")
        if kwargs.keys() <= {"dtype"} and args:
            if func is torch.randn:
                return torch.empty(*args, **kwargs)
            if func is torch.randint:
                return torch.empty(args[-1], dtype=kwargs.get("dtype") or torch.int64)
        return func(*args, **kwargs)


@contextlib.contextmanager
def on_device(device: Any) -> Iterator[None]:
    """Make the block's new tensors on this device, also where the code names a GPU and there is none."""
    with torch.device(device), contextlib.nullcontext() if "cuda" in str(device) else _Redirect(device):
        yield


class Problem:
    """A problem file, run with some of its top-level sizes changed. What it derives from them follows.

    `terms` is problem.json. It gives the `mode` and `precision`, and lists by their paths in the model the `weights`,
    those of them that are `perturbed`, and the `carried` state that one call leaves for the next.
    """

    def __init__(self, file: Path, sizes: Mapping[str, Any], terms: Mapping[str, Any] | None = None) -> None:
        self.terms = {"mode": "eval", "precision": "fp32", "is_plain": True, **(terms or {})}
        self.names: dict[str, Any] = {"__name__": "problem"}
        with seeded(0), on_device("cpu"):
            for statement in ast.parse(file.read_text(encoding="utf-8"), str(file)).body:
                exec(compile(ast.Module([statement], []), str(file), "exec", dont_inherit=True), self.names)
                for name in sizes.keys() & assigned_names(statement):
                    self.names[name] = type(self.names[name])(sizes[name])
        self._has_terms = terms is not None
        self._built: tuple[int, Any] | None = None

    @contextlib.contextmanager
    def _on(self, device: str) -> Iterator[None]:
        """Make tensors on a device. Until the weights are known, the importer watches how each is filled."""
        may_skip = device == "meta" and "weights" in self.terms
        with on_device(device), _SkipValues() if may_skip else contextlib.nullcontext():
            yield

    def cast(self, value: Any) -> Any:
        """Return a value in the task's precision, if it is a tensor of floats."""
        dtype = FLOATS.get(self.terms["precision"])
        return value.to(dtype) if dtype and torch.is_tensor(value) and value.is_floating_point() else value

    def set_math(self) -> None:
        """Allow TF32 in convolutions, as PyTorch does by default, only if the task's precision is `tf32`."""
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.allow_tf32 = self.terms["precision"] == "tf32"

    def init_inputs(self, seed: int) -> list[Any]:
        with seeded(seed), on_device("cpu"):
            return list(self.names["get_init_inputs"]())

    def build(self, seed: int = 0, device: str = "cpu") -> Any:
        """Return a new model, seeded before `get_init_inputs` and again before its constructor."""
        given = [each.to(device) if torch.is_tensor(each) else each for each in self.init_inputs(seed)]
        with seeded(seed), self._on(device), torch.no_grad():
            return self.names["Model"](*given).train(self.terms["mode"] == "train")

    @functools.cached_property
    def model(self) -> Any:
        """A model with values of its own, built once."""
        return self.build()

    def skeleton(self, seed: int = 0) -> Any:
        """Return a model to call with other tensors. A plain one needs no values, and so takes no memory."""
        key = 0 if self.terms["is_plain"] else seed
        if self._built is None or self._built[0] != key:
            self._built = key, self.build(key, "meta" if self.terms["is_plain"] else "cpu")
        return self._built[1]

    @functools.cached_property
    def _template(self) -> list[Any]:
        with seeded(0):
            try:
                with self._on("meta"):
                    return list(self.names["get_inputs"]())
            except (RuntimeError, TypeError):  # It looks at the values that it draws.
                with on_device("cpu"):
                    drawn = list(self.names["get_inputs"]())
                return list(pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.to("meta"), drawn))

    @property
    def arguments(self) -> dict[str, Any]:
        """forward's, by name, with tensors that hold no values."""
        return self.named(self._template)

    def named(self, inputs: Sequence[Any]) -> dict[str, Any]:
        """Name forward's arguments. The items of a list or a dict are numbered."""
        parameters = list(inspect.signature(self.names["Model"].forward).parameters.values())[1:]
        names = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
        found: dict[str, Any] = {}
        for number, value in enumerate(inputs):
            name = names[number] if number < len(names) and names[number].isascii() else f"input{number}"
            name = f"in_{name}" if _RESERVED.fullmatch(name) else name
            leaves = pytree.tree_leaves(value)
            is_alone = len(leaves) == 1 and leaves[0] is value
            found |= {name if is_alone else f"{name}_{place}": leaf for place, leaf in enumerate(leaves)}
        return found

    def inputs_from(self, tensors: Mapping[str, Any]) -> list[Any]:
        """Return forward's arguments, made of the task's tensors."""
        leaves = [
            tensors[name].reshape(value.shape) if torch.is_tensor(value) else value
            for name, value in self.arguments.items()
        ]
        return list(pytree.tree_unflatten(leaves, pytree.tree_structure(self._template)))

    def draw(self, seed: int, device: Any = "cpu", wanted: Collection[str] | None = None) -> Tensors:
        """Return new inputs and weights as the problem makes them, or only the kind that is wanted."""
        if not self._has_terms and "weights" not in self.terms:
            self.terms |= _weight_terms(state_of(self.model))
        # Host code is shown the weights' seed, which must tell it nothing of the inputs.
        for_inputs, for_weights = (int(each) for each in np.random.default_rng(seed).integers(2**31, size=2))
        paths = [*self.terms.get("weights", ()), *self.terms.get("carried", ())]
        found: Tensors = {}
        if wanted is None or any(name in wanted for name in self.arguments):
            torch.manual_seed(for_inputs)
            with seeded(for_inputs), on_device(device):
                found |= self.named(list(self.names["get_inputs"]()))
        if self.terms.get("has_seed") and (wanted is None or {SEED, *map(buffer_name, paths)} & set(wanted)):
            # Weights are drawn on the host, as a ModelNew's are. Carried state alone is quicker to draw in place.
            is_state_alone = wanted is not None and SEED not in wanted and self.terms["is_plain"]
            torch.manual_seed(for_weights)
            state = state_of(self.build(for_weights, device if is_state_alone else "cpu"))
            for path in self.terms["perturbed"]:
                state[path] = self.perturb(path, state[path], for_weights)
            found |= {buffer_name(path): state[path] for path in paths}
            found[SEED] = torch.tensor([for_weights], device="cpu")
        return {name: self.cast(value) for name, value in found.items() if torch.is_tensor(value)}

    def perturb(self, path: str, tensor: Any, seed: int) -> Any:
        """Return other values for a weight that always starts the same, which a kernel could otherwise ignore."""
        generator = torch.Generator("cpu").manual_seed(seed + 1 + self.terms["perturbed"].index(path))
        noise = torch.rand(tensor.numel(), generator=generator, dtype=torch.float32, device="cpu") - 0.5
        values = tensor.detach().to("cpu", torch.float32).reshape(-1)
        moved = values + noise / 2 * torch.where(values == 0, 1, values.abs())
        return moved.to(tensor.dtype).reshape(tensor.shape)

    def forward(self, tensors: Mapping[str, Any], model: Any = None) -> Tensors:
        """Return the outputs and what else the call changes, on the tensors' device and in their type of float."""
        if model is None:
            model = self.skeleton(0 if self.terms["is_plain"] else int(tensors[SEED]))
        given = [each for each in tensors.values() if torch.is_tensor(each)]
        is_wide = any(each.dtype == torch.float64 for each in given) and not any(
            each.dtype == torch.float32 for each in given
        )
        with _default_float(torch.float64 if is_wide else torch.float32), torch.no_grad():
            state = {
                path: tensors[buffer_name(path)].reshape(own.shape)
                if buffer_name(path) in tensors
                else self.placeholder(own, given[0].device, is_wide)
                for path, own in state_of(model).items()
            }
            inputs = self.inputs_from(tensors)
            outputs = named_outputs(torch.func.functional_call(model, state, tuple(inputs)))
        named = self.named(inputs)
        changed = {name: named[name] for name in self.terms.get("changed_inputs", ())}
        return outputs | changed | {buffer_name(path): state[path] for path in self.terms.get("carried", ())}

    def placeholder(self, own: Any, device: Any, is_wide: bool = False) -> Any:
        """Return room for state that the answer does not depend on, such as the statistics that training keeps."""
        room = torch.zeros(own.shape, dtype=own.dtype, device=device)  # `zeros_like` would import SymPy.
        return room.double() if is_wide and room.is_floating_point() else self.cast(room)


def _weight_terms(state: Tensors) -> dict[str, Any]:
    """Return the terms for drawing a model's weights, where there is no problem.json to give them."""
    weights = [path for path in state if "num_batches_tracked" not in path]
    alike = [path for path in weights if state[path].is_floating_point() and len(state[path].unique()) == 1]
    return {"has_seed": bool(weights), "weights": weights, "perturbed": alike}


@contextlib.contextmanager
def _default_float(dtype: Any) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def named_outputs(result: Any) -> Tensors:
    """Name what forward returned: `out`, or `out0` and so on for the tensors of a tuple, list or dict."""
    if torch.is_tensor(result):
        return {"out": result}
    tensors = [leaf for leaf in pytree.tree_leaves(result) if torch.is_tensor(leaf)]
    return {f"out{number}": tensor for number, tensor in enumerate(tensors)}


def state_of(model: Any) -> Tensors:
    """Every tensor that the model holds, registered or not, by its path. One that has two paths counts once."""
    found = dict(model.named_parameters()) | dict(model.named_buffers())
    known = set(map(id, found.values()))
    for prefix, module in model.named_modules():
        for name, value in vars(module).items():
            if torch.is_tensor(value) and id(value) not in known:
                found[f"{prefix}.{name}".lstrip(".")] = value
                known.add(id(value))
    return found


def buffer_name(path: str) -> str:
    return "p_" + re.sub(r"\W", "_", path, flags=re.ASCII)


_problems: dict[str, Problem] = {}


def problem_with(**arguments: Any) -> Problem:
    """Return the task's problem. Those of the arguments that are the task's scalars set its sizes."""
    terms = _terms()
    sizes = terms["sizes"] | {name: arguments[name] for name in terms["scalars"] if name in arguments}
    if repr(sizes) not in _problems:
        _problems[repr(sizes)] = Problem(Path(__file__).with_name("problem.py"), sizes, terms)
    return _problems[repr(sizes)]


@functools.cache
def _terms() -> Any:
    return json.loads(Path(__file__).with_name("problem.json").read_text(encoding="utf-8"))
