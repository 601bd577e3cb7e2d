"""The keys for a reference that runs on the device, and the repairs that locking made to such a task."""

from typing import Literal

from pydantic import ValidationError

from harness.model.buffers import ANY_FINITE_ERROR, Buffer
from harness.model.errors import TaskError
from harness.model.repairs import CaseRepair, Repairs
from harness.task.model import Case, Task
from harness.task.table import Table

REPAIRS_FILE = "repairs.json"
_PLACES: tuple[Literal["host", "device"], ...] = ("host", "device")


def with_device_keys(task: Task, table: Table) -> Task:
    """Return the task with task.toml's `reference_on` and `repair`, and with the repairs in its folder."""
    may_repair = table.flag("repair", False)
    if table.choice("reference_on", _PLACES) == "host":
        if may_repair:
            raise table.error("repair", 'needs reference_on = "device". Add that, or remove this key.')
        return task
    if task.reference_takes.startswith("numpy"):
        raise table.error(
            "reference_on", 'is for a PyTorch reference. Add reference_takes = "torch_float64" or "torch".'
        )
    task = task.model_copy(update={"is_seeded": True, "may_repair": may_repair})
    file = task.folder / REPAIRS_FILE
    if not file.exists():
        return task
    try:
        repairs = Repairs.model_validate_json(file.read_bytes())
    except (OSError, ValidationError):
        raise TaskError(
            f"{REPAIRS_FILE} beside it is not one that locking wrote. Remove or rename it."
        ) from None
    cases = tuple(repaired(case, repairs.cases.get(case.index, CaseRepair())) for case in task.cases)
    return task.model_copy(update={"cases": cases, "repairs": repairs})


def repaired(case: Case, repair: CaseRepair) -> Case:
    """Return a case of task.toml as a repair leaves it."""
    buffers = tuple(
        _with_tolerance(buffer, *repair.tolerances[buffer.name])
        if buffer.name in repair.tolerances
        else buffer
        for buffer in case.buffers
    )
    values = {
        name: values.model_copy(update={"rescale": repair.rescaled[name]})
        if name in repair.rescaled
        else values
        for name, values in case.values.items()
    }
    flags = repair.model_dump(include={"in_own_types", "is_left_out"})
    return case.model_copy(update={"buffers": buffers, "values": values, **flags})


def _with_tolerance(buffer: Buffer, atol: float, rtol: float) -> Buffer:
    """A `max_error` was meant for answers of the old size, so it goes on refusing only what is not finite."""
    cap = None if buffer.max_error is None else ANY_FINITE_ERROR
    return buffer.model_copy(update={"atol": atol, "rtol": rtol, "max_error": cap})
