"""A task with structs, vectors, complex numbers and packed blocks, judged as any other."""

from pathlib import Path

import pytest

from tests.harness.conftest import Bench
from tests.harness.record.support import needs_host_code

FOLDER = Path(__file__).parents[1] / "typed_task"
SOURCE = (FOLDER / "initial.cu").read_text()
LAUNCHER = """#include "types.cuh"
void launch(const Params& p, const void* blocks, const float4* v, const float2* z, cuFloatComplex* y) {
    one_row<<<1, 64>>>(p, blocks, v, z, y, make_int2(0, p.size.x * p.size.y));
}
"""


@pytest.fixture(scope="module")
def typed(referee):
    return Bench(referee, FOLDER)


def test_a_faster_launch_passes_the_audit(typed):
    audit = typed.audit(SOURCE.replace("<<<1, 16>>>", "<<<1, 96>>>"))
    assert audit.passed, [check for check in audit.checks if check.result == "failed"]


@pytest.mark.parametrize(("right", "wrong"), [("p.bias + p.size.x", "p.bias"), ("&z[p.size.x]", "&z[1]")])
def test_a_wrong_offset_is_a_wrong_result(typed, right, wrong):
    assert typed.run(SOURCE.replace(right, wrong)).status == "wrong_result"


@needs_host_code
def test_a_host_launcher_gets_the_struct_and_the_typed_pointers(typed):
    assert typed.run(LAUNCHER).status == "ok"


@needs_host_code
def test_a_host_launcher_with_a_struct_of_another_size_is_told_the_declaration(typed):
    compiled = typed.referee.compile(
        typed.task, "void launch(int2, const void*, const float4*, const float2*, float2*) {}"
    )
    assert "void launch(Params p, const void* blocks, const float4* v" in compiled.diagnostics[0].message


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        (
            "(p, blocks",
            "(make_int2(1, 2), blocks",
            "int2 has 8 bytes in the task's signature, but the parameter has 40",
        ),
        ("(p, blocks", "(p.gain, blocks", "Pass `p`, a vector such as"),
        ("(p, blocks", "(Own{1}, blocks", "neither a vector nor a struct"),
        ("(p, blocks", "(p, p", "it is a struct but the parameter is not"),
        ("p.negate, p.gain,", "p.gain,", "Params takes 7 values, not 6"),
        ("p.bias + p.size.x", "p.bias + 141", "564 bytes from the start of `p_bias`, which has 560"),
        ("(const Block*)blocks +", "blocks +", "the size of what `blocks` points to is not known"),
    ],
)
def test_an_argument_that_does_not_fit_is_refused_with_the_cause(typed, right, wrong, cause):
    compiled = typed.referee.compile(typed.task, SOURCE.replace(right, wrong))
    assert cause in compiled.diagnostics[0].message
