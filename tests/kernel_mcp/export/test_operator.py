"""The exported operator must queue what the planner would. Host tensors stand in, and a fake driver listens."""

import ctypes
import importlib.util
import re

import pytest

from tests.kernel_mcp.export.support import needs_compilers
from tests.kernel_mcp.export.test_export import ADDRESSES, SIZES, exported  # noqa: F401 (a fixture)

torch = pytest.importorskip("torch")
pytestmark = needs_compilers


@pytest.fixture
def module(exported, monkeypatch):  # noqa: F811
    for symbol, sizes in exported.sizes.items():
        monkeypatch.setenv(symbol, sizes)
    spec = importlib.util.spec_from_file_location("k_operator", exported.folder / "k_operator.py")
    spec.loader.exec_module(made := importlib.util.module_from_spec(spec))
    made._kernel._driver = lambda: ctypes.CDLL(exported.folder / "fake.so")
    made._DEVICE, made._current_stream = "cpu", lambda index: 7
    empty, made.allocated = torch.empty, []

    def aligned(shape, *, dtype=None, device=None):
        """As the GPU's allocator does."""
        if isinstance(device, torch.device) and not torch._guards.detect_fake_mode():
            count = torch.Size([shape] if isinstance(shape, int) else shape).numel()
            room = empty(count + 256, dtype=dtype)
            made.allocated.append(room[-room.data_ptr() % 256 // dtype.itemsize :][:count].view(shape))
            return made.allocated[-1]
        return empty(shape, dtype=dtype, device=device)

    monkeypatch.setattr(torch, "empty", aligned)
    return made


def new_input(rows, cols):
    return torch.empty((rows, cols), dtype=torch.bfloat16, device=torch.device("cpu"))


def as_planned(printed, x, y, partial):
    for name, tensor in (("x", x), ("y", y), ("partial", partial)):
        printed = printed.replace(str(tensor.data_ptr()), str(ADDRESSES[name]))
        printed = printed.replace(
            *(each.to_bytes(8, "little").hex() for each in (tensor.data_ptr(), ADDRESSES[name]))
        )
    return printed


def test_it_queues_the_referees_plan_the_first_time_and_from_its_cache(exported, module, capfd):  # noqa: F811
    for _ in range(2):
        printed = ""
        for rows, cols in SIZES:
            y = module.operator(x := new_input(rows, cols), rows, cols, 0.3)
            assert (y.shape, y.dtype) == ((rows,), torch.float32)
            printed += as_planned(capfd.readouterr().out, x, y, module.allocated[-1])
        assert printed == re.sub(r"(allocate|free) .*\n", "", exported.expected)


def test_a_misaligned_input_is_copied(module, capfd):
    x = new_input(1, 16 * 128 + 1)[0, 1:].view(16, 128).fill_(3)
    module.operator(x, 16, 128, 0.3)
    copy = module.allocated[1]
    assert torch.equal(copy, x)
    assert f"map({copy.data_ptr()}," in capfd.readouterr().out


def test_it_accepts_only_what_the_kernel_was_checked_on(module, capfd):
    x = new_input(4, 32)
    assert module.accepts(x, 4, 32, 0.3)
    others = {
        "type": (x.half(), 4, 32, 0.3),
        "strides": (new_input(32, 4).T, 4, 32, 0.3),
        "shape": (x, 5, 32, 0.3),
        "assumption": (new_input(4, 99), 4, 99, 0.3),
        "device": (x.to("meta"), 4, 32, 0.3),
        "range": (new_input(17, 32), 17, 32, 0.3),
        "gradient": (x.clone().requires_grad_(), 4, 32, 0.3),
    }
    assert [name for name, arguments in others.items() if module.accepts(*arguments)] == []
    for name in ("type", "strides", "shape", "assumption"):
        with pytest.raises((TypeError, ValueError), match=r"x must|only where"):
            module.operator(*others[name])
    assert capfd.readouterr().out == ""


def test_a_tensor_map_is_encoded_once_for_each_set_of_addresses(module, capfd, monkeypatch):
    inputs, encoded, encode = [new_input(16, 128), new_input(16, 128)], [], module._kernel._TensorMap.encoded
    room = torch.empty(1 << 20, dtype=torch.uint8, device=torch.device("cpu"))
    monkeypatch.setattr(
        torch, "empty", lambda shape, dtype, device: room.view(dtype)[: 16 if dtype.itemsize > 1 else shape]
    )
    monkeypatch.setattr(module._kernel._TensorMap, "encoded", lambda *a: encoded.append(a[1]) or encode(*a))
    for x in 3 * inputs:
        module.operator(x, 16, 128, 0.3)
        assert f"map({x.data_ptr()}," in capfd.readouterr().out
    assert encoded == [x.data_ptr() for x in inputs]
