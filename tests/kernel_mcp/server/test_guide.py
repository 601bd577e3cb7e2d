"""The guide's kernels compile, and on a Hopper GPU they give the right answers."""

import re
import shutil

import pytest

from harness.referee import Referee
from harness.task import load_task
from kernel_mcp.catalog import EXAMPLES
from kernel_mcp.server.resources import GUIDES
from tests.examples.shrinking import shrunk_copy
from tests.harness.compile.support import compile_source


def kernels(page):
    return re.findall(r"```cuda\n(.*?)```", (GUIDES / f"{page}.md").read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["hopper", "tile"])
def test_each_kernel_compiles(page):
    results = [compile_source(source) for source in kernels(page)]
    if any(compiled.status == "unsupported" for compiled in results):
        pytest.skip("this toolchain cannot compile CUDA Tile")
    assert {compiled.status for compiled in results} == {"ok"}


@pytest.mark.gpu
def test_the_wgmma_product_is_right(tmp_path):
    folder = shrunk_copy(EXAMPLES / "gemm_bf16", tmp_path, m=128, n=128, k=128)
    shutil.rmtree(folder / "attempts")
    for file in (folder / "task.toml", folder / "initial.cu"):  # The guide's product is in float.
        text = file.read_text().replace("__nv_bfloat16* c", "float* c").replace('vendor = "vendor.py"', "")
        file.write_text(text.replace("__float2bfloat16", ""))
    with Referee.temporary("cuda:0") as referee:
        if referee.device.arch != "sm_90a":
            pytest.skip("wgmma needs Hopper")
        artifact = referee.compile(load_task(folder), kernels("hopper")[0]).artifact
        outcome = referee.evaluate(referee.lock(folder), artifact, "validate")
    assert outcome.status == "ok", outcome.message
