"""The schema's revision: checking it, and bringing it up to date."""

from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection

from db.bulk import run
from runtime.errors import NewerSchema, NotMigrated

REVISION = "0002"


def require_current(connection: Connection) -> None:
    query = "SELECT to_regclass('ops.alembic_version') IS NOT NULL"
    if not run(connection, query).scalar():
        raise NotMigrated
    revision = run(connection, "SELECT version_num FROM ops.alembic_version").scalar() or ""
    if revision < REVISION:
        raise NotMigrated
    if revision > REVISION:
        raise NewerSchema(
            f"the database is at revision {revision}, and this release knows only up to "
            f"{REVISION}: upgrade talent-sync"
        )


def upgrade(connection: Connection) -> None:
    from alembic import command  # Slow to import, and every role checks the revision.
    from alembic.config import Config

    # Several replicas of a deployment may all migrate as they start.
    run(connection, "SELECT pg_advisory_xact_lock(hashtext('talent-sync migrate'))")
    with suppress(NotMigrated):
        return require_current(connection)
    run(connection, "CREATE SCHEMA IF NOT EXISTS ops")
    config = Config(attributes={"connection": connection})
    folder = Path(__file__).with_name("migrations")
    config.set_main_option("script_location", str(folder).replace("%", "%%"))
    return command.upgrade(config, "head")
