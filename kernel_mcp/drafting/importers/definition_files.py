"""Finds and reads the definitions and workloads of FlashInfer and SOL-ExecBench."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError

from harness.model.errors import TaskError
from harness.task.files import read_any_size

_Name = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
_Model = TypeVar("_Model", bound=BaseModel)


class AxisSpec(BaseModel):
    """An axis of a definition."""

    type: Literal["const", "var", "expr"]
    value: int | None = Field(None, ge=0)
    expression: str | None = None


class TensorSpec(BaseModel):
    """An input or output of a definition. One with no shape is a Python scalar."""

    shape: list[str] | None
    dtype: str
    description: str | None = None


class Definition(BaseModel):
    """What a kernel computes."""

    name: str = Field(min_length=1)
    op_type: str | None = None
    description: str | None = None
    axes: dict[_Name, AxisSpec]
    inputs: dict[_Name, TensorSpec]
    outputs: dict[_Name, TensorSpec] = Field(min_length=1)
    reference: str
    constraints: list[str] | None = None
    custom_inputs_entrypoint: _Name | Literal[""] | None = None

    @property
    def free_axes(self) -> list[str]:
        """Those whose lengths a workload gives."""
        return [name for name, axis in self.axes.items() if axis.type == "var"]

    @property
    def scalar_inputs(self) -> list[str]:
        return [name for name, spec in self.inputs.items() if spec.shape is None]


class InputSpec(BaseModel):
    """Where a workload takes one input from."""

    type: Literal["random", "scalar", "safetensors", "custom"] = "random"
    value: bool | int | float | None = None
    path: str = ""
    tensor_key: str = ""


class ToleranceSpec(BaseModel):
    """A workload's tolerance, with SOL-ExecBench's defaults."""

    max_atol: float = Field(1e-2, ge=0)
    max_rtol: float = Field(1e-2, ge=0)
    required_matched_ratio: float = Field(0.99, gt=0, le=1)
    max_error_cap: float | None = Field(None, ge=0)

    @property
    def cap(self) -> float:
        """The largest error that any element may have."""
        return math.inf if self.max_error_cap is None else self.max_error_cap


class WorkloadSpec(BaseModel):
    """One set of sizes and inputs for a definition."""

    uuid: str = Field(min_length=1)
    axes: dict[str, Annotated[int, Field(ge=0)]]
    inputs: dict[str, InputSpec] = {}
    tolerance: ToleranceSpec | None = None


@dataclass(frozen=True)
class DefinitionFile:
    """A definition's file, with that of its workloads."""

    task_name: str
    path: Path
    workloads: Path | None
    suite: Literal["flashinfer", "sol-execbench"]

    def read(self) -> Definition:
        return _checked(Definition, _json(read_any_size(self.path), str(self.path)), str(self.path))

    def read_workloads(self, definition: str) -> Iterator[tuple[WorkloadSpec, dict[str, Any]]]:
        """Yield each workload, and the same as it is written. FlashInfer's are taken out of their traces."""
        for number, line in enumerate(read_any_size(self.workloads).split("\n") if self.workloads else (), 1):
            place = f"{self.workloads}, line {number}"
            written = _json(line, place) if line.strip() else None
            if written is not None and written.get("definition", definition) == definition:
                written = written.get("workload", written)
                yield _checked(WorkloadSpec, written, place), written

    def find_blob(self, written: str) -> Path:
        """Return a workload's data file. Its path may start at any folder above the workloads, or partly repeat it."""
        parts = Path(written).parts
        for start in range(len(parts)):
            for root in (self.workloads or self.path).absolute().parents:
                if (path := root.joinpath(*parts[start:])).is_file():
                    with path.open("rb") as file:
                        if file.read(11) == b"version htt":
                            raise TaskError(f"{path} is only a Git LFS pointer. Run `git lfs pull` there.")
                    return path
        raise TaskError(
            f"A workload's data, {written}, is in no folder above it. Download the data set's blobs."
        )


def find_definitions(path: Path) -> list[DefinitionFile]:
    """Return the definitions in a file, a folder or a checkout. Copies with the same workloads count once."""
    files = [path]
    if path.is_dir():
        listed = (
            f for f in sorted(path.rglob("*.json")) if not any(p[0] == "." for p in f.relative_to(path).parts)
        )
        files = [file for file in listed if _is_definition(file)]
    if not files:
        raise TaskError(
            f"{path} holds no definition: a .json file with axes, inputs, outputs and a reference."
        )
    found: dict[str, DefinitionFile] = {}
    for each in map(_locate, files):
        name, copies = each.task_name, 1
        while name in found and _contents(found[name]) != _contents(each):
            name = f"{each.task_name}_{(copies := copies + 1)}"
        found.setdefault(name, replace(each, task_name=name))
    return sorted(found.values(), key=lambda each: each.task_name)


def _is_definition(file: Path) -> bool:
    """Go by its place if that is the usual one, so that a damaged file is reported and not passed over."""
    if file.name == "definition.json" or "definitions" in file.absolute().parts[-3:-1]:
        return not (file.parent / "definition_call.py").exists()
    return {"axes", "inputs", "outputs", "reference"} <= _peek(file).keys()


def _peek(file: Path) -> dict[str, Any]:
    try:
        return _json(read_any_size(file), "")
    except TaskError:
        return {}


def _locate(file: Path) -> DefinitionFile:
    fallback = file.absolute().parent.name if file.name == "definition.json" else file.stem
    name = re.sub(r"[^\w.-]+", "_", str(_peek(file).get("name") or fallback), flags=re.ASCII)[:150].strip(
        "._-"
    )
    name = name or "definition"
    if (beside := file.with_name("workload.jsonl")).is_file() and file.name == "definition.json":
        return DefinitionFile(name, file, beside, "sol-execbench")
    roots = [folder.parent for folder in file.absolute().parents if folder.name == "definitions"]
    stored = [each for root in roots[:1] for each in sorted((root / "workloads").rglob(f"{name}.jsonl"))]
    workloads = next((each for each in (*stored, file.with_suffix(".jsonl"), beside) if each.is_file()), None)
    is_traced = bool(roots) or not workloads or '"workload"' in read_any_size(workloads)
    return DefinitionFile(name, file, workloads, "flashinfer" if is_traced else "sol-execbench")


def _contents(found: DefinitionFile) -> object:
    return _peek(found.path), found.workloads and read_any_size(found.workloads).split()


def _json(text: str, place: str) -> dict[str, Any]:
    try:
        found = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise TaskError(f"{place} is not valid JSON: {error}.") from None
    if not isinstance(found, dict):
        raise TaskError(f"{place} must be a JSON object.")
    return found


def _checked(kind: type[_Model], written: object, place: str) -> _Model:
    try:
        return kind.model_validate(written)
    except ValidationError as error:
        first = error.errors()[0]
        raise TaskError(f"{place}: {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None
