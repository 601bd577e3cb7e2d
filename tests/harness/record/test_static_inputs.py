import numpy as np
import pytest

from harness.model.errors import TaskError
from harness.task.value_sets import PRACTICE, RANKED, read_pool
from tests.harness.conftest import Bench
from tests.harness.record.support import LAUNCHERS, needs_host_code

HEAD = 'extern "C" __global__ void affine(const float* x, const float* w, float* y, int n)'
TOML = """
description = "y = w[0] x + w[1]"
signature = '{head}'
reference = "reference.py"
initial = "initial.cu"

[buffers]
x = {{ shape = ["n"], values = "normal(0, 1)", static = {x_is_static} }}
w = {{ shape = [2], values = "uniform(1, 9)", static = true }}
y = {{ shape = ["n"], direction = "output", atol = 1e-4, rtol = 1e-5 }}

[[cases]]
purpose = "performance"
scalars = {{ n = 256 }}

[[cases]]
purpose = "holdout"
scalars = {{ n = 77 }}
"""


def write_affine(folder, scale=1, x_is_static="false"):
    body = f"for (int i = threadIdx.x; i < n; i += 32) y[i] = {scale} * w[0] * x[i] + w[1];"
    (folder / "task.toml").write_text(TOML.format(head=HEAD, x_is_static=x_is_static))
    (folder / "reference.py").write_text(f"def reference(x, w):\n    return {scale} * w[0] * x + w[1]\n")
    (folder / "initial.cu").write_text(f"// @launch affine<<<1, 32>>>(x, w, y, n)\n{HEAD} {{ {body} }}\n")
    return folder


@pytest.fixture(scope="module")
def affine(sim_referee, tmp_path_factory):
    return Bench(sim_referee, write_affine(tmp_path_factory.mktemp("affine")))


def visible_sets(bench):
    folder, (case,) = bench.referee.eval_context(bench.lock).values_folder, bench.task.performance_cases
    return [values for pool in (PRACTICE, RANKED) for values in read_pool(folder / pool, case)]


def test_a_static_input_is_the_same_in_all_of_a_cases_sets_and_the_others_are_not(affine):
    sets = visible_sets(affine)
    assert len({values.inputs["w"].tobytes() for values in sets}) == 1
    assert len({values.inputs["x"].tobytes() for values in sets}) == len(sets) > 1


def test_the_audit_draws_a_static_input_anew(affine):
    (case,) = affine.task.performance_cases
    with affine.referee.auditing(affine.lock, "statics"):
        (first, *others) = read_pool(affine.referee.store / "audits/statics/new_values", case)
        assert all(np.array_equal(first.inputs["w"], other.inputs["w"]) for other in others)
        assert not np.array_equal(first.inputs["w"], visible_sets(affine)[0].inputs["w"])


@needs_host_code
def test_host_code_may_read_a_static_input_once_and_keep_it(affine):
    source = (LAUNCHERS / "static_weights.cu").read_text()
    assert affine.run(source, "submit").measurement.verdict == "faster"
    assert affine.audit(source).passed


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scale": 0}, "depends on the static inputs alone"),
        ({"x_is_static": "true"}, "every input is static"),
    ],
)
def test_a_task_whose_answer_host_code_could_work_out_is_refused(sim_referee, tmp_path, changes, message):
    with pytest.raises(TaskError, match=message):
        sim_referee.lock(write_affine(tmp_path, **changes))
