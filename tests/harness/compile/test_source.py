import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.compile.source import MAX_SOURCE_BYTES, clean_source
from harness.model.errors import SourceError


@pytest.mark.parametrize(
    ("sent", "wanted"),
    [
        ("\ufeffa;\r\nb;\r\n", "a;\nb;\n"),
        ("Here's my kernel:\n```cuda\na;\n```\nIt is fast.", "\n\na;\n\n"),
        ("```\na;\n```\ntext\n```cpp\nb;\n```", "\na;\n\n\n\nb;\n"),
        ("```cuda\na;\n```\n```bash\nnvcc a.cu\n```", "\na;\n\n\n\n"),
        ("```cuda\na;", "\na;"),
        ("void f() {}\n```\nDone.", "void f() {}\n\n"),
        ("/* Use:\n```\nf();\n```\n*/\na;", "/* Use:\n```\nf();\n```\n*/\na;"),
        ('s = R"(\n```\n)";', 's = R"(\n```\n)";'),
    ],
)
def test_cleaning_keeps_the_code_on_its_lines(sent, wanted):
    assert clean_source(sent) == wanted


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        pytest.param("a" * (MAX_SOURCE_BYTES + 1), "over 1 MiB", id="long"),
        pytest.param("é" * (MAX_SOURCE_BYTES // 2 + 1), "over 1 MiB", id="long in bytes"),
        (" \n", "no code"),
        ("Sorry.\n```\n```", "no code"),
        ("a\n\0", "Line 2 has a NUL"),
        ("a\n\n\ud800", "Line 3 has a character"),
    ],
    ids=ascii,
)
def test_what_is_not_a_source_is_refused(sent, cause):
    with pytest.raises(SourceError, match=cause):
        clean_source(sent)


def test_a_source_of_exactly_the_limit_is_taken():
    assert len(clean_source("a" * MAX_SOURCE_BYTES)) == MAX_SOURCE_BYTES


PIECES = [
    "\n```\n",
    "\n```cuda\n",
    "\n~~~sh\n",
    "\n",
    "\r\n",
    "/*",
    "*/",
    "//",
    "\\",
    '"',
    'R"(',
    ')"',
    "{",
    "\ufeff",
]


@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_cleaning_twice_changes_nothing_and_no_line_is_lost(sent):
    try:
        once = clean_source(sent)
    except SourceError:
        return
    assert clean_source(once) == once
    assert once.count("\n") == sent.count("\n")


KERNEL = "// @launch k<<<1, 1>>>(y)\n__global__ void k(float* y) {\n  if (threadIdx.x == 0) y[0] = 1;\n}"
SCRIPT = "import torch\n\ndef run(x):\n    return x + 1"


@pytest.mark.parametrize(
    "reply",
    [
        "Here's my try:\n```c++ title=\"k.cu\"\nCODE\n```\nIt's simple.",
        "```{.cuda}\nCODE\n```",
        "```cuda:src/k.cu\nCODE\n```",
        "Sure, here's one (see https://a.b): ```CUDA\nCODE\n``` That's all.",
        "```cuda\nCODE```",
        "````markdown\nLook:\n```cu\nCODE\n```\n````",
        "~~~cpp\nCODE\n~~~",
        "Put it in src/*.cu, not /* here:\n```cuda\nCODE\n```",
        "```cuda\nCODE\n```\nBuild:\n```\nnvcc -O3 k.cu; ./a.out;\n```\nIt prints:\n```\ntime: 3 ms\n```",
        "```cuda\nCODE\n```bash\nnvcc k.cu\n```",
        "The key line:\n```cuda\nif (threadIdx.x == 0) y[0] = 1;\n```\nAll:\n```cuda\nCODE\n```",
        "```cuda\nCODE\n```\nWas:\n```cuda\nint i = threadIdx.x;\ny[i] = 2;\n```\nCall:\n```cpp\nk<<<1, 1>>>(y);\n```",
        "Before:\n```cuda\n__global__ void k(float* y) { *y = 2; }\n```\nAfter:\n```cuda\nCODE\n```",
        "```cuda\nCODE\n```\nAgain:\n```cuda\nCODE\n```",
        "```cuda\nCODE\n```\n```python\nimport k\nk.test()\n```",
    ],
)
def test_a_models_reply_gives_the_kernel_on_its_own_lines(reply):
    sent = reply.replace("CODE", KERNEL)
    cleaned = clean_source(sent)
    assert cleaned.strip() == KERNEL
    assert cleaned.count("\n", 0, cleaned.index("// @")) == sent.count("\n", 0, sent.index("// @"))


@pytest.mark.parametrize(
    "reply",
    [
        "1. Save this:\n   ```python\n" + textwrap.indent(SCRIPT, "   ") + "\n   ```",
        "> ```py\n" + textwrap.indent(SCRIPT, "> ", lambda line: True) + "\n> ```",
        f"```\n{SCRIPT}\n```\nUse it so:\n```python\nprint(run(x))\n```",
        f"It does:\n```cuda\n__global__ void add() {{}}\n```\n```python\n{SCRIPT}\n```",
    ],
)
def test_a_models_reply_gives_the_python_that_it_holds(reply):
    assert clean_source(reply).strip() == SCRIPT


@pytest.mark.parametrize(
    "code", ["f(); // as in ```cuda", 'puts("```");', "int a = ~~~b;", "/* ```cuda\n */ a;"]
)
def test_backticks_and_tildes_in_code_are_no_fence(code):
    assert clean_source(f"{KERNEL}\n{code}") == f"{KERNEL}\n{code}"


def test_two_whole_versions_are_refused():
    with pytest.raises(SourceError, match="blocks at lines 1 and 8 both define"):
        clean_source(f"```cuda\n{KERNEL}\n```\nOr:\n```cuda\n{KERNEL.replace('= 1', '= 2')}\n```")
