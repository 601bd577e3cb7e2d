import pytest

from harness.sandbox.jail import Jail


@pytest.fixture
def jail(tmp_path):
    (tmp_path / "jail").mkdir()
    return Jail(tmp_path / "jail")


@pytest.fixture
def private(tmp_path):
    """A file beside the jail's folder."""
    (tmp_path / "private").mkdir()
    path = tmp_path / "private/answers.txt"
    path.write_text("HIDDEN_WORD")
    return path
