import itertools

from harness.backends.gpu.recorder import window
from harness.sandbox.jail import Jail
from tests.harness.sandbox.support import needs_jail, output_of

FILL = """
from harness.backends.gpu.recorder import bench, window
bench._fill_addresses_above(window.MIDDLE)
print(*(line.split()[0] for line in open("/proc/self/maps")), sep="\\n")
"""


@needs_jail
def test_no_gap_above_the_window_could_hold_the_buffers_in_its_place(tmp_path):
    for _ in range(4):  # The gap below the stack has a random size, of up to 1 TiB or more.
        maps = output_of(Jail(tmp_path), FILL)
        ranges = [
            [int(each, 16) for each in line.split()[0].split("-")] for line in maps.strip().splitlines()
        ]
        above = [each for each in ranges if window.MIDDLE < each[1] <= 1 << 47]
        assert max(after[0] - before[1] for before, after in itertools.pairwise(above)) <= 128 << 30
