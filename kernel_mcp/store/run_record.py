"""All that the database holds of one run, for its files and its report."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

from budgets.ledger import Account
from kernel_mcp.store.calls import read_call_log
from kernel_mcp.store.database import Transaction
from kernel_mcp.store.ranking import SessionState
from kernel_mcp.store.rows import CandidateRow
from kernel_mcp.store.sessions import find_candidate, read_notes, read_session_state
from kernel_mcp.text import timestamp


@dataclass(frozen=True)
class RunRecord:
    """All that a run's documents are made from."""

    state: SessionState
    candidates: dict[int, CandidateRow]
    """The starting kernel, if there is one, and those submitted."""
    notes: dict[str, dict[str, Any]]
    grants: list[dict[str, Any]]
    server_faults: int
    in_flight: Counter[str]
    """How much of each limit is reserved and not yet settled."""
    call_count: int
    last_call_at: float | None

    @classmethod
    def read(cls, db: Transaction, session: str, *, only_best: bool = False) -> Self:
        """Read a run. With `only_best`, read no other candidate: that is enough for the summary."""
        state = read_session_state(db, session)
        best = state.leader.candidate if state.leader else 0
        numbers = {best} if only_best else {0, *(row.candidate for row in state.submissions)}
        grants = [
            {
                "at": timestamp(row["at"]),
                "name": row["name"],
                "amount": row["amount"],
                "reopened": bool(row["reopened"]),
            }
            for row in db.query("select * from grants where session = ? order by rowid", [session])
        ]
        calls = read_call_log(db, session)[:2]
        candidates = {n: row for n in numbers if (row := find_candidate(db, session, "number", n))}
        account = Account(db.conn, session)
        in_flight = Counter[str]()
        for reservation in account.reservations():
            in_flight[reservation.name] += reservation.amount
        return cls(state, candidates, read_notes(db, session), grants, account.faults(), in_flight, *calls)

    @property
    def best(self) -> CandidateRow | None:
        """The leader's candidate, or else the starting kernel.

        None while a vendor call is the unbeaten baseline.
        """
        leader = self.state.leader
        return self.candidates.get(leader.candidate if leader else 0)

    @property
    def best_file(self) -> str | None:
        """The name of the best kernel's file in the run's folder: best.cu, or best.py."""
        return f"best{self.best.suffix}" if self.best else None

    @property
    def best_source(self) -> str | None:
        return self.best.source if self.best else None
