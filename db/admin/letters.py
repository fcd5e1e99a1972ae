"""Dead letters as operators list them and replay them. To change one, hold its aggregate's lock."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from msgspec import Struct
from sqlalchemy import Connection, text

from db.common.rows import as_array, as_json, load
from domain.events import NIL, AggregateType, Code, Event
from domain.records import Source


@dataclass(frozen=True)
class DeadLetter:
    """It holds no personal data. `external_id` is null if the record names no aggregate."""

    id: int
    code: Code
    aggregate_type: AggregateType
    external_id: UUID | None
    error: str
    position: str
    dead_at: datetime


class Tally(Struct, frozen=True):
    code: Code
    count: int
    oldest: datetime
    newest: datetime


class Stored(Struct, frozen=True):
    """A dead letter with all that it keeps."""

    id: int
    code: Code
    source: Source
    event: Event
    record: bytes
    holder_id: UUID | None


def listed(
    connection: Connection,
    *,
    ids: Collection[int] | None = None,
    code: Code | None = None,
    aggregate: tuple[AggregateType, UUID] | None = None,
    after: int | None = None,
    limit: int | None = None,
) -> list[DeadLetter]:
    """The open ones that meet every condition given, oldest first."""
    query = f"""
        SELECT id, code, aggregate_type, nullif(aggregate_id, '{NIL}') AS external_id, error,
            position, dead_at
        FROM sync.inbox
        WHERE state = 'dead' AND (:ids IS NULL OR id = ANY(:ids)) AND (:code IS NULL OR code = :code)
            AND (:key IS NULL OR (aggregate_type = :kind AND aggregate_id = :key))
            AND (:after IS NULL OR id > :after)
        ORDER BY id LIMIT :limit
    """
    kind, key = aggregate or (None, None)
    only = None if ids is None else as_array(ids)
    return load(
        connection,
        DeadLetter,
        query,
        ids=only,
        code=code,
        kind=kind,
        key=key,
        after=after,
        limit=limit,
    )


def tallies(connection: Connection) -> list[Tally]:
    query = """
        SELECT code, count(*), min(dead_at) AS oldest, max(dead_at) AS newest
        FROM sync.inbox WHERE state = 'dead' GROUP BY code ORDER BY count DESC, code
    """
    return load(connection, Tally, query)


def ever_dead(connection: Connection, ids: Collection[int]) -> set[int]:
    query = "SELECT id FROM sync.inbox WHERE id = ANY(:ids) AND dead_at IS NOT NULL"
    return set(connection.scalars(text(query), {"ids": as_array(ids)}))


def stored(connection: Connection, ids: Collection[int]) -> list[Stored]:
    """Those that are open now."""
    query = r"""
        SELECT id, code, source, event, holder_id,
            translate(encode(record, 'base64'), E'\n', '') AS record
        FROM sync.inbox WHERE id = ANY(:ids) AND state = 'dead' ORDER BY id
    """
    return load(connection, Stored, query, ids=as_array(ids))


def make_pending(connection: Connection, readings: Mapping[int, Event]) -> None:
    """The code and the holder stay: they mark the row as set aside, and keep its ticket open."""
    connection.execute(
        text("""
            UPDATE sync.inbox
            SET event = pair.value, state = 'pending', attempts = 0, waits_for = NULL,
                due_at = now(), replayed_at = now()
            FROM json_each(:readings) pair WHERE id = pair.key::bigint
        """),
        {"readings": as_json(readings)},
    )


def hand_down(connection: Connection, heirs: Mapping[int, UUID]) -> None:
    """Mark each new row, named by its key, as set aside just as the letter that it replaces."""
    connection.execute(
        text("""
            UPDATE sync.inbox heir SET code = old.code, error = old.error, holder_id = old.holder_id
            FROM json_each_text(:heirs) pair JOIN sync.inbox old ON old.id = pair.key::bigint
            WHERE heir.key = pair.value::uuid
        """),
        {"heirs": as_json(heirs)},
    )
