import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.common.symbols import kernel_name


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("softmax_kernel", "softmax_kernel"),
        ("_Z5scalePKfPfi", "scale"),
        ("_Z5scales5ShapePf", "scale"),
        ("_Z4fill5Shape", "fill"),
        ("_ZL5scalePf", "scale"),
        ("_Z4gemmILi128EfEvPT0_", "gemm"),
        ("_ZN3ops2v25scaleEPf", "ops::v2::scale"),
        ("_ZN36_GLOBAL__N__52a4deaf_4_a_cu_1f2e3d4c5scaleEPf", "scale"),
        ("_Z", "_Z"),
    ],
)
def test_a_symbol_gives_the_name_that_its_author_wrote(symbol, name):
    assert kernel_name(symbol) == name


@settings(derandomize=True, database=None, deadline=None)
@given(st.sampled_from(["_Z", "_ZN", "k"]), st.text("NKLE0129ab_", max_size=30), st.integers(1, 50))
def test_any_symbol_gives_a_short_name(start, rest, repeats):
    assert 0 < len(kernel_name(start + rest * repeats)) <= 120
