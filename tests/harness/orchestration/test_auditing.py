from unittest.mock import Mock

import pytest

from harness.model.errors import MachineError
from harness.model.vendor_times import VendorTimes
from harness.orchestration import auditing


def test_a_wrong_result_beside_the_vendor_call_outlives_an_audit_that_could_not_be_completed(
    monkeypatch, tmp_path
):
    times = [VendorTimes(name="a call", status="failed", kernel_failed=failed) for failed in (True, False)]
    monkeypatch.setattr(auditing, "measure_vendor", Mock(side_effect=times))
    devices = Mock(**{"call_fresh.side_effect": MachineError("Too noisy.")})
    auditor = auditing.Auditor(devices, Mock(), Mock(values_folder=tmp_path), tmp_path, Mock(), Mock())
    assert "beside the vendor call" in auditor.audit(Mock()).fault.detail
    with pytest.raises(MachineError, match="Too noisy"):
        auditor.audit(Mock())
