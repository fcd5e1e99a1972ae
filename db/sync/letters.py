"""Closing dead letters, and what follows from the open ones: sync states, tickets and notices."""

from collections.abc import Collection
from typing import Literal
from uuid import UUID

from msgspec import Struct
from sqlalchemy import Connection, text

from db.common.rows import as_array, load
from db.sync import aggregates
from domain.events import NIL, AggregateType, Code, Event

Closing = Literal["discarded", "replaced", "duplicate", "resent"]


class _Letter(Struct, frozen=True):
    id: int
    event_id: UUID
    aggregate_type: AggregateType
    aggregate_id: UUID


_OPEN_LETTERS = f"""
    SELECT * FROM sync.inbox
    WHERE aggregate_id = ANY(:ids) AND aggregate_type = :kind AND finished_at IS NULL
        AND state = 'dead' AND aggregate_id <> '{NIL}'
"""


def settle(connection: Connection, kind: AggregateType, ids: Collection[UUID]) -> None:
    """Bring the aggregates' sync states and tickets in line with the inbox. Hold their lock."""
    parameters = {"kind": kind, "ids": as_array(ids)}
    connection.execute(
        text(f"""
            WITH worst AS (
                SELECT DISTINCT ON (aggregate_id) *, event->>'kind' <> 'Unreadable' AS readable
                FROM ({_OPEN_LETTERS}) letters
                ORDER BY aggregate_id, code = '{Code.PHONE_CONFLICT}' DESC, id DESC
            ), cleared AS (
                UPDATE identity.talent_sync_states
                SET status = 'Synced', last_error = NULL, updated_at = now()
                WHERE aggregate_type = :kind AND external_id = ANY(:ids) AND status <> 'Synced'
                    AND external_id NOT IN (SELECT aggregate_id FROM worst)
            )
            INSERT INTO identity.talent_sync_states AS old
                (aggregate_type, external_id, local_id, last_event_id, last_event_at, status, last_error)
            SELECT :kind, aggregate_id, aggregate_id,
                coalesce(CASE WHEN readable THEN (event->>'id')::uuid END, '{NIL}'),
                coalesce(CASE WHEN readable THEN (event->>'occurred_at')::timestamptz END, received_at),
                CASE code WHEN '{Code.PHONE_CONFLICT}' THEN 'Conflict' ELSE 'DeadLettered' END,
                left(error, 1024)
            FROM worst
            ON CONFLICT (aggregate_type, external_id) DO UPDATE
            SET status = excluded.status, last_error = excluded.last_error, updated_at = now(),
                (last_event_id, last_event_at) = (
                    SELECT coalesce(event_id, excluded.last_event_id),
                        coalesce(occurred_at, excluded.last_event_at)
                    FROM sync.aggregates WHERE id = old.external_id AND type = :kind
                )
        """),
        parameters,
    )
    if kind == "User":
        _settle_tickets(connection, parameters)


def _settle_tickets(connection: Connection, parameters: dict[str, str]) -> None:
    """A conflict opens a ticket, which stays open while any unfinished event wants that number."""
    connection.execute(
        text(f"""
            WITH conflicts AS (
                SELECT aggregate_id, holder_id, max(id) AS id FROM ({_OPEN_LETTERS}) letters
                WHERE code = '{Code.PHONE_CONFLICT}' GROUP BY 1, 2
            ), closed AS (
                UPDATE identity.care_tickets ticket SET status = 'Closed', closed_at = now()
                WHERE user_id = ANY(:ids) AND status = 'Open' AND NOT EXISTS (
                    SELECT FROM sync.inbox
                    WHERE aggregate_id = ticket.user_id AND finished_at IS NULL
                        AND holder_id = ticket.holder_user_id
                )
            ), opened AS (
                INSERT INTO identity.care_tickets (user_id, holder_user_id)
                SELECT aggregate_id, holder_id FROM conflicts
                ON CONFLICT (user_id, holder_user_id) WHERE status = 'Open' DO NOTHING
                RETURNING *
            )
            INSERT INTO sync.notices (letter_id, body)
            SELECT conflicts.id, json_build_object(
                'kind', 'care_ticket', 'id', opened.id, 'code', '{Code.PHONE_CONFLICT}',
                'dead_letter_id', conflicts.id, 'user_id', user_id, 'holder_user_id', holder_user_id
            )
            FROM opened JOIN conflicts ON (aggregate_id, holder_id) = (user_id, holder_user_id)
        """),
        parameters,
    )


def close(connection: Connection, ids: Collection[int], how: Closing) -> None:
    """Finish the letters unapplied. Hold their aggregates' lock."""
    state, reason = ("discarded", None) if how == "discarded" else ("skipped", how)
    connection.execute(
        text("""
            UPDATE sync.inbox SET state = :state, action = 'skipped', reason = :reason,
                finished_at = now(), due_at = NULL, waits_for = NULL
            WHERE id = ANY(:ids)
        """),
        {"ids": as_array(ids), "state": state, "reason": reason},
    )


def close_resent_elsewhere(connection: Connection, events: Collection[Event]) -> set[UUID]:
    """Close the letters that named another aggregate than their EventId does now, or none.

    Returns those EventIds.
    """
    resent = {event.id: event for event in events if event.id != NIL}
    query = """
        SELECT id, (event->>'id')::uuid AS event_id, aggregate_type, aggregate_id FROM sync.inbox
        WHERE state = 'dead' AND event->>'id' = ANY(:ids)
    """
    found = [
        each
        for each in load(connection, _Letter, query, ids=as_array(resent))
        if each.aggregate_id == NIL
        or (each.aggregate_type, each.aggregate_id)
        != (resent[each.event_id].aggregate_type, resent[each.event_id].aggregate_id)
    ]
    for kind in sorted({each.aggregate_type for each in found}):
        ids = {each.aggregate_id for each in found if each.aggregate_type == kind}
        aggregates.lock(connection, kind, ids)
        close(connection, [each.id for each in found if each.aggregate_type == kind], "resent")
        settle(connection, kind, ids)
    return {each.event_id for each in found}


def note_for_announcing(connection: Connection, letter_ids: Collection[int]) -> None:
    connection.execute(
        text(f"""
            INSERT INTO sync.notices (letter_id, body)
            SELECT id, json_build_object(
                'kind', 'dead_letter', 'id', id, 'code', code, 'aggregate_type', aggregate_type,
                'external_id', nullif(aggregate_id, '{NIL}')
            )
            FROM sync.inbox WHERE id = ANY(:ids) ORDER BY id
        """),
        {"ids": as_array(letter_ids)},
    )
