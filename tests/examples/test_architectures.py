"""Every example's kernels, compiled for the GPUs that they have not been run on."""

import pytest

from harness.compile.languages import language_of
from harness.compile.tile import uses_tile
from harness.launch.planner import plan_launches
from harness.model.device import target_arch
from harness.task import load_task
from kernel_mcp.catalog import EXAMPLES, example_names
from tests.harness.compile.support import DEVICE, compiler

SHARED_KIB_PER_BLOCK = {75: 64, 80: 163, 86: 99, 89: 99, 100: 227, 120: 99}
AMPERE_ON, HOPPER_ON, HOPPER = range(80, 200), range(90, 200), range(90, 91)
NEEDS = {
    "causal_attention_f16/attempts/02_tensor_cores.cu": AMPERE_ON,
    "causal_attention_f16/attempts/03_tma_wgmma.cu": HOPPER,
    "gemm_bf16/attempts/01_mma_sync.cu": AMPERE_ON,
    "gemm_bf16/attempts/02_tma_wgmma.cu": HOPPER,
    "gemm_bf16/attempts/03_cuda_tile.cu": AMPERE_ON,
    "histogram_u8/attempts/02_cluster.cu": HOPPER_ON,
    "matmul_f32/attempts/04_async_strips.cu": AMPERE_ON,
    "matmul_f32/attempts/05_padded_strips.cu": AMPERE_ON,
    "matmul_f32/attempts/06_split_k.cu": AMPERE_ON,
    "matmul_f32/attempts/07_pipelined_wave.cu": AMPERE_ON,
    "prefix_scan_i32/attempts/01_look_back.cu": AMPERE_ON,
    "prefix_scan_i32/attempts/03_rounds.cu": range(90, 101),
}


@pytest.mark.parametrize("number", SHARED_KIB_PER_BLOCK)
@pytest.mark.parametrize("name", example_names())
def test_each_kernel_builds_and_fits_or_names_the_gpu_that_it_needs(name, number):
    task, arch = load_task(EXAMPLES / name), target_arch(str(number))
    shared_bytes = SHARED_KIB_PER_BLOCK[number] << 10
    device = DEVICE.model_copy(update={"arch": arch, "max_shared_bytes_per_block": shared_bytes})
    for file in sorted((EXAMPLES / name).rglob("*.cu")):
        source, label = file.read_text(), str(file.relative_to(EXAMPLES))
        if language_of(source) != "device" or (uses_tile(source) and not compiler().describe().tile_version):
            continue
        compiled = compiler().compile(source, arch=arch)
        if label in NEEDS and number not in NEEDS[label]:
            assert compiled.status == "compile_error", label
            assert f"needs sm_{NEEDS[label].start}" in compiled.diagnostics[0].message
            continue
        assert compiled.artifact, (label, compiled.diagnostics)
        for case in task.cases:
            assert plan_launches(compiled.artifact, case.scalars, case.buffers, device).launches, label


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("models/attempts/*.cu")), ids=lambda file: file.stem)
def test_each_kernel_for_a_model_builds_for_hopper(file):
    compiled = compiler().compile(file.read_text(), arch="sm_90a")
    assert compiled.artifact, compiled.diagnostics
