"""The settings under which the bridge reads, so that a record reads the same whoever reads it."""

from sqlalchemy import Connection

from db.bulk import run
from runtime.settings import Reading


def record(connection: Connection) -> None:
    statement = """
        INSERT INTO sync.reading_settings AS old VALUES ('bridge', :settings)
        ON CONFLICT (role) DO UPDATE SET settings = excluded.settings WHERE old.settings <> excluded.settings
    """
    run(connection, statement, settings=Reading.load().model_dump_json())


def in_force(connection: Connection) -> Reading:
    """This process's own settings, and the bridge's for those that it does not set."""
    bridges = run(connection, "SELECT settings FROM sync.reading_settings").scalar() or {}
    return Reading(**bridges | Reading.load().model_dump(exclude_unset=True))
