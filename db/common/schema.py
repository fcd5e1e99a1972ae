"""The check that a role or a command makes before it relies on the tables."""

from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from db.common.engine import as_failure, engine
from runtime.errors import NotMigrated, Outage

REVISION = "0001"


def require_migrated() -> None:
    try:
        with engine().connect() as connection:
            revision = connection.scalar(text("SELECT version_num FROM ops.alembic_version"))
    except DBAPIError as error:
        raise as_failure(error) from None
    if revision is None or revision < REVISION:
        raise NotMigrated


def refuse_unmigrated() -> None:
    """For a role as it starts: a database that does not answer is waited for, a wrong one is not."""
    try:
        require_migrated()
    except Outage as outage:
        if isinstance(outage, NotMigrated):
            raise
