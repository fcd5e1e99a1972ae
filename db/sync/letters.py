"""What follows from the open dead letters: sync states, care tickets and notices."""

from collections.abc import Collection
from uuid import UUID

from sqlalchemy import Connection, text

from db.common.rows import as_array
from domain.events import NIL, AggregateType, Code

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
            SET status = excluded.status, last_error = excluded.last_error, updated_at = now()
            WHERE (old.status, old.last_error) IS DISTINCT FROM (excluded.status, excluded.last_error)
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
