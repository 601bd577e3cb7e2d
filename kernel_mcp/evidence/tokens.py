"""Bearer tokens. Only their hashes are stored, and they are too random to be guessed from those."""

import hashlib
import secrets
import time
from typing import Any

from kernel_mcp.evidence import records
from kernel_mcp.evidence.database import Results
from kernel_mcp.identity import Identity

_PREFIX = "kmcp_"


def create_token(results: Results, identity: Identity) -> tuple[str, str]:
    """Its id, and its secret, which cannot be had again."""
    name, secret = f"tok-{secrets.token_hex(5)}", _PREFIX + secrets.token_hex(32)
    with results.write() as db:
        records.insert(db, "tokens", id=name, sha256=_hash(secret), created_at=time.time(), **vars(identity))
    return name, secret


def find_token(results: Results, secret: str) -> tuple[str, Identity] | None:
    """None for one that is unknown or revoked."""
    query = "select id, agent, task, trial from tokens where sha256 = ? and revoked_at is null"
    with results.read() as db:
        row = db.execute(query, [_hash(secret)]).fetchone()
    return (row[0], Identity(*row[1:])) if row else None


def list_tokens(results: Results) -> list[dict[str, Any]]:
    with results.read() as db:
        return list(
            db.query("select id, agent, task, trial, created_at, revoked_at from tokens order by rowid")
        )


def revoke_tokens(results: Results, name: str) -> list[str]:
    """By id, or all of an agent's. Returns the ids of those that were live."""
    query = "update tokens set revoked_at = ? where ? in (id, agent) and revoked_at is null returning id"
    with results.write() as db:
        return [row[0] for row in db.execute(query, [time.time(), name]).fetchall()]


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
