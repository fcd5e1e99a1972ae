"""Reads, locks, writes and publishes the rows of companies and users, which other PIN code shares."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar
from uuid import UUID

from msgspec.structs import astuple, replace
from sqlalchemy import Connection, Table

from db import outbox, roles
from db.bulk import DIALECT, as_array, as_json, load, run, try_lock_rows, write_quietly
from db.tables import identity
from domain.entities import Company, Entity, User
from domain.events import AggregateType
from domain.outgoing import (
    Payload,
    access_changed,
    company_upserted,
    message,
    user_upserted,
)
from runtime.errors import Failure

Row = TypeVar("Row", bound=Entity)


@dataclass(frozen=True)
class EntityTable(Generic[Row]):
    table: Table
    row: type[Row]
    snapshot: Callable[[Row], Payload]
    lock: str
    unique: str  # The column that two rows may compete for.
    at_creation: Mapping[str, str]  # The SQL for the columns that are set only once.

    @cached_property
    def name(self) -> str:
        return self.table.fullname

    @cached_property
    def types(self) -> dict[str, str]:
        """Return the SQL type of each field of a row."""
        columns = self.table.columns
        return {name: columns[name].type.compile(DIALECT) for name in self.row.__struct_fields__}

    def read(self, connection: Connection, ids: Collection[UUID]) -> dict[UUID, Row]:
        query = f"SELECT {', '.join(self.types)} FROM {self.name} WHERE id = ANY(:ids)"
        return {row.id: row for row in load(connection, self.row, query, ids=as_array(ids))}

    def try_lock(
        self, connection: Connection, ids: Collection[UUID]
    ) -> tuple[dict[UUID, Row], set[UUID]]:
        """Lock the rows without waiting. Return those that we hold, and the ids that others hold."""
        columns = ", ".join(self.types)
        rows, busy = try_lock_rows(
            connection, self.row, self.name, ids, lock=self.lock, columns=columns
        )
        return {row.id: row for row in rows}, busy

    def existing(self, connection: Connection, ids: Collection[UUID]) -> set[UUID]:
        query = f"SELECT id FROM {self.name} WHERE id = ANY(:ids)"
        return set(run(connection, query, ids=as_array(ids)).scalars())

    def ids_after(
        self, connection: Connection, after: UUID, limit: int, condition: str
    ) -> list[UUID]:
        query = (
            f"SELECT id FROM {self.name} WHERE id > :after AND {condition} ORDER BY id LIMIT :limit"
        )
        return list(run(connection, query, after=after, limit=limit).scalars())

    def save(self, connection: Connection, new: Sequence[Row], changed: Sequence[Row]) -> None:
        """Insert the `new` replicas, and update the `changed` ones, whose rows we have locked.

        They go in the order of the unique column, so that two tasks which claim the same values
        rarely deadlock.
        """
        values = {name: name for name in self.types} | dict(self.at_creation)
        updated = [name for name in self.types if name != "id" and name not in self.at_creation]
        update = f"""
            UPDATE {self.name} old SET {", ".join(f"@{name} = new.{name}" for name in updated)}
            FROM {{new}} WHERE old.@id = new.id
        """
        insert = f"""
            INSERT INTO {self.name} ({", ".join(values)}) SELECT {", ".join(values.values())} FROM {{new}}
        """
        for statement, rows in ((update, changed), (insert, new)):
            ordered = map(astuple, sorted(rows, key=lambda row: getattr(row, self.unique) or ""))
            if rows and write_quietly(connection, statement, self.types, ordered) != len(rows):
                raise Failure(f"a trigger or a policy of {self.name} kept a row from being written")

    def publish(
        self,
        connection: Connection,
        rows: Collection[Row],
        *,
        above: int = 0,
        with_roles: bool = False,
        correlation_id: str | None = None,
    ) -> None:
        """Publish locked rows as they stand, PIN's own too, under their next Version above `above`."""
        rows = [replace(row, version=max(row.version, above) + 1) for row in rows]
        versions = {row.id: row.version for row in rows}
        statement = f"""
            UPDATE {self.name} SET @version = (CAST(:versions AS jsonb) -> CAST(@id AS text))::bigint
            WHERE @id = ANY(:ids)
        """
        run(connection, statement, versions=as_json(versions), ids=as_array(versions))
        live = roles.live(connection, versions if with_roles else ())
        messages = []
        for row in rows:
            messages.append(message(row, self.snapshot(row), correlation_id))
            if with_roles:
                messages.append(message(row, access_changed(row, live[row.id]), correlation_id))
        outbox.add(connection, messages)

    def set_own_status(self, connection: Connection, key: UUID, status: str) -> None:
        """Set PIN's own status as other PIN code would, which revokes and publishes too."""
        function = "set_user_status" if self.row is User else "set_company_status"
        run(connection, f"SELECT identity.{function}(:id, :status)", id=key, status=status)

    def raise_versions(self, connection: Connection, ids: Collection[UUID], floor: int) -> int:
        """Raise the counters to `floor` without publishing, and return how many rows were not locked."""
        statement = f"""
            UPDATE {self.name} SET @version = greatest(@version, :floor) WHERE @id = ANY(ARRAY(
                SELECT id FROM {self.name} WHERE id = ANY(:ids) FOR NO KEY UPDATE SKIP LOCKED
            ))
        """
        return run(connection, statement, ids=as_array(ids), floor=floor).rowcount


# NO KEY lets users be added to a company while it is being changed.
COMPANIES = EntityTable(
    identity.companies,
    Company,
    company_upserted,
    lock="NO KEY UPDATE",
    unique="slug",
    at_creation={"slug": "slug", "type": "type", "external_talent_tenant_id": "id"},
)
# The full lock also stops a new session or role, whose foreign key needs the row, from slipping in
# between our revoking and our commit.
USERS = EntityTable(
    identity.users,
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
