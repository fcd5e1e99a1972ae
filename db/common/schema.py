"""The check that a role or a command makes before it relies on the tables."""

from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from db.common.engine import NOT_MIGRATED, as_failure, engine
from runtime.errors import Failure

REVISION = "0001"


def refuse_unmigrated() -> None:
    """Fail if the database answers and is not migrated. One that does not answer is waited for."""
    try:
        with engine().connect() as connection:
            revision = connection.scalar(text("SELECT version_num FROM ops.alembic_version"))
    except DBAPIError as error:
        if str(as_failure(error)) != NOT_MIGRATED:
            return
        revision = None
    if revision is None or revision < REVISION:
        raise Failure(NOT_MIGRATED)
