import pytest

from harness.compile.languages import MOST_FILES, entry_name, language_of, source_name, split_files
from harness.model.errors import SourceError

KERNEL = "__global__ void k(float* y) {}\n"
LAUNCHER = "void launch(float* y) { k<<<1, 1>>>(y); }\n"


@pytest.mark.parametrize(
    ("source", "language"),
    [
        (f"// @launch k<<<1, 1>>>(y)\n{KERNEL}", "device"),
        (f"// @launch k<<<1, 1>>>(y)\n{KERNEL}{LAUNCHER}", "device"),
        (KERNEL, "device"),
        (f"{KERNEL}// void launch(float* y);", "device"),
        (KERNEL + LAUNCHER, "cuda"),
        (f'{KERNEL}extern "C" cudaError_t launch (float* y) {{}}', "cuda"),
        (f"// @entry solve\n{KERNEL}", "cuda"),
        (f"/*\nimport torch\n*/\n{KERNEL}{LAUNCHER}", "cuda"),
        (f"class Tile {{\npublic:\n}};\n{KERNEL}{LAUNCHER}", "cuda"),
        ("import triton\n", "python"),
        ("def run(x, y):\n    y[:] = x\n", "python"),
        ("class ModelNew(Model):\n    pass\n", "python"),
        (f'from torch.utils.cpp_extension import load_inline\nCODE = """\n{LAUNCHER}"""\n', "python"),
    ],
)
def test_the_language_is_told_from_the_code_and_not_from_its_comments(source, language):
    assert language_of(source) == language
    assert source_name(source) == ("candidate.py" if language == "python" else "candidate.cu")


@pytest.mark.parametrize(
    ("line", "name"),
    [("", "launch"), ("// @entry solve", "solve"), ("  //@entry ops::v2::solve(x)", "ops::v2::solve")],
)
def test_the_entry_point_is_launch_unless_a_line_names_another(line, name):
    assert entry_name(f"{line}\n{LAUNCHER}") == name


def test_a_source_with_no_file_line_is_one_file():
    assert split_files(LAUNCHER) == {"candidate.cu": LAUNCHER}


def test_every_line_keeps_its_number_in_its_own_file():
    source = f"{LAUNCHER}// @file parts/a.cuh\nint a;\n\n// @file b.cu\nint b;"
    files = split_files(source)
    assert list(files) == ["candidate.cu", "parts/a.cuh", "b.cu"]
    assert files["candidate.cu"] == LAUNCHER
    assert files["parts/a.cuh"].split("\n").index("int a;") == 2
    assert files["b.cu"] == "\n" * 5 + "int b;\n"


def test_with_only_comments_at_the_top_the_last_source_file_is_the_main_one():
    files = split_files(f"// Two files.\n// @file main.cu\n{LAUNCHER}// @file a.cuh\nint a;")
    assert list(files) == ["candidate.cu", "a.cuh"]
    assert files["candidate.cu"].strip() == LAUNCHER.strip()


def test_python_files_are_marked_with_its_own_comments():
    assert list(split_files("import tiles\n# @file tiles.py\nSIZE = 4\n")) == ["candidate.py", "tiles.py"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["../a.cu"], "Line 2: '../a.cu' is no plain relative file name"),
        (["/tmp/a.cu"], "no plain relative file name"),
        (["-o.cu"], "no plain relative file name"),
        (["a.cu", "a.cu"], "Line 3: .* used twice"),
        (["candidate.cu"], "the name that the main file is given"),
        ([f"f{n}.cuh" for n in range(MOST_FILES + 1)], f"the limit is {MOST_FILES}"),
    ],
)
def test_a_bad_file_name_is_refused(names, message):
    with pytest.raises(SourceError, match=message):
        split_files(LAUNCHER + "".join(f"// @file {name}\n" for name in names))


def test_headers_alone_have_no_main_file():
    with pytest.raises(SourceError, match="Put the main code first, or last"):
        split_files(f"// @file a.cuh\n{LAUNCHER}")
