"""Loads the user's file, with its `get_model` and `get_inputs`, and runs the model."""

import contextlib
import importlib.util
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from harness.machine import holding_gpu
from harness.model.errors import MachineError, TaskError
from harness.task.python_modules import blaming
from harness.task.python_source import parse_python, top_level_names
from kernel_mcp.drafting.importers.model_call import on_device
from kernel_mcp.models.record import layout_of

Arguments = tuple[Any, ...] | dict[str, Any]
_MODULE = "scanned_model"
_FORMS = "get_inputs() returns a tuple or a dict of the model's arguments, or a list of several such."


def run(model: Any, arguments: Arguments) -> Any:
    return model(**arguments) if isinstance(arguments, dict) else model(*arguments)


def _as_arguments(given: Any) -> Arguments:
    if isinstance(given, Mapping):  # As a tokenizer's result is.
        return dict(given)
    return tuple(given) if isinstance(given, tuple | list) else (given,)


def _as_call(arguments: Arguments) -> str:
    """Describe how the model is called, such as `model(int64 2×8, mask=[bool 2×8])`."""
    kinds = pytree.tree_map(lambda each: layout_of(each) or type(each).__name__, arguments)
    words = [f"{key}={kind}" for key, kind in kinds.items()] if isinstance(kinds, dict) else map(str, kinds)
    return "model({})".format(", ".join(words).replace("'", "")[:300])


class UserModel:
    """The model, in eval mode on the device, and the inputs that it is measured on."""

    def __init__(self, file: Path, device: str) -> None:
        """`device` is `cuda:N`, or `sim` for the CPU."""
        if missing := {"get_model", "get_inputs"} - set(top_level_names(parse_python(file))):
            raise TaskError(
                f"{file.name} has no {' or '.join(f'{n}()' for n in sorted(missing))}. Define it."
            )
        self.file, self.is_on_gpu = file, device != "sim"
        if self.is_on_gpu and not torch.cuda.is_available():
            raise MachineError("This PyTorch cannot use the GPU. Install a CUDA build, or pass --device sim.")
        self.device = torch.device(device if self.is_on_gpu else "cpu")
        if self.is_on_gpu:
            torch.cuda.set_device(self.device)
        spec: Any = importlib.util.spec_from_file_location(_MODULE, file)
        self._module = sys.modules[_MODULE] = importlib.util.module_from_spec(spec)
        sys.path.insert(0, str(file.parent))
        with self._own_code("while loading"):
            spec.loader.exec_module(self._module)
        with self._own_code("in get_model()"):
            model = self._module.get_model()
            if not isinstance(model, torch.nn.Module):
                raise TaskError(f"it returned {type(model).__name__}. Return a torch.nn.Module.")
            if isinstance(model, torch.jit.ScriptModule) or hasattr(model, "_orig_mod"):
                raise TaskError(
                    "it returned a compiled model, whose parts cannot be seen. Return the plain one."
                )
            # One at a time, since a model's own `to` or `train` often returns nothing.
            model.to(self.device)
            model.eval()
        self.model = model
        self.inputs = self.draw_inputs()

    @property
    def device_name(self) -> str:
        return str(torch.cuda.get_device_name(self.device)) if self.is_on_gpu else "CPU"

    @contextlib.contextmanager
    def _own_code(self, when: str) -> Iterator[None]:
        with (
            blaming(self.file, when, is_in_task=False),
            contextlib.nullcontext() if self.is_on_gpu else on_device("cpu"),
        ):
            yield

    def draw_inputs(self) -> list[Arguments]:
        """Call `get_inputs`, and return its sets of arguments on the device."""
        with self._own_code("in get_inputs()"):
            given = self._module.get_inputs()
            is_several = isinstance(given, list) and all(isinstance(each, tuple | Mapping) for each in given)
            sets = list(map(_as_arguments, given if is_several else [given]))
            for arguments in sets or [()]:
                if not layout_of(arguments):
                    raise TaskError(f"it gave no tensor: the call would be {_as_call(arguments)}. {_FORMS}")
            return list(pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.to(self.device), sets))

    def warm_up(self) -> None:
        """Run the model once on each set of inputs. An error shows how it was called."""
        for arguments in self.inputs:
            try:
                with self.running():
                    run(self.model, arguments)
            except TaskError as error:
                raise TaskError(f"{error}\nThe call was {_as_call(arguments)}. {_FORMS}") from error

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Turn gradients off, and blame the user's file for what the model raises."""
        with blaming(self.file, "while the model ran", is_in_task=False), torch.no_grad():
            yield

    def wait(self) -> None:
        if self.is_on_gpu:
            torch.cuda.synchronize(self.device)

    def seconds(self, function: Any, calls: int) -> float:
        """Return the mean time of calls that are queued one behind another, as an application's are."""
        self.wait()
        started = time.perf_counter()
        for _ in range(calls):
            function()
        self.wait()
        return (time.perf_counter() - started) / calls

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Take turns with other kernel-mcp processes, whose timings the model would disturb. It cannot be nested."""
        uuid = torch.cuda.get_device_properties(self.device).uuid if self.is_on_gpu else None
        with holding_gpu(f"GPU-{uuid}") if uuid else contextlib.nullcontext():
            yield
            self.wait()
