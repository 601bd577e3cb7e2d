"""The solutions that `judge` has taken up, each with its session's trial and, once there is one, its ruling."""

from kernel_mcp.store.database import Transaction

_NEXT_TRIAL = """
select coalesce(max(trial), 0) + 1 from (
    select trial from sessions where agent = :agent and task = :task
    union all select trial from solutions where agent = :agent and task = :task)"""


def read_rulings(db: Transaction) -> dict[str, str]:
    """Return each ruling's JSON, by its solution's key."""
    return dict(db.execute("select key, ruling from solutions where ruling not null").fetchall())


def take_up(db: Transaction, key: str, agent: str, task: str) -> int:
    """Return the trial in which to judge a solution: the one that was cut short, or else a new one."""
    if row := db.execute("select trial from solutions where key = ? and ruling is null", [key]).fetchone():
        return int(row[0])
    (trial,) = db.execute(_NEXT_TRIAL, {"agent": agent, "task": task}).fetchone()
    db.execute("insert or replace into solutions values (?, ?, ?, ?, null)", [key, agent, task, trial])
    return int(trial)


def save_ruling(db: Transaction, key: str, ruling: str) -> None:
    db.execute("update solutions set ruling = ? where key = ?", [ruling, key])
