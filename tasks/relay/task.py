"""Defines the relay task, which sends the outbox's rows to Kafka, in order, at least once."""

import time
from collections.abc import Iterator
from uuid import UUID

from celery import signals

from db import counters, incidents, outbox, recovery
from db.bulk import try_lock
from db.engine import after_commit, transaction
from db.incidents import Evidence
from db.outbox import Unsent
from domain.outgoing import aggregate_type_of
from runtime import metrics, tracing
from tasks.relay import restore_check, withholding
from tasks.relay.publishing import Publisher
from tasks.running import guarded, health, one_turn
from worker import queues
from worker.app import app

BATCH_SIZE = 2_000
FEW_MESSAGES = 100
SHARED_RELAY_SECONDS = 0.25

_publisher = Publisher()
_backoff, _ = health("relay")
_shared_relay_at = 0.0  # When the relay that this process last delayed will start.


@signals.worker_process_init.connect
def _connect(**_: object) -> None:
    if "outbox" in app.amqp.queues.consume_from:
        with guarded("relay"):
            _publisher.connect()


def request_relay(messages: int, queued_seconds: float) -> None:
    """Send a relay task for the messages that a sync task has just committed.

    If small tasks are queueing for a second or more, a relay for each would make them later still.
    They then share one that starts a moment later.
    """
    global _shared_relay_at
    if messages > FEW_MESSAGES or queued_seconds < 1:
        queues.send("relay")
    elif time.monotonic() >= _shared_relay_at:
        _shared_relay_at = time.monotonic() + SHARED_RELAY_SECONDS
        queues.send("relay", countdown=SHARED_RELAY_SECONDS)


@app.task(name="relay", send_events=False)
def relay() -> None:
    """Send the outbox for one turn, and pass what is left to another relay task."""
    if _backoff.pausing:
        return
    with guarded("relay"):
        for _ in one_turn():
            # Check again after releasing the lock: another relay may have exited because we held it.
            if not (_send_batch() and _has_unsent()):
                return
        queues.send("relay")


def _has_unsent() -> bool:
    with transaction() as connection:
        return outbox.count_unsent(connection, 1) > 0


def _send_batch() -> bool:
    """Send the oldest rows, and delete those that Kafka acknowledges. Return False if they must wait.

    While this waits for Kafka, its transaction holds no row and no snapshot. It is open only for the
    relay's lock, which therefore ends the moment that its process dies.
    """
    with transaction(lock_seconds=60) as connection:
        has_lock = try_lock(connection, "relay")
        rows = outbox.unsent(connection, BATCH_SIZE) if has_lock else []
        # Look after reading the rows. A restore is noted before any row of its re-read is written.
        standing = recovery.standing(connection)
        if has_lock and standing.checked != standing.incarnation:
            restore_check.run(connection, standing)
            return True
        if withholding.must_wait(standing):
            after_commit(connection, lambda: queues.send("recover"))
            return False
        if not has_lock:
            if _backoff.trouble and outbox.count_unsent(connection, 1):
                raise _backoff.trouble  # The other relay's try is no sign that the outage has ended.
            return False
        (rows, withheld), began = withholding.sift(connection, rows, standing), time.time_ns()
        if withheld:
            outbox.remove(connection, withheld)
        # Asking for the lock again keeps the transaction from being ended as idle.
        delivery = _publisher.publish(
            rows,
            restore_check.header(standing),
            still_waiting=lambda: try_lock(connection, "relay"),
        )
        if delivery.unpublishable:
            outbox.park(connection, [row.id for row, _ in delivery.unpublishable])
            incidents.open_(connection, [_evidence(*each) for each in delivery.unpublishable])
        if delivery.acknowledged:
            outbox.remove(connection, delivery.acknowledged)
            counters.add(connection, {(metrics.PUBLISHED.name, ""): len(delivery.acknowledged)})
        outbox.raise_floor(connection)
    tracing.record("publish", began, _spans(rows, delivery.acknowledged))
    if delivery.outage:
        raise delivery.outage
    return True


def _spans(rows: list[Unsent], acknowledged: list[int]) -> Iterator[tracing.Item]:
    sent = set(acknowledged)
    for row in rows:
        if row.id in sent:
            attributes = {"messaging.message.id": row.event_id, "event_type": row.event_type}
            yield row.traceparent, attributes


def _evidence(row: Unsent, why: str) -> Evidence:
    detail = (
        f"Outbox row {row.id}, a {row.event_type}, is parked. {why}. Shorten the entity or raise the "
        f"limit, run `talent-sync republish {row.key}`, and close this."
    )
    kind = aggregate_type_of(row.event_type)
    return Evidence("UNPUBLISHABLE", detail, str(row.id), kind, UUID(row.key))
