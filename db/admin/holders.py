"""The one write to a user whom PIN created. Only an operator can ask for it, never the sync."""

from sqlalchemy import Connection, text

from domain.entities import User


def save_number(connection: Connection, row: User) -> None:
    """Hold the row's lock."""
    connection.execute(
        text("UPDATE identity.users SET phone_number = :number, version = :version WHERE id = :id"),
        {"id": row.id, "number": row.phone_number, "version": row.version},
    )
