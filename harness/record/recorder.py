"""Runs host code in the jail, on decoy values to record it, or on real ones for the audit's live check."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from cachetools import LRUCache

from harness.backends.interface import Device, Placement
from harness.backends.sharing import DeviceArray, keeper_of
from harness.model.artifact import Artifact
from harness.model.bench import DATA, LOG
from harness.model.buffers import Buffer, Scalars
from harness.model.failure import Failure
from harness.model.recording import Recording, Span
from harness.record.building import extension_errors
from harness.record.inside.preloads import BUILDS_EXTENSIONS
from harness.record.jails import start_spare
from harness.record.native import cuda_headers, native_library, nvcc_headers
from harness.record.reader import LogReader, Refused
from harness.record.visits import Cell, Report, setting_for

if TYPE_CHECKING:
    from harness.model.dtypes import Array

Recordings = Mapping[Placement, Recording]
Values = Mapping[str, "Array"]

_CACHED_BYTES = 2 << 30
_SCENE_S = 10.0
"""What each scene adds to the time limit of the whole visit."""
_LIBRARY = "bench.so"
_MOST_LATE_BUILDS = 8
_Scenes = Sequence[Mapping[str, object]]


@dataclass(frozen=True)
class Subject:
    """A case to run host code on."""

    buffers: tuple[Buffer, ...]
    scalars: Scalars
    statics: Values
    """The real values of the static inputs, which are all that a recording meets of the real ones."""
    draw_decoys: Callable[[], Values]

    @cached_property
    def key(self) -> str:
        """Equal where one recording serves both cases."""
        terms = [
            (b.name, b.dtype, b.shape, b.direction, b.alignment, b.padding, b.static, b.view)
            for b in self.buffers
        ]
        digest = hashlib.sha256(repr([terms, dict(self.scalars)]).encode())
        for array in self.statics.values():
            digest.update(array.key.encode() if isinstance(array, DeviceArray) else _bytes_of(array))
        return digest.hexdigest()


@dataclass(frozen=True)
class Setback:
    """Why host code gave no recording or no outputs on a case."""

    failure: Failure
    is_kernel_fault: bool = False
    """Whether a kernel faulted or hung, as against the host code failing."""


def _size(recordings: Recordings) -> int:
    return 4096 + sum({key: n for each in recordings.values() for key, n in each.pieces.items()}.values())


_cache: LRUCache[tuple[str, str], Recordings] = LRUCache(_CACHED_BYTES, _size)
"""This worker's recordings. Holdouts are recorded only in workers that end with their job."""


class Recorder:
    """Runs host code for one job. The jail is dead, and its folder gone, whenever a method returns."""

    def __init__(self, device: Device, include_dirs: Sequence[Path], launch_timeout_s: float) -> None:
        self._device, self._heartbeat = device, device.heartbeat
        self._include_dirs, self._launch_timeout_s = include_dirs, launch_timeout_s
        self._known: dict[tuple[str, str], Recordings | Setback] = {}
        self.busy_s = 0.0
        """How long the jail has held the device, or has kept this worker waiting for a build."""
        self.built_late: dict[str, dict[str, bytes]] = {}
        """By an artifact's key, all its extensions, if recording it needed some that building it had not made."""

    def expect(self, artifact: Artifact) -> None:
        """Start a jail for host code that is like this artifact's."""
        assert artifact.host
        loan = self._device.loan()
        setting = setting_for(
            artifact.source,
            artifact.host,
            artifact.arch,
            self._include_dirs,
            loan.gpu_environment,
            loan.libraries,
        )
        if setting.preloads:
            start_spare(setting)

    def record(self, artifact: Artifact, subjects: Sequence[Subject]) -> Recordings | Setback:
        """Record all the subjects that need it in one jail, and return the result for the first.

        The jail stops at its first failure, and the subjects after that one stay unrecorded.
        """
        for subject in subjects:
            if (key := (artifact.key, subject.key)) in _cache:
                self._known[key] = _cache[key]
        if wanted := {each.key: each for each in subjects if (artifact.key, each.key) not in self._known}:
            for subject, result in zip(
                wanted.values(), self._record(artifact, [*wanted.values()]), strict=False
            ):
                self._known[artifact.key, subject.key] = result
                if not isinstance(result, Setback) and _size(result) <= _CACHED_BYTES:
                    _cache[artifact.key, subject.key] = result
        return self._known[artifact.key, subjects[0].key]

    def run_live(
        self, artifact: Artifact, work: Sequence[tuple[Subject, Sequence[Values]]]
    ) -> Iterator[list[Values] | Setback]:
        """Call the host code, unwatched, on each subject's sets of inputs in turn, and yield their outputs."""

        def furnish(cell: Cell) -> _Scenes:
            scenes = [
                _scene(subject, self._device.layouts(subject.buffers)["open"], _store(cell, f"{n}", sets))
                for n, (subject, sets) in enumerate(work)
            ]
            for number, (subject, sets) in enumerate(work):
                cell.feed.expect(
                    number, len(sets), [buffer for buffer in subject.buffers if buffer.is_written]
                )
            return scenes

        data_bytes = sum(len(sets) * sum(b.nbytes for b in subject.buffers) for subject, sets in work)
        with self._visited(artifact, "live", furnish, 2 * data_bytes) as (cell, report):
            for number, (subject, sets) in enumerate(work):
                if report.failure and number >= min(report.last_scene, len(work) - 1):
                    yield _setback(report, artifact)
                    return
                yield _outputs(cell, number, len(sets), subject)

    def _record(self, artifact: Artifact, subjects: Sequence[Subject]) -> Iterator[Recordings | Setback]:
        layouts = [self._device.layouts(subject.buffers) for subject in subjects]
        distinct = [
            list({tuple(spans.items()): spans for spans in each.values()}.values()) for each in layouts
        ]

        def furnish(cell: Cell) -> _Scenes:
            scenes = []
            for number, subject in enumerate(subjects):
                self._heartbeat(900)
                files = _store(cell, f"{number}", [{**subject.draw_decoys(), **subject.statics}])
                scenes += [_scene(subject, spans, files) for spans in distinct[number]]
            return scenes

        data_bytes = sum(buffer.nbytes for subject in subjects for buffer in subject.buffers)
        with self._visited(artifact, "record", furnish, 8 * data_bytes) as (cell, report):
            host_times = [note.host_ms for note in report.notes if note.host_ms is not None]
            if report.failure:
                del host_times[sum(map(len, distinct)) - 1 :]
            with contextlib.ExitStack() as files_open:
                try:
                    reader = LogReader(
                        *(files_open.enter_context((cell.folder / f).open("rb")) for f in (LOG, DATA))
                    )
                    for subject, layout, own in zip(subjects, layouts, distinct, strict=True):
                        if len(host_times) < len(own):
                            raise FileNotFoundError
                        outputs = [buffer.name for buffer in subject.buffers if buffer.is_written]
                        made = [reader.read(spans, outputs, host_times.pop(0)) for spans in own]
                        yield {placement: made[own.index(spans)] for placement, spans in layout.items()}
                except Refused as refused:
                    yield Setback(refused.failure)
                except OSError:
                    yield _setback(report, artifact)

    @contextlib.contextmanager
    def _visited(
        self, artifact: Artifact, mode: str, furnish: Callable[[Cell], _Scenes], data_bytes: int
    ) -> Iterator[tuple[Cell, Report]]:
        """Give a cell whose visit is over, with its report.

        Some code builds an extension only once it sees a GPU, or at its first call. Its visit then ends, the
        extension is built while others may use the device, and a new jail starts over.
        """
        assert artifact.host
        loan, left_s = self._device.loan(), artifact.host.limit_s
        built, awaited = self.built_late.get(artifact.key, artifact.host.built), None
        may_put_off = artifact.host.language == "python" and bool(BUILDS_EXTENSIONS.search(artifact.source))
        for builds in itertools.count(1):
            host = artifact.host.model_copy(update={"built": built})
            with Cell.of(
                artifact.source, host, artifact.arch, self._include_dirs, loan.gpu_environment, loan.libraries
            ) as cell:
                order = {"mode": mode, "may_put_off": may_put_off, "awaited": awaited}
                report = self._visit(artifact, cell, order, furnish(cell), data_bytes)
                if not (may_put_off and report.failure and cell.wants_a_build):
                    yield cell, report
                    return
                self._heartbeat(left_s + 120)
                started = time.perf_counter()
                failure = cell.build_wanted(left_s, data_bytes)
                self.busy_s += (spent_s := time.perf_counter() - started)
                if failure:
                    yield cell, replace(report, failure=failure)
                    return
                found, left_s = cell.libraries() or {}, left_s - spent_s
            # A jail may only add to what has been built.
            added = found.keys() - built.keys() if built.items() <= found.items() else set()
            built, awaited = found if added else built, Path(min(added)).stem if added else None
            may_put_off = bool(added) and builds < _MOST_LATE_BUILDS and left_s > 0
            if mode == "record":  # A live jail has met real inputs, which nothing may carry to a recording.
                self.built_late[artifact.key] = built

    def _visit(
        self, artifact: Artifact, cell: Cell, terms: Mapping[str, object], scenes: _Scenes, data_bytes: int
    ) -> Report:
        loan, is_hardware = self._device.loan(), self._device.info.traits.is_hardware
        self._heartbeat(300)
        # The stand-in runtime must lay its structs out as the candidate's nvcc does.
        headers = cuda_headers() if is_hardware else (*nvcc_headers(), *cuda_headers())
        library = native_library(loan.native_source, (*loan.include_dirs, *headers), loan.libraries)
        (cell.folder / _LIBRARY).write_bytes(library)
        seconds = cell.host.limit_s + len(scenes) * _SCENE_S
        order: dict[str, object] = {
            **terms,
            "bench": loan.bench,
            "library": str(cell.folder / _LIBRARY),
            "scenes": scenes,
            "kernels": [kernel.model_dump() for kernel in artifact.kernels.values()],
        }
        order["kernel_s"] = self._launch_timeout_s if is_hardware else cell.host.limit_s

        @contextlib.contextmanager
        def borrow() -> Iterator[None]:
            with self._device.lent(for_long=True):
                self._heartbeat(seconds + 60)
                started = time.perf_counter()
                yield
                self.busy_s += time.perf_counter() - started

        report = cell.visit(order, seconds, data_bytes, borrow)
        self._heartbeat(300)
        return report


def _bytes_of(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _store(cell: Cell, prefix: str, sets: Sequence[Values]) -> list[dict[str, str]]:
    """Write sets of inputs into the jail's folder, or offer them through its feed, and return their names."""
    names = [{name: f"input-{prefix}-{turn}-{name}" for name in inputs} for turn, inputs in enumerate(sets)]
    for inputs, files in zip(sets, names, strict=True):
        if keeper := keeper_of(inputs):
            cell.feed.offer(keeper, {file: inputs[name] for name, file in files.items()})
            continue
        for name, file in files.items():
            (cell.folder / file).write_bytes(_bytes_of(inputs[name]))
    return names


def _scene(subject: Subject, spans: Mapping[str, Span], files: list[dict[str, str]]) -> dict[str, object]:
    buffers = [
        buffer.model_dump(
            include={"name", "dtype", "shape", "direction", "static", "alignment", "padding", "view"}
        )
        | {"address": spans[buffer.name].address, "nbytes": buffer.nbytes}
        for buffer in subject.buffers
    ]
    return {"buffers": buffers, "scalars": dict(subject.scalars), "inputs": files}


def _outputs(cell: Cell, number: int, turns: int, subject: Subject) -> list[Values] | Setback:
    def read(turn: int, place: int, buffer: Buffer) -> Array:
        with (cell.folder / f"output-{number}-{turn}-{place}").open("rb") as file:
            return np.frombuffer(file.read(buffer.nbytes), buffer.element.numpy).reshape(buffer.shape)

    written = list(enumerate(buffer for buffer in subject.buffers if buffer.is_written))
    try:
        return cell.feed.outputs(number) or [
            {buffer.name: read(turn, place, buffer) for place, buffer in written} for turn in range(turns)
        ]
    except (OSError, ValueError):
        return Setback(Failure(status="runtime_error", message="The host code left no outputs."))


def _setback(report: Report, artifact: Artifact) -> Setback:
    failure = report.failure or Failure(status="runtime_error", message="The host code left no recording.")
    if report.problem == "build":
        first = extension_errors(failure, artifact.source)[0][0]
        message = f"An extension does not build: {first.message}"
        failure = Failure(status="runtime_error", message=message, line=first.line)
    return Setback(failure, report.problem == "fault")
