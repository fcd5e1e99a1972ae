"""Gives a task to whatever waited for a company that has come, or a number that is free."""

from collections.abc import Collection

from db.common.engine import engine
from db.common.rows import prefer_indexes
from db.sync import due
from runtime.outages import Watch
from tasks.guard import guarded
from worker import queues
from worker.app import app

BATCH_SIZE = 5_000

_watch = Watch()


@app.task(name="wake", send_events=False)
def wake() -> None:
    """A sync task wakes after its commit. This makes up for one that died before it could."""
    with guarded(_watch):
        send_due(woken())


def woken(
    causes: Collection[str] | None = None, ids: Collection[int] | None = None
) -> list[due.Due]:
    """Make them due, and return them. See `due.wake` for the arguments."""
    found: list[due.Due] = []
    while True:
        with engine().begin() as connection:
            prefer_indexes(connection)
            batch = due.wake(connection, causes, ids, BATCH_SIZE)
        found += batch
        if len(batch) < BATCH_SIZE:
            return found


def send_due(work: list[due.Due]) -> None:
    for imported in (False, True):
        keys = [
            (each.aggregate_type, each.aggregate_id) for each in work if each.imported == imported
        ]
        queues.send_sync(keys, imported=imported)
