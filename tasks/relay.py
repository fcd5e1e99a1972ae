"""The relay: outbox rows to Kafka, in order, at least once."""

import time

from db.common.engine import engine
from db.common.heartbeats import Pulse
from db.common.rows import prefer_indexes, try_lock
from db.sync import outbox
from runtime.errors import Outage
from runtime.outages import Watch
from tasks.guard import guarded
from tasks.publishing import Publisher
from worker import queues
from worker.app import app

BATCH_SIZE = 2_000
TURN_SECONDS = 2  # Then it goes to the back of its queue, so that a worker can stop.

_watch, _pulse, _publisher = Watch(), Pulse("relay"), Publisher()


@app.task(name="relay", send_events=False)
def relay() -> None:
    if _watch.pausing:
        return
    with guarded(_watch):
        deadline = time.monotonic() + TURN_SECONDS
        # A nudge that found the lock taken has gone home, trusting its holder to look once more
        # after letting go.
        while _has_unsent() and _send_batch():
            if time.monotonic() > deadline:
                queues.send("relay")
                break
    if _watch.trouble or _pulse.trouble:
        _pulse.beat(_watch.trouble)  # So that `status` can say why the outbox is held.


def _has_unsent() -> bool:
    with engine().begin() as connection:
        prefer_indexes(connection)
        return outbox.has_unsent(connection)


def _send_batch() -> bool:
    """False if another relay is at work. Rows are marked only after Kafka has acknowledged them."""
    with engine().begin() as connection:
        if not try_lock(connection, "relay"):
            if _watch.trouble:
                raise Outage(_watch.trouble)  # Another's try is no sign that it has ended.
            return False
        prefer_indexes(connection)
        rows = outbox.unsent(connection, BATCH_SIZE)
        _publisher.publish(rows)
        outbox.mark_sent(connection, [row.id for row in rows])
    return True
