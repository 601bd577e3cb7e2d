import resource

import numpy as np

from harness.model.buffers import Buffer, ValueSet
from harness.task.value_sets import read_set, write_set


def test_a_set_may_have_more_buffers_than_the_soft_limit_of_open_files(tmp_path):
    buffers = [Buffer(name=f"w{n}", dtype="int32", shape=(1,), direction="input") for n in range(1024)]
    inputs = {buffer.name: np.array([n], np.int32) for n, buffer in enumerate(buffers)}
    write_set(tmp_path / "set", buffers, ValueSet("key", inputs, {}))
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    assert read_set(tmp_path / "set", buffers).inputs == inputs
