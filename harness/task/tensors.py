"""NumPy arrays to PyTorch tensors and back, bit for bit: neither library converts bfloat16 or float8."""

from __future__ import annotations

import importlib
import sys
from typing import TYPE_CHECKING, Any

from harness.model.dtypes import ELEMENT_TYPES
from harness.model.errors import TaskError

if TYPE_CHECKING:
    from harness.model.dtypes import Array

_UNKNOWN_TO_NUMPY = ("bfloat16", "float8_e4m3fn", "float8_e5m2")


def import_torch() -> Any:
    try:
        return importlib.import_module("torch")
    except ImportError as error:
        raise TaskError(
            f"PyTorch does not load ({error}). Install kernel-mcp with the extra `torch`."
        ) from None


def to_tensor(array: Array, *, widen: bool = False) -> Any:
    """Copy an array into a PyTorch tensor. With `widen`, floats become float64."""
    torch = import_torch()
    bits = torch.from_numpy(array.copy().view(f"i{array.itemsize}"))
    tensor = bits.view(getattr(torch, array.dtype.name))
    return tensor.double() if widen and tensor.is_floating_point() else tensor


def from_tensor(value: Any) -> Any:
    """Convert a PyTorch tensor to a NumPy array. Anything else is returned as it is."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return value
    tensor, name = (
        value.detach().resolve_conj().resolve_neg().cpu().contiguous(),
        str(value.dtype).removeprefix("torch."),
    )
    if name not in _UNKNOWN_TO_NUMPY:
        return tensor.numpy()
    element = ELEMENT_TYPES[name]
    return tensor.view(getattr(torch, f"int{8 * element.size}")).numpy().view(element.numpy)
