"""The highest Version that Kafka has had of each entity, kept in a table of one connection."""

from collections.abc import Mapping
from typing import Literal
from uuid import UUID

from sqlalchemy import Connection, text

from db.common.rows import as_json
from domain.entities import SYNC_SOURCE

Table = Literal["companies", "users"]


def begin(connection: Connection) -> None:
    connection.execute(
        text("""
            DROP TABLE IF EXISTS pg_temp.published;
            CREATE TEMPORARY TABLE published (id uuid PRIMARY KEY, version bigint NOT NULL)
        """)
    )


def note(connection: Connection, versions: Mapping[UUID, int]) -> None:
    connection.execute(
        text("""
            INSERT INTO pg_temp.published AS old
            SELECT key::uuid, value::bigint FROM json_each_text(:versions)
            ON CONFLICT (id) DO UPDATE SET version = excluded.version
            WHERE excluded.version > old.version
        """),
        {"versions": as_json(versions)},
    )


def replicas_after(
    connection: Connection, table: Table, after: UUID, limit: int
) -> dict[UUID, int]:
    """The next of Talent's replicas by id, each with the Version that was noted for it, or 0."""
    rows = connection.execute(
        text(f"""
            SELECT id, coalesce((SELECT version FROM pg_temp.published WHERE id = replica.id), 0)
            FROM identity.{table} replica
            WHERE id > :after AND sync_source = :source ORDER BY id LIMIT :limit
        """),
        {"after": after, "source": SYNC_SOURCE, "limit": limit},
    )
    return dict(rows.all())


def save_versions(connection: Connection, table: Table, versions: Mapping[UUID, int]) -> None:
    """Hold the rows' locks."""
    connection.execute(
        text(f"""
            UPDATE identity.{table} SET version = value::bigint
            FROM json_each_text(:versions) WHERE id = key::uuid
        """),
        {"versions": as_json(versions)},
    )


def count_without_row(connection: Connection) -> int:
    query = """
        SELECT count(*) FROM pg_temp.published
        WHERE NOT EXISTS (SELECT FROM identity.users WHERE id = published.id)
            AND NOT EXISTS (SELECT FROM identity.companies WHERE id = published.id)
    """
    return int(connection.scalar(text(query)))
