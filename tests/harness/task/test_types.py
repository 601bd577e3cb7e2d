"""Structs, vectors, complex numbers and stated types in a signature, in values and in data files."""

import subprocess

import numpy as np
import pytest

from harness.model.errors import TaskError
from harness.task import load_task
from harness.task.declarations import BUILT_IN_STRUCTS
from harness.task.draw import draw_inputs
from harness.task.python_reference import PythonReference
from harness.task.signature import parse_signature
from harness.task.struct_text import Member, struct_definition
from tests.harness.task.folders import copy_task, refusal, safetensors
from tests.kernel_mcp.export.support import NVCC, needs_compilers

DEFINITIONS = """
typedef float floatX;
using Row = const floatX*;
struct Inner { char c; double d; };
typedef struct alignas(16) { short a, *b, c[2][3]; Inner in[2]; Row row; } Outer;
struct __attribute__((packed)) Tight { char c; int n; short h; };
struct Odd { bool b; alignas(32) float3 v; struct { char x; float4 y; } part; half2 h; };
"""
BLOCK = "struct Block { __half d; uint8_t qs[4]; };"
RECORD = np.dtype([("d", "<f2"), ("qs", "u1", (4,))])


def typed_task(folder, ctype, values, python=None, files=None):
    copy_task(folder, values, ctype, python=python, files=files)
    text = (folder / "task.toml").read_text()
    (folder / "task.toml").write_text(
        text.replace("void copy", f"{BLOCK} struct Gap {{ char c; int n; }}; void copy")
    )
    return folder


def drawn(folder):
    task = load_task(folder)
    return draw_inputs(task, task.cases[0], np.random.default_rng(0))["x"]


@needs_compilers
def test_every_size_and_offset_is_nvccs(tmp_path):
    signature = parse_signature(f"{DEFINITIONS} void f(Outer p)")
    checks = []
    for name, ctype in signature.types.items():
        if "#" not in name:
            checks.append(f"sizeof({name}) == {ctype.size} && alignof({name}) == {ctype.alignment}")
            own = ctype.members if name not in BUILT_IN_STRUCTS else ()
            checks += [f"offsetof({name}, {member.name}) == {member.offset}" for member in own]
    headers = "".join(f"#include <{name}.h>\n" for name in ("cuda_fp8", "cuComplex", "stddef"))
    cufft = "typedef cuComplex cufftComplex; typedef cuDoubleComplex cufftDoubleComplex;"
    (tmp_path / "a.cu").write_text(
        headers + cufft + DEFINITIONS + "".join(f"static_assert({c});\n" for c in checks)
    )
    done = subprocess.run([NVCC, "-w", "--ptx", "a.cu"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "offsetof(Outer, row) == 64" in checks


def test_a_struct_by_value_becomes_its_members():
    signature = parse_signature(f"{DEFINITIONS} void f(int n, const Outer& p, dim3 g)")
    members = {each.name: (each.dtype, each.offset) for each in signature.parameters if each.owner == "p"}
    assert members["p_c_1_2"] == ("int16", 26)
    assert members["p_in_1_d"] == ("float64", 56)
    assert [(name, each.is_const) for name, each in signature.pointers.items()] == [
        ("p_b", False),
        ("p_row", True),
    ]
    assert signature.argument_names == ["n", "p", "g"]


@pytest.mark.parametrize(
    ("declaration", "dtype", "lanes"),
    [
        ("const float3* x", "float32", 3),
        ("__nv_bfloat162* x", "bfloat16", 2),
        ("cuda::std::complex< double >* x", "float64", 2),
        ("struct Block* x", "uint8", 6),
        ("const void* x /* @type Block */", "uint8", 6),
        ("char* x /* @type struct { float a, b[2]; } */", "float32", 3),
        ("void* /* @type unsigned short */ x", "uint16", None),
    ],
)
def test_a_pointer_has_the_type_and_the_number_of_its_lanes(declaration, dtype, lanes):
    (parameter,) = parse_signature(f"{BLOCK} void f({declaration})").parameters
    assert (parameter.dtype, parameter.item and parameter.item.lanes) == (dtype, lanes)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("void f(Params p)", "unknown type 'Params'.*define it before"),
        ("struct A { int* p; }; void f(A* a)", "holds the pointer p"),
        ("struct A { int n : 3; }; void f(A a)", "bit-field"),
        ("struct A { union { int n; float x; } u; }; void f(A a)", "one member of a union"),
        ("struct A : B { int n; }; void f(A a)", "base class"),
        ("struct A { int n[0]; }; void f(A a)", "array of 0"),
        ("struct A { int n[300]; }; void f(A a)", "over 256 members"),
        ("struct A { int n[9000]; }; void f(A* a)", "takes 36000 bytes"),
        ("struct A { int n; void f(A a)", "never closed"),
        ("struct A { void* v; }; void f(A a)", "does not say what a_v points to"),
        ("struct alignas(3) A { int n; }; void f(A a)", "power of two"),
        ("struct A {}; void f(A a)", "no members"),
        ("void f(int2 a, int a_x)", "two parameters named 'a_x'"),
        ("void f(void* x, int n /* @type float */)", "does not say what x"),
        ("void f(int n /* @type float */)", "is for a pointer"),
        ("struct A {" * 40 + "int n;" + "} a;" * 39 + "}; void f(A a)", "more than 16 deep"),
    ],
    ids=lambda text: text[:30],
)
def test_a_type_that_cannot_be_used_is_refused_with_the_cause(text, cause):
    with pytest.raises(TaskError, match=cause):
        parse_signature(text)


@pytest.mark.parametrize(
    ("offset", "size", "alignment"), [(4, 8, 4), (1, 5, 1), (12, 32, 16), (2, 6, 2), (4, 12, 4)]
)
def test_a_written_struct_has_the_layout_that_was_asked_for(offset, size, alignment):
    text = struct_definition(
        "S", size, alignment, [Member("char", "c", 0, 1, 1), Member("int", "n", offset, 4, 4)]
    )
    found = parse_signature(f"{text} void f(S s)").structs["s"]
    assert (found.size, found.alignment, [m.offset for m in found.members]) == (size, alignment, [0, offset])


def test_each_member_is_drawn_from_its_own_values(tmp_path):
    blocks = drawn(typed_task(tmp_path, "Block", "fields(qs=integers(250, 256), d=uniform(1, 2))"))
    records = blocks.view(RECORD)
    assert blocks.shape == (3, 4, 6)
    assert ((records["d"] >= 1) & (records["d"] < 2)).all()
    assert set(records["qs"].flat) == set(range(250, 256))


@pytest.mark.parametrize(
    ("ctype", "values", "cause"),
    [
        ("Block", "normal(0, 1)", "fields(d=..., qs=...)"),
        ("Block", "fields(d=zeros)", "no values for qs"),
        ("Block", "fields(d=zeros, q=zeros)", "no member 'q'"),
        ("Block", "fields(d=zeros, qs=normal(0, 1))", "qs: normal draws floats"),
        ("Block", "fields(zeros)", "Give each member one distribution"),
        ("float", "fields(x=zeros)", "holds plain float32"),
        ("Gap", "zeros", "Gap has padding"),
    ],
)
def test_values_that_do_not_suit_the_items_are_refused(tmp_path, ctype, values, cause):
    assert cause in refusal(typed_task(tmp_path, ctype, values))


@pytest.mark.parametrize("form", ["plain", "fortran", "big-endian", "pairs", "safetensors"])
def test_complex_data_is_read_as_pairs(tmp_path, form):
    z = (np.arange(12) + 1j * np.arange(20, 32)).astype(np.complex64).reshape(3, 4)
    pairs = np.stack([z.real, z.imag], axis=-1)
    forms = {"fortran": np.asfortranarray(z), "big-endian": z.astype(">c8"), "pairs": pairs}
    np.save(tmp_path / "z.npy", forms.get(form, z))
    values = 'file("z.safetensors")' if form == "safetensors" else 'file("z.npy")'
    folder = typed_task(tmp_path, "float2", values, files={"z.safetensors": safetensors(z=("C64", z))})
    assert np.array_equal(drawn(folder), pairs)


def test_planes_are_not_taken_for_pairs(tmp_path):
    np.save(tmp_path / "z.npy", np.zeros((2, 3, 4), np.float32))
    assert "has shape [2, 3, 4]" in refusal(typed_task(tmp_path, "float2", 'file("z.npy")'))


@pytest.mark.parametrize("file", ["records.npy", "rows.npy", "raw.bin"])
def test_blocks_are_read_as_records_or_as_bytes(tmp_path, file):
    raw = np.arange(72, dtype=np.uint8).reshape(3, 24)
    np.save(tmp_path / "records.npy", raw.view(RECORD))
    np.save(tmp_path / "rows.npy", raw)
    folder = typed_task(tmp_path, "Block", f'file("{file}")', files={"raw.bin": raw.tobytes()})
    assert np.array_equal(drawn(folder), raw.reshape(3, 4, 6))


def test_python_makes_and_takes_blocks_as_records(tmp_path):
    python = """import numpy as np
def generate(rng, m, n):
    x = np.zeros((m, n), [("qs", int, 4), ("d", float)])
    x["d"], x["qs"] = 1.5, [1, 2, 3, 4]
    return {"x": x}
def reference(x):
    x["d"] *= 2
    return x
"""
    task = load_task(typed_task(tmp_path, "Block", None, python))
    answer = PythonReference(task).outputs(task.cases[0], {"x": drawn(tmp_path)})["y"]
    assert answer[2, 3].tobytes() == np.float16(3).tobytes() + bytes([1, 2, 3, 4])


@pytest.mark.parametrize("takes", ["numpy", "torch_float64"])
def test_a_reference_takes_and_returns_complex_numbers(tmp_path, takes):
    if takes != "numpy":
        pytest.importorskip("torch")
    task = load_task(
        typed_task(tmp_path, "cuComplex", "normal(0, 1)", "def reference(x):\n    return x.conj()\n")
    )
    x = drawn(tmp_path)
    answer = PythonReference(task.model_copy(update={"reference_takes": takes})).outputs(
        task.cases[0], {"x": x}
    )
    assert np.array_equal(answer["y"], x * [1, -1])
