"""Finds users and companies by whatever a caller knows. Each kind of search uses an index."""

from dataclasses import dataclass
from uuid import UUID

from sqlalchemy import Connection

from db import queue
from db.bulk import load
from db.tables import search
from domain.entities import SYNC_SOURCE
from domain.events import NIL, AggregateType

MOST_MATCHES = 50
NEWEST_ENTRIES = 1_000  # Queued events have no index, which would slow every one of them down.


@dataclass(frozen=True)
class Clues:
    """Holds each reading of a query: as text, an id, an EventId and a phone number."""

    text: str
    id: UUID | None
    event_id: UUID
    number: str | None


@dataclass(frozen=True)
class Found:
    aggregate_type: AggregateType
    id: UUID
    matched_by: str


_PREFIXES = f"""(
    SELECT CAST(string_agg(quote_literal(word) || '\\:*', ' & ') AS tsquery)
    FROM unnest({search.words("CAST(:text AS text)")}) word
)"""
_USER_RANK = (
    f"CASE WHEN status = 'Archived' THEN 5 WHEN sync_source = '{SYNC_SOURCE}' THEN 3 ELSE 4 END"
)
_CLUES = "ARRAY[CAST(CAST(:event_id AS uuid) AS text), :text, CAST(:number AS text), lower(:text)]"
_ENTRY_TEXTS = f"ARRAY[{', '.join(search.entry_texts('event'))}]"
_ENTRY_CLUE = f"""(
    SELECT name FROM unnest(
        ARRAY['event id', 'correlation id', 'phone', 'email'],
        {_ENTRY_TEXTS}, {_CLUES}
    ) clues (name, stored, wanted) WHERE stored = wanted LIMIT 1
)"""
_ENTRY_WORDS = search.words(*(f"event->'tenant'->>'{name}'" for name in ("name", "inn", "ogrn")))
_OWNER = "aggregate_type, aggregate_id"
_QUEUED = f"{queue.EVENT} FROM sync.queue WHERE"
_OPEN = [
    "event FROM sync.set_aside",
    *(f"{_QUEUED} {lane} AND {queue.ABOVE_FLOOR}" for lane in queue.LANES),
]
_PARTS = [f"(SELECT {_OWNER}, {rows} ORDER BY id DESC LIMIT {NEWEST_ENTRIES})" for rows in _OPEN]
_NEWEST = f"({' UNION ALL '.join(_PARTS)}) newest"

# Each search selects a type, an id, what matched, and a rank. Those likeliest to be in trouble rank first.
_SEARCHES = (
    "'Tenant', id, 'id', 0 FROM identity.companies WHERE id = :id",
    "'User', id, 'id', 0 FROM identity.users WHERE id = :id",
    "type, id, 'id', 0 FROM sync.aggregates WHERE id = :id",
    f"{_OWNER}, 'id', 0 FROM sync.queue WHERE aggregate_id = :id",
    "'User', user_id, 'ticket', 0 FROM identity.care_tickets WHERE id = :id",
    "'User', holder_user_id, 'ticket', 1 FROM identity.care_tickets WHERE id = :id",
    f"""{_OWNER}, {_ENTRY_CLUE}, 2 FROM sync.set_aside
        WHERE {search.ENTRY_HASHES} && ARRAY(SELECT hashtext(clue) FROM unnest({_CLUES}) clue)""",
    f"{_OWNER}, {_ENTRY_CLUE}, 2 FROM {_NEWEST} WHERE {_ENTRY_TEXTS} && {_CLUES}",
    f"""{_OWNER}, 'event id', 2 FROM sync.history
        WHERE {search.EVENT_ID_HASH} = uuid_hash(:event_id) AND key::text = CAST(:event_id AS text)""",
    f"""{_OWNER}, 'correlation id', 6 FROM sync.history
        WHERE {search.CORRELATION_HASH} = hashtext(:text) AND correlation_id = :text""",
    f"""'User', id, 'phone', {_USER_RANK} FROM identity.users
        WHERE phone_number = :number AND status <> 'Archived' """,
    "'User', id, 'phone', 5 FROM identity.users WHERE phone_number = :number AND status = 'Archived'",
    f"""'User', id, 'email', {_USER_RANK} FROM identity.users
        WHERE email IS NOT NULL AND {search.EMAIL_HASH} = hashtext(lower(:text))
            AND lower(email) = lower(:text)""",
    f"""'Tenant', id,
        CASE :text WHEN inn THEN 'INN' WHEN ogrn THEN 'OGRN' ELSE 'name' END,
        CASE WHEN :text IN (inn, ogrn) OR lower(name) = lower(:text) THEN 1 ELSE 7 END AS rank
        FROM identity.companies WHERE name IS NOT NULL AND {search.COMPANY_WORDS} @@ {_PREFIXES}
        ORDER BY rank""",
    f"""{_OWNER}, 'name', 8 FROM {_NEWEST}
        WHERE aggregate_type = 'Tenant' AND array_to_tsvector({_ENTRY_WORDS}) @@ {_PREFIXES}""",
)


def find(connection: Connection, clues: Clues) -> list[Found]:
    """Return the best matches, up to one more than MOST_MATCHES. The transaction needs `bitmaps`."""
    searches = " UNION ALL ".join(f"(SELECT {sql} LIMIT {10 * MOST_MATCHES})" for sql in _SEARCHES)
    query = f"""
        SELECT aggregate_type, id, (array_agg(matched_by ORDER BY rank))[1] AS matched_by
        FROM ({searches}) found (aggregate_type, id, matched_by, rank)
        WHERE id <> '{NIL}' AND matched_by IS NOT NULL
        GROUP BY aggregate_type, id ORDER BY min(rank), aggregate_type, id LIMIT {MOST_MATCHES + 1}
    """
    return load(connection, Found, query, **vars(clues))


def users_of(
    connection: Connection, company_id: UUID, after: UUID | None, limit: int
) -> list[Found]:
    query = """
        SELECT 'User' AS aggregate_type, id, 'company' AS matched_by
        FROM (SELECT id FROM identity.users WHERE company_id = :id OFFSET 0) own
        WHERE id > :after ORDER BY id LIMIT :limit
    """
    return load(connection, Found, query, id=company_id, after=after or NIL, limit=limit)
