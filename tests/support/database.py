"""Plain SQL for tests, as other PIN code would write it, and databases to run it in."""

import secrets
import uuid
from functools import cache
from typing import Any

import psycopg2
from sqlalchemy import create_engine, make_url, text

from devstack.postgres import Postgres


class Database:
    """Runs each call in a transaction of its own. Parameters are named: `WHERE id = :id`."""

    def __init__(self, url: str) -> None:
        self.url = url
        primary = {"target_session_attrs": "primary"}
        self.engine = create_engine(
            "postgresql+psycopg2://",
            creator=lambda: psycopg2.connect(url, **primary),
            pool_pre_ping=True,
        )

    def rows(self, sql: str, /, **params: object) -> list[dict[str, Any]]:
        with self.engine.begin() as connection:
            return [dict(row) for row in connection.execute(text(sql), params).mappings()]

    def one(self, sql: str, /, **params: object) -> dict[str, Any] | None:
        """Return the only row, or None, so that a test can wait for it."""
        rows = self.rows(sql, **params)
        assert len(rows) <= 1, f"{len(rows)} rows from {sql}"
        return rows[0] if rows else None

    def value(self, sql: str, /, **params: object) -> Any:
        """Return the first column of the only row, or None."""
        row = self.one(sql, **params)
        return next(iter(row.values())) if row else None

    def run(self, sql: str, /, **params: object) -> int:
        """Commit the statement, and return how many rows it touched."""
        with self.engine.begin() as connection:
            return connection.execute(text(sql), params).rowcount

    def set_defaults(self, **settings: object) -> None:
        """Give the database's new connections these settings, as its administrator would."""
        name = self.value("SELECT current_database()")
        for setting, value in settings.items():
            self.run(f"ALTER DATABASE {name} SET {setting} = {value}")

    def add_user(self) -> tuple[str, str]:
        """Create a PostgreSQL user with no privilege, and return its name and its URL."""
        name, password = f"user_{secrets.token_hex(4)}", secrets.token_hex(8)
        self.run(f"CREATE USER {name} PASSWORD '{password}'")
        url = make_url(self.url).set(username=name, password=password)
        return name, url.render_as_string(hide_password=False)

    def close(self) -> None:
        self.engine.dispose()


def create_database(postgres: Postgres, *, migrated: bool = True) -> str:
    """Create a database, and return its URL. A migrated one is a copy of a template."""
    name = f"test_{uuid.uuid4().hex[:12]}"
    if not migrated:
        return postgres.create_database(name)
    return postgres.create_database(name, _template(postgres))


def drop_database(postgres: Postgres, url: str) -> None:
    postgres.drop_database(url.rpartition("/")[2])


def migrate(url: str) -> None:
    from admin.actions.migrating import bring_up_to_date
    from db import engine

    pool = engine.connect(url)
    with pool.begin() as connection:
        bring_up_to_date(connection)
    pool.dispose()


@cache
def _template(postgres: Postgres) -> str:
    """Migrate a database once for each server, and return its name."""
    name = f"template_{uuid.uuid4().hex[:12]}"
    migrate(postgres.create_database(name))
    return name
