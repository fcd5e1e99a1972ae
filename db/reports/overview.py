"""How the whole deployment stands. Each query reads a partial index, never a whole big table."""

from dataclasses import dataclass

from msgspec import Struct
from sqlalchemy import Connection

from db.bulk import load
from db.heartbeats import FRESH
from db.outbox import UNSENT
from domain.events import Code
from domain.safeguards.contradictions import CLOCK_SKEW

# Unless a snapshot has come and is set aside: that is a different trouble.
AWAITING_SNAPSHOT = """
    FROM sync.aggregates WHERE awaiting AND NOT EXISTS (
        SELECT FROM sync.inbox
        WHERE aggregate_id = aggregates.id AND event->>'kind' = 'Upserted'
    )
"""
_PENDING = "state IN ('pending', 'replayed')"


@dataclass(frozen=True)
class Backlog:
    pending: int
    waiting: int
    awaiting_snapshot: int
    dead_letters: int
    conflicts: int
    outbox: int
    oldest_pending_seconds: float
    oldest_waiting_seconds: float
    oldest_unsent_seconds: float
    tenant_lag_seconds: float | None
    user_lag_seconds: float | None
    internal_error: str | None  # One for which an event is being retried.


class RoleHealth(Struct, frozen=True):
    role: str
    seen_at: float  # Unix time.
    running: int
    behind: int | None
    trouble: str | None


def _age(moment: str) -> str:
    return f"greatest(extract(epoch FROM now() - {moment}), 0)"


def _lag(of_tenants: bool) -> str:
    """A time that was in the future when it was stored does not count."""
    # Asked for `= 'User'`, a planner without statistics sorts every user.
    states = (
        f"identity.talent_sync_states WHERE aggregate_type {'=' if of_tenants else '<>'} 'Tenant'"
    )
    believable = f"last_event_at <= updated_at + interval '{CLOCK_SKEW.total_seconds()} seconds'"
    return f"""coalesce(
        (SELECT {_age("last_event_at")} FROM {states} AND {believable} ORDER BY last_event_at DESC LIMIT 1),
        (SELECT {_age("updated_at")} FROM {states} ORDER BY last_event_at DESC LIMIT 1)
    )"""


def backlog(connection: Connection) -> Backlog:
    """Whatever is pending or waiting has a due time, whose index leads through the table in order."""
    query = f"""
        SELECT *, (SELECT count(*) {AWAITING_SNAPSHOT}) AS awaiting_snapshot,
            {_lag(of_tenants=True)} AS tenant_lag_seconds, {_lag(of_tenants=False)} AS user_lag_seconds
        FROM (
            SELECT count(*) FILTER (WHERE {_PENDING}) AS pending,
                count(*) FILTER (WHERE state = 'waiting') AS waiting,
                max(error) FILTER (WHERE code = '{Code.INTERNAL}') AS internal_error,
                {_age(f"min(since) FILTER (WHERE {_PENDING})")} AS oldest_pending_seconds,
                {_age("min(since) FILTER (WHERE state = 'waiting')")} AS oldest_waiting_seconds
            FROM sync.inbox, coalesce(replayed_at, received_at) since
            WHERE due_at IS NOT NULL
        ) inbox, (
            SELECT count(*) AS dead_letters,
                count(*) FILTER (WHERE code = '{Code.PHONE_CONFLICT}') AS conflicts
            FROM sync.inbox WHERE state = 'dead'
        ) letters, (
            SELECT count(*) AS outbox, {_age("min(occurred_at)")} AS oldest_unsent_seconds
            FROM identity.outbox WHERE {UNSENT}
        ) outbox
    """
    return load(connection, Backlog, query)[0]


def roles(connection: Connection) -> dict[str, RoleHealth]:
    """The roles that have ever run. All but `seen_at` is of the instances that run now."""
    query = f"""
        SELECT role, extract(epoch FROM max(seen_at)) AS seen_at,
            count(*) FILTER (WHERE {FRESH}) AS running,
            sum(behind) FILTER (WHERE {FRESH}) AS behind,
            max(trouble) FILTER (WHERE {FRESH}) AS trouble
        FROM ops.heartbeats GROUP BY role
    """
    return {each.role: each for each in load(connection, RoleHealth, query)}
