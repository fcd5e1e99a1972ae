"""Gives a task to whatever waited for a company that has come, or a number that is free."""

from collections.abc import Collection

from db.common.engine import engine
from db.common.rows import prefer_indexes
from db.sync import due
from worker import queues

BATCH_SIZE = 5_000


def send_due(work: list[due.Due]) -> None:
    for imported in (False, True):
        keys = [
            (each.aggregate_type, each.aggregate_id) for each in work if each.imported == imported
        ]
        queues.send_sync(keys, imported=imported)


def wake(causes: Collection[str] | None = None) -> list[due.Due]:
    """Make them due, and return them for `send_due`."""
    woken: list[due.Due] = []
    while True:
        with engine().begin() as connection:
            prefer_indexes(connection)
            batch = due.wake(connection, causes, BATCH_SIZE)
        woken += batch
        if len(batch) < BATCH_SIZE:
            return woken
