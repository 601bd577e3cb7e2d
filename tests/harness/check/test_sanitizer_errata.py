from types import SimpleNamespace

import pytest

from harness.backends.interface import Program, SanitizerReport
from harness.check import sanitize
from harness.check.sanitizer_errata import known_false_findings
from harness.model.audit import SANITIZER_TOOLS, Audit
from harness.model.failure import Finding
from harness.model.plan import Plan
from kernel_mcp.catalog import EXAMPLES
from tests.harness.compile.support import KERNEL, artifact_of

ZERO_FILL = (EXAMPLES / "matmul_f32/attempts/05_padded_strips.cu").read_text()
HOPPER = (EXAMPLES / "gemm_bf16/attempts/02_tma_wgmma.cu").read_text()
WHOLE_COPY = ZERO_FILL.replace(", %2;", ";")


@pytest.mark.parametrize(
    ("source", "tool", "version", "words"),
    [
        (ZERO_FILL, "memcheck", "2025.3.1", ["fills with zeros", "compute-sanitizer 2026.4 or newer"]),
        (ZERO_FILL, "memcheck", "2026.4.0", None),
        (ZERO_FILL, "racecheck", "2025.3.1", None),
        (WHOLE_COPY, "memcheck", "2025.3.1", None),
        (HOPPER, "memcheck", "2025.2.1", ["bulk copies", "2026.3 or newer"]),
        (HOPPER, "racecheck", "2025.3.1", ["mbarriers", "wgmma", "2026.3 or newer"]),
        (HOPPER, "racecheck", "2026.4.0", None),
        (HOPPER, "initcheck", "2026.4.0", ["tensor maps", "do without that."]),
        (KERNEL, "initcheck", "2024.1.0", None),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_caveat_needs_the_feature_the_tool_and_a_version_before_the_fix(source, tool, version, words):
    caveat = known_false_findings(artifact_of(source), tool, version)
    assert caveat is None if words is None else [each for each in words if each not in caveat] == []


def test_cooperative_groups_have_a_caveat_only_when_cuda_13_0_built_them():
    built = artifact_of((EXAMPLES / "histogram_u8/attempts/02_cluster.cu").read_text())
    for release, has_caveat in (("13.0", True), ("13.1", False)):
        ptx = built.ptx.replace(f"release {built.toolchain.split()[1]},", f"release {release},")
        caveat = known_false_findings(built.model_copy(update={"ptx": ptx}), "synccheck", "2026.4.0")
        assert (caveat is not None) == has_caveat


def test_a_finding_that_may_be_false_still_fails_and_the_audit_says_why_and_with_which_version():
    finding = Finding(line=26, message="Invalid __global__ read of size 16 bytes.")
    reports = [
        SanitizerReport(
            tool=tool, version="2025.3.1", completed=True, findings=[finding][: tool == "memcheck"]
        )
        for tool in SANITIZER_TOOLS
    ]

    class Watching:
        def sanitize(self, work):
            return reports

    runner = SimpleNamespace(
        device=Watching(),
        traits=SimpleNamespace(checks_every_access=True),
        workload=lambda case: None,
        prepare=lambda artifact, work, side: None,
        program=lambda artifact, case, side, values: Program(artifact, Plan(steps=())),
        busy_s=0,
    )
    kernel, case = artifact_of(ZERO_FILL), SimpleNamespace(is_empty=False, nbytes=1)
    checks = sanitize.run_sanitizers(runner, kernel, kernel, [(case, SimpleNamespace(inputs={}))])
    assert [check.result for check in checks[:4]] == ["failed", "passed", "passed", "passed"]
    audit = Audit.of(checks)
    assert (audit.sanitizer, checks[1].detail) == ("compute-sanitizer 2025.3.1",) * 2
    (caveat,) = audit.caveats
    assert checks[0].detail == f"{finding.message} {caveat}"
