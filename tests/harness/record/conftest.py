import pytest

from harness.referee import Referee
from tests.harness.conftest import Bench
from tests.harness.tiny import write_task


@pytest.fixture(scope="package")
def sim_referee():
    with Referee.temporary("sim", spare=False) as made:
        yield made


@pytest.fixture(scope="package")
def sim_bench(sim_referee, tmp_path_factory):
    return Bench(sim_referee, write_task(tmp_path_factory.mktemp("task")))
