"""Lets a session open before its task's vendor call is timed, as the library takes seconds to load."""

import logging

from harness.model.device import model_of
from harness.model.errors import HarnessError
from harness.model.locked_task import LockedTask
from harness.model.vendor_times import VendorTimes
from harness.referee import Referee
from harness.task.store import load_locked_task
from kernel_mcp.store import sessions
from kernel_mcp.store.database import ResultsStore

_log = logging.getLogger(__name__)


def with_times_or_promise(referee: Referee, lock: LockedTask) -> LockedTask:
    """Return the lock for a new session. A vendor call that is yet to be run is `pending` in it."""
    vendor = load_locked_task(referee.store, lock).vendor
    if vendor is None or lock.vendor or not (vendor.source or lock.device.traits.is_hardware):
        return referee.time_vendor(lock)
    reason = "It is being timed, and later replies will have its times."
    promise = VendorTimes(name=vendor.name, status="pending", reason=reason, library=vendor.library or "")
    return lock.model_copy(update={"vendor": promise})


def is_pending(lock: LockedTask) -> bool:
    return lock.vendor is not None and lock.vendor.status == "pending"


def keep_promise(results: ResultsStore, referee: Referee, session: str, lock: LockedTask) -> None:
    """Give a session its vendor call's times, if they are pending and it is not closed by then."""
    try:
        if not is_pending(lock) or model_of(referee.device) != model_of(lock.device):
            return
        timed = lock.model_copy(update={"vendor": referee.time_vendor(lock).vendor})
        with results.write() as db:
            row = sessions.read_session_state(db, session).session
            if row.state != "closed" and is_pending(row.lock):
                sessions.update_session(db, session, lock=timed)
    except (HarnessError, OSError) as error:
        _log.info("The vendor call of %s is left for later: %s", session, error)
