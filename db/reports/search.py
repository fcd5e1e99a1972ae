"""Finds users and companies by whatever a caller knows. Each kind of search uses an index."""

from collections.abc import Collection
from dataclasses import dataclass
from uuid import UUID

from sqlalchemy import Connection

from db import queue
from db.bulk import as_array, fetch, load
from db.listing import Listing
from db.tables import search
from db.tables.sync import NEVER_APPLIED
from domain import company_names
from domain.entities import SYNC_SOURCE
from domain.events import NIL, AggregateType, Code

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
    rank: float = 0  # The lowest comes first.

    @property
    def is_exact(self) -> bool:
        """Return whether the match is current and whole, unlike a former phone or a part of a name."""
        return self.rank < 7


_USER_RANK = (
    f"CASE WHEN status = 'Archived' THEN 5 WHEN sync_source = '{SYNC_SOURCE}' THEN 3 ELSE 4 END"
)
_CLUES = "ARRAY[CAST(CAST(:event_id AS uuid) AS text), :text, CAST(:number AS text), lower(:text)]"
_HAS_CLUE = f"{search.ENTRY_HASHES} && ARRAY(SELECT hashtext(clue) FROM unnest({_CLUES}) clue)"
_ENTRY_TEXTS = f"ARRAY[{', '.join(search.entry_texts('event'))}]"
_ENTRY_CLUE = f"""(
    SELECT name FROM unnest(
        ARRAY['event id', 'correlation id', 'phone', 'email'],
        {_ENTRY_TEXTS}, {_CLUES}
    ) clues (name, stored, wanted) WHERE stored = wanted LIMIT 1
)"""
_OWNER = "aggregate_type, aggregate_id"
_QUEUED = f"{queue.EVENT} FROM sync.queue WHERE"
_OPEN = [
    "event FROM sync.set_aside",
    *(f"{_QUEUED} {lane} AND {queue.ABOVE_FLOOR}" for lane in queue.LANES),
]
_PARTS = [f"(SELECT {_OWNER}, {rows} ORDER BY id DESC LIMIT {NEWEST_ENTRIES})" for rows in _OPEN]
_NEWEST = f"({' UNION ALL '.join(_PARTS)}) newest"
_STUCK_IN_COMPANY = f"sync.set_aside WHERE {search.ENTRY_COMPANY} = CAST(CAST(:id AS uuid) AS text)"

# Each search selects a type, an id, what matched, and a rank. Those likeliest to be in trouble rank first.
_SEARCHES = (
    "'Tenant', id, 'id', 0 FROM identity.companies WHERE id = :id",
    "'User', id, 'id', 0 FROM identity.users WHERE id = :id",
    "type, id, 'id', 0 FROM sync.aggregates WHERE id = :id",
    f"{_OWNER}, 'id', 0 FROM sync.queue WHERE aggregate_id = :id",
    f"'Tenant', :id, 'id', 0 FROM {_STUCK_IN_COMPANY}",
    "'User', user_id, 'ticket', 0 FROM identity.care_tickets WHERE id = :id",
    "'User', holder_user_id, 'ticket', 1 FROM identity.care_tickets WHERE id = :id",
    f"{_OWNER}, {_ENTRY_CLUE}, 2 FROM sync.set_aside WHERE {_HAS_CLUE}",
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
    f"""{_OWNER}, CASE {_ENTRY_CLUE} WHEN 'phone' THEN 'claimed phone' WHEN 'email' THEN 'claimed email' END,
        7 FROM sync.history WHERE {NEVER_APPLIED} AND {_HAS_CLUE}""",
    """'User', user_id, CASE contact WHEN :number THEN 'former phone' ELSE 'former email' END, 7
        FROM sync.former_contacts WHERE hashtext(contact) = hashtext(coalesce(:number, lower(:text)))
            AND contact = coalesce(:number, lower(:text))""",
)


def find(connection: Connection, clues: Clues) -> list[Found]:
    """Return the best matches, up to one more than MOST_MATCHES. The transaction needs `bitmaps`.

    Companies with a merely similar name are returned only if nothing else matches.
    """
    searches = " UNION ALL ".join(f"(SELECT {sql} LIMIT {10 * MOST_MATCHES})" for sql in _SEARCHES)
    query = f"""
        SELECT aggregate_type, id, (array_agg(matched_by ORDER BY rank))[1] AS matched_by, min(rank) AS rank
        FROM ({searches}) found (aggregate_type, id, matched_by, rank)
        WHERE id <> '{NIL}' AND matched_by IS NOT NULL GROUP BY aggregate_type, id
    """
    found = load(connection, Found, query, **vars(clues))
    if not (clues.id or "@" in clues.text) and (said := company_names.words(clues.text)):
        found += _companies(connection, said, company_names.query_for_all(said), similar=False)
        if not found and (wider := company_names.query_for_similar(said)):
            found = _companies(connection, said, wider, similar=True)
    best: dict[tuple[AggregateType, UUID], Found] = {}
    for each in sorted(found, key=lambda each: (each.rank, each.aggregate_type, each.id)):
        best.setdefault((each.aggregate_type, each.id), each)
    return list(best.values())[: MOST_MATCHES + 1]


def _companies(connection: Connection, said: list[str], words: str, similar: bool) -> list[Found]:
    """Return the companies, in PIN or on their way, that match the `tsquery` in `words`, with their ranks."""
    columns = ("name", "legal_name", "inn", "ogrn")
    of_event = [f"event->'tenant'->>'{name}'" for name in columns]
    query = f"""
        SELECT * FROM (
            SELECT id, {", ".join(f"CAST({name} AS text)" for name in columns)} FROM identity.companies
            WHERE name IS NOT NULL AND {search.COMPANY_WORDS} @@ CAST(:words AS tsquery)
            UNION ALL SELECT aggregate_id, {", ".join(of_event)} FROM {_NEWEST}
            WHERE aggregate_type = 'Tenant'
                AND array_to_tsvector({search.words(*of_event)}) @@ CAST(:words AS tsquery)
        ) companies ORDER BY abs(length(name) - :length) LIMIT {6 * MOST_MATCHES}
    """
    joined, found = "".join(said), []
    for key, *names, inn, ogrn in fetch(connection, query, words=words, length=len(joined)):
        if joined in (inn, ogrn):
            found.append(Found("Tenant", key, "INN" if joined == inn else "OGRN", 1))
        elif said in map(company_names.words, names):
            found.append(Found("Tenant", key, "name", 1))
        elif not similar or any(company_names.is_similar(said, each) for each in names):
            rank = 9 - max(company_names.likeness(said, each) for each in names)
            found.append(Found("Tenant", key, "similar name" if similar else "name", rank))
    return found


def users_of(company_id: UUID, only_stuck: bool) -> Listing[Found]:
    """List a company's users, and the users whose set-aside snapshot names the company.

    With `only_stuck`, leave out the users who have no set-aside event.
    """
    members = "SELECT id FROM identity.users WHERE company_id = :id"
    if only_stuck:
        members += " AND EXISTS (SELECT FROM sync.set_aside WHERE aggregate_id = users.id OFFSET 0)"
    query = f"""
        SELECT 'User' AS aggregate_type, id, 'company' AS matched_by
        FROM ({members} UNION SELECT aggregate_id FROM {_STUCK_IN_COMPANY} OFFSET 0) own WHERE id <> '{NIL}'
    """
    return Listing(Found, query, {"id": company_id})


def causes(connection: Connection, ids: Collection[UUID]) -> dict[UUID, Code]:
    """Return the code of a set-aside event, for each of these aggregates that has one."""
    query = """
        SELECT chosen, code FROM unnest(CAST(:ids AS uuid[])) chosen,
            LATERAL (SELECT code FROM sync.set_aside WHERE aggregate_id = chosen LIMIT 1) aside
    """
    return {key: Code(code) for key, code in fetch(connection, query, ids=as_array(ids)) if code}
