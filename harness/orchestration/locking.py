"""Locks a task: copies its files, has it checked and calibrated, and records the result."""

import hashlib
import shutil
from pathlib import Path

from harness.common.file_locks import file_lock
from harness.common.files import write_atomically
from harness.jobs.calibrate import Calibrate
from harness.jobs.head_start import HeadStart
from harness.model.device import DeviceInfo
from harness.model.errors import MachineError, TaskError, UnsupportedError
from harness.model.locked_task import Calibration, LockedTask
from harness.model.ratio import Ratio
from harness.model.vendor_times import VendorTimes
from harness.orchestration.building import Builder
from harness.orchestration.vendor import measure_vendor
from harness.profile import ceilings
from harness.task import Task, load_task
from harness.task.model import case_error
from harness.task.shrinking import shrink_advice
from harness.task.store import StoredTask, check_stored, load_locked_task, store_repaired, store_task
from harness.task.value_sets import PRACTICE
from harness.task.vendor import Vendor

_RECORD = "lock.json"


def lock_task(builder: Builder, folder: Path, *, with_vendor: bool = True) -> LockedTask:
    """Copy, check and calibrate a task. The same files on the same model of device are locked only once."""
    store, device = builder.store, builder.devices.info
    stored = store_task(load_task(folder), store / "tasks")
    identity = f"{stored.folder.name}/{stored.hash}/{device.name}/{device.timer}"
    values = store / "values" / hashlib.sha256(identity.encode()).hexdigest()[:16]
    values.parent.mkdir(exist_ok=True)
    record = values / _RECORD
    with file_lock(values.with_suffix(".turn")):
        # The record is written last, so whatever is there without it is a crash's remains.
        if not record.exists():
            shutil.rmtree(values, ignore_errors=True)
            try:
                write_atomically(record, _calibrate(builder, stored, values).model_dump_json().encode())
            except BaseException:
                shutil.rmtree(values, ignore_errors=True)
                raise
        lock = LockedTask.model_validate_json(record.read_bytes())
    return time_vendor(builder, lock) if with_vendor else lock


def time_vendor(builder: Builder, lock: LockedTask) -> LockedTask:
    """Return the lock with its vendor call's times, which are measured unless the store has them."""
    if not load_locked_task(builder.store, lock).vendor:
        return lock
    values = builder.store / lock.values_folder
    with file_lock(values.with_suffix(".vendor")):  # A turn of its own, so that sessions can open meanwhile.
        stored = LockedTask.model_validate_json((values / _RECORD).read_bytes())
        # One that failed is tried again, as the library may have been installed since.
        if not (stored.vendor and stored.vendor.speedup):
            context = builder.eval_context(stored)
            vendor = measure_vendor(builder.devices, context, context.control, values / PRACTICE, builder)
            builder.devices.fleet.warm_up()  # Raises if it failed only because the server is shutting down.
            stored = stored.model_copy(update={"vendor": vendor})
            write_atomically(values / _RECORD, stored.model_dump_json().encode())
    return stored


def require_room(task: Task, device: DeviceInfo, store: Path) -> None:
    """Raise unless every case fits on the device, and the task's value sets on the disk."""
    limit = int(device.traits.case_share_of_memory * device.memory_bytes)
    for case in task.cases:
        if case.nbytes > limit:
            taken, most = f"{case.nbytes / 1e9:.3g} GB", f"{limit / 1e9:.3g} GB"
            excess = "just over" if taken == most else f"{taken}, over"
            size = f"its buffers take {excess} the {most}"
            if device.traits.is_hardware:
                advice = shrink_advice(task, case, limit) if task.is_seeded else "Use a smaller shape."
                raise case_error(task, case, TaskError(f"{size} that fit on this GPU. {advice}"))
            raise case_error(task, case, UnsupportedError(f"{size} that can be simulated. It needs a GPU."))
    needed, free = 6 * sum(case.nbytes for case in task.visible_cases), shutil.disk_usage(store).free
    if needed > free and not task.is_seeded:
        raise MachineError(
            f"The value sets of {task.name} need {needed / 1e9:.3g} GB, but {store} has "
            f"{free / 1e9:.3g} GB free. Make room, or choose another --results folder."
        )


def _calibrate(builder: Builder, stored: StoredTask, values: Path) -> LockedTask:
    task, device = load_task(stored.folder), builder.devices.info
    require_room(task, device, builder.store)
    baseline = builder.baseline(task)
    probes = builder.built_in(ceilings.SOURCE) if device.traits.is_hardware else None
    builder.devices.fleet.prepare_spares(HeadStart.of(task, baseline))  # For its audit, or the next task.
    # A worker of its own, so that no answer is left in memory that a candidate will be given.
    job = Calibrate(task, baseline, builder.reference(task), probes, values)
    found = builder.devices.call_fresh(job, Calibration)
    if written := check_stored(stored):
        raise TaskError(
            f"{task.name}: its Python code wrote {written[0]} in the task's folder, which is locked. "
            "Write such files elsewhere, by an absolute path."
        )
    copy = store_repaired(stored, found.repairs, builder.store / "tasks") if found.repairs else stored
    if isinstance(baseline, Vendor):
        toolchain = f"NVRTC {builder.compilers.describe().nvrtc_version}"
        vendor = VendorTimes(
            name=baseline.name,
            status="measured",
            library=found.baseline_library or "",
            case_ms=found.baseline_ms,
            speedup=Ratio(value=1, low=1, high=1),
        )
    else:
        toolchain, vendor = baseline.toolchain, None
    return LockedTask(
        task_name=task.name,
        task_hash=stored.hash,
        file_hashes=copy.files,
        task_folder=copy.folder.relative_to(builder.store),
        values_folder=values.relative_to(builder.store),
        device=device,
        toolchain=toolchain,
        calibration=found,
        vendor=vendor,
    )
