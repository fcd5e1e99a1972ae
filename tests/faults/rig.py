"""A deployment under load, and the proof afterwards that nothing was lost, doubled or reordered."""

import threading
from collections import defaultdict
from contextlib import contextmanager
from random import Random

from tests.support.histories import assert_same, assert_tables_match, delivery, history, model
from tests.support.pin import Pin
from tests.support.waiting import wait_for

ROLES = ("bridge", "worker", "beat", "news")
AUTHOR_STATUS = {"Invited": "Active", "Blocked": "Blocked", "Archived": "Archived"}


class Rig:
    def __init__(self, deployment, seed, longest_outage_seconds=0):
        self.deployment, self.db, self.topics = deployment, deployment.db, deployment.topics
        self.random, self.longest_outage_seconds = Random(seed), longest_outage_seconds
        self.events = []
        self.caused = set()  # The kinds of incident that the faults should have opened.
        self.deleted_records = defaultdict(list)  # What was on a topic when a fault deleted it.

    def processes(self, role):
        return [each for each in self.deployment.processes if each.name == role]

    def pick(self, role):
        return self.random.choice(self.processes(role))

    def new_history(self, length):
        """Of new aggregates, in the order of delivery. It joins what `verify` expects."""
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
        rows = self.db.rows("SELECT * FROM ops.positions WHERE consumer = :role", role=role)
        stored = {(row["topic"], row["partition"]): row["next_offset"] for row in rows}
        return all(
            stored.get(place, 0) == end for place, end in self.deployment.ends(*topics).items()
        )

    def settle(self, seconds=90):
        """Wait until every queue is empty, from the first to the last."""
        outgoing = (self.topics.pin_companies_topic, self.topics.pin_users_topic)
        unfinished = "SELECT count(*) FROM sync.inbox WHERE state <> 'dead'"
        wait_for(lambda: self.read_to_the_end("bridge", self.topics.incoming), seconds)
        wait_for(lambda: self.db.value(unfinished) == 0 and Pin(self.db).quiet(), seconds)
        wait_for(lambda: self.read_to_the_end("news", outgoing), seconds)

    def verify(self, seconds=90):
        self.settle(seconds)
        self.verify_tables()
        self.verify_topics()
        self.verify_news()
        self.verify_roles()

    def verify_tables(self):
        assert_tables_match(self.db, model(self.events))
        assert Pin(self.db).counter("talent_sync_dlq_total") == 0
        # The counter rises with each application, and the inbox has each EventId once.
        applied = self.db.one(
            "SELECT count(*) AS rows, count(DISTINCT event->>'id') AS ids "
            "FROM sync.history WHERE state = 'applied'"
        )
        counted = self.db.value(
            "SELECT sum(value) FROM ops.counters "
            "WHERE name = 'talent_sync_events_total' AND label IN ('created', 'updated')"
        )
        assert applied["rows"] == applied["ids"] == counted

    def first_deliveries(self, topic):
        """Each key's payloads. A redelivery must be the very same message."""
        seen, payloads = {}, defaultdict(list)
        for record in self.deleted_records[topic] + self.deployment.published(topic):
            event_id = record.headers["MessageId"]
            if event_id not in seen:
                payloads[record.key].append(record.body["Payload"])
            assert seen.setdefault(event_id, record.value) == record.value
        return payloads

    def verify_topics(self):
        for topic, table, field, column in [
            (self.topics.pin_companies_topic, "companies", "Name", "name"),
            (self.topics.pin_users_topic, "users", "PhoneNumber", "phone_number"),
        ]:
            rows = self.db.rows(f"SELECT id::text, version, status, {column} FROM identity.{table}")
            assert_same(
                {
                    key: (
                        [each["Version"] for each in sent],
                        sent[-1].get("Status"),
                        sent[-1].get(field),
                    )
                    for key, sent in self.first_deliveries(topic).items()
                },
                {
                    row["id"]: (list(range(1, row["version"] + 1)), row["status"], row[column])
                    for row in rows
                },
            )
        access = self.first_deliveries(self.topics.pin_access_topic)
        written = self.db.rows(
            "SELECT key::text, json_agg(payload ORDER BY (payload->>'Version')::int) AS payloads "
            "FROM identity.outbox WHERE event_type = 'UserAccessChangedKafkaEvent' GROUP BY 1"
        )
        assert_same(access, {row["key"]: row["payloads"] for row in written})
        live = self.db.rows(
            "SELECT user_id::text, scope_id::text FROM identity.role_assignments WHERE revoked_at IS NULL"
        )
        assert_same(
            {key: role["ScopeId"] for key, sent in access.items() for role in sent[-1]["Roles"]},
            {row["user_id"]: row["scope_id"] for row in live},
        )

    def verify_news(self):
        def by_id(query):
            return {row.pop("id"): list(row.values()) for row in self.db.rows(query)}

        users = by_id(
            "SELECT id, first_name || ' ' || last_name, company_id, version, status FROM identity.users"
        )
        assert_same(
            by_id(
                "SELECT id, display_name, company_id, source_version, status FROM news.author_replicas"
            ),
            {key: [*row[:3], AUTHOR_STATUS[row[3]]] for key, row in users.items()},
        )
        assert_same(
            by_id("SELECT id, name, source_version, status = 'Active' FROM news.company_replicas"),
            by_id("SELECT id, name, version, status = 'Active' FROM identity.companies"),
        )

    def verify_roles(self):
        opened = {row["kind"]: row["detail"] for row in self.db.rows("SELECT * FROM ops.incidents")}
        assert opened.keys() == self.caused, opened
        assert [each.name for each in self.deployment.processes if not each.running] == []
        # Celery reports, as an error, the child that a fault killed.
        errors = [
            line
            for line in self.deployment.log_lines()
            if line["level"] in ("error", "critical") and "SIGKILL" not in line["event"]
        ]
        assert errors[:3] == []
        assert "deadlock detected" not in self.deployment.postgres.log.read_text()
