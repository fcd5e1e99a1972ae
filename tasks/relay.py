"""The relay: outbox rows to Kafka, in order, at least once."""

import time

from db import outbox
from db.bulk import try_lock
from db.engine import transaction
from tasks.guard import guarded, health
from tasks.publishing import Publisher
from worker import queues
from worker.app import app

BATCH_SIZE = 2_000
TURN_SECONDS = 2  # Then it goes to the back of its queue, so that a worker can stop.

_publisher = Publisher()
_backoff, _ = health("relay")


@app.task(name="relay", send_events=False)
def relay() -> None:
    if _backoff.pausing:
        return
    with guarded("relay"):
        deadline = time.monotonic() + TURN_SECONDS
        # A nudge that found the lock taken has gone home, trusting its holder to look once more
        # after letting go.
        while _has_unsent() and _send_batch():
            if time.monotonic() > deadline:
                queues.send("relay")
                break


def _has_unsent() -> bool:
    with transaction() as connection:
        return outbox.has_unsent(connection)


def _send_batch() -> bool:
    """False if another relay is at work. Rows are marked only after Kafka has acknowledged them.

    While it waits for Kafka, the transaction holds no row and no snapshot. It is open for the sake of
    the relay's lock, which so ends the moment that its process dies.
    """
    with transaction(lock_seconds=60) as connection:
        if not try_lock(connection, "relay"):
            if _backoff.trouble:
                raise _backoff.trouble  # Another's try is no sign that it has ended.
            return False
        rows = outbox.unsent(connection, BATCH_SIZE)
        _publisher.publish(rows)
        outbox.mark_sent(connection, [row.id for row in rows])
    return True
