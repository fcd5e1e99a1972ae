"""The tasks that beat sends, apart from the relay."""

import time
from datetime import UTC, datetime, timedelta

from db import counters, heartbeats, history, notifications, outbox, samples
from db.engine import transaction
from db.reports import overview
from runtime import metrics
from runtime.settings import Work
from tasks import scheduling
from tasks.guard import guarded
from tasks.recovery import recover
from worker import queues
from worker.app import app

NOTIFICATIONS_PER_SWEEP = 5_000
PRUNE_BATCH_SIZE = 1_000
PRUNE_TURN_SECONDS = 2


def sweep() -> None:
    """Sends tasks for due work that has none. It makes a lost task harmless."""
    scheduling.reclaim(urgent=True)
    scheduling.reclaim(urgent=False)
    with transaction() as connection:
        untold = notifications.due_letters(connection, NOTIFICATIONS_PER_SWEEP)
    if untold:
        queues.send("dlq", untold, expires=30)


def wake() -> None:
    """A sync task wakes after its commit. This makes up for one that died before it could."""
    scheduling.wake_all_that_are_over()


def sample() -> None:
    """Notes the lag and the events done so far, for the console's charts."""
    with transaction() as connection:
        events = sum(
            count
            for (name, action), count in counters.totals(connection).items()
            if name == metrics.EVENTS.name and action != "waiting"  # That try is not its last.
        )
        backlog = overview.backlog(connection)
        lag = max(backlog.oldest_pending_seconds, backlog.oldest_unsent_seconds)
        samples.add(connection, events, lag)


def prune() -> None:
    """Removes, in small batches, what is finished and older than RETENTION_DAYS."""
    before = datetime.now(UTC) - timedelta(days=Work.load().retention_days)
    deadline = time.monotonic() + PRUNE_TURN_SECONDS
    for pruner in (history.prune, outbox.prune, heartbeats.prune):
        pruned = PRUNE_BATCH_SIZE
        while pruned == PRUNE_BATCH_SIZE:
            if time.monotonic() > deadline:
                queues.send("prune", countdown=PRUNE_TURN_SECONDS)
                return
            with transaction() as connection:
                pruned = pruner(connection, before, PRUNE_BATCH_SIZE)


for job in (sweep, recover, wake, sample, prune):
    app.task(name=job.__name__, send_events=False)(guarded(job.__name__)(job))
