"""Publishes every replicated entity again, under a Version that no reader will drop as stale."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar
from uuid import UUID

from msgspec.structs import replace
from sqlalchemy import Connection

from admin.actions import audit
from admin.actions.published import highest_versions
from db.common.engine import engine
from db.common.rows import prefer_indexes
from db.common.schema import require_migrated
from db.sync import companies, outbox, overview, republishing, users
from domain import outgoing
from domain.entities import Entity
from domain.events import NIL
from domain.outgoing import Message, message
from worker import queues

BATCH_SIZE = 1_000

Row = TypeVar("Row", bound=Entity)
Published = Mapping[UUID, int]


@dataclass(frozen=True)
class Republished:
    companies: int
    users: int
    without_row: int  # Ids on the topics that the database does not have, or not yet.
    pending: int  # Events that the workers have not tried yet.


def republish(actor: str, reason: str | None) -> Republished:
    """It commits batch by batch, and is safe to interrupt and to repeat."""
    require_migrated()
    with engine().connect() as connection:
        with connection.begin():
            republishing.begin(connection)
        for versions in highest_versions():
            with connection.begin():
                republishing.note(connection, versions)
        with connection.begin():
            audit.record(connection, actor, "republish", reason)
        company_count = _publish_all(connection, "companies", _company_messages)
        user_count = _publish_all(connection, "users", _user_messages)
        without_row = republishing.count_without_row(connection)
        pending = overview.backlog(connection).pending
    return Republished(company_count, user_count, without_row, pending)


def _publish_all(
    connection: Connection,
    table: republishing.Table,
    messages: Callable[[Connection, Published], list[Message]],
) -> int:
    count, last = 0, NIL
    while True:
        with connection.begin():
            prefer_indexes(connection)
            published = republishing.replicas_after(connection, table, last, BATCH_SIZE)
            if not published:
                return count
            outbox.add(connection, messages(connection, published))
        queues.send("relay")
        count, last = count + len(published), max(published)


def _company_messages(connection: Connection, published: Published) -> list[Message]:
    rows = _raise(connection, "companies", companies.lock_rows(connection, published), published)
    return [message(row.id, outgoing.company_upserted(row)) for row in rows]


def _user_messages(connection: Connection, published: Published) -> list[Message]:
    rows = _raise(connection, "users", users.lock_rows(connection, published), published)
    roles = users.live_roles(connection, published)
    return [
        message(row.id, payload)
        for row in rows
        for payload in (outgoing.user_upserted(row), outgoing.access_changed(row, roles[row.id]))
    ]


def _raise(
    connection: Connection,
    table: republishing.Table,
    rows: Mapping[UUID, Row],
    published: Published,
) -> list[Row]:
    """Whatever was published since the topics were read has raised the row's own version."""
    versions = {key: max(row.version, published[key]) + 1 for key, row in rows.items()}
    republishing.save_versions(connection, table, versions)
    return [replace(row, version=versions[key]) for key, row in rows.items()]
