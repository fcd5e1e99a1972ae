"""Pruning, in small batches, of what is finished and older than RETENTION_DAYS."""

import time
from datetime import UTC, datetime, timedelta

from db.common import heartbeats
from db.common.engine import engine
from db.common.rows import prefer_indexes
from db.sync import retention
from news.retention import prune as prune_news
from runtime.outages import Watch
from runtime.settings import Work
from tasks.guard import guarded
from worker import queues
from worker.app import app

BATCH_SIZE = 1_000
TURN_SECONDS = 2

_PRUNERS = (retention.prune_inbox, retention.prune_outbox, prune_news, heartbeats.prune)
_watch = Watch()


@app.task(name="prune", send_events=False)
def prune() -> None:
    with guarded(_watch):
        if not prune_for_a_turn():
            queues.send("prune", countdown=TURN_SECONDS)


def prune_for_a_turn() -> bool:
    """Whether nothing old is left."""
    before = datetime.now(UTC) - timedelta(days=Work.load().retention_days)
    deadline = time.monotonic() + TURN_SECONDS
    for pruner in _PRUNERS:
        pruned = BATCH_SIZE
        while pruned == BATCH_SIZE:
            if time.monotonic() > deadline:
                return False
            with engine().begin() as connection:
                prefer_indexes(connection)
                pruned = pruner(connection, before, BATCH_SIZE)
    return True
