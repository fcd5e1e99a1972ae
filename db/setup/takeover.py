"""Takes over the replicas that an older sync wrote: gives each a state, and says who has blocked it.

No event below a row's `replica_version` will apply, but an imported snapshot at that version will.
A row does not say who imposed its block, so the operator does (`--blocks-by`). If `both` did, Talent
can lift only its own part, and `blocked_at_adoption` marks PIN's part as an assumption.

The older sync is in charge from `migrate` until a bridge starts, and again after a rollback. For that
long, `sync.reading_settings` has the row `adoption`, and the guard takes that sync's writes as Talent's.
"""

import time
from collections.abc import Collection
from dataclasses import replace
from typing import Literal
from uuid import UUID

from sqlalchemy import Connection, Table

from db import reading_settings
from db.bulk import as_array, assuming, lock, pin_columns, run
from db.entities import of_type
from db.pin_columns import PinColumns
from db.setup import adoption, catalog
from db.setup.fit import PINS_TABLES
from db.tables import identity, ops, sync
from domain.companies import TALENT_BLOCKED
from domain.entities import SYNC_SOURCE
from domain.events import AGGREGATE_TYPES, NIL, AggregateType
from domain.outgoing import version_floor

BlocksBy = Literal["talent", "pin", "both"]
_MARKS = ("replica_version", "talent_status", "local_status", "blocked_at_adoption")


def _taken_over(connection: Connection, table: Table, rows: str, by: str, signed_in: str) -> str:
    """Return a query for the `rows` of the table as they are once taken over, each with its `state`.

    `by` is SQL for who blocked a row. `signed_in` tells an Active user from an Invited one.
    """
    applied = "NULL"
    states = catalog.columns(connection, identity.talent_sync_states.fullname)
    if {"local_id", "last_applied_version"} <= {it.name for it in states.values() if it.readable}:
        applied = f"""(SELECT nullif(max(last_applied_version), 0) FROM identity.talent_sync_states
            WHERE local_id = found.id AND found.sync_source = '{SYNC_SOURCE}')"""
    usable = f"CASE WHEN {signed_in} THEN 'Active' ELSE 'Invited' END"
    if table is identity.companies:
        is_talents = f"status = 'Suspended' AND suspension_reason = '{TALENT_BLOCKED}'"
        by, usable = f"CASE WHEN {is_talents} THEN 'talent' ELSE {by} END", "'Active'"
    kept = ", ".join(f"found.{each.name}" for each in table.columns if each.name not in _MARKS)
    return f"""
        SELECT {kept}, applied AS replica_version, talents AS talent_status, own AS local_status,
            nullif(is_restricted AND (blocked_at_adoption OR talent_status IS NULL AND who = 'both'), false)
                AS blocked_at_adoption,
            json_build_object(
                'snapshot', below, 'block_version', below, 'version', coalesce(applied, -1),
                'blocked', coalesce(talents = 'Blocked', false), 'adopted', true, 'old_below', old_below,
                'deletion', CASE talents WHEN 'Deleted' THEN greatest(below, 0) ELSE -1 END,
                'restored_to', CASE talents WHEN 'Deleted' THEN '{NIL}' END,
                'left_archived', status = 'Archived'
            ) AS state
        FROM ({rows}) found,
            LATERAL (SELECT coalesce(replica_version, {applied}) AS applied) versions,
            LATERAL (SELECT
                sync_source = '{SYNC_SOURCE}' AND status IN ('Blocked', 'Suspended', 'Archived')
                    AS is_restricted,
                {by} AS who, greatest(applied - 1, -1) AS below
            ) first,
            LATERAL (SELECT CASE
                WHEN is_restricted IS NOT TRUE THEN NULL
                WHEN talent_status IS NOT NULL THEN local_status
                WHEN who = 'both' THEN coalesce(local_status, status)
                WHEN who = 'talent' THEN {usable}
            END AS own) second,
            LATERAL (SELECT
                CASE WHEN own <> 'Archived' AND status = 'Archived' THEN 'Deleted'
                    WHEN own IS NOT NULL THEN 'Blocked' END AS talents,
                -- A restricted row's own event is old news too, since PIN may have blocked it since.
                coalesce(applied, 0) + is_restricted::int AS old_below
            ) third
    """


def as_if_migrated(connection: Connection, pin: PinColumns, blocks_by: BlocksBy) -> PinColumns:
    """Return the columns under which an unmigrated database reads as it would after `migrate`."""
    empty = [*sync.metadata.sorted_tables, *ops.metadata.sorted_tables, identity.talent_sync_states]
    stand_ins = {table.fullname: adoption.as_it_is(table, {}, pin) for table in empty}
    for table in PINS_TABLES:
        stored = catalog.columns(connection, table.fullname)
        stand_ins[table.fullname] = adoption.as_it_is(table, stored, pin)
    states = []
    for kind in AGGREGATE_TYPES:
        table = of_type(kind).table
        name = table.fullname
        rows = _taken_over(connection, table, stand_ins[name], f"'{blocks_by}'::text", "true")
        stand_ins[name] = rows
        states.append(
            f"SELECT id, '{kind}'::text AS type, state FROM ({rows}) rows WHERE sync_source = '{SYNC_SOURCE}'"
        )
    return replace(pin, stand_ins=stand_ins | {"sync.aggregates": " UNION ALL ".join(states)})


def count_replicas(connection: Connection) -> tuple[int, int]:
    """Return how many replicas there are, and how many are blocked in PIN's name only by adoption."""
    query = f"""
        SELECT count(*), count(*) FILTER (WHERE blocked_at_adoption) FROM (
            SELECT sync_source, blocked_at_adoption FROM identity.companies
            UNION ALL SELECT sync_source, blocked_at_adoption FROM identity.users
        ) rows WHERE sync_source = '{SYNC_SOURCE}'
    """
    total, blocked = run(connection, query).one()
    return total, blocked


def blocked_by_adoption(
    connection: Connection, kind: AggregateType, ids: Collection[UUID]
) -> set[UUID]:
    """Return the ids of the entities whose block by PIN is only what `migrate` assumed."""
    query = f"SELECT id FROM {of_type(kind).name} WHERE id = ANY(:ids) AND blocked_at_adoption"
    return set(run(connection, query, ids=as_array(ids)).scalars() if ids else ())


def adopt(connection: Connection, blocks_by: BlocksBy, new_counters: Collection[str]) -> None:
    """Take over the replicas for the first time, and note that the older sync is still in charge."""
    _take_over(connection, blocks_by)  # A new counter is high already.
    memo = {"blocks_by": blocks_by, "new_counters": list(new_counters)}
    reading_settings.save(connection, "adoption", memo)


def catch_up(connection: Connection) -> int:
    """Take over what the older sync has written, if it is in charge, and return how many rows."""
    memo = reading_settings.of(connection, "adoption")
    return _take_over(connection, **memo) if memo else 0


def before_first_read(connection: Connection) -> None:
    """Take charge, if the older sync has it, and take over what that sync has written."""
    ending = "DELETE FROM sync.reading_settings WHERE role = 'adoption' RETURNING settings"
    if memo := run(connection, ending).scalar():
        _take_over(connection, **memo)


def _take_over(
    connection: Connection, blocks_by: BlocksBy, new_counters: Collection[str] = ()
) -> int:
    """Take over the replicas that an older sync has made or changed, and return how many.

    A block that a known row has gained meanwhile may be PIN's, whatever the operator said of older ones.
    """
    lock(connection, "takeover")
    pin = replace(pin_columns(connection), stamps={})  # PIN's own fields do not change.
    taken = 0
    for kind in AGGREGATE_TYPES:
        table = of_type(kind).table
        rows = f"""
            SELECT entity.{", entity.".join(table.columns.keys())}, known.id IS NOT NULL AS is_known
            FROM {table.fullname} entity
            LEFT JOIN sync.aggregates known ON (known.id, known.type) = (entity.id, :kind)
            WHERE sync_source = '{SYNC_SOURCE}' AND (
                known.id IS NULL OR replica_version > coalesce((known.state->>'version')::bigint, -1)
            )
        """
        by = "CASE WHEN is_known THEN 'both' ELSE CAST(:by AS text) END"
        signed_in = "EXISTS (SELECT FROM identity.refresh_sessions WHERE user_id = found.id)"
        # An older sync that has a counter of its own has published Versions that ours knows nothing of.
        floor = version_floor(time.time()) if table.fullname in new_counters else 0
        marks = ", ".join(f"new.{name}" for name in _MARKS)
        statement = f"""
            WITH new AS MATERIALIZED ({_taken_over(connection, table, rows, by, signed_in)}),
            marking AS (
                UPDATE {table.fullname} old
                SET ({", ".join(f"@{name}" for name in _MARKS)}) = ({marks}),
                    @version = greatest(old.@version, :floor)
                FROM new WHERE old.@id = new.id AND (new.version < :floor
                    OR ({", ".join(f"old.@{name}" for name in _MARKS)}) IS DISTINCT FROM ({marks}))
            )
            INSERT INTO sync.aggregates AS old (id, type, restricted, state)
            SELECT id, :kind, talent_status IS NOT NULL, state FROM new
            ON CONFLICT (id, type) DO UPDATE SET restricted = excluded.restricted, awaiting = false,
                state = (old.state::jsonb || excluded.state::jsonb)::json
        """
        with assuming(connection, pin):
            taken += run(connection, statement, kind=kind, by=blocks_by, floor=floor).rowcount
    return taken
