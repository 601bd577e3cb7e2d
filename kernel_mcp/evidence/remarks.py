"""The sentences that qualify a result, worded once for the replies, the commands and the report."""

from harness.model.device import GPU_MARGIN, MODEL_MARGIN
from harness.model.outcome import Measurement
from kernel_mcp.evidence.documents import Document


def fails_to_beat_nvcc(nvcc: Document | None) -> bool:
    """Return whether a winner was measured beside nvcc's build of the starting kernel, and was not faster."""
    return nvcc is not None and nvcc["status"] == "measured" and nvcc["verdict"] != "faster"


def nvcc_remark(nvcc: Document) -> str:
    """Say how a winner compares with nvcc's build of the starting kernel, given the audit's `nvcc` field."""
    if nvcc["status"] != "measured":
        return f"It was not compared with nvcc's build of the starting kernel. {nvcc['reason']}"
    build = f"the starting kernel as {nvcc['toolchain']} builds it"
    figure = "{speedup:.2f}× that build's speed (95% interval {speedup_low:.2f} to {speedup_high:.2f})"
    result = "does not beat" if fails_to_beat_nvcc(nvcc) else "beats"
    return f"It {result} {build}: it runs at {figure.format(**nvcc)}."


def margin_remark(measurement: Measurement | None, rival: str = "leader") -> str | None:
    """Say why a gain does not count, if one does not: on the simulator, one that a GPU's margin would let pass.

    `rival` names the kernel, if any, that was measured beside this one and the baseline.
    """
    if measurement is None or measurement.timer != "model":
        return measurement.too_close if measurement else None
    gains = {"baseline": measurement.speedup, rival: measurement.against_leader}
    gain, beaten = min((ratio.value, name) for name, ratio in gains.items() if ratio)
    if not GPU_MARGIN < gain <= MODEL_MARGIN:
        return None
    return (
        f"It is {gain:.2f}× as fast as the {beaten}, but the simulator counts only gains over "
        f"{MODEL_MARGIN:g}×, as its times come from a model. Time it on a GPU to know."
    )
