import pytest

from harness.compile.diagnostics import read_log


@pytest.mark.parametrize(
    ("cause", "fix"),
    [
        ("the presence of Extern calls", "__forceinline__"),
        ("wgmma pipeline crossing function boundary at a function call", "__forceinline__"),
        ("program dependence on compiler-inserted WG.AR in divergent path", "__shfl_sync"),
        ("ill formed pipeline stage", "wgmma.fence"),
    ],
)
def test_serialized_wgmma_gets_the_fix_for_its_cause(cause, fix):
    said = f"Potential Performance Loss: wgmma.mma_async instructions are serialized due to {cause}"
    (warning,) = read_log(f"ptxas info    : (C7510) {said} in the function '_Z1kPf'", "", {}, "")
    assert warning.message.startswith(f"{said}. ")
    assert fix in warning.message
