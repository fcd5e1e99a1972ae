"""Keeps the sequences above the ids in their tables. Logical replication copies only the rows."""

from sqlalchemy import Connection

from db.bulk import run
from runtime.logs import log


def lagging(connection: Connection) -> list[str]:
    """Return the sequences that would give out an id which is in use."""
    return list(run(connection, "SELECT ids::text FROM ops.lagging_sequences()").scalars())


def catch_up(connection: Connection) -> None:
    """Set each lagging sequence forward. A rollback does not undo that."""
    for name in run(connection, "SELECT ids::text FROM ops.advance_sequences() ids").scalars():
        log.warning("a sequence was behind its table, and is set forward", sequence=name)
