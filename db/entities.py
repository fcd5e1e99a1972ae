"""Reading, locking and writing the rows of companies and users, which other PIN code shares."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar
from uuid import UUID

from sqlalchemy import Connection

from db import outbox
from db.bulk import as_array, as_json, load, run, write_quietly
from domain.entities import SYNC_SOURCE, Company, Entity, User
from domain.events import AggregateType
from domain.outgoing import Payload, company_upserted, message, user_upserted
from runtime.errors import Failure

Row = TypeVar("Row", bound=Entity)


@dataclass(frozen=True)
class EntityTable(Generic[Row]):
    name: str
    row: type[Row]
    snapshot: Callable[[Row], Payload]
    lock: str
    unique: str
    at_creation: Mapping[str, str]  # The SQL for the columns that are set only once.

    def read(
        self, connection: Connection, ids: Collection[UUID], locking: str = ""
    ) -> dict[UUID, Row]:
        columns = ", ".join(self.row.__struct_fields__)
        query = f"SELECT {columns} FROM {self.name} WHERE id = ANY(:ids) {locking}"
        return {row.id: row for row in load(connection, self.row, query, ids=as_array(ids))}

    def lock_free(
        self, connection: Connection, ids: Collection[UUID]
    ) -> tuple[dict[UUID, Row], set[UUID]]:
        """The rows that we now hold, as they were last committed, and those that others hold."""
        held = self.read(connection, ids, f"FOR {self.lock} SKIP LOCKED")
        return held, self.existing(connection, set(ids) - held.keys())

    def existing(self, connection: Connection, ids: Collection[UUID]) -> set[UUID]:
        query = f"SELECT id FROM {self.name} WHERE id = ANY(:ids)"
        return set(run(connection, query, ids=as_array(ids)).scalars() if ids else ())

    def ids_after(
        self, connection: Connection, after: UUID, limit: int, condition: str
    ) -> list[UUID]:
        query = (
            f"SELECT id FROM {self.name} WHERE id > :after AND {condition} ORDER BY id LIMIT :limit"
        )
        return list(run(connection, query, after=after, limit=limit).scalars())

    def save_versions(self, connection: Connection, rows: Sequence[Row]) -> None:
        """Of locked rows, PIN's own too."""
        statement = f"""
            UPDATE {self.name} SET version = (CAST(:versions AS jsonb) -> id::text)::bigint
            WHERE id = ANY(:ids)
        """
        versions = {row.id: row.version for row in rows}
        run(connection, statement, versions=as_json(versions), ids=as_array(versions))

    def raise_versions(self, connection: Connection, ids: Collection[UUID], floor: int) -> int:
        """Returns how many rows were free."""
        statement = f"""
            UPDATE {self.name} SET version = greatest(version, :floor) WHERE id = ANY(ARRAY(
                SELECT id FROM {self.name} WHERE id = ANY(:ids) FOR NO KEY UPDATE SKIP LOCKED
            ))
        """
        return run(connection, statement, ids=as_array(ids), floor=floor).rowcount

    def publish_as_it_stands(self, connection: Connection, key: UUID) -> bool:
        """For an experiment that is rolled back. Returns whether there was a free row to write."""
        rows = list(self.lock_free(connection, [key])[0].values())
        self.save(connection, rows)
        outbox.add(connection, [message(key, self.snapshot(row)) for row in rows])
        return bool(rows)

    def save(self, connection: Connection, rows: Sequence[Row]) -> None:
        """In the order of the unique column, so two tasks that claim the same values cannot deadlock."""
        values = {name: name for name in self.row.__struct_fields__} | dict(self.at_creation)
        updated = [name for name in values if name != "id" and name not in self.at_creation]
        statement = f"""
            INSERT INTO {self.name} AS old ({", ".join(values)})
            SELECT {", ".join(values.values())}
            FROM json_populate_recordset(NULL::{self.name}, $1)
            ON CONFLICT (id) DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in updated)}
            WHERE old.sync_source = '{SYNC_SOURCE}'
        """
        ordered = sorted(rows, key=lambda row: getattr(row, self.unique) or "")
        if rows and write_quietly(connection, statement, ordered) != len(rows):
            raise Failure("PIN created a row with the same id meanwhile")  # The next try sees it.


# NO KEY, so that users can be added to a company while it is being changed.
COMPANIES = EntityTable(
    "identity.companies",
    Company,
    company_upserted,
    lock="NO KEY UPDATE",
    unique="slug",
    at_creation={"slug": "slug", "type": "type", "external_talent_tenant_id": "id"},
)
# The full lock also stops a new session or role, whose foreign key needs the row, from slipping in
# between our revoking and our commit.
USERS = EntityTable(
    "identity.users",
    User,
    user_upserted,
    lock="UPDATE",
    unique="phone_number",
    at_creation={
        "type": "type",
        "external_talent_user_id": "id",
        "contacts_managed_by": "'TalentSync'",
        "registered_via": "'TalentSync'",
    },
)


def of_type(kind: AggregateType) -> EntityTable[Company] | EntityTable[User]:
    return USERS if kind == "User" else COMPANIES
