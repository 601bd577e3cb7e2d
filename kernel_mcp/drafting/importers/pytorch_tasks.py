"""What the importers of PyTorch problems share: the types' names, the public folder and the baselines."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from harness.model.errors import TaskError
from harness.sources import C_TYPES
from kernel_mcp.drafting.draft import Draft

PUBLIC = "public"
"""The task's folder of files that a candidate may read and import."""
WITHOUT_TF32 = "float32 with TF32 off"
"""How a KernelBench task's description names the default precision."""
Baseline = Literal["eager", "compile", "both", "vendor"]
BASELINES: tuple[Baseline, ...] = ("eager", "compile", "both", "vendor")

_SPELLINGS = {dtype: name for name, dtype in reversed(C_TYPES.items())} | {
    "float16": "__half",
    "bfloat16": "__nv_bfloat16",
    "float8_e4m3fn": "__nv_fp8_e4m3",
    "float8_e5m2": "__nv_fp8_e5m2",
    "int64": "long long",
}


def c_type(name: str, dtype: str) -> str:
    """Return the signature's spelling of a PyTorch type. Raise TaskError if a task cannot hold it."""
    if dtype not in _SPELLINGS:
        raise TaskError(f"{name} is {dtype}, which a task cannot hold. Use real numbers of 8 bits or more.")
    return _SPELLINGS[dtype]


def copy_public(draft: Draft, *modules: str) -> None:
    """Copy modules of this package into the task's public folder."""
    for name in modules:
        draft.put(f"{PUBLIC}/{name}", Path(__file__).with_name(name).read_text(encoding="utf-8"))
    draft.settings["include_dirs"] = [PUBLIC]


def add_baseline(draft: Draft, baseline: Baseline, sources: Mapping[Baseline, str]) -> None:
    """Write the baseline, given its source as `eager` and `compile` host code and as a `vendor` call."""
    roles: dict[str, Baseline] = {"initial": "eager", "vendor": "compile"}
    if baseline != "both":
        roles = {"vendor" if baseline == "vendor" else "initial": baseline}
    for role, kind in roles.items():
        draft.put(f"{role}.py", sources[kind])
        draft.settings[role] = f"{role}.py"
