"""Reads the state of the whole deployment. Each query uses a partial index, never a whole big table."""

from dataclasses import dataclass

from msgspec import Struct
from sqlalchemy import Connection

from db import queue
from db.bulk import load, run
from db.heartbeats import FRESH
from db.outbox import UNSENT
from db.tables.sync import STATUS_UNKNOWN
from domain.events import Code
from domain.safeguards.contradictions import CLOCK_SKEW_SECONDS

# A snapshot that has come, and is queued or set aside, is no longer awaited. Without the subquery, a
# planner with no statistics walks every aggregate in the order of the primary key.
AWAITING_SNAPSHOT = f"""
    FROM (SELECT * FROM sync.aggregates WHERE awaiting OFFSET 0) aggregates WHERE NOT EXISTS (
        SELECT FROM sync.set_aside WHERE aggregate_id = aggregates.id AND event->>'kind' = 'Upserted'
    ) AND NOT EXISTS (
        SELECT FROM sync.queue WHERE aggregate_id = aggregates.id AND {queue.EVENT}->>'kind' = 'Upserted'
    )
"""
# An event has no status if its record, its type or its status could not be read, or it is a tombstone.
MAY_HIDE_A_BLOCK = f"""
    {STATUS_UNKNOWN} AND NOT EXISTS (
        SELECT FROM sync.aggregates WHERE (id, type) = (letter.aggregate_id, aggregate_type) AND restricted
        OFFSET 0
    )
"""
_POSSIBLE_BLOCKS = f"SELECT FROM sync.set_aside letter WHERE {MAY_HIDE_A_BLOCK} LIMIT 10000"
_PENDING = "state IN ('pending', 'replayed')"


@dataclass(frozen=True)
class Backlog:
    pending: int
    waiting: int
    awaiting_snapshot: int
    dead_letters: int
    conflicts: int
    possible_blocks: int  # Dead letters that may hide a block.
    outbox: int
    oldest_pending_seconds: float
    oldest_waiting_seconds: float
    oldest_unsent_seconds: float
    tenant_lag_seconds: float | None
    user_lag_seconds: float | None
    internal_error: str | None  # An unexpected error after which an event is being retried.


class RoleHealth(Struct, frozen=True):
    role: str
    seen_at: float  # Unix time.
    running: int
    behind: int | None
    trouble: str | None
    unread_partitions: int | None = None


def _age(moment: str) -> str:
    return f"greatest(extract(epoch FROM now() - {moment}), 0)"


def _lag(of_tenants: bool) -> str:
    """Return SQL for the age of the newest event. A time that lay in the future does not count."""
    # Avoid `= 'User'`: without statistics, the planner would then sort every user.
    operator = "=" if of_tenants else "<>"
    states = f"identity.talent_sync_states WHERE aggregate_type {operator} 'Tenant'"
    believable = f"last_event_at <= updated_at + interval '{CLOCK_SKEW_SECONDS} seconds'"
    return f"""coalesce(
        (SELECT {_age("last_event_at")} FROM {states} AND {believable} ORDER BY last_event_at DESC LIMIT 1),
        (SELECT {_age("updated_at")} FROM {states} ORDER BY last_event_at DESC LIMIT 1)
    )"""


def backlog(connection: Connection) -> Backlog:
    """Count the unfinished work, and find the age of the oldest."""
    queued = " UNION ALL ".join(
        f"SELECT 'pending', NULL, NULL, received_at FROM sync.queue WHERE {lane} AND {queue.ABOVE_FLOOR}"
        for lane in queue.LANES
    )
    query = f"""
        SELECT *, (SELECT count(*) {AWAITING_SNAPSHOT}) AS awaiting_snapshot,
            (SELECT count(*) FROM ({_POSSIBLE_BLOCKS}) letters) AS possible_blocks,
            {_lag(of_tenants=True)} AS tenant_lag_seconds, {_lag(of_tenants=False)} AS user_lag_seconds
        FROM (
            SELECT count(*) FILTER (WHERE {_PENDING}) AS pending,
                count(*) FILTER (WHERE state = 'waiting') AS waiting,
                max(error) FILTER (WHERE code = '{Code.INTERNAL}') AS internal_error,
                {_age(f"min(since) FILTER (WHERE {_PENDING})")} AS oldest_pending_seconds,
                {_age("min(since) FILTER (WHERE state = 'waiting')")} AS oldest_waiting_seconds
            FROM (
                (SELECT state, code, error, coalesce(replayed_at, received_at) AS since
                FROM sync.set_aside WHERE due_at IS NOT NULL ORDER BY due_at)
                UNION ALL {queued}
            ) open
        ) entries, (
            SELECT count(*) AS dead_letters,
                count(*) FILTER (WHERE code = '{Code.PHONE_CONFLICT}') AS conflicts
            FROM sync.set_aside WHERE state = 'dead'
        ) letters, (
            SELECT count(*) AS outbox, {_age("min(occurred_at)")} AS oldest_unsent_seconds
            FROM {UNSENT}
        ) outbox
    """
    return load(connection, Backlog, query)[0]


def lag_seconds(connection: Connection) -> float:
    """Return the longest wait of an event that is first in line. Unlike `backlog`, it reads a few rows."""
    firsts = [
        *(
            f"SELECT received_at FROM sync.queue WHERE {lane} AND {queue.ABOVE_FLOOR}"
            for lane in queue.LANES
        ),
        f"SELECT occurred_at FROM {UNSENT}",
    ]
    times = ", ".join(f"({each} ORDER BY id LIMIT 1)" for each in firsts)
    replayed = "SELECT min(replayed_at) FROM sync.set_aside WHERE due_at IS NOT NULL AND state = 'replayed'"
    return float(run(connection, f"SELECT {_age(f'least({times}, ({replayed}))')}").scalar_one())


def roles(connection: Connection) -> dict[str, RoleHealth]:
    """Return the roles that have ever run. All but `seen_at` is about the instances that run now."""
    query = f"""
        SELECT role, extract(epoch FROM max(seen_at)) AS seen_at,
            count(*) FILTER (WHERE {FRESH}) AS running,
            sum(behind) FILTER (WHERE {FRESH}) AS behind,
            max(unread_partitions) FILTER (WHERE {FRESH}) AS unread_partitions,
            max(trouble) FILTER (WHERE {FRESH}) AS trouble
        FROM ops.heartbeats GROUP BY role
    """
    return {each.role: each for each in load(connection, RoleHealth, query)}
