"""The audit trail. It is only ever added to."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection

from db.bulk import as_json, load, run


@dataclass(frozen=True)
class AuditEntry:
    id: int
    at: datetime
    actor: str
    action: str
    reason: str | None
    details: dict[str, Any]


def add(
    connection: Connection, actor: str, action: str, reason: str | None, details: object
) -> None:
    statement = """
        INSERT INTO sync.audit (actor, action, reason, details) VALUES (:actor, :action, :reason, :details)
    """
    run(connection, statement, actor=actor, action=action, reason=reason, details=as_json(details))


def newest(connection: Connection, before: int | None, limit: int) -> list[AuditEntry]:
    query = f"SELECT * FROM sync.audit {'WHERE id < :before' if before else ''} ORDER BY id DESC LIMIT :limit"
    return load(connection, AuditEntry, query, before=before, limit=limit)
