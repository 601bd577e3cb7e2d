"""Opens the next trial of a run, with its winner as the kernel to beat."""

import shlex
import shutil
import tempfile
from pathlib import Path

import tomlkit

from harness.model.errors import TaskError
from harness.sources import language_of
from harness.task.files import read_text
from harness.task.load import TASK_FILE
from harness.task.store import altered_task_files
from kernel_mcp.errors import Refusal
from kernel_mcp.identity import Identity
from kernel_mcp.session.account import SessionAccount
from kernel_mcp.session.manager import SessionManager
from kernel_mcp.session.opening import open_session
from kernel_mcp.store.rows import suffix_of
from kernel_mcp.store.run_record import RunRecord
from kernel_mcp.store.trials import current_session, current_trial


def continue_run(manager: SessionManager, run: str, edited: str | None) -> str:
    """Open a session on the run's own locked task, starting from its best kernel, and return its id.

    `edited` is a source to start from instead.
    """
    results, account, agent = manager.results, SessionAccount(manager.results, run), manager.settings.agent
    with results.read() as db:
        record = RunRecord.read(db, run)
    state, row = record.state, record.state.session
    if row.state != "closed":
        raise Refusal(
            f"{run} is still open, so its best is not audited. Close it with {account.command('finish')}."
        )
    if altered_task_files(results.store, row.lock):
        raise Refusal(f"The locked task of {run} was altered: {account.command('verify')} names the files.")
    best = results.folder / run / (record.best_file or "best.cu")
    if edited is None and best.is_file() and best.read_bytes() != (record.best_source or "").encode():
        raise Refusal(
            f"{best} has been edited. To start from it as it is, add --from {shlex.quote(str(best))}"
        )
    source, referee = edited or record.best_source, manager.referee.serving(agent, row.lock.device)
    with results.locks.hold(f"start/{agent}/{row.task}"), tempfile.TemporaryDirectory() as scratch:
        with results.read() as db:
            current, trial = current_session(db, agent, row.task), current_trial(db, agent, row.task)
        if current and current.state != "closed":
            raise Refusal(
                f"{agent} has {current.id} open on {row.task}. Use that, or close it with "
                f"{SessionAccount(results, current.id).command('finish')}."
            )
        folder = shutil.copytree(results.store / row.lock.task_folder, Path(scratch) / row.task)
        if source:
            _start_from(folder, f"from-{run}{suffix_of(language_of(source))}", source)
        try:
            lock = referee.lock(folder)
        except TaskError as error:
            raise Refusal(f"That kernel cannot be the baseline. {error}") from None
        is_chained = source == record.best_source and lock.device.name == row.lock.device.name
        earlier = row.config.get("continued_from", {}).get("speedup_vs_original", 1.0)
        gain = state.best.speedup.value if state.best else 1.0
        origin = {
            "run_id": run,
            "edited": source != record.best_source,
            "speedup_vs_original": earlier * gain if is_chained and earlier else None,
        }
        facts = {"client": None, "continued_from": origin} | {
            key: row.config[key] for key in ("reference",) if key in row.config
        }
        who = Identity(agent, row.task, trial + bool(current))
        return open_session(
            results, referee, manager.settings, who, lock, Path(row.config["settings"]["task"]), facts
        )


def _start_from(folder: Path, name: str, source: str) -> None:
    # Under a new name, as the old starting kernel may be the reference too.
    (folder / name).write_text(source, encoding="utf-8")
    document = tomlkit.parse(read_text(folder / TASK_FILE))
    document["initial"] = name
    (folder / TASK_FILE).write_text(tomlkit.dumps(document), encoding="utf-8")
