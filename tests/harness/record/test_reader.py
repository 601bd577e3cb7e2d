"""The reader refuses a damaged log, or else returns a recording whose ranges are all valid."""

import io
import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.model.recording import Copy, Fill, HostRead, KernelLaunch, Span, Upload
from harness.record.reader import LogReader, Refused

X, Y, BLOCK, VARIABLE = 0x1000, 0x2000, 0x3000, 0x4000
BUFFERS = {"x": Span(X, 64), "y": Span(Y, 64)}
DATA = bytes(range(128))
LAUNCH = {
    "op": "launch",
    "module": 0,
    "symbol": "k",
    "grid": [1, 1, 1],
    "block": [32, 1, 1],
    "shared_bytes": 0,
}
CALL = [
    {"op": "call"},
    {"op": "block", "address": BLOCK + 256, "size": 64},
    {"op": "fill", "address": Y, "value": 0, "width": 4, "count": 2, "rows": 2, "pitch": 16},
    {"op": "upload", "address": VARIABLE, "data": [8, 8]},
    {"op": "mark", "event": 1},
    {"op": "wait", "event": 1, "stream": 9, "blocking": False},
    {"op": "copy", "address": BLOCK, "source_address": X, "size": 32, "stream": 9, "blocking": False},
    {"op": "sync_stream", "stream": 9, "blocking": False},
    LAUNCH | {"parameters": X.to_bytes(8, "little").hex(), "attributes": [[2, "01" + "00" * 15]]},
    {"op": "read", "address": BLOCK, "data": [16, 4]},
    {"op": "sync"},
    {"op": "return", "outputs": {"y": BLOCK + 256}},
]
EVENTS = [
    {"op": "module", "id": 0, "image": [0, 8]},
    {"op": "begin"},
    {"op": "block", "address": BLOCK, "size": 128},
    {"op": "prepared", "address": BLOCK + 64, "data": [32, 64]},
    {"op": "variable", "module": 0, "name": "table", "address": VARIABLE, "size": 16, "data": [96, 16]},
    *CALL,
    *CALL,
]


def text_of(events):
    return "".join(json.dumps(event) + "\n" for event in events).encode()


def read(log, data=DATA):
    return LogReader(io.BytesIO(log), io.BytesIO(data)).read(BUFFERS, ["y"], 0.5)


def with_change(op, **fields):
    place = next(number for number, event in enumerate(EVENTS) if event["op"] == op)
    return [*EVENTS[:place], EVENTS[place] | fields, *EVENTS[place + 1 :]]


def check_ranges(recording):
    variables = [variable for module in recording.modules.values() for variable in module.variables]
    owned = [*recording.blocks, *BUFFERS.values(), *(variable.span for variable in variables)]
    assert all(span.size > 0 and span.address >= 0 for span in owned)
    assert all(first.end <= second.address for first, second in itertools.pairwise(sorted(owned)))
    assert all(each.data is None or len(each.data) == each.span.size for each in variables)
    in_blocks = [content.span for content in recording.prepared]
    for call in recording.calls:
        in_blocks += [Span(address, BUFFERS[name].size) for name, address in call.returned.items()]
        assert call.returned.keys() <= {"y"}
        for number, step in enumerate(call.steps):
            assert all(0 <= earlier < number for earlier in step.after)
            if isinstance(step, KernelLaunch):
                assert recording.modules[step.module].image
                assert min(*step.grid, *step.block) > 0
                continue
            spans = [step.target] if isinstance(step, Fill | Copy) else [step.content.span]
            for span in [*spans, step.source] if isinstance(step, Copy) else spans:
                assert span.size > 0
                assert any(own.holds(span) for own in owned)
    assert all(any(block.holds(span) for block in recording.blocks) for span in in_blocks)


def check_refused_or_valid(log, data=DATA):
    try:
        recording = read(log, data)
    except Refused as refused:
        message = refused.failure.message
    else:
        check_ranges(recording)
        return
    assert 0 < len(message) < 500


def test_a_sound_log_gives_its_steps_and_memory():
    recording = read(text_of(EVENTS))
    check_ranges(recording)
    assert [type(step) for step in recording.calls[1].steps] == [Fill, Upload, Copy, KernelLaunch, HostRead]
    assert recording.blocks == (Span(BLOCK, 128), Span(BLOCK + 256, 64))
    assert recording.prepared[0].data == DATA[32:96]
    assert recording.modules[0].image == DATA[:8]


@pytest.mark.parametrize(
    ("events", "text"),
    [
        (EVENTS[:-1], "it does not end"),
        (EVENTS[1:], "an unknown module"),
        (EVENTS[2:], "out of place"),
        (with_change("fill", count=-1), "line 8 is no event"),
        (with_change("fill", pitch=4), "rows of a copy or memset overlap"),
        (with_change("fill", rows=5), "runs past the end of y"),
        (with_change("copy", address=0x9000), "lies outside any allocation"),
        (with_change("prepared", data=[100, 64]), "bytes that its data file lacks"),
        (with_change("prepared", address=BLOCK + 100), "never allocated"),
        (with_change("block", address=X + 8), "overlap"),
        (with_change("variable", size=8), "not of its size"),
        (with_change("launch", grid=[0, 1, 1]), "no threads"),
        (with_change("launch", attributes=[[1, "00" * 16]]), "an L2 access policy window"),
        (with_change("return", outputs={"x": BLOCK}), "no output"),
        (with_change("return", outputs={"y": BLOCK + 100}), "does not lie in memory that the call allocated"),
        (with_change("wait", event=2), "does not wait for the caller's"),
        ([{"op": "unsupported", "what": "a texture"}, *EVENTS], "uses a texture"),
    ],
)
def test_each_kind_of_damage_is_named(events, text):
    with pytest.raises(Refused, match=text):
        read(text_of(events))


seeded = settings(derandomize=True, database=None, deadline=None, max_examples=400)
numbers = (
    st.integers(-1, 160)
    | st.builds(int.__add__, st.sampled_from([X, Y, BLOCK, VARIABLE]), st.integers(-70, 330))
    | st.sampled_from([2**32 - 1, 2**32, 2**40, 2**63 - 1, 2**63, 2**64, 10**400])
)
anything = st.recursive(
    st.none() | st.booleans() | numbers | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("xyz"), inner, max_size=2),
    max_leaves=4,
)
places = st.integers(0, len(EVENTS) - 1)
KEYS = sorted({key for event in EVENTS for key in event})


def alike(value):
    """Values of the same shape, which get past the format's checks to those of the ranges."""
    if isinstance(value, list):
        return st.tuples(*(st.just(item) | alike(item) for item in value))
    if isinstance(value, dict):
        return st.dictionaries(st.sampled_from("xyz"), numbers, max_size=2)
    if isinstance(value, str):
        return st.sampled_from(["", "00", "k", *sorted({event["op"] for event in EVENTS})])
    return st.booleans() if isinstance(value, bool) else numbers


@seeded
@given(st.data())
def test_a_log_with_other_numbers_is_refused_or_valid(data):
    events = [dict(event) for event in EVENTS]
    for place in data.draw(st.lists(places, min_size=1, max_size=3)):
        key = data.draw(st.sampled_from(sorted(EVENTS[place], reverse=True)))
        events[place][key] = data.draw(alike(EVENTS[place][key]))
    check_refused_or_valid(text_of(events))


@seeded
@given(places, st.sampled_from(KEYS), anything)
def test_a_log_with_a_field_of_any_type_is_refused_or_valid(place, key, value):
    check_refused_or_valid(text_of([*EVENTS[:place], EVENTS[place] | {key: value}, *EVENTS[place + 1 :]]))


@seeded
@given(st.lists(st.tuples(places, st.lists(places, max_size=3)), min_size=1, max_size=3))
def test_a_log_with_events_lost_repeated_or_moved_is_refused_or_valid(changes):
    events = list(EVENTS)
    for place, others in changes:
        events[place : place + 1] = [EVENTS[other] for other in others]
    check_refused_or_valid(text_of(events))


@seeded
@given(st.integers(0, len(text_of(EVENTS))), st.integers(0, 40), st.binary(max_size=8))
def test_a_log_with_damaged_bytes_is_refused_or_valid(start, lost, added):
    log = text_of(EVENTS)
    check_refused_or_valid(log[:start] + added + log[start + lost :])


@seeded
@given(st.sampled_from([b"", b".version"]), st.integers(0, 200).flatmap(lambda n: st.binary(min_size=n)))
def test_any_data_file_is_refused_or_valid(start, data):
    check_refused_or_valid(text_of(EVENTS), start + data)
