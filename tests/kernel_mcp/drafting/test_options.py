import pytest

from kernel_mcp.cli.locate import read_kernel
from kernel_mcp.drafting.options import InitOptions, SourceFile
from kernel_mcp.drafting.sources import start_draft

KERNEL = "// @launch twice<<<1, n>>>(x, y)\n__global__ void twice(const float* x, float* y, int n) {}\n"
REFERENCE = "def reference(x):\n    return 2 * x\n"


def test_init_takes_a_kernel_and_a_reference_that_are_still_in_a_models_reply(tmp_path):
    kernel = SourceFile("k.cu", f"Here it is:\n```cuda title=k.cu\n{KERNEL}```\nThen:\n```\nnvcc k.cu\n```\n")
    reference = SourceFile("r.py", f"It's simple:\n```python\n{REFERENCE}```\n")
    draft = start_draft(InitOptions(kernel=kernel, reference=reference), tmp_path)
    assert (draft.get("initial.cu"), draft.get("reference.py").strip()) == (
        f"\n\n{KERNEL}",
        REFERENCE.strip(),
    )


@pytest.mark.parametrize(("comment", "encoding"), [("2 µs, café", "cp1252"), ("矩阵乘法", "gbk")])
def test_a_comment_in_a_legacy_encoding_stops_no_command(tmp_path, comment, encoding):
    (file := tmp_path / "k.cu").write_text(f"// {comment}\n{KERNEL}", encoding=encoding)
    assert read_kernel(file).partition("\n")[2] == SourceFile.read(file).text.partition("\n")[2] == KERNEL
