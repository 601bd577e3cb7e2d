"""Keeps run folders, with their heatmaps and reports, current, off every reply's path."""

import contextlib
import logging
import threading

from harness.errors import HarnessError
from harness.workers.pool import Pool
from kernel_mcp.evidence.database import Results
from kernel_mcp.evidence.folder import RunFolder
from kernel_mcp.evidence.illustrations import Illustrator, open_studio

_log = logging.getLogger(__name__)
_GATHER_S = 0.25
"""A burst of calls is published once."""


class Publisher:
    def __init__(self, results: Results) -> None:
        self._results = results
        # Matplotlib would cost the server a second of imports, and hold the interpreter while it draws.
        self._studio = Pool(open_studio)
        self.illustrate = Illustrator(results, self._studio).illustrate
        self._changed = threading.Condition()
        self._stale: dict[str, None] = {}
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_current, name="publisher", daemon=True)
        self._thread.start()

    def warm_up(self) -> None:
        with contextlib.suppress(HarnessError):  # Drawing will try again, and report it.
            self._studio.warm_up()

    def soon(self, session: str) -> None:
        with self._changed:
            # To the back: under a backlog, sessions that have gone quiet are drawn first, and so only once.
            self._stale.pop(session, None)
            self._stale[session] = None
            self._changed.notify()

    def now(self, session: str) -> None:
        """All but the heatmap and the report. The record is safe, so a failure is logged and tried again."""
        try:
            RunFolder(self._results, session).publish()
        except HarnessError as error:
            _log.warning("%s is not up to date: %s", session, error)
        self.soon(session)

    def close(self, patience_s: float) -> None:
        """Finishes what it can in that time. The rest is done when the session is next used or verified."""
        self._closing.set()
        with self._changed:
            self._changed.notify()
        self._thread.join(patience_s)
        with self._changed:
            left, self._stale = list(self._stale), {}
        if left:
            _log.warning(
                "%s lack their last heatmap and report. `kernel-mcp verify RUN --rebuild` draws them.",
                ", ".join(left),
            )
        self._studio.close()
        self._thread.join(1)

    @property
    def backlog(self) -> int:
        return len(self._stale)

    def _keep_current(self) -> None:
        while session := self._next():
            try:
                RunFolder(self._results, session).publish()
                self.illustrate(session)
            except HarnessError as error:
                _log.warning(
                    "%s is not up to date: %s `kernel-mcp verify %s --rebuild` mends it.",
                    session,
                    error,
                    session,
                )
            except Exception:
                _log.exception("Publishing %s failed", session)

    def _next(self) -> str | None:
        with self._changed:
            self._changed.wait_for(lambda: self._stale or self._closing.is_set())
        self._closing.wait(_GATHER_S / max(1, self.backlog))
        with self._changed:
            session = next(iter(self._stale), None)
            self._stale.pop(session or "", None)
        return session
