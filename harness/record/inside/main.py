"""The jailed process: it builds, records or simply runs a candidate, as `order.json` asks."""

import contextlib
import json
import os
import pkgutil
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from harness.model.bench import ORDER, Bench, DeviceFault
from harness.record.inside import feed
from harness.record.inside.cuda_entry import CudaEntry
from harness.record.inside.entry import GO, READY, REPORT, Entry, Rejected, Scene
from harness.record.inside.preloads import load
from harness.record.inside.python_entry import PythonEntry, build_extensions, import_libraries
from harness.record.inside.tracebacks import explain


class _Visit:
    """One run of the process, which tells how far it has come in `REPORT`, a JSON object a line."""

    def __init__(self, order: dict[str, Any]) -> None:
        self.order, self._report = order, Path(REPORT).open("w", buffering=1)  # noqa: SIM115
        self._entry: Entry | None = None

    def note(self, **fields: object) -> None:
        self._report.write(json.dumps(fields) + "\n")

    @contextlib.contextmanager
    def _within(self, limit: str) -> Iterator[None]:
        """End the process with SIGALRM if the block takes longer than one of the order's limits."""
        self.note(limit=limit)
        signal.setitimer(signal.ITIMER_REAL, self.order[limit])
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _call(self, entry: Entry) -> tuple[dict[str, int], float]:
        with self._within("host_s"):
            started = time.perf_counter()
            return entry.call(), time.perf_counter() - started

    def _wait(self, bench: Bench) -> None:
        with self._within("kernel_s"):
            bench.wait()

    def run(self) -> None:
        if self.order["language"] == "python":
            import_libraries(self.order)
        if self.order["mode"] == "build":
            build_extensions()
            return
        # Nothing of the candidate's has run yet, so the device is surely left alone until it is lent.
        Path(READY).touch()
        while not Path(GO).exists():
            time.sleep(0.002)
        records = self.order["mode"] == "record"
        bench: Bench = pkgutil.resolve_name(self.order["bench"])(Path(self.order["library"]), records)
        for number, fields in enumerate(self.order["scenes"]):
            self.note(scene=number)
            scene = Scene(**fields)
            bench.place([(buffer["address"], buffer["nbytes"]) for buffer in scene.buffers])
            with self._within("host_s"):
                entry = self._load(scene)
            entry.bind(scene)
            if records:
                self._record(bench, entry, scene)
            else:
                self._run_live(bench, entry, scene, number)
            entry.release()

    def _load(self, scene: Scene) -> Entry:
        """Return the entry point. It starts afresh for new static inputs, which it may have taken as final."""
        is_stale = isinstance(self._entry, PythonEntry) and not self._entry.suits(scene)
        if self._entry is None or is_stale or any(buffer["static"] for buffer in scene.buffers):
            self._entry = None
            self._entry = (
                CudaEntry(self.order["parameters"])
                if self.order["language"] == "cuda"
                else PythonEntry(scene.scalars)
            )
        return self._entry

    def _record(self, bench: Bench, entry: Entry, scene: Scene) -> None:
        def restore(*directions: str) -> None:
            entry.release()
            _fill(bench, scene, scene.inputs[0], directions)

        restore("input")
        seconds = []
        for _ in range(bench.warm_ups):
            restore("inout")
            seconds.append(self._call(entry)[1])
            self._wait(bench)
        restore("inout")
        bench.begin(entry.scratch())
        for _ in range(2):
            bench.start_call()
            bench.end_call(self._call(entry)[0])
            self._wait(bench)
            restore("inout")
        self.note(host_ms=1e3 * min(seconds))

    def _run_live(self, bench: Bench, entry: Entry, scene: Scene, number: int) -> None:
        outputs = [buffer for buffer in scene.buffers if buffer["direction"] != "input"]
        for turn, files in enumerate(scene.inputs):
            entry.release()
            _fill(bench, scene, files, ("input", "inout", "output"))
            returned, _ = self._call(entry)
            for place, buffer in enumerate(outputs):
                address = returned.get(buffer["name"], buffer["address"])
                name = f"output-{number}-{turn}-{place}"
                if feed.is_open():
                    feed.hand_over(bench, address, buffer["nbytes"], name)
                else:
                    Path(name).write_bytes(bench.read(address, buffer["nbytes"]))
            self._wait(bench)


def _fill(bench: Bench, scene: Scene, files: dict[str, str], directions: tuple[str, ...]) -> None:
    for buffer in scene.buffers:
        if buffer["direction"] in directions and buffer["nbytes"]:
            address, nbytes, file = buffer["address"], buffer["nbytes"], files.get(buffer["name"])
            if feed.is_open():
                feed.fill(bench, address, nbytes, file)
            else:
                bench.write(address, Path(file).read_bytes() if file else b"\xff" * nbytes)


def main() -> None:
    load(sys.argv[1:])
    if not os.read(0, 1):  # The warden sends a byte once there is an order, and its limits hold.
        return
    visit = _Visit(json.loads(Path(ORDER).read_bytes()))

    def end_on_a_fault(lost: "sys.UnraisableHookArgs") -> None:
        """An exception cannot pass from a callback through the host code's own frames."""
        if isinstance(lost.exc_value, DeviceFault):
            _end(visit, lost.exc_value)
        sys.__unraisablehook__(lost)

    sys.unraisablehook = end_on_a_fault
    try:
        visit.run()
    except BaseException as error:
        _end(visit, error)
    _end(visit, None)


def _end(visit: _Visit, error: BaseException | None) -> NoReturn:
    if isinstance(error, DeviceFault | Rejected):
        kind = "fault" if isinstance(error, DeviceFault) and error.status != "unsupported" else "error"
        visit.note(problem=kind, status=error.status, message=str(error), line=error.line)
    elif error:
        traceback.print_exception(error)
        kind, message, line = explain(error, visit.order["files"])
        visit.note(problem=kind, status="runtime_error", message=message, line=line)
    else:
        visit.note(done=True)
    sys.stdout.flush()
    os._exit(0)  # A thread or an exit handler of the candidate's must not keep the jail open.
