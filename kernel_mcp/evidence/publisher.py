"""Keeps run folders, with their heatmaps and reports, current, off every reply's path."""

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
from harness.task import Task
from harness.workers.pool import Pool
from kernel_mcp.evidence import documents
from kernel_mcp.evidence.database import Results
from kernel_mcp.evidence.documents import Document, Dossier
from kernel_mcp.evidence.folder import RunFolder
from kernel_mcp.evidence.heatmap import draw_heatmap
from kernel_mcp.evidence.report import report_data, report_digest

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


class _Page(Frozen):
    html: bytes


@dataclass(frozen=True)
class _Render:
    data: Document
    heatmap: bytes

    def run(self, _: None) -> _Page:
        from kernel_mcp.evidence.pages import render_report

        return _Page(html=render_report(self.data, self.heatmap))


def _open_studio(_: Pulse) -> None:
    os.nice(5)
    importlib.import_module("matplotlib.figure")
    importlib.import_module("kernel_mcp.evidence.pages").environment().get_template("report.html")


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
        """All but the heatmap and the report. The record is safe, so a failure is logged and tried again."""
        try:
            RunFolder(self._results, session).publish()
        except HarnessError as error:
            _log.warning("%s is not up to date: %s", session, error)
        self.soon(session)

    def illustrate(self, session: str, *, afresh: bool = False) -> bytes:
        """Brings the heatmap and the report up to date, and returns the PNG."""
        folder = RunFolder(self._results, session)
        with self._results.holds.hold(f"{session}/plot"):
            with self._results.read() as db:
                dossier = Dossier.read(db, session)
                drawn = db.execute("select digest, png from plots where session = ?", [session]).fetchone()
                shown = db.execute("select digest from reports where session = ?", [session]).fetchone()
            task = locked_task(self._results.store, dossier.story.session.lock)
            if drawn and drawn[0] == documents.heatmap_digest(dossier.story):
                png = bytes(drawn[1])
            else:
                png = self._draw(dossier, task)
                folder.publish()
            digest = report_digest(dossier)
            if afresh or not shown or shown[0] != digest:
                folder.put_report(
                    self._studio.call(_Render(report_data(dossier, task), png), _Page).html, digest
                )
        return png

    def _draw(self, dossier: Dossier, task: Task) -> bytes:
        job = _Draw(documents.history(dossier, task), documents.summary(dossier, task))
        pictures, story = self._studio.call(job, _Pictures), dossier.story
        with self._results.write() as db:
            row = [story.session.id, documents.heatmap_digest(story), pictures.png, pictures.svg]
            db.execute("insert or replace into plots values (?, ?, ?, ?)", row)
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
                    self.illustrate(session)
                except HarnessError as error:
                    _log.warning("%s is not up to date: %s", session, error)
                except Exception:
                    _log.exception("Publishing %s failed", session)


def refresh(results: Results, session: str, *, thorough: bool = False) -> None:
    """For a command: the whole folder, at once."""
    RunFolder(results, session).publish(thorough=thorough)
    publisher = Publisher(results)
    try:
        publisher.illustrate(session, afresh=True)
    finally:
        publisher.close(0)
