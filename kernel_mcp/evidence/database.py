"""The results store: its SQLite database, migrations and transactions."""

import contextlib
import importlib
import sqlite3
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from budgets import ledger
from budgets.holds import Holds
from harness.errors import MachineError
from kernel_mcp.settings import DATABASE_NAME

# sqlite-utils imports pandas wherever it is installed, which costs most of a second and 80 MB.
if "pandas" not in sys.modules:
    sys.modules["pandas"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("sqlite_utils")
    finally:
        del sys.modules["pandas"]

from sqlite_utils import Database, Migrations

# A released migration is never edited: a change of schema is a new entry.
_MIGRATIONS = ledger.MIGRATIONS | {
    "evidence_1": (
        "create table sessions (id text primary key, number integer not null unique, agent text not null,"
        " task text not null, trial integer not null, state text not null, started_at real not null,"
        " ended_at real, termination text, stop_reason text, failed_audits integer not null,"
        " lock text not null, config text not null, unique (agent, task, trial))",
        "create table candidates (session text not null references sessions, number integer not null,"
        " source_hash text not null, source text not null, build text not null,"
        " primary key (session, number), unique (session, source_hash))",
        "create table results (session text not null, candidate integer not null, tool text not null,"
        " outcome text not null, foreign key (session, candidate) references candidates)",
        "create index results_by_candidate on results (session, candidate)",
        "create table submissions (session text not null, iteration integer not null, candidate integer not null,"
        " summary text not null, hypothesis text not null, submitted_at real not null, outcome text not null,"
        " audit text, primary key (session, iteration), unique (session, candidate),"
        " foreign key (session, candidate) references candidates)",
        "create table profiles (session text not null, number integer not null, candidate integer not null,"
        " profile text not null, report text, primary key (session, number),"
        " foreign key (session, candidate) references candidates)",
        "create table grants (session text not null references sessions, at real not null, name text not null,"
        " amount numeric not null, reopened integer not null)",
        "create index grants_by_session on grants (session)",
        "create table calls (id integer primary key, session text references sessions, agent text not null,"
        " at real not null, line text not null)",
        "create index calls_by_session on calls (session, at)",
        "create table plots (session text primary key references sessions, digest text not null,"
        " png blob not null, svg blob not null)",
        "create table written (session text not null references sessions, name text not null,"
        " sha256 text not null, primary key (session, name, sha256))",
    ),
    "evidence_2": (
        "create table notes (session text not null references sessions, name text not null,"
        " value text not null, primary key (session, name))",
        "create table reports (session text primary key references sessions, digest text not null)",
        "create table authored (code_hash text primary key)",
        "create table tokens (id text primary key, sha256 text not null unique, agent text not null, task text,"
        " trial integer, created_at real not null, revoked_at real)",
        "create table arena (id integer primary key check (id = 1), terms text not null)",
        "create table matches (agent text not null, task text not null, trial integer not null, outcome text,"
        " detail text not null, launches integer not null, running_at real, usage text,"
        " primary key (agent, task, trial))",
    ),
}
_KEPT_READERS = 8


class Results:
    """A results folder. Any number of threads and processes may share one."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.expanduser().resolve()
        self.store = self.folder / "store"
        self.holds = Holds(self.store / "holds")
        self._writing = threading.Lock()
        self._readers: list[Database] = []
        with self.explaining_failures():
            self.store.mkdir(parents=True, exist_ok=True)
            self._db = self._connect()
            with self.holds.hold("migrate"):
                self._db.enable_wal()
                self._db.execute("pragma foreign_keys = on")
                self._migrate()

    @contextlib.contextmanager
    def write(self) -> Iterator[Database]:
        # IMMEDIATE, because a transaction that reads first and then writes fails when another got there.
        with self._writing, self._transaction(self._db, "begin immediate"):
            yield self._db

    @contextlib.contextmanager
    def read(self) -> Iterator[Database]:
        """On a connection of its own, so that it waits for no writer."""
        try:
            db = self._readers.pop()
        except IndexError:
            with self.explaining_failures():
                db = self._connect()
        try:
            with self._transaction(db, "begin"):
                yield db
        finally:
            self._readers.append(db) if len(self._readers) < _KEPT_READERS else db.close()

    def close(self) -> None:
        with self._writing:
            for db in (*self._readers, self._db):
                db.close()

    @contextlib.contextmanager
    def explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.DatabaseError) as error:
            if isinstance(error, sqlite3.IntegrityError | sqlite3.ProgrammingError):
                raise
            cause = error.strerror if isinstance(error, OSError) else error
            raise MachineError(
                f"Cannot use the results folder {self.folder}: {cause}. "
                "Check its free space and permissions; what was recorded so far is kept."
            ) from error

    def _connect(self) -> Database:
        connection = sqlite3.connect(self.folder / DATABASE_NAME, timeout=30, check_same_thread=False)
        return Database(connection, execute_plugins=False)

    @contextlib.contextmanager
    def _transaction(self, db: Database, begin: str) -> Iterator[None]:
        with self.explaining_failures():
            db.conn.execute(begin)
            try:
                yield
                db.conn.commit()
            except BaseException:
                db.conn.rollback()
                raise

    def _migrate(self) -> None:
        migrations = Migrations("kernel-mcp")
        for name, statements in _MIGRATIONS.items():
            migrations(name=name)(_executing(statements))
        if any(applied.name not in _MIGRATIONS for applied in migrations.applied(self._db)):
            raise MachineError(f"{self.folder} was written by a newer kernel-mcp. Upgrade to open it.")
        migrations.apply(self._db)


def _executing(statements: Sequence[str]) -> Callable[[Database], None]:
    def migration(db: Database) -> None:
        for statement in statements:
            db.execute(statement)

    return migration
