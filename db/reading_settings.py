"""Shares a note for each owner: the bridge's reading settings, those of `migrate`, and the relay's."""

import json
from typing import Any

from sqlalchemy import Connection

from db.bulk import run
from runtime.settings import Reading


def save(connection: Connection, owner: str, settings: object) -> None:
    statement = """
        INSERT INTO sync.reading_settings AS old VALUES (:owner, :settings)
        ON CONFLICT (role) DO UPDATE SET settings = excluded.settings WHERE old.settings <> excluded.settings
    """
    run(connection, statement, owner=owner, settings=json.dumps(settings))


def of(connection: Connection, owner: str) -> dict[str, Any]:
    query = "SELECT settings FROM sync.reading_settings WHERE role = :owner"
    return run(connection, query, owner=owner).scalar() or {}


def record(connection: Connection) -> None:
    """Store this process's reading settings as the bridge's."""
    save(connection, "bridge", Reading.load().model_dump(mode="json"))


def in_force(connection: Connection) -> Reading:
    """Return this process's reading settings, with the bridge's values for those that it does not set."""
    return Reading(**of(connection, "bridge") | Reading.load().model_dump(exclude_unset=True))
