import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.model.errors import TaskError
from harness.task.signature import Parameter, Signature, parse_signature

TYPES = {
    "float": "float32",
    "double": "float64",
    "unsigned": "uint32",
    "long long": "int64",
    "unsigned char": "uint8",
    "std::int16_t": "int16",
    "size_t": "uint64",
    "__half": "float16",
    "__nv_bfloat16": "bfloat16",
    "bool": "bool",
}


@pytest.mark.parametrize(
    "text",
    [
        'extern "C" __global__ void f(const float* x, float* y, int n)',
        "f(float const*x,float*const y,const int n);",
        "__global__ __launch_bounds__(256, (2)) void f(const float x[], volatile float *y, signed n) {",
        "void __global__ __launch_bounds__(128) f(\n const float* __restrict__ x, // in, (m\n"
        " float * __restrict y /* out, */,\n int32_t n\n) ;",
    ],
)
def test_every_spelling_of_a_signature_reads_alike(text):
    assert parse_signature(text) == Signature(
        "f",
        (
            Parameter("x", "float32", is_pointer=True, is_const=True),
            Parameter("y", "float32", is_pointer=True, is_const=False),
            Parameter("n", "int32", is_pointer=False, is_const="const int" in text),
        ),
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("void f", "parameters in parentheses"),
        ("void (int n)", "needs the kernel's name"),
        ("int f(int n)", "A kernel returns void"),
        ("void f(void)", "has no parameters"),
        ("void f(int n,)", "parameter 2 is empty"),
        ("void f(float*)", "needs a type and then a name"),
        ("void f(unsigned int)", "needs a type and then a name"),
        ("void f(float** x)", "plain scalar or pointer"),
        ("void f(int& n)", "plain scalar or pointer"),
        ("void f(int n = 3)", "plain scalar or pointer"),
        ("void f(float* x int n)", "Is a comma missing"),
        ("void f(float5* x)", "unknown type 'float5'"),
        ("void f(void* x)", "does not say what x points to"),
        ("void f(int n, float n)", "two parameters named 'n'"),
        ("void f(int n) { return; }", "after its parameters"),
        ("template <typename T> void f(T* x)", "cannot be a template"),
        (f"void f({', '.join(f'int n{i}' for i in range(1089))})", "the limit is 1088"),
        pytest.param("/*" * 70_000, "the limit is 131072", id="long"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_signature_is_refused_with_the_reason(text, message):
    with pytest.raises(TaskError, match=message):
        parse_signature(text)


@settings(derandomize=True, deadline=None)
@given(st.data(), st.lists(st.tuples(st.sampled_from(list(TYPES)), st.booleans(), st.booleans()), min_size=1))
def test_qualifier_order_and_spacing_never_change_the_meaning(data, parameters):
    gap = data.draw(st.sampled_from([" ", "\n\t", "/* , */", " // )\n"]))
    texts, expected = [], []
    for number, (ctype, is_pointer, is_const) in enumerate(parameters[:64]):
        words = data.draw(st.permutations([*ctype.split(), *["const"] * is_const]))
        after = data.draw(st.sampled_from([[], ["const"], ["__restrict__", "const"]]))
        texts.append(gap.join([*words, *["*", *after] * is_pointer, f"p{number}"]))
        expected.append(Parameter(f"p{number}", TYPES[ctype], is_pointer, is_const))
    assert parse_signature(f"void k({','.join(texts)})").parameters == tuple(expected)
