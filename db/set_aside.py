"""The entries that wait for a retry or are dead letters. Hold an aggregate's lock to judge them."""

from collections.abc import Collection, Iterable, Mapping
from uuid import UUID

from sqlalchemy import Connection

from db.bulk import as_array, fetch, load, run
from db.tables.sync import UNDECODED
from domain.entries import Entry
from domain.events import NIL, Aggregate, AggregateType, Code
from domain.records import Record
from domain.users import Wait

# One aggregate can have a million dead letters. A task loads only this many, the important first.
MOST_SCHEDULED, MOST_OTHERS = 500, 100

_SELECT = f"""
    SELECT {", ".join(name for name in Entry.__struct_fields__ if name != "is_due")},
        coalesce(due_at <= statement_timestamp(), false) AS is_due
    FROM sync.set_aside
"""


def rank(entry: Entry) -> int:
    """Return how much the entry matters to the rules. `of_aggregates` loads the highest first."""
    return entry.event.is_readable + entry.is_held


def of_aggregates(
    connection: Connection, kind: AggregateType, ids: Collection[UUID]
) -> list[Entry]:
    """Return the aggregates' entries: the oldest that have a try coming, and the newest of the rest."""
    own = f"{_SELECT} WHERE aggregate_id = chosen AND aggregate_type = :kind"
    query = f"""
        SELECT aside.* FROM unnest(CAST(:ids AS uuid[])) chosen, LATERAL (
            ({own} AND due_at IS NOT NULL ORDER BY rank DESC, id LIMIT {MOST_SCHEDULED}) UNION ALL
            ({own} AND due_at IS NULL ORDER BY rank DESC, id DESC LIMIT {MOST_OTHERS})
        ) aside
    """
    if not ids:
        return []
    # The table is often analysed while empty. The planner would then sort all of an aggregate's entries.
    run(connection, "SET LOCAL enable_sort = off")
    found = load(connection, Entry, query, kind=kind, ids=as_array(ids))
    run(connection, "SET LOCAL enable_sort = on")
    return found


def by_ids(connection: Connection, ids: Collection[int]) -> list[Entry]:
    return load(connection, Entry, f"{_SELECT} WHERE id = ANY(:ids) ORDER BY id", ids=as_array(ids))


def dead_letters(connection: Connection, ids: Collection[int]) -> list[Entry]:
    return [entry for entry in by_ids(connection, ids) if entry.state == "dead"]


def letters_sent_again(
    connection: Connection, owners: Collection[UUID], entries: Iterable[Entry]
) -> list[Entry]:
    """Return the dead letters that have these entries' EventIds, and belong to `owners` or to nobody."""
    query = f"""
        {_SELECT} WHERE id = ANY(ARRAY(
            SELECT id FROM (SELECT * FROM sync.set_aside WHERE event->>'id' = ANY(:event_ids) OFFSET 0) same
            WHERE state IN ('dead', 'replayed') AND aggregate_id = ANY(:owners)
        ))
    """
    event_ids = as_array({str(entry.event.id) for entry in entries})
    return load(connection, Entry, query, event_ids=event_ids, owners=as_array([NIL, *owners]))


def has_nameless(connection: Connection) -> bool:
    """Return whether a record that names no aggregate is set aside."""
    query = f"SELECT key FROM sync.set_aside WHERE aggregate_id = '{NIL}' ORDER BY key LIMIT 1"
    return bool(fetch(connection, query))


def has_held(connection: Connection) -> bool:
    query = (
        f"SELECT EXISTS (SELECT FROM sync.set_aside WHERE state = 'dead' AND code = '{Code.HELD}')"
    )
    return bool(run(connection, query).scalar())


def lock_undecoded(connection: Connection, after: int, limit: int) -> dict[int, Record]:
    """Lock and return the records of dead letters whose schema could not be had."""
    query = f"""
        SELECT id, record FROM sync.set_aside WHERE id > :after AND {UNDECODED}
        ORDER BY id LIMIT :limit FOR UPDATE SKIP LOCKED
    """
    rows = fetch(connection, query, after=after, limit=limit)
    return {key: Record.unpack(record) for key, record in rows}


def replace_records(connection: Connection, records: Mapping[int, Record]) -> None:
    statement = "UPDATE sync.set_aside SET record = :record WHERE id = :id"
    for key, record in records.items():
        run(connection, statement, id=key, record=record.pack())


def waits(connection: Connection, after: str, limit: int) -> list[Wait]:
    """Return a page of the distinct things that entries wait for."""
    query = """
        SELECT DISTINCT waits_for, code, holder_id FROM sync.set_aside WHERE waits_for > :after
        ORDER BY waits_for FETCH FIRST :limit ROWS WITH TIES
    """
    return load(connection, Wait, query, after=after, limit=limit)


def waiting_for(connection: Connection, causes: Collection[str]) -> list[int]:
    """Return the ids of the entries, dead letters too, that wait for these companies and numbers."""
    query = "SELECT array_agg(id ORDER BY id) FROM sync.set_aside WHERE waits_for = ANY(:causes)"
    return run(connection, query, causes=as_array(causes)).scalar() or []


def wake(connection: Connection, ids: Collection[int]) -> list[Aggregate]:
    """Make the entries due now, and return their aggregates."""
    chosen = "id = ANY(:ids)"
    return _make_due(connection, ", waits_for = NULL", chosen, ids=as_array(ids))


def reclaim(connection: Connection, older_than: float, limit: int) -> list[Aggregate]:
    """Reset the due time of entries overdue by `older_than` seconds, and return their aggregates."""
    chosen = "due_at < now() - :age * interval '1 second' ORDER BY due_at LIMIT :limit"
    return _make_due(connection, "", chosen, age=older_than, limit=limit)


def _make_due(connection: Connection, also: str, chosen: str, **values: object) -> list[Aggregate]:
    # This changes no state, so it needs no aggregate's lock. An entry that a task is writing is skipped.
    statement = f"""
        UPDATE sync.set_aside SET due_at = now(){also} WHERE id = ANY(ARRAY(
            SELECT id FROM sync.set_aside WHERE {chosen} FOR UPDATE SKIP LOCKED
        ))
        RETURNING aggregate_type, aggregate_id
    """
    return fetch(connection, statement, **values)
