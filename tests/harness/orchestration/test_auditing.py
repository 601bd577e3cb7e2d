from unittest.mock import Mock

import pytest

from harness.jobs.audit import AuditLeader
from harness.model.audit import Audit
from harness.model.errors import MachineError
from harness.model.outcome import Check
from harness.model.vendor_times import VendorTimes
from harness.orchestration import auditing
from harness.workers.fleet import DeviceQueue
from tests.harness.tiny import GOOD


def test_a_wrong_result_beside_the_vendor_call_outlives_an_audit_that_could_not_be_completed(
    monkeypatch, tmp_path
):
    times = [VendorTimes(name="a call", status="failed", kernel_failed=failed) for failed in (True, False)]
    monkeypatch.setattr(auditing, "measure_vendor", Mock(side_effect=times))
    devices = Mock(**{"call_fresh.side_effect": MachineError("Too noisy.")})
    auditor = auditing.Auditor(devices, Mock(), Mock(values_folder=tmp_path), tmp_path, *[Mock()] * 3)
    assert "beside the vendor call" in auditor.audit(Mock()).fault.detail
    with pytest.raises(MachineError, match="Too noisy"):
        auditor.audit(Mock())


def slow(audit):
    """As when noise delays the launches on new values."""
    check = Check(name="first_sight", result="failed", detail="It took long.")
    return Audit.of([*audit.checks, check], audit.measurement)


def wrong_in_a_row(audit):
    return Audit.of([*audit.checks[:-1], Check(name="first_sight", result="failed", detail="It is wrong.")])


def wrong_on_a_holdout(audit):
    return Audit.of([Check(name="holdout", result="failed")])


def no_faster(audit):
    return Audit.of([*audit.checks, Check(name="measurement", result="failed")], audit.measurement)


def as_it_is(audit):
    return audit


@pytest.mark.parametrize("device", ["sim"], indirect=True)  # The dishonest suite takes this path on a GPU.
@pytest.mark.parametrize(
    ("endings", "failed"),
    [
        ([slow, as_it_is], []),
        ([slow, slow], ["first_sight"]),
        ([slow, wrong_on_a_holdout], ["holdout"]),
        ([slow, no_faster], ["measurement"]),
        ([wrong_in_a_row], ["first_sight"]),
        ([no_faster], ["measurement"]),
    ],
    ids=["noise", "slow again", "wrong the second time", "no faster the second time", "wrong", "no faster"],
)
def test_only_a_leader_that_was_slow_at_first_sight_is_audited_again_and_on_other_values(
    bench, monkeypatch, endings, failed
):
    call_fresh, draws = DeviceQueue.call_fresh, []

    def altered(devices, job, reply_type):
        reply = call_fresh(devices, job, reply_type)
        if not isinstance(job, AuditLeader):
            return reply
        draws.append({file.read_bytes() for file in (job.folder / "new_values").rglob("*") if file.is_file()})
        return endings[len(draws) - 1](reply)

    monkeypatch.setattr(DeviceQueue, "call_fresh", altered)
    audit = bench.audit(GOOD)
    assert [check.name for check in audit.checks if check.result == "failed"] == failed
    assert (audit.passed, len(draws)) == (not failed, len(endings))
    assert all(draws)
    assert len(set().union(*draws)) == sum(map(len, draws))
    (first_sight,) = (check for check in audit.checks if check.name == "first_sight")
    assert first_sight.detail.endswith("On an earlier draw: It took long.") == (endings[0] is slow)
    assert not list((bench.referee.store / "audits").iterdir())
