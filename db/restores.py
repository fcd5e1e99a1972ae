"""The one row that follows the recovery from a restore, from its being noticed to its end."""

from datetime import datetime
from typing import Literal
from uuid import UUID

from msgspec import Struct
from sqlalchemy import Connection

from db import incidents
from db.bulk import as_json, load, run

_RESTORED = incidents.Evidence(
    "RESTORED",
    "The database has gone back in time, by a restore or a failover that lost commits, or a group's offsets "
    "were moved forward. The sync reads again, and raises every outgoing Version by itself. Apply PIN's own "
    "lost blocks and erasures again, run `talent-sync verify --repair` and `talent-sync republish`, and "
    "close this.",
)

Step = Literal["bridge", "workers", "changed", "companies", "users", "changed_meanwhile"]


class Recovery(Struct, frozen=True):
    since: datetime  # What was published from then on may have gone out under a used Version.
    noticed_at: datetime
    step: Step = "bridge"
    floor: int = 0  # Above any Version that an entity has had.
    last_row: int = 0  # Of the inbox or the outbox, as the step has it.
    last_id: UUID = UUID(int=0)
    met_a_lock: bool = False


class Change(Struct, frozen=True):
    id: int
    key: UUID
    event_type: str


def server_started_at(connection: Connection) -> datetime:
    """It changes with every failover."""
    started: datetime = run(connection, "SELECT pg_postmaster_start_time()").scalar_one()
    return started


def notice(connection: Connection, consumer: str, since: datetime | None = None) -> None:
    """Open the incident, and begin the recovery, anew if one is under way.

    Call it before the consumer's positions are saved: they say when the backup still stood.
    """
    statement = """
        INSERT INTO ops.recovery (since)
        SELECT least(coalesce(min(checked_at), 'epoch'), CAST(:since AS timestamptz))
        FROM ops.positions WHERE consumer = :consumer
        ON CONFLICT (id) DO UPDATE
        SET since = least(recovery.since, excluded.since), noticed_at = now(), step = 'bridge'
    """
    run(connection, statement, consumer=consumer, since=since)
    incidents.open_(connection, [_RESTORED])


def lock(connection: Connection) -> Recovery | None:
    """None if there is nothing to recover from, or another task is at it."""
    query = "SELECT * FROM ops.recovery FOR UPDATE SKIP LOCKED"
    return next(iter(load(connection, Recovery, query)), None)


def save(connection: Connection, recovery: Recovery | None) -> None:
    columns = ", ".join(Recovery.__struct_fields__)
    update = f"""
        UPDATE ops.recovery
        SET ({columns}) = (SELECT {columns} FROM json_populate_record(NULL::ops.recovery, :row))
    """
    run(connection, update if recovery else "DELETE FROM ops.recovery", row=as_json(recovery))


def bridge_has_caught_up(connection: Connection, since: datetime) -> bool:
    query = """
        SELECT bool_and(next_offset >= end_at_joining) FROM ops.positions
        WHERE consumer = 'bridge' AND checked_at >= :since
    """
    return bool(run(connection, query, since=since).scalar())


def workers_have_caught_up(connection: Connection, last_row: int) -> bool:
    """An entry that is put off for a lock is not waited for."""
    query = "SELECT EXISTS (SELECT FROM sync.inbox WHERE urgent AND due_at <= now() AND id <= :last_row)"
    return not run(connection, query, last_row=last_row).scalar()


def changes(connection: Connection, recovery: Recovery, limit: int) -> list[Change]:
    query = """
        SELECT id, key, event_type FROM identity.outbox
        WHERE id > :after AND coalesce(sent_at, now()) >= :since ORDER BY id LIMIT :limit
    """
    return load(
        connection, Change, query, after=recovery.last_row, since=recovery.since, limit=limit
    )
