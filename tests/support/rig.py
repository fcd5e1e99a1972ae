"""A deployment under load, and the proof afterwards that nothing was lost, doubled or reordered."""

import threading
from collections import defaultdict
from contextlib import contextmanager
from itertools import pairwise
from random import Random
from unittest.mock import ANY

from tasks.relay.publishing import topic_of
from tests.support import stored
from tests.support.histories import assert_same, assert_tables_match, delivery, history, model
from tests.support.pin import Pin
from tests.support.waiting import wait_for

ROLES = ("bridge", "worker", "beat", "news")
PATIENCE_SECONDS = 180
# Kafka options that are shorter than the defaults, so that a killed consumer's partitions move sooner.
BRIEF = {"session.timeout.ms": 3000, "max.poll.interval.ms": 5000}
RAISED = 10**12  # Counting by ones never gets here, so a Version this high was raised.
AUTHOR_STATUS = {"Invited": "Active", "Blocked": "Blocked", "Archived": "Archived"}


class Rig:
    def __init__(self, deployment, seed, longest_outage_seconds=0):
        self.deployment, self.db, self.topics = deployment, deployment.db, deployment.topics
        self.random, self.longest_outage_seconds = Random(seed), longest_outage_seconds
        self.events = []
        self.talent = threading.Lock()  # A fault holds it to pause the load.
        self.caused = set()  # The kinds of incident that the faults should have opened.
        self.deleted_records = defaultdict(list)  # What was on a topic when a fault deleted it.
        stored.keep_written_messages(self.db)

    def processes(self, role):
        return [each for each in self.deployment.processes if each.name == role]

    def pick(self, role):
        return self.random.choice(self.processes(role))

    def new_history(self, length):
        """Return events of new aggregates in the order of delivery. `verify` expects them from now on."""
        events = history(self.random, length, 2 + length // 500, length // 8, len(self.events))
        self.events += events
        return delivery(self.random, events, delay=200)

    def load(self, length, seconds):
        return self.sending(self.new_history(length), seconds)

    @contextmanager
    def sending(self, pending, seconds):
        """Send the events over about that long. What is left when the block ends goes at once."""
        done = threading.Event()
        step = max(1, round(len(pending) / seconds / 10))

        def send():
            while pending and not done.wait(0.1):
                with self.talent:
                    self.deployment.send(*pending[:step])
                del pending[:step]

        sender = threading.Thread(target=send)
        sender.start()
        try:
            yield
        finally:
            done.set()
            sender.join()
        self.deployment.send(*pending)

    def read_to_the_end(self, role, topics):
        positions = stored.positions(self.db, consumer=role)
        return all(
            positions.get(place, 0) == end for place, end in self.deployment.ends(*topics).items()
        )

    def settle(self, seconds=90):
        """Wait until every queue is empty, from the first to the last."""
        outgoing = (self.topics.pin_companies_topic, self.topics.pin_users_topic)
        wait_for(lambda: self.read_to_the_end("bridge", self.topics.incoming), seconds)
        wait_for(lambda: not stored.has_unfinished_work(self.db) and Pin(self.db).quiet(), seconds)
        wait_for(lambda: self.read_to_the_end("news", outgoing), seconds)

    def see_events_flow(self):
        """Send a company, and wait until it has come all the way to news."""
        company, *_ = events = history(self.random, 3, 1, 1, len(self.events))
        self.events += events
        self.deployment.send(*events)
        query = "SELECT 1 FROM news.company_replicas WHERE id = :id"
        wait_for(lambda: self.db.value(query, id=company["Payload"]["Id"]), PATIENCE_SECONDS)

    def verify(self, seconds=90):
        self.settle(seconds)
        self.verify_tables()
        self.verify_topics()
        self.verify_news()
        self.verify_roles()

    def verify_tables(self):
        assert_tables_match(self.db, model(self.events))
        dead_letters = Pin(self.db).counter("talent_sync_dlq_total")
        assert dead_letters == 0, dead_letters
        # The counter rises with each application, and the history has each EventId once.
        applied = stored.count_finished(self.db, state="applied")
        counted = sum(
            stored.counter(self.db, "talent_sync_events_total", label=label)
            for label in ("created", "updated")
        )
        assert applied == stored.count_applied_event_ids(self.db) == counted

    def first_deliveries(self, topic):
        """Return the topic's messages by EventId, in order. A redelivery must be the very same message."""
        first = {}
        for record in self.deleted_records[topic] + self.deployment.published(topic):
            earlier = first.setdefault(record.headers["MessageId"], record)
            assert earlier.value == record.value, (earlier, record)
        return first

    def verify_topics(self):
        """Check that Kafka has each row of the outbox in order, and nothing else but after a restore."""
        written = stored.written_messages(self.db)
        seen_by_readers = {}
        for topic in self.topics.outgoing:
            first, rows, sent = self.first_deliveries(topic), defaultdict(list), defaultdict(list)
            for row in written:
                if topic_of(row["event_type"], self.topics) == topic:
                    rows[str(row["key"])].append((str(row["event_id"]), row["payload"]))
            surviving = {event_id for each in rows.values() for event_id, _ in each}
            for event_id, record in first.items():
                if event_id in surviving or "RESTORED" not in self.caused:
                    sent[record.key].append((event_id, record.body["Payload"]))
            assert_same(sent, rows)
            if topic != self.topics.pin_access_topic:
                uneven = [(key, each) for key, each in sent.items() if not counts_up(each)]
                assert not uneven, uneven[:3]
            seen_by_readers[topic] = newest(first.values())

        companies, users, access = seen_by_readers.values()
        for seen, table, field, column in [
            (companies, "companies", "Name", "name"),
            (users, "users", "PhoneNumber", "phone_number"),
        ]:
            rows = self.db.rows(f"SELECT id::text, version, status, {column} FROM identity.{table}")
            found = {
                key: (each["Version"], each.get("Status"), each.get(field))
                for key, each in seen.items()
            }
            expected = {}
            for row in rows:
                version = row["version"] if row["version"] < RAISED else ANY
                expected[row["id"]] = (version, row["status"], row[column])
            assert_same(found, expected)
        live = self.db.rows(
            "SELECT user_id::text, scope_id::text FROM identity.role_assignments WHERE revoked_at IS NULL"
        )
        assert_same(
            {key: role["ScopeId"] for key, each in access.items() for role in each["Roles"]},
            {row["user_id"]: row["scope_id"] for row in live},
        )

    def verify_news(self):
        def by_id(query):
            return {row.pop("id"): list(row.values()) for row in self.db.rows(query)}

        # A restore raises every counter, and publishes only what has changed.
        version = f"CASE WHEN entity.version < {RAISED} THEN {{}} END"
        ours, theirs = version.format("entity.version"), version.format("source_version")
        users = by_id(
            f"SELECT id, first_name || ' ' || last_name, company_id, {ours}, status "
            "FROM identity.users entity"
        )
        assert_same(
            by_id(
                f"SELECT id, display_name, replica.company_id, {theirs}, replica.status "
                "FROM news.author_replicas replica LEFT JOIN identity.users entity USING (id)"
            ),
            {key: [*row[:3], AUTHOR_STATUS[row[3]]] for key, row in users.items()},
        )
        assert_same(
            by_id(
                f"SELECT id, replica.name, {theirs}, replica.status = 'Active' "
                "FROM news.company_replicas replica LEFT JOIN identity.companies entity USING (id)"
            ),
            by_id(f"SELECT id, name, {ours}, status = 'Active' FROM identity.companies entity"),
        )

    def verify_roles(self):
        opened = {row["kind"]: row["detail"] for row in stored.incidents(self.db)}
        assert opened.keys() == self.caused, opened
        ended = [each.name for each in self.deployment.processes if not each.running]
        assert not ended, ended
        # Two errors are expected: Celery logs a child that a fault killed, and we log a refused row.
        errors = [
            line
            for line in self.deployment.log_lines()
            if line["level"] in ("error", "critical")
            and "SIGKILL" not in line["event"]
            and "function refuse_chosen" not in line.get("cause", "")
        ]
        assert not errors, errors[:3]
        for server in getattr(self.deployment.postgres, "members", [self.deployment.postgres]):
            assert "deadlock detected" not in server.log.read_text(), server.log


def counts_up(messages):
    """Return whether the Versions go from 1 with no gap, except where a restore has raised them."""
    versions = [0, *(payload["Version"] for _, payload in messages)]
    return all(new == old + 1 or new > max(old, RAISED) for old, new in pairwise(versions))


def newest(records):
    """Return each key's payload as a reader keeps it: only a higher Version replaces it."""
    kept = {}
    for record in records:
        payload = record.body["Payload"]
        if payload["Version"] > kept.get(record.key, {"Version": 0})["Version"]:
            kept[record.key] = payload
    return kept
