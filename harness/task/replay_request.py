"""best-case-N.json: a request to run one kernel on one stored value set."""

import json
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, ValidationError

from harness.model.buffers import Buffer, Direction, ValueSet, View
from harness.model.device import Cache
from harness.model.dtypes import ELEMENT_TYPES
from harness.model.errors import HarnessError
from harness.model.frozen import Frozen
from harness.task.value_sets import map_array


class BufferArgument(Frozen):
    """A pointer argument of a replay request, and the file that fills it."""

    kind: Literal["buffer"] = "buffer"
    name: str
    bytes: int
    input_file: str | None
    direction: Direction
    dtype: str
    shape: tuple[Annotated[int, Field(ge=0)], ...]
    alignment: Annotated[int, Field(gt=0)] = 256
    padding: Annotated[int, Field(ge=0)] = 0
    static: bool = False
    view: View | None = None


class ScalarArgument(Frozen):
    """A scalar argument of a replay request."""

    kind: Literal["scalar"] = "scalar"
    name: str
    type: str
    value: int | float


class Comparison(Frozen):
    """The file of expected values for one output, and its tolerances."""

    output_index: int
    dtype: str
    absolute_tolerance: float
    relative_tolerance: float
    max_mismatches: int = 0
    max_error: float | None = None
    expected_file: str | None


class SeededCase(Frozen):
    """A value set that is kept as its seed."""

    case: Annotated[int, Field(ge=0)]
    seed_file: str


class ReplayRequest(Frozen):
    """The contents of best-case-N.json.

    Paths are relative to the file. The launch itself comes from the source's launch rule.
    """

    model_config = ConfigDict(extra="ignore")

    schema_version: Literal[1] = 1
    id: str
    source: str
    arguments: tuple[Annotated[BufferArgument | ScalarArgument, Field(discriminator="kind")], ...]
    comparisons: tuple[Comparison, ...]
    warmup: Annotated[int, Field(ge=0, le=10_000)]
    iterations: Annotated[int, Field(ge=1, le=10_000)]
    cache: Cache = "cold"
    launch_timeout_s: float = 10.0
    task: str | None = None
    """The locked task, named only where its headers, its types or its Python are needed."""
    seeded: SeededCase | None = None
    """Set where the task's reference draws and answers the values again. There are then no data files."""

    @classmethod
    def read(cls, file: Path) -> Self:
        """Read a request and check its data files. Raise HarnessError if it cannot be replayed."""
        try:
            request = cls.model_validate(json.loads(file.read_bytes()))
            if request.seeded and request.task:
                (file.parent / request.seeded.seed_file).stat()
            else:
                request.values(file.parent)
        except ValidationError as error:
            first = error.errors()[0]
            problem = f"{'.'.join(map(str, first['loc'])) or 'the file'}: {first['msg']}"
        except OSError as error:
            problem = f"{error.filename}: {error.strerror}"
        except ValueError as error:
            problem = str(error)
        else:
            return request
        raise HarnessError(
            f"Cannot replay {file} ({problem}). Name a run's best-case-N.json, with its data folder beside it."
        )

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        """The buffer arguments, each output with the tolerances of its comparison."""
        comparisons = iter(sorted(self.comparisons, key=lambda comparison: comparison.output_index))
        buffers = []
        for argument in self.arguments:
            if isinstance(argument, ScalarArgument):
                continue
            if argument.dtype not in ELEMENT_TYPES:
                raise ValueError(f"{argument.name} has the unknown dtype {argument.dtype!r}")
            fields = argument.model_dump(include=set(Buffer.model_fields))
            if argument.direction != "input":
                if (rule := next(comparisons, None)) is None:
                    raise ValueError(f"{argument.name} has no comparison")
                fields |= {"atol": rule.absolute_tolerance, "rtol": rule.relative_tolerance}
                fields |= {"max_mismatches": rule.max_mismatches, "max_error": rule.max_error}
            buffers.append(Buffer(**fields))
        return tuple(buffers)

    def values(self, folder: Path) -> ValueSet:
        """Memory-map the inputs and expected outputs, whose paths are relative to `folder`."""
        files = {a.name: a.input_file for a in self.arguments if isinstance(a, BufferArgument)}
        outputs = [buffer for buffer in self.buffers if buffer.is_written]
        answers = sorted(self.comparisons, key=lambda comparison: comparison.output_index)
        return ValueSet(
            key=f"{folder}/{self.id}",
            inputs={b.name: map_array(folder / str(files[b.name]), b) for b in self.buffers if b.is_read},
            expected={
                buffer.name: map_array(folder / str(answer.expected_file), buffer, wide=True)
                for buffer, answer in zip(outputs, answers, strict=True)
            },
        )
