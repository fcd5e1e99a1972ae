"""Removing a user's personal data from what the sync stores beside the row. Hold the user's locks."""

from collections.abc import Collection
from uuid import UUID

from sqlalchemy import Connection

from db.bulk import as_array, run
from domain.entities import User
from domain.events import NIL
from domain.safeguards.erasure import PERSONAL

_SECRETS = ("password_hash", "pin_code_hash")
# A record that could not be read names nobody, but its bytes may still hold the id.
_OWN = f"""
    (aggregate_id = :id AND aggregate_type = 'User') OR (
        aggregate_id = '{NIL}' AND replace(lower(encode(record, 'escape')), '-', '') LIKE :digits
    )
"""


def _spellings(key: UUID) -> dict[str, object]:
    return {"id": key, "digits": f"%{key.hex}%"}


def blank_row(connection: Connection, row: User) -> list[str]:
    """Returns the columns that held anything."""
    names = (*PERSONAL, *_SECRETS)
    query = f"SELECT {', '.join(f'{name} IS NOT NULL' for name in names)} FROM identity.users WHERE id = :id"
    held = run(connection, query, id=row.id).one()
    blanks = [f"{name} = NULL" for name in PERSONAL] + [f"{name} = DEFAULT" for name in _SECRETS]
    statement = f"UPDATE identity.users SET {', '.join(blanks)}, version = :version WHERE id = :id"
    run(connection, statement, id=row.id, version=row.version)
    return [name for name, was_set in zip(names, held, strict=True) if was_set]


def set_aside_entries(connection: Connection, key: UUID, limit: int) -> list[int]:
    query = f"SELECT id FROM sync.inbox WHERE ({_OWN}) AND state <> 'pending' LIMIT :limit"
    return list(run(connection, query, limit=limit, **_spellings(key)).scalars())


def pending_entries(connection: Connection, key: UUID) -> int:
    query = f"SELECT count(*) FROM sync.inbox WHERE ({_OWN}) AND state = 'pending'"
    return int(run(connection, query, **_spellings(key)).scalar_one())


def blank_history(connection: Connection, key: UUID) -> int:
    """What happened, and when, stays. Returns how many events held anything more."""
    statement = f"""
        UPDATE sync.history SET event = CAST(event AS jsonb) - 'user', record = NULL, kept = false
        WHERE ({_OWN}) AND (record IS NOT NULL OR event->'user' IS NOT NULL)
    """
    return run(connection, statement, **_spellings(key)).rowcount


def delete_snapshots(connection: Connection, ids: Collection[UUID]) -> list[UUID]:
    """From the outbox, sent or not: a blank one follows. Returns the key of each."""
    statement = """
        DELETE FROM identity.outbox WHERE key = ANY(:ids) AND event_type = 'UserUpsertedKafkaEvent'
        RETURNING key
    """
    return list(run(connection, statement, ids=as_array(ids)).scalars())
