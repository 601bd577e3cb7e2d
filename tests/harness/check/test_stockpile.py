import struct

from harness.check.stockpile import spoil


def words(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def test_only_a_word_that_just_one_of_the_calls_changes_is_spoilt():
    untouched, counter, first_only, second_only = struct.unpack(
        "<4Q", spoil(words(7, 1, 0, 0), words(7, 2, 5, 0), words(7, 3, 5, 5))
    )
    assert (untouched, counter) == (7, 1)
    assert 0 not in (first_only, second_only)


def test_a_last_word_that_is_not_whole_keeps_its_length():
    spoilt = spoil(bytes(15), bytes(15), bytes(14) + b"\1")
    assert (len(spoilt), spoilt[:8]) == (15, bytes(8))
    assert any(spoilt[8:])
