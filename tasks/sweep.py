"""The sweeper: sends tasks for due work that has none. It makes a lost task harmless."""

import time

from db.common.engine import engine
from db.common.rows import prefer_indexes
from db.sync import due, notices
from runtime.outages import Watch
from tasks.guard import guarded
from tasks.wake import BATCH_SIZE, send_due
from worker import queues
from worker.app import app

GRACE_SECONDS = 8  # Time for a task that has left the queue to finish.
TURN_SECONDS = 3

_watch = Watch()


@app.task(name="sweep", send_events=False)
def sweep() -> None:
    with guarded(_watch):
        _reclaim(imported=False)
        _reclaim(imported=True)
        with engine().connect() as connection:
            unannounced = notices.due_letters(connection, BATCH_SIZE)
        if unannounced:
            queues.send("announce", unannounced, expires=30)


def _reclaim(imported: bool) -> None:
    """Work that fell due before the oldest queued task was sent has lost its own.

    Anything later may be in the queue still, so a queue that is merely long is not flooded.
    """
    deadline = time.monotonic() + TURN_SECONDS
    while time.monotonic() < deadline:
        age = queues.sync_backlog_seconds(imported) + GRACE_SECONDS
        with engine().begin() as connection:
            prefer_indexes(connection)
            lost = due.reclaim(connection, imported, age, BATCH_SIZE)
        send_due(lost)
        if len(lost) < BATCH_SIZE:
            return
