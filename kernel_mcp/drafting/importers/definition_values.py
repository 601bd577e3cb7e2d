"""What a workload's `random` input holds. SOL-ExecBench chooses that by the tensor's name and description."""

import math
import re

from kernel_mcp.drafting.importers.definition_files import TensorSpec

RECIPES = ("custom", "causal_mask", "cosines", "sines", "positive", "summed_decay", "probabilities")
"""The kinds that `definition_call.py` draws. All others are `values` in task.toml."""
_INTEGERS = {"bool": "integers(0, 2)", "int8": "integers(-128, 128)"}
_DECAYS = {
    "A": "uniform(-1, -0.001)",
    "A_log": "uniform(-5, -1)",
    "g": "uniform(-5, 0)",
    "A_cumsum": "summed_decay",
}
_MASKS = ("x_mask", "text_mask", "aspect_ratio_mask", "drop_mask", "attention_mask")


def random_values(name: str, spec: TensorSpec, shape: list[int], goes_by_name: bool) -> str:
    """Return a `values` text, or one of `RECIPES`."""
    if "float" not in spec.dtype:
        return _INTEGERS.get(spec.dtype, "integers(-1024, 1024)")
    found = _by_name(name, (spec.description or "").lower(), shape) if goes_by_name else None
    return found if found and not spec.dtype.startswith("float8") else "normal(0, 1)"


def _by_name(name: str, description: str, shape: list[int]) -> str | None:
    # The suite gives a norm ones and zeros, which a kernel could ignore.
    if norm := re.fullmatch(r".*norm\d*_(weight|bias)", name):
        return "uniform(0.75, 1.25)" if norm[1] == "weight" else "uniform(-0.25, 0.25)"
    is_causal = "attention mask" in description and "causal" in description
    if len(shape) > 1 and shape[-1] == shape[-2] and (is_causal or name in ("attention_mask", "causal_mask")):
        return "causal_mask"
    is_binary = re.search(r"binary|\{0, 1\}|0 or 1|1\.0 for valid|0\.0 for masked", description)
    if name in _MASKS or (name.endswith("_mask") and is_binary):
        return "integers(0, 2)"
    if re.fullmatch(r"rope_(cos|sin)|(cos|sin)(_cached)?", name):
        return "cosines" if "cos" in name else "sines"
    if re.fullmatch(r"(.*_)?(r?std|var)\d*|variance\d*|.*_variance", name):
        return "positive"
    if name in _DECAYS:
        return _DECAYS[name]
    is_softmax = "softmax" in description and "output" in description
    if is_softmax or name in ("attn_weights", "attention_weights", "routing_weights"):
        return "probabilities"
    if len(shape) > 1 and re.fullmatch(r"(weight|.*_(weights?|projs?|weight_matrix))\d*", name):
        return f"normal(0, {1 / math.sqrt(shape[-1] or 1):.6g})"
    return None
