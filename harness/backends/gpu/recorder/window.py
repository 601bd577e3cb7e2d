"""The range of addresses that the jail and the worker both keep for recordings.

Host code's own allocations fall in its lower half, and the task's buffers lie in its upper half. Linux maps
nothing there by itself, so a worker can replay a recording at the addresses that it was made with.
"""

HALF_BYTES = 1 << 40
START = 0x3F00_0000_0000
MIDDLE = START + HALF_BYTES
BUFFERS_START = MIDDLE + (1 << 30)
END = MIDDLE + HALF_BYTES
