"""The database's schema, as the steps that build it."""

from collections.abc import Callable, Sequence
from pathlib import Path

from sqlite_utils import Database, Migrations

from budgets import ledger
from harness.model.errors import MachineError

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
    "evidence_3": (
        "create index calls_in_order on calls (session)",
        "create table call_logs (session text primary key references sessions, calls integer not null,"
        " last_at real not null, written_id integer not null default 0, written_bytes integer not null default 0)",
        "insert into call_logs (session, calls, last_at)"
        " select session, count(*), max(at) from calls where session not null group by session",
    ),
    "solutions_1": (
        "create table solutions (key text primary key, agent text not null, task text not null,"
        " trial integer not null, ruling text)",
        "create index solutions_by_agent on solutions (agent, task)",
    ),
}


def migrate(db: Database, folder: Path) -> None:
    """Bring the database of this results folder up to date, or refuse one that a later release wrote."""
    migrations = Migrations("kernel-mcp")
    for name, statements in _MIGRATIONS.items():
        migrations(name=name)(_executing(statements))
    if any(applied.name not in _MIGRATIONS for applied in migrations.applied(db)):
        raise MachineError(f"{folder} was written by a newer kernel-mcp. Upgrade to open it.")
    migrations.apply(db)


def _executing(statements: Sequence[str]) -> Callable[[Database], None]:
    def migration(db: Database) -> None:
        for statement in statements:
            db.execute(statement)

    return migration
