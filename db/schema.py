"""The schema's revision: checking it, and bringing it up to date."""

from pathlib import Path

from sqlalchemy import Connection

from db.bulk import run
from runtime.errors import NewerSchema, NotMigrated

REVISION = "0003"


def revision(connection: Connection) -> str | None:
    """Return the database's revision, or None if it has never been migrated. Refuse a newer one."""
    if not has_table(connection, "ops.alembic_version"):
        return None
    found: str | None = run(connection, "SELECT version_num FROM ops.alembic_version").scalar()
    if found and found > REVISION:
        raise NewerSchema(
            f"the database is at revision {found}, and this release knows only up to "
            f"{REVISION}: upgrade talent-sync"
        )
    return found


def has_table(connection: Connection, name: str) -> bool:
    """Look the table up in the catalog, which needs no privilege."""
    query = "SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname || '.' || tablename = :name)"
    return bool(run(connection, query, name=name).scalar())


def require_current(connection: Connection, news: bool = False) -> None:
    own_table = "news.seen_messages" if news else "sync.queue"
    if revision(connection) != REVISION or not has_table(connection, own_table):
        raise NotMigrated


def run_alembic(connection: Connection, stamp: bool) -> None:
    """Run the migrations. With `stamp`, only note the revision, for tables that were made as declared."""
    from alembic import command  # Slow to import, and every role checks the revision.
    from alembic.config import Config

    run(connection, "CREATE SCHEMA IF NOT EXISTS ops")
    config = Config(attributes={"connection": connection})
    folder = Path(__file__).with_name("migrations")
    config.set_main_option("script_location", str(folder).replace("%", "%%"))
    (command.stamp if stamp else command.upgrade)(config, "head")


def run_script(connection: Connection, name: str) -> None:
    script = (Path(__file__).parent / "setup" / name).read_text(encoding="utf-8")
    connection.exec_driver_sql(script, execution_options={"no_parameters": True})
