"""Brings a database to the newest schema, in one transaction."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy import text

from db.common.engine import connect


def upgrade(database_url: str) -> None:
    pool = connect(database_url)
    config = Config()
    config.set_main_option(
        "script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%")
    )
    with pool.begin() as connection:
        # Several replicas of a deployment may all migrate as they start.
        connection.execute(text("SELECT pg_advisory_xact_lock(hashtext('talent-sync migrate'))"))
        connection.execute(text("CREATE SCHEMA IF NOT EXISTS ops"))
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
    pool.dispose()
