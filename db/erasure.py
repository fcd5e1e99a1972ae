"""Removes a user's personal data from the row and from the stored events. Hold the user's locks."""

from uuid import UUID

from sqlalchemy import Connection

from db.bulk import run
from domain.events import NIL
from domain.safeguards.erasure import PERSONAL

_SECRETS = ("password_hash", "pin_code_hash")
# A record that could not be read names nobody, but its bytes may still hold the id.
_OWN = f"""(
    (aggregate_id = :id AND aggregate_type = 'User') OR (
        aggregate_id = '{NIL}' AND replace(lower(encode(record, 'escape')), '-', '') LIKE :digits
    )
)"""


def _spellings(key: UUID) -> dict[str, object]:
    return {"id": key, "digits": f"%{key.hex}%"}


def blank_row(connection: Connection, key: UUID) -> list[str]:
    """Empty the user's personal columns, and return the names of those that held anything."""
    names = (*PERSONAL, *_SECRETS)
    query = f"SELECT {', '.join(f'{name} IS NOT NULL' for name in names)} FROM identity.users WHERE id = :id"
    were_set = run(connection, query, id=key).one()
    blanks = [f"{name} = NULL" for name in PERSONAL] + [f"{name} = DEFAULT" for name in _SECRETS]
    run(connection, f"UPDATE identity.users SET {', '.join(blanks)} WHERE id = :id", id=key)
    run(connection, "UPDATE sync.losses SET phone_number = NULL WHERE id = :id", id=key)
    return [name for name, was_set in zip(names, were_set, strict=True) if was_set]


def set_aside_ids(connection: Connection, key: UUID, limit: int) -> list[int]:
    query = f"SELECT id FROM sync.set_aside WHERE {_OWN} LIMIT :limit"
    return list(run(connection, query, limit=limit, **_spellings(key)).scalars())


def count_pending(connection: Connection, key: UUID) -> int:
    query = f"""
        SELECT count(*) FROM sync.queue WHERE {_OWN}
    """
    return int(run(connection, query, **_spellings(key)).scalar_one())


def blank_history(connection: Connection, key: UUID) -> int:
    """Leave only what happened and when, and return how many events held anything more."""
    statement = f"""
        UPDATE sync.history SET event = CAST(event AS jsonb) - 'user', record = NULL
        WHERE {_OWN} AND (record IS NOT NULL OR event->'user' IS NOT NULL)
    """
    return run(connection, statement, **_spellings(key)).rowcount
