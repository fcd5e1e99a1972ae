"""The sync's own intake and transactions on real PostgreSQL, without Kafka, Redis or Celery."""

import itertools
import json
import time
from collections import defaultdict
from uuid import UUID

from bridge import intake
from db import entries, queue
from db.engine import transaction
from domain.records import Record
from runtime.settings import Reading
from tasks import periodic, scheduling
from tasks.sync.apply import Batch
from tasks.sync.isolation import apply_due
from tasks.sync.task import put_off_seconds
from tests.support import stored

# The words that `inspect` shows as an event's source, as an origin and an authority.
SOURCES = {
    "kafka": ("kafka", "ordinary"),
    "reread": ("kafka", "reread"),
    "import": ("import", "ordinary"),
    "repair": ("import", "correction"),
}

_offsets = itertools.count()


def record(event, aggregate_type="User", key=None, headers=(), timestamp=None):
    """Return an envelope, or raw bytes, as a record at a new position."""
    value = json.dumps(event).encode() if isinstance(event, dict) else event
    key = key.encode() if isinstance(key, str) else key
    return Record(
        f"topic/0/{next(_offsets)}",
        value,
        timestamp or time.time_ns() // 1_000_000,
        aggregate_type,
        key,
        headers,
    )


class InlineSync:
    def __init__(self, db):
        self.db = db

    def store(self, *events, source="kafka"):
        records = [each if isinstance(each, Record) else record(each) for each in events]
        read = intake.reader(Reading.load())
        arrivals = [read(each, *SOURCES[source]) for each in records]
        with transaction() as connection:
            store = queue.add if source in ("kafka", "reread") else entries.add_unless_known
            return store(connection, intake.with_keys_settled(connection, arrivals))

    def task(self, kind, *ids):
        """Run one task's transactions, and return their commits."""
        commits = []
        apply_due(Batch(kind, [UUID(str(key)) for key in ids], put_off_seconds(10)), commits.append)
        return commits

    def work(self):
        """Do what is due, as the tasks would, until nothing is."""
        while due := stored.due_aggregates(self.db):
            ids = defaultdict(list)
            for row in due:
                ids[row["aggregate_type"]].append(row["aggregate_id"])
            for kind in sorted(ids):
                self.task(kind, *ids[kind])
            scheduling.wake_all_that_are_over()

    def watch(self):
        """Let the grace of each dispute pass, and open the incidents of those that remain."""
        stored.age(self.db, "disputes", by="1 minute")
        periodic.watch()

    def together(self, *events, source="kafka"):
        self.store(*events, source=source)
        self.work()
        if stored.has_disputes(self.db):
            self.watch()

    def one_by_one(self, *events, source="kafka"):
        for event in events:
            self.together(event, source=source)

    def retry(self, times=1):
        """Let the time of each entry's next try come."""
        for _ in range(times):
            stored.make_all_due(self.db)
            self.work()
