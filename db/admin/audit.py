"""The audit trail. It is only ever added to."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, text

from db.common.rows import as_json, load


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
    connection.execute(
        text("""
            INSERT INTO sync.audit (actor, action, reason, details)
            VALUES (:actor, :action, :reason, :details)
        """),
        {"actor": actor, "action": action, "reason": reason, "details": as_json(details)},
    )


def newest(connection: Connection, before: int | None, limit: int | None) -> list[AuditEntry]:
    query = """
        SELECT * FROM sync.audit WHERE :before IS NULL OR id < :before ORDER BY id DESC LIMIT :limit
    """
    return load(connection, AuditEntry, query, before=before, limit=limit)
