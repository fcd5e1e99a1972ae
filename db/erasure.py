"""Finds and removes users' personal data, in their rows and their stored events."""

from collections import defaultdict
from collections.abc import Sequence
from uuid import UUID

from sqlalchemy import Connection

from db import entries, queue
from db.bulk import as_array, fetch, run
from db.tables.sync import HANDLED
from domain.events import NIL, READABLE_KINDS
from domain.keys import ids_in
from domain.records import Record
from domain.safeguards.erasure import PERSONAL

_SECRETS = ("password_hash", "pin_code_hash")
_OWN = "aggregate_id = ANY(:ids) AND aggregate_type = 'User'"
_IN_HISTORY = "(record IS NOT NULL OR event->'user' IS NOT NULL)"

IdsByUser = dict[UUID, list[int]]


def _strays(
    connection: Connection, ids: Sequence[UUID], rows: str, event: str = "event"
) -> IdsByUser:
    """Return the entries among `rows` that are filed under another aggregate, and may hold a user's data.

    Such a record is no readable event. It has the user's Kafka key, or it names nobody and has the
    user's id among its bytes. One pass over the rows serves all the users.
    """
    query = f"""
        SELECT owner, id, aggregate_id = '{NIL}' AND strpos(digits, hex) > 0, record FROM (
            SELECT id, aggregate_type, aggregate_id, record,
                replace(lower(encode(record, 'escape')), '-', '') AS digits
            FROM {rows} AND {event}->>'kind' NOT IN {READABLE_KINDS} OFFSET 0
        ) unreadable, LATERAL (
            SELECT * FROM unnest(CAST(:ids AS uuid[]), CAST(:hexes AS text[]), CAST(:guids AS uuid[]))
                users (owner, hex, guid)
            WHERE (aggregate_type, aggregate_id) <> ('User', owner) AND (strpos(digits, hex) > 0
                OR position(uuid_send(owner) IN record) > 0 OR position(uuid_send(guid) IN record) > 0)
            OFFSET 0
        ) mentioned
    """
    spellings = {
        "ids": as_array(ids),
        "hexes": as_array([key.hex for key in ids]),
        "guids": as_array([UUID(bytes=key.bytes_le) for key in ids]),
    }
    found = defaultdict(list)
    for key, entry_id, is_nameless, record in fetch(connection, query, **spellings):
        if is_nameless or key in ids_in(Record.unpack(record).key):
            found[key].append(entry_id)
    return found


def _with_own(
    connection: Connection, ids: Sequence[UUID], rows: str, found: IdsByUser
) -> IdsByUser:
    query = f"SELECT aggregate_id, id FROM {rows} AND {_OWN}"
    for key, entry_id in fetch(connection, query, ids=as_array(ids)):
        found[key].append(entry_id)
    return found


def set_aside_ids(connection: Connection, ids: Sequence[UUID]) -> IdsByUser:
    rows = "sync.set_aside WHERE true"
    return _with_own(connection, ids, rows, _strays(connection, ids, rows))


def pending_ids(connection: Connection, ids: Sequence[UUID]) -> IdsByUser:
    rows = "sync.queue WHERE true"
    return _with_own(connection, ids, rows, _strays(connection, ids, rows, queue.EVENT))


def blank_pending_strays(connection: Connection, ids: Sequence[UUID]) -> None:
    """Empty the queued records that may hold the users' data, and that no task would take for theirs."""
    strays = _strays(connection, ids, "sync.queue WHERE true", queue.EVENT)
    found = entries.records(connection, [each for own in strays.values() for each in own])
    for key, record in found.items():
        statement = (
            f"UPDATE sync.queue SET record = :empty WHERE ctid IN ({queue.with_ids('ctid')})"
        )
        run(connection, statement, empty=record.emptied().pack(), ids=as_array([key]))


def _finished_strays(connection: Connection, ids: Sequence[UUID]) -> IdsByUser:
    # A record that is no readable event is kept only if it was a dead letter.
    return _strays(connection, ids, f"sync.history WHERE {HANDLED} AND record IS NOT NULL")


def finished_ids(connection: Connection, ids: Sequence[UUID]) -> IdsByUser:
    """Return the finished entries that hold more than what happened and when."""
    rows = f"sync.history WHERE {_IN_HISTORY}"
    return _with_own(connection, ids, rows, _finished_strays(connection, ids))


def filled_columns(connection: Connection, ids: Sequence[UUID]) -> dict[UUID, list[str]]:
    """Return the names of each user's personal columns that hold anything."""
    names = ", ".join(
        f"CASE WHEN {name} IS NOT NULL THEN '{name}' END" for name in (*PERSONAL, *_SECRETS)
    )
    query = (
        f"SELECT id, array_remove(ARRAY[{names}], NULL) FROM identity.users WHERE id = ANY(:ids)"
    )
    return dict(fetch(connection, query, ids=as_array(ids)))


def blank(connection: Connection, ids: Sequence[UUID]) -> None:
    """Empty the users' personal columns, and leave in the history only what happened and when."""
    columns = [f"@{name} = NULL" for name in PERSONAL] + [f"@{name} = DEFAULT" for name in _SECRETS]
    events = "UPDATE sync.history SET event = CAST(event AS jsonb) - 'user', record = NULL"
    strays = as_array([each for own in _finished_strays(connection, ids).values() for each in own])
    for statement in (
        f"UPDATE identity.users SET {', '.join(columns)} WHERE @id = ANY(:ids)",
        "UPDATE sync.losses SET phone_number = NULL WHERE id = ANY(:ids)",
        "DELETE FROM sync.former_contacts WHERE user_id = ANY(:ids)",
        f"{events} WHERE {HANDLED} AND id = ANY(:strays)",
        f"{events} WHERE {_OWN} AND {_IN_HISTORY}",
    ):
        run(connection, statement, ids=as_array(ids), strays=strays)
