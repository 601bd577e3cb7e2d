"""Works out which steps of a call wait for which, from its streams, events and synchronizations."""

from harness.record.events import HostSync, Ordering, Queued, Signal

_ENTRY = 1
"""In a set of steps, bit 0 stands for the caller's earlier work, and bit n + 1 for step n."""


class StepOrder:
    """Follows one call's events. Each set of steps is an integer's bits, and holds all that they wait for."""

    def __init__(self) -> None:
        self._streams: dict[int, int] = {0: _ENTRY}
        self._blocking = 0
        """Everything queued on a blocking stream, which the default stream waits for."""
        self._events: dict[int, int] = {}
        self._finished = 0
        """What the host has waited for."""
        self._reach: list[int] = []

    def add_step(self, event: Queued) -> tuple[tuple[int, ...], bool]:
        """Queue a step. Return the steps that it directly follows, and whether it follows the caller's work."""
        before = self._ahead_of(event)
        self._reach.append(before | 2 << len(self._reach))
        self._queue(event, self._reach[-1])
        after, left = [], before & ~_ENTRY
        while left:
            after.append(left.bit_length() - 2)
            left &= ~self._reach[after[-1]]
        return tuple(reversed(after)), bool(before & _ENTRY)

    def follow(self, event: Ordering) -> None:
        if isinstance(event, HostSync):
            everything = (2 << len(self._reach)) - 1
            self._finished |= everything if event.event is None else self._events.get(event.event, 0)
        elif not isinstance(event, Signal):
            self._finished |= self._ahead_of(event)
        elif event.op == "mark":
            self._events[event.event] = self._ahead_of(event)
        else:
            self._queue(event, self._ahead_of(event) | self._events.get(event.event, 0))

    def first_unjoined(self) -> int | None:
        """Return the first step that the caller's next work would not wait for, if there is one."""
        joined = self._ahead_of(Queued())
        return next((number for number in range(len(self._reach)) if not joined >> number + 1 & 1), None)

    def _ahead_of(self, event: Queued) -> int:
        own = self._finished | self._streams.get(event.stream, 0)
        if event.stream == 0:
            return own | self._blocking
        return own | self._streams[0] if event.blocking else own

    def _queue(self, event: Queued, steps: int) -> None:
        self._streams[event.stream] = steps
        if event.blocking:
            self._blocking |= steps
