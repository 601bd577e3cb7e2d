import sys
from pathlib import Path

import pytest

SMALL = Path(__file__).with_name("small.py")


@pytest.fixture(scope="module")
def load():
    """Loads a model's file on the CPU."""
    pytest.importorskip("torch")
    from kernel_mcp.models.user_model import UserModel

    before = list(sys.path)
    yield lambda file=SMALL: UserModel(file, "sim")
    sys.path[:] = before
