"""Reads the jail's log into recordings. The candidate could have written it, so nothing is taken on trust."""

import bisect
import itertools
import re
import secrets
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import BinaryIO

from pydantic import ValidationError

from harness.compile.ptx import refused_features
from harness.model.failure import Failure, FailureStatus
from harness.model.recording import (
    Call,
    Content,
    Copy,
    Fill,
    HostRead,
    KernelLaunch,
    Module,
    Recording,
    SavedVariable,
    Span,
    Step,
    Upload,
)
from harness.record import events
from harness.record.ordering import StepOrder

MOST_STEPS = 20_000
MOST_BLOCKS = 4096
MOST_TRANSFER_BYTES = 256 << 20
"""How much one call may copy between the host and the device."""
MOST_DATA_BYTES = 8 << 30
_MOST_WAITS = 10 * MOST_STEPS
_MOST_EVENTS = 20 * MOST_STEPS
_LONGEST_LINE = 1 << 17

_REPLAYED_ATTRIBUTES = frozenset({2, 4, 5, 6, 8, 9, 10, 11, 14})
"""The launch attributes whose values are plain numbers. The others hold handles or addresses."""
_ATTRIBUTE_NAMES = {
    1: "an L2 access policy window",
    7: "a programmatic event",
    12: "a launch completion event",
}
_LIBRARY = re.compile(r"lib(cublas|cudnn|cufft|curand|cusolver|cusparse|cutensor|nccl|torch)(?!_python)")
_PTX = re.compile(rb"\s*\.version")
_GENERATED = re.compile(r"(triton)_(?:poi|red|per|tem|for|spl)_|(cupy)_")


class Refused(Exception):
    """A recording cannot be judged."""

    def __init__(
        self, message: str, status: FailureStatus = "runtime_error", line: int | None = None
    ) -> None:
        super().__init__(message)
        self.failure = Failure(status=status, message=message, line=line)


def _damaged(problem: str) -> Refused:
    return Refused(
        f"The recording is damaged: {problem}. Host code must leave the recorder and its files alone."
    )


class LogReader:
    """Reads recordings from a log and its data file, one after another."""

    def __init__(self, log: BinaryIO, data: BinaryIO) -> None:
        self._data, self._data_bytes = data, data.seek(0, 2)
        self._events = _parse(log)
        self._slices: dict[events.Slice, bytes] = {}
        self._room = MOST_DATA_BYTES
        self._images: dict[int, events.Slice] = {}

    def read(self, buffers: Mapping[str, Span], outputs: Iterable[str], host_ms: float) -> Recording:
        """Read the next recording, which was made with the task's buffers at these addresses."""
        draft, calls = _Draft(self, buffers), list[Call]()
        started, call = False, None
        for event in itertools.islice(self._events, _MOST_EVENTS):
            if isinstance(event, events.UnsupportedEvent):
                raise Refused(f"The host code uses {event.what}, which cannot be replayed.", "unsupported")
            if isinstance(event, events.ModuleEvent):
                self._images[event.id] = event.image
            elif event.op == "begin" and not started:
                started = True
            elif isinstance(event, events.BlockEvent | events.Prepared | events.VariableEvent) and started:
                draft.add(event)
            elif event.op == "call" and started and not call:
                call = _CallDraft(self, buffers)
            elif isinstance(event, events.Queued | events.HostSync) and call:
                call.add(event)
            elif isinstance(event, events.Return) and call:
                calls.append(call.finish(event, set(outputs)))
                if len(calls) == 2:
                    return draft.finish((calls[0], calls[1]), host_ms)
                call = None
            else:
                raise _damaged(f"`{event.op}` is out of place")
        raise _damaged("it does not end")

    def bytes_of(self, piece: events.Slice) -> bytes:
        """Return some of the data file. Equal slices give one object, so recordings share their memory."""
        if piece not in self._slices:
            offset, size = piece
            if not size or offset + size > self._data_bytes:
                raise _damaged("it names bytes that its data file lacks")
            self._room -= size
            if self._room < 0:
                raise Refused(
                    f"The host code's memory and modules pass the limit of {MOST_DATA_BYTES >> 30} GiB."
                )
            self._data.seek(offset)
            self._slices[piece] = self._data.read(size)
        return self._slices[piece]

    def image_of(self, module: int) -> bytes:
        if module not in self._images:
            raise _damaged("a launch names an unknown module")
        image = self.bytes_of(self._images[module])
        for message, line in refused_features(image.decode(errors="replace")) if _PTX.match(image) else ():
            raise Refused(f"{message.partition('. ')[0]}. Do that in the host code.", line=line)
        return image


def _parse(log: BinaryIO) -> Iterator[events.AnyEvent]:
    for number in itertools.count(1):
        if not (line := log.readline(_LONGEST_LINE)):
            return
        try:
            yield events.EVENT.validate_json(line)
        except ValidationError:
            raise _damaged(f"line {number} is no event") from None


class _CallDraft:
    def __init__(self, reader: LogReader, buffers: Mapping[str, Span]) -> None:
        self._reader, self._buffers = reader, buffers
        self._order, self._steps = StepOrder(), list[Step]()
        self._transferred = self._waits = 0

    def add(self, event: events.Work | events.Ordering) -> None:
        if not isinstance(event, events.Work):
            self._order.follow(event)
            return
        if len(self._steps) == MOST_STEPS:
            raise Refused(f"One call makes over {MOST_STEPS:,} launches and copies. Make fewer.")
        after, follows_caller = self._order.add_step(event)
        self._waits += len(after)
        if self._waits > _MOST_WAITS:
            raise Refused(
                f"One call's streams wait for each other over {_MOST_WAITS:,} times. Use fewer streams."
            )
        step = self._step(event, after)
        if not follows_caller and (name := self._buffer_used_by(step)):
            raise Refused(
                f"{_describe(step)} uses {name} on a stream that does not wait for the caller's, so it could run "
                "before the inputs are ready. Make that stream wait first: wait_stream, or cudaStreamWaitEvent."
            )
        self._steps.append(step)

    def finish(self, event: events.Return, outputs: set[str]) -> Call:
        if (number := self._order.first_unjoined()) is not None:
            raise Refused(
                f"{_describe(self._steps[number])} is on a stream that the caller's does not wait for, so the "
                "outputs could be read too early. Join it before returning: wait_stream, or cudaStreamWaitEvent."
            )
        if not event.outputs.keys() <= outputs:
            raise _damaged("it returns something that is no output")
        return Call(tuple(self._steps), {n: at for n, at in event.outputs.items() if self._buffers[n].size})

    def _step(self, event: events.Work, after: tuple[int, ...]) -> Step:
        if isinstance(event, events.LaunchEvent):
            return _launch(event, after)
        if isinstance(event, events.Transfer):
            self._transferred += event.data[1]
            if self._transferred > MOST_TRANSFER_BYTES:
                raise Refused(
                    f"One call copies over {MOST_TRANSFER_BYTES >> 20} MiB between the host and the GPU. "
                    "Keep the data on the GPU."
                )
            content = Content(event.address, self._reader.bytes_of(event.data))
            return (Upload if event.op == "upload" else HostRead)(content, after=after)
        fields = event.model_dump(exclude={"op", "stream", "blocking"})
        if isinstance(event, events.FillEvent):
            row_bytes, pitch = event.count * event.width, event.pitch
        else:
            row_bytes, pitch = event.size, min(event.pitch, event.source_pitch)
        if event.rows > 1 and pitch < row_bytes:
            raise _damaged("the rows of a copy or memset overlap")
        return (
            Fill(**fields, after=after)
            if isinstance(event, events.FillEvent)
            else Copy(**fields, after=after)
        )

    def _buffer_used_by(self, step: Step) -> str | None:
        spans = _spans_of(step)
        if isinstance(step, KernelLaunch):
            whole = step.parameters[: len(step.parameters) // 8 * 8]
            spans = [Span(word, 1) for (word,) in struct.iter_unpack("<Q", whole)]
        return next((name for name, own in self._buffers.items() if any(map(own.holds, spans))), None)


def _launch(event: events.LaunchEvent, after: tuple[int, ...]) -> KernelLaunch:
    for number, value in event.attributes:
        if number not in _REPLAYED_ATTRIBUTES:
            what = _ATTRIBUTE_NAMES.get(number, f"the launch attribute {number}")
            raise Refused(f"The host code uses {what}, which cannot be replayed.", "unsupported")
        if len(value) != 32:
            raise _damaged("a launch attribute is not 16 bytes long")
    if 0 in (*event.grid, *event.block):
        raise _damaged("a launch has no threads")
    library = _LIBRARY.match(event.caller) or _GENERATED.match(event.symbol)
    return KernelLaunch(
        event.module,
        event.symbol,
        event.grid,
        event.block,
        event.shared_bytes,
        bytes.fromhex(event.parameters),
        tuple((number, bytes.fromhex(value)) for number, value in event.attributes),
        (library[library.lastindex or 0].replace("triton", "torch.compile")) if library else "",
        after=after,
    )


def _spans_of(step: Step) -> list[Span]:
    """Return the memory that a step names. What a kernel reaches is not known before it runs."""
    if isinstance(step, KernelLaunch):
        return []
    if isinstance(step, Copy):
        return [step.target, step.source]
    return [step.target if isinstance(step, Fill) else step.content.span]


def _describe(step: Step) -> str:
    if isinstance(step, KernelLaunch):
        return f"The kernel {step.symbol[:80]}"
    return "A memset" if isinstance(step, Fill) else "A copy"


class _Draft:
    def __init__(self, reader: LogReader, buffers: Mapping[str, Span]) -> None:
        self._reader, self._buffers = reader, buffers
        self._blocks: set[Span] = set()
        self._prepared: list[Content] = []
        self._variables: dict[int, dict[str, SavedVariable]] = {}

    def add(self, event: events.BlockEvent | events.Prepared | events.VariableEvent) -> None:
        if isinstance(event, events.BlockEvent):
            self._blocks.add(Span(event.address, event.size))
            if len(self._blocks) > MOST_BLOCKS:
                raise Refused(f"The host code has over {MOST_BLOCKS:,} allocations. Use fewer, larger ones.")
        elif isinstance(event, events.Prepared):
            self._prepared.append(Content(event.address, self._reader.bytes_of(event.data)))
        else:
            if event.data and event.data[1] != event.size:
                raise _damaged("a variable's bytes are not of its size")
            data = event.data and self._reader.bytes_of(event.data)
            variable = SavedVariable(event.name, Span(event.address, event.size), data)
            self._variables.setdefault(event.module, {}).setdefault(event.name, variable)

    def finish(self, calls: tuple[Call, Call], host_ms: float) -> Recording:
        blocks, prepared = _merged(self._blocks), sorted(self._prepared, key=lambda each: each.address)
        own = [span for span in self._buffers.values() if span.size]
        if _overlap([*blocks, *own]) or _overlap([each.span for each in prepared]):
            raise _damaged("its ranges of memory overlap")
        if not all(_lies_in(blocks, each.span) for each in prepared):
            raise _damaged("it saves memory that was never allocated")
        steps = [step for call in calls for step in call.steps]
        used = {step.module for step in steps if isinstance(step, KernelLaunch)}
        known = sorted([*blocks, *own])
        for step in steps:
            used.update(
                self._module_with(step, span) for span in _spans_of(step) if not _lies_in(known, span)
            )
        for call in calls:
            for name, address in call.returned.items():
                if not _lies_in(blocks, Span(address, self._buffers[name].size)):
                    raise Refused(
                        f"The {name} that was returned does not lie in memory that the call allocated."
                    )
        modules = {
            number: Module(self._reader.image_of(number), tuple(self._variables.get(number, {}).values()))
            for number in sorted(used)
        }
        if _overlap([*known, *(each.span for module in modules.values() for each in module.variables)]):
            raise _damaged("its ranges of memory overlap")
        return Recording(
            secrets.token_hex(), self._buffers, tuple(blocks), tuple(prepared), modules, calls, host_ms
        )

    def _module_with(self, step: Step, span: Span) -> int:
        for number, variables in self._variables.items():
            if any(variable.span.holds(span) for variable in variables.values()):
                return number
        near = (name for name, own in self._buffers.items() if own.address <= span.address <= own.end)
        where = (
            f"runs past the end of {name}" if (name := next(near, None)) else "lies outside any allocation"
        )
        raise Refused(f"{_describe(step)} of {span.size:,} bytes {where}. Check its size and its pointers.")


def _merged(spans: Iterable[Span]) -> list[Span]:
    """Join the spans that overlap, as a block and one that reuses its addresses do, or that touch."""
    merged: list[Span] = []
    for span in sorted(spans):
        if merged and span.address <= merged[-1].end:
            merged[-1] = Span(merged[-1].address, max(span.end, merged[-1].end) - merged[-1].address)
        else:
            merged.append(span)
    return merged


def _overlap(spans: Iterable[Span]) -> bool:
    return any(first.end > second.address for first, second in itertools.pairwise(sorted(spans)))


def _lies_in(ordered: Sequence[Span], span: Span) -> bool:
    place = bisect.bisect_right(ordered, span.address, key=lambda each: each.address)
    return place > 0 and ordered[place - 1].holds(span)
