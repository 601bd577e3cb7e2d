"""Keeps a run's heatmap and report in step with the record."""

import gc
import importlib
import os
from dataclasses import dataclass

from harness.device import Pulse
from harness.frozen import Frozen
from harness.referee import locked_task
from harness.task import Task
from harness.workers.pool import Pool
from harness.workers.process import Job, Reply
from kernel_mcp.evidence import documents
from kernel_mcp.evidence.database import Results
from kernel_mcp.evidence.documents import Document, Dossier
from kernel_mcp.evidence.folder import RunFolder
from kernel_mcp.evidence.heatmap import draw_heatmap
from kernel_mcp.evidence.report import report_data, report_digest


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


def open_studio(_: Pulse) -> None:
    os.nice(5)
    importlib.import_module("matplotlib.figure")
    importlib.import_module("kernel_mcp.evidence.pages").environment().get_template("report.html")


class Illustrator:
    def __init__(self, results: Results, studio: Pool | None = None) -> None:
        """With no `studio` to draw in, it draws in this process."""
        self._results, self._studio = results, studio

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
                page = self._make(_Render(report_data(dossier, task), png), _Page)
                folder.put_report(page.html, digest, dossier.story.session.state)
        return png

    def _draw(self, dossier: Dossier, task: Task) -> bytes:
        job = _Draw(documents.history(dossier, task), documents.summary(dossier, task))
        pictures, story = self._make(job, _Pictures), dossier.story
        with self._results.write() as db:
            row = [story.session.id, documents.heatmap_digest(story), pictures.png, pictures.svg]
            db.execute("insert or replace into plots values (?, ?, ?, ?)", row)
        return pictures.png

    def _make(self, job: Job[Reply], reply_type: type[Reply]) -> Reply:
        return self._studio.call(job, reply_type) if self._studio else job.run(None)


def refresh(results: Results, session: str, *, thorough: bool = False) -> None:
    """For a command: the whole folder, at once."""
    RunFolder(results, session).publish(thorough=thorough)
    Illustrator(results).illustrate(session, afresh=True)
