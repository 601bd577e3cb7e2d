"""Keeps run folders and their heatmaps current, off every reply's path."""

import contextlib
import gc
import importlib
import logging
import os
import threading
from dataclasses import dataclass

from harness.device import Pulse
from harness.errors import HarnessError
from harness.frozen import Frozen
from harness.referee import locked_task
from harness.workers.pool import Pool
from kernel_mcp.evidence import documents
from kernel_mcp.evidence.database import Results
from kernel_mcp.evidence.documents import Document, Dossier
from kernel_mcp.evidence.folder import RunFolder
from kernel_mcp.evidence.heatmap import draw_heatmap

_log = logging.getLogger(__name__)
_GATHER_S = 0.25
"""A burst of calls is published once."""


class _Pictures(Frozen):
    png: bytes
    svg: bytes


@dataclass(frozen=True)
class _Draw:
    history: list[Document]
    summary: Document

    def run(self, _: None) -> _Pictures:
        pictures = _Pictures(**draw_heatmap(self.history, self.summary))
        gc.collect()  # A figure is a cycle that holds its pixels, and the collector counts objects, not bytes.
        return pictures


def _open_studio(_: Pulse) -> None:
    os.nice(5)
    importlib.import_module("matplotlib.figure")


class Publisher:
    def __init__(self, results: Results) -> None:
        self._results = results
        # Matplotlib would cost the server a second of imports, and hold the interpreter while it draws.
        self._studio = Pool(_open_studio)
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
            self._stale[session] = None
            self._changed.notify()

    def now(self, session: str) -> None:
        """All but the heatmap. The record is already safe, so a failure here is logged and tried again."""
        try:
            RunFolder(self._results, session).publish()
        except HarnessError as error:
            _log.warning("%s is not up to date: %s", session, error)
        self.soon(session)

    def heatmap(self, session: str) -> bytes:
        """The current PNG, drawn first if need be."""
        with self._results.holds.hold(f"{session}/plot"):
            with self._results.read() as db:
                dossier = Dossier.read(db, session)
                stored = db.execute("select digest, png from plots where session = ?", [session]).fetchone()
            story = dossier.story
            digest = documents.heatmap_digest(story)
            if stored and stored[0] == digest:
                return bytes(stored[1])
            task = locked_task(self._results.store, story.session.lock)
            job = _Draw(documents.history(dossier, task), documents.summary(dossier, task))
            pictures = self._studio.call(job, _Pictures)
            with self._results.write() as db:
                db.execute(
                    "insert or replace into plots values (?, ?, ?, ?)",
                    [session, digest, pictures.png, pictures.svg],
                )
        RunFolder(self._results, session).publish()
        return pictures.png

    def close(self, patience_s: float) -> None:
        """Finishes what it can in that time. The rest is done when the session is next used or verified."""
        self._closing.set()
        with self._changed:
            self._changed.notify()
        self._thread.join(patience_s)
        self._studio.close()
        self._thread.join(1)

    def _keep_current(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._stale or self._closing.is_set())
                if not self._stale:
                    return
            self._closing.wait(_GATHER_S)
            with self._changed:
                sessions, self._stale = self._stale, {}
            for session in sessions:
                try:
                    RunFolder(self._results, session).publish()
                    self.heatmap(session)
                except HarnessError as error:
                    _log.warning("%s is not up to date: %s", session, error)
                except Exception:
                    _log.exception("Publishing %s failed", session)
