from pathlib import Path

import pytest

from kernel_mcp.drafting.choice import Choice
from kernel_mcp.drafting.cuda_files import cut_out
from kernel_mcp.drafting.options import SourceFile
from kernel_mcp.drafting.origin import Origin, python_candidate
from kernel_mcp.export.patching.merging import NotMechanical
from kernel_mcp.export.patching.patch import put_back, unified_diff
from tests.harness.record.support import needs_host_code

SIGNATURE = "void scale(const float* x, float* y, int n)"
CUDA = """// A licence.
#include <stdint.h>
namespace ops {
__device__ float twice(float v) { return 2 * v; }
float on_the_cpu(float v) { return v + v; }

// Scales.
__global__ void scale(const float* x, float* y, int n) { y[0] = twice(x[0]) * FACTOR; }
void start(const float* x, float* y, int n) { scale<<<n, 1>>>(x, y, n); }
}
int main() {}
"""
KERNEL = Origin(
    "k.cu", Choice(kernel="ops::scale", signature=SIGNATURE, launch=("<<<n, 1>>>",), defines=("FACTOR=3",))
)
ENTRY = Origin("k.cu", Choice(entry="ops::start", signature=SIGNATURE, defines=("FACTOR=3",)))
PYTHON = '''"""A script."""
import time
BLOCK = 4

def start(x):
    return x * BLOCK

def demo():
    print(start(time.time()))
'''
SCRIPT = Origin("k.py", Choice(entry="start", signature=SIGNATURE))


def merged(origin, *changes, folder=Path("/nonexistent")):
    file = SourceFile(origin.file, PYTHON if origin is SCRIPT else CUDA, folder)
    winner = (
        python_candidate(file, origin.choice) if origin is SCRIPT else cut_out(file, origin.choice).source
    )
    for old, new in changes:
        assert old in winner
        winner = winner.replace(old, new)
    return put_back(file, origin, winner, ())


def test_new_helpers_macros_and_headers_go_where_they_are_needed_and_no_code_of_the_users_is_lost():
    helper = "#define LANES 4\n\n// Quicker.\n__device__ float thrice(float v) { return 3 * v; }\n\n"
    found = merged(
        KERNEL,
        ("// A licence.\n", "#include <cuda_fp16.h>\n"),
        ("__device__ float twice(float v) { return 2 * v; }", ""),
        ("// Scales.\n", helper),
        ("twice(x[0])", "thrice(x[0])"),
    )
    wanted = CUDA.replace("#include", "#include <cuda_fp16.h>\n#include").replace(
        "twice(x[0])", "thrice(x[0])"
    )
    assert found.text == wanted.replace("// Scales.", f"{helper}// Scales.")
    assert found.steps[0].startswith("The patch leaves your host code as it is")


@needs_host_code
def test_a_launcher_is_put_back_with_its_kernel_unless_the_tasks_own_caller_changed():
    changes = (("<<<n, 1>>>", "<<<1, n>>>"), ("y[0] =", "y[threadIdx.x] ="))
    assert merged(ENTRY, *changes).text == CUDA.replace(*changes[0]).replace(*changes[1])
    with pytest.raises(NotMechanical, match="the function that the task added"):
        merged(ENTRY, ("::ops::start(x, y, n)", "ops::scale<<<1, n>>>(x, y, n)"))


def test_a_python_function_is_put_back_with_what_it_needs():
    found = merged(SCRIPT, ("BLOCK = 4", "import math\nBLOCK = 8"), ("x * BLOCK", "x * math.sqrt(BLOCK)"))
    assert found.text == PYTHON.replace("BLOCK = 4", "import math\n\n\nBLOCK = 8").replace(
        "x * BLOCK", "x * math.sqrt(BLOCK)"
    )
    assert "Check demo:" in found.steps[1]


@pytest.mark.parametrize(
    ("origin", "old", "new", "cause"),
    [
        (KERNEL, "FACTOR 3", "FACTOR 4", "changes FACTOR, which a header, an `#if` or -D sets"),
        (KERNEL, "// Scales.", "__device__ float on_the_cpu(float v) { return v; }", "defines on_the_cpu"),
        (KERNEL, "namespace ops {", "namespace fast {} namespace ops {", "a namespace or an `#if`"),
        (KERNEL, "// @launch", "void launch() {}\n//", "the winner has host code"),
        (SCRIPT, "return start(x=x)", "return x", "changes `run`"),
        (SCRIPT, "BLOCK = 4", "BLOCK = 4\ndef demo(): pass", "defines demo"),
    ],
)
def test_what_needs_a_persons_judgement_gets_a_reason_and_no_patch(origin, old, new, cause):
    with pytest.raises(NotMechanical, match=cause):
        merged(origin, (old, new))


def test_a_patch_keeps_a_byte_order_mark_and_says_where_a_newline_is_missing():
    diff = unified_diff(b"\xef\xbb\xbfa\nb", "a\nb", "new\na\nb\n", "k.cu")
    assert diff.split("@@\n")[1] == "-\ufeffa\n-b\n\\ No newline at end of file\n+\ufeffnew\n+a\n+b\n"
    with pytest.raises(NotMechanical, match="UTF-16"):
        unified_diff("a\n".encode("utf-16"), "a\n", "b\n", "k.cu")


@pytest.mark.parametrize(
    ("origin", "name", "text", "is_cut"),
    [
        (KERNEL, "renamed.cu", CUDA, True),
        (KERNEL, "k.cu", f"{CUDA}void launch() {{}}", True),
        (KERNEL, "best.cu", "// @launch k<<<1, 1>>>()", False),
        (ENTRY, "k.cu", "// @launch k<<<1, 1>>>()", False),
        (ENTRY, "best.py", "def run(): pass", False),
        (SCRIPT, "k.py", PYTHON, True),
        (SCRIPT, "best.py", f"{PYTHON}def run(x): pass", False),
    ],
)
def test_the_gate_cuts_the_users_own_file_and_takes_a_whole_candidate_as_it_is(origin, name, text, is_cut):
    assert origin.applies_to(SourceFile(name, text)) == is_cut


@pytest.mark.parametrize(
    ("own", "theirs", "kept"),
    [
        ("/*\n * Scales.\n */", "/*\nint evil = 1;\n */", "/*\nint evil = 1;\n */\n"),
        ("// Scales. \\\nYes.", "// Scales. \\\nint evil = 1;", "// Scales. \\\nint evil = 1;\n"),
        ("// Scales.", "// Scales.\fint evil = 1;", "// Scales.\fint evil = 1;\n"),
        ("// Scales.", "// @options \\\nint evil = 1;", ""),
        ("/*\n * Scales.\n */", "/*\n * Scales.\n */", ""),
    ],
)
def test_no_part_of_a_winners_comment_becomes_code(own, theirs, kept):
    file = SourceFile("k.cu", CUDA.replace("// Scales.", own), Path("/nonexistent"))
    winner = cut_out(file, KERNEL.choice).source.replace(own, theirs).replace("y[0] =", "y[1] =")
    wanted = file.text.replace("__global__", f"{kept}__global__").replace("y[0] =", "y[1] =")
    assert put_back(file, KERNEL, winner, ()).text.startswith(wanted)


def test_nor_does_part_of_a_python_comment():
    file = SourceFile("k.py", PYTHON.replace("def start", "# Starts.\ndef start"), Path("/nonexistent"))
    winner = python_candidate(file, SCRIPT.choice).replace("# Starts.", "# Starts.\fprint(1)")
    assert "\n# Starts.\fprint(1)\n" in put_back(file, SCRIPT, winner.replace("x * B", "x + B"), ()).text


def test_a_branch_that_was_never_compiled_is_named():
    found = merged(KERNEL, ("y[0] =", "\n#ifndef __CUDACC_RTC__\nreturn;\n#endif\ny[0] ="))
    assert [step for step in found.steps if "`#ifndef __CUDACC_RTC__`" in step]
