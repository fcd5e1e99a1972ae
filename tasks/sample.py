"""Notes the lag and the events done so far, for the console's charts."""

from db.admin import samples
from db.common import counters
from db.common.engine import engine
from db.sync import overview
from runtime import metrics
from runtime.outages import Watch
from tasks.guard import guarded
from worker.app import app

_watch = Watch()


@app.task(name="sample", send_events=False)
def sample() -> None:
    with guarded(_watch):
        take_sample()


def take_sample() -> None:
    with engine().begin() as connection:
        events = sum(
            count
            for (name, action), count in counters.totals(connection).items()
            if name == metrics.EVENTS.name and action != "waiting"  # That try is not its last.
        )
        backlog = overview.backlog(connection)
        lag = max(backlog.oldest_pending_seconds, backlog.oldest_unsent_seconds)
        samples.add(connection, events, lag)
