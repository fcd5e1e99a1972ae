"""Defines the tasks that beat sends, apart from the relay."""

from datetime import UTC, datetime, timedelta
from functools import partial

from db import (
    contradictions,
    counters,
    heartbeats,
    history,
    mass_change,
    notifications,
    outbox,
    queue,
    samples,
    sequences,
)
from db.bulk import delete_older
from db.engine import transaction
from db.reports import overview
from domain.events import AGGREGATE_TYPES
from runtime import metrics
from runtime.settings import Work
from tasks import scheduling
from tasks.dlq import announce_incidents
from tasks.recovery.steps import recover
from tasks.running import TURN_SECONDS, guarded, one_turn
from worker import queues
from worker.app import app

DISPUTES_AT_ONCE = 500
NOTIFICATIONS_PER_SWEEP = 5_000
PRUNE_BATCH_SIZE = 1_000
PLAN_DAYS = 1  # A preview can be confirmed for this long.


def sweep() -> None:
    """Send tasks for due work that has none, which makes a lost task harmless."""
    with transaction() as connection:
        sequences.catch_up(connection)
        queue.raise_floor(connection)
    scheduling.reclaim(urgent=True)
    scheduling.reclaim(urgent=False)
    with transaction() as connection:
        untold = notifications.due_letters(connection, NOTIFICATIONS_PER_SWEEP)
    if untold:
        queues.send("dlq", untold, expires=30)


def watch() -> None:
    """Open the incidents of disputes that have lasted, and have the webhook told of each new incident."""
    for kind in AGGREGATE_TYPES:
        for _ in one_turn():
            with transaction() as connection:
                opened = contradictions.open_confirmed(connection, kind, DISPUTES_AT_ONCE)
            if opened < DISPUTES_AT_ONCE:
                break
    announce_incidents()


def wake() -> None:
    scheduling.wake_all_that_are_over()


def sample() -> None:
    """Note the lag and the events done so far, for the console's charts."""
    with transaction() as connection:
        events = sum(
            count
            for (name, action), count in counters.totals(connection).items()
            if name == metrics.EVENTS.name and action != "waiting"  # It will be tried again.
        )
        samples.add(connection, events, overview.lag_seconds(connection))


def prune() -> None:
    """Remove, in small batches, what is finished and older than RETENTION_DAYS or JOURNAL_DAYS."""
    work = Work.load()
    retained = (history.prune, outbox.prune_published, outbox.prune_parked, heartbeats.prune)
    pruners = [(each, work.retention_days) for each in (*retained, mass_change.prune)]
    pruners += [
        (history.forget, work.journal_days),
        (partial(delete_older, "sync.journal"), work.journal_days),
        (partial(delete_older, "sync.former_contacts"), work.retention_days),
        (partial(delete_older, "sync.plans"), PLAN_DAYS),
    ]
    for _ in one_turn():
        pruner, days = pruners[0]
        with transaction() as connection:
            pruned = pruner(connection, datetime.now(UTC) - timedelta(days), PRUNE_BATCH_SIZE)
        if pruned < PRUNE_BATCH_SIZE:
            del pruners[0]
        if not pruners:
            return
    queues.send("prune", countdown=TURN_SECONDS)


for job in (sweep, watch, recover, wake, sample, prune):
    app.task(name=job.__name__, send_events=False)(guarded(job.__name__)(job))
