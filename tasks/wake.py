"""Gives a task to whatever waited for a company that has come, or a number that is free."""

from collections.abc import Collection, Sequence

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
        wake_for(None)


def wake_for(causes: Collection[str] | None) -> None:
    """Wake what waited for these company ids and numbers, or else for any."""
    with engine().begin() as connection:
        prefer_indexes(connection)
        ids = due.wakeable(connection, causes)
    wake_rows(ids)


def wake_rows(ids: Sequence[int]) -> None:
    for start in range(0, len(ids), BATCH_SIZE):
        with engine().begin() as connection:
            prefer_indexes(connection)
            woken = due.wake(connection, ids[start : start + BATCH_SIZE])
        send_due(woken)


def send_due(work: list[due.Due]) -> None:
    for imported in (False, True):
        keys = [
            (each.aggregate_type, each.aggregate_id) for each in work if each.imported == imported
        ]
        queues.send_sync(keys, imported=imported)
