import pytest

from harness.record.events import HostSync, Queued, Signal, StreamSync
from harness.record.ordering import StepOrder

DEFAULT, BLOCKING, OTHER_BLOCKING = Queued(), Queued(stream=5), Queued(stream=6)
SIDE, OTHER_SIDE = Queued(stream=7, blocking=False), Queued(stream=8, blocking=False)


def mark(stream, event=1):
    return Signal(op="mark", event=event, **dict(stream))


def wait(stream, event=1):
    return Signal(op="wait", event=event, **dict(stream))


def sync(stream):
    return StreamSync(op="sync_stream", **dict(stream))


def play(*events):
    """A bare stream is a step on it. Return what each step follows, and the first that is not joined."""
    order, steps = StepOrder(), []
    for event in events:
        if type(event) is Queued:
            steps.append(order.add_step(event))
        else:
            order.follow(event)
    return [after for after, _ in steps], [follows for _, follows in steps], order.first_unjoined()


def test_a_step_names_only_the_step_directly_before_it():
    assert play(DEFAULT, DEFAULT, DEFAULT) == ([(), (0,), (1,)], [True] * 3, None)


def test_blocking_streams_overlap_each_other_but_not_the_default_stream():
    assert play(DEFAULT, BLOCKING, OTHER_BLOCKING, DEFAULT) == ([(), (0,), (0,), (1, 2)], [True] * 4, None)


def test_a_non_blocking_stream_neither_waits_for_the_caller_nor_is_waited_for():
    assert play(DEFAULT, SIDE, DEFAULT) == ([(), (), (0,)], [True, False, True], 1)


def test_events_fork_and_join_a_stream():
    events = DEFAULT, mark(DEFAULT), wait(SIDE), SIDE, DEFAULT, mark(SIDE), wait(DEFAULT), DEFAULT
    assert play(*events) == ([(), (0,), (0,), (1, 2)], [True] * 4, None)


def test_an_event_covers_only_the_work_before_it():
    assert play(SIDE, mark(SIDE), SIDE, wait(DEFAULT))[2] == 1


def test_a_wait_for_an_event_that_was_never_recorded_orders_nothing():
    assert play(SIDE, wait(DEFAULT), DEFAULT) == ([(), ()], [False, True], 0)


def test_order_passes_through_a_stream_that_has_no_work():
    assert play(SIDE, mark(SIDE), wait(OTHER_SIDE), mark(OTHER_SIDE, 2), wait(DEFAULT, 2))[2] is None


@pytest.mark.parametrize(
    "waiting", [[sync(SIDE)], [HostSync(op="sync")], [mark(SIDE), HostSync(op="sync", event=1)]], ids=str
)
def test_what_the_host_has_waited_for_comes_before_all_later_work(waiting):
    after, _, unjoined = play(SIDE, *waiting, OTHER_SIDE)
    assert (after, unjoined) == ([(), (0,)], 1)


def test_only_a_wait_that_covers_the_callers_work_lets_a_side_stream_follow_it():
    assert play(sync(DEFAULT), SIDE)[1] == [True]
    assert play(sync(OTHER_SIDE), SIDE)[1] == [False]
