import pytest

from harness.select import has_nvidia_gpu


def pytest_collection_modifyitems(items):
    if not has_nvidia_gpu():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="there is no NVIDIA GPU"))


@pytest.fixture(scope="session")
def gpu_device():
    """In this process, so only for kernels that cannot fault."""
    from harness.gpu.device import GpuDevice

    return GpuDevice()


@pytest.fixture(scope="session", params=["sim", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def device(request):
    """The `--device` of a test that must hold on both back ends."""
    return request.param


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"
