"""The relay: outbox rows to Kafka, in order, at least once."""

import time
from collections.abc import Iterator
from uuid import UUID

from celery import signals

from db import counters, incidents, outbox
from db.bulk import try_lock
from db.engine import transaction
from db.incidents import Evidence
from db.outbox import Unsent
from domain.outgoing import aggregate_type_of
from runtime import metrics, tracing
from tasks.guard import guarded, health
from tasks.relay.failover_check import Witness
from tasks.relay.publishing import Publisher
from worker import queues
from worker.app import app

BATCH_SIZE = 2_000
TURN_SECONDS = 2  # Then it goes to the back of its queue, so that a worker can stop.

_publisher, _witness = Publisher(), Witness()
_backoff, _ = health("relay")


@signals.worker_process_init.connect
def _connect(**_: object) -> None:
    if "outbox" in app.amqp.queues.consume_from:
        with guarded("relay"):
            _publisher.connect()


@app.task(name="relay", send_events=False)
def relay() -> None:
    if _backoff.pausing:
        return
    with guarded("relay"):
        deadline = time.monotonic() + TURN_SECONDS
        # A nudge that found the lock taken has gone home, trusting its holder to look once more
        # after letting go.
        while _send_batch() and _has_unsent():
            if time.monotonic() > deadline:
                queues.send("relay")
                break


def _has_unsent() -> bool:
    with transaction() as connection:
        return outbox.count_unsent(connection, 1) > 0


def _send_batch() -> bool:
    """False if another relay is at work. What Kafka acknowledged is marked, whatever became of the rest.

    While it waits for Kafka, the transaction holds no row and no snapshot. It is open for the sake of
    the relay's lock, which so ends the moment that its process dies.
    """
    with transaction(lock_seconds=60) as connection:
        _witness.check(connection)
        if not try_lock(connection, "relay"):
            if _backoff.trouble and outbox.count_unsent(connection, 1):
                raise _backoff.trouble  # Another's try is no sign that it has ended.
            return False
        rows, began = outbox.unsent(connection, BATCH_SIZE), time.time_ns()
        if not rows:
            return True
        _witness.sees(rows)
        # Asking for the lock again keeps the transaction from being ended as idle.
        delivery = _publisher.publish(rows, still_waiting=lambda: try_lock(connection, "relay"))
        if delivery.unpublishable:
            outbox.park(connection, [row.id for row, _ in delivery.unpublishable])
            incidents.open_(connection, [_evidence(*each) for each in delivery.unpublishable])
        if delivery.acknowledged:
            outbox.mark_sent(connection, delivery.acknowledged)
            counters.add(connection, {(metrics.PUBLISHED.name, ""): len(delivery.acknowledged)})
    tracing.record("publish", began, _spans(rows, delivery.acknowledged))
    if delivery.outage:
        raise delivery.outage
    return True


def _spans(rows: list[Unsent], acknowledged: list[int]) -> Iterator[tracing.Item]:
    sent = set(acknowledged)
    for row in rows:
        if row.id in sent:
            yield (
                row.traceparent,
                {"messaging.message.id": row.event_id, "event_type": row.event_type},
            )


def _evidence(row: Unsent, why: str) -> Evidence:
    detail = (
        f"Outbox row {row.id}, a {row.event_type}, is parked. {why}. Shorten the entity or raise the "
        f"limit, run `talent-sync republish {row.key}`, and close this."
    )
    kind = aggregate_type_of(row.event_type)
    return Evidence("UNPUBLISHABLE", detail, str(row.id), kind, UUID(row.key))
