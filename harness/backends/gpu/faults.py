"""Turns the driver's error for a kernel into words that its author can act on."""

import re

from harness.backends.gpu.driver import CudaError
from harness.backends.interface import Placement
from harness.model.artifact import SOURCE_NAME
from harness.model.device import WATCHDOG_NOTE
from harness.model.failure import Failure

_LOCATE = "validate with sanitize=true gives the line."
_ILLEGAL_ADDRESS: dict[Placement, str] = {
    "open": "used a null pointer, or an address far outside its buffers or its shared memory",
    "end": "went past the end of a buffer, or wrote to an input (buffers ended at unmapped memory)",
    "start": "went before the start of a buffer, or wrote to an input (buffers began at unmapped memory)",
    "random": "went outside a buffer, or wrote to an input",
}
_REMEDIES = {
    "CUDA_ERROR_MISALIGNED_ADDRESS": f"A vector access needs an address aligned to its size; {_LOCATE}",
    "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES": "The block needs more registers than a multiprocessor has: "
    "use fewer threads, or add __launch_bounds__.",
    "CUDA_ERROR_INVALID_VALUE": "Check the block against __launch_bounds__, and the shared memory size.",
    "CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE": "All blocks must be resident at once: size the grid by sm_count.",
    "CUDA_ERROR_INVALID_CLUSTER_SIZE": "No cluster of this size fits: use fewer blocks in it, or smaller ones.",
    "CUDA_ERROR_ILLEGAL_INSTRUCTION": "A TMA copy gives this for a shared address that is not 128-byte aligned, "
    "a box that runs past shared memory, or a map that is not a __grid_constant__ parameter.",
    "CUDA_ERROR_LAUNCH_FAILED": f"A trap gives this, and so does a use of an exited block's shared memory; {_LOCATE}",
    "CUDA_ERROR_INVALID_IMAGE": "A kernel that was precompiled with CUDA 13 needs driver 580 or newer.",
    "CUDA_ERROR_OUT_OF_MEMORY": "Use smaller workspaces, __device__ arrays and local arrays.",
}


def describe_fault(error: CudaError, placement: Placement, printed: str) -> Failure:
    if error.name == "CUDA_ERROR_LAUNCH_TIMEOUT":
        message = f"The kernel was stopped: it is too slow for this GPU, or never ends. {WATCHDOG_NOTE}"
        return Failure(status="timeout", message=message)
    if error.name == "CUDA_ERROR_ILLEGAL_ADDRESS":
        message = f"Illegal address: the kernel {_ILLEGAL_ADDRESS[placement]}. {_LOCATE}"
        return Failure(status="runtime_error", message=message)
    assertion = re.search(rf"{re.escape(SOURCE_NAME)}:(\d+): .*(block: .*Assertion .*)", printed)
    if error.name == "CUDA_ERROR_ASSERT" and assertion:
        message = f"Line {assertion[1]}, {assertion[2][:300]}"
        return Failure(status="runtime_error", message=message, line=int(assertion[1]))
    return Failure(
        status="runtime_error",
        message=f"{error.name}: {error.text}. {_REMEDIES.get(error.name, _LOCATE)}",
        may_be_the_machine=error.name == "CUDA_ERROR_OUT_OF_MEMORY",
    )
