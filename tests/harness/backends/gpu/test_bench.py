"""The jail's bench, over a stand-in for the driver whose device memory is the host's."""

import ctypes
from types import SimpleNamespace

import pytest

from harness.backends.gpu.recorder.bench import GpuBench


@pytest.mark.parametrize("size", [3, 4, 6, 12, 1000])
def test_repeated_data_fills_its_range_and_no_more(size):
    def copy(target, source, count):
        ctypes.memmove(target.value, getattr(source, "value", source), count.value)
        return 0

    bench, memory = GpuBench.__new__(GpuBench), ctypes.create_string_buffer(size + 8)
    bench._recorder = None
    bench._driver = SimpleNamespace(cuMemcpyHtoD_v2=copy, cuMemcpyDtoD_v2=copy, cuCtxSynchronize=lambda: 0)
    bench.repeat(ctypes.addressof(memory), size, b"abc")
    assert memory.raw == (b"abc" * size)[:size] + bytes(8)


@pytest.mark.parametrize("size", [0, 5])
def test_a_read_gives_the_devices_bytes(size):
    def copy(target, source, count):
        ctypes.memmove(target, source.value, count.value)
        return 0

    bench, memory = GpuBench.__new__(GpuBench), ctypes.create_string_buffer(b"ab\0def")
    bench._recorder, bench._driver = None, SimpleNamespace(cuMemcpyDtoH_v2=copy)
    assert bench.read(ctypes.addressof(memory), size) == b"ab\0def"[:size]
