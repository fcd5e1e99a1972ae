"""Reads and changes the product's private tables, so that no test has to name them.

A new layout of the tables then changes only this file, and `plans.py`, which fills them in bulk.
`db` is a `Database`. Keywords, where a function takes any, keep the rows with those column values.
"""

from db import outbox
from db.engine import transaction

# The tables on which a test can trap a role, as (statement, table).
BRIDGE_STORES = ("INSERT", "sync.queue")
RELAY_FINISHES = ("DELETE", "identity.outbox")

ONE_COUNTER_SHARD = """
    CREATE FUNCTION one_shard() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN new.shard = 0; RETURN new; END';
    CREATE TRIGGER one_shard BEFORE INSERT ON ops.counters FOR EACH ROW EXECUTE FUNCTION one_shard()
"""

# Statements for a transaction that the test keeps open.
LOCK_HEARTBEATS = "LOCK ops.heartbeats"
LOCK_REVISION = "LOCK ops.alembic_version"
SET_REVISION = "UPDATE ops.alembic_version SET version_num = '{}'".format
LOCK_FIRST_QUEUED = "SELECT FROM sync.queue ORDER BY id LIMIT 1 FOR UPDATE"
LOCK_FREE_QUEUED = "SELECT id FROM sync.queue FOR UPDATE SKIP LOCKED"
LOCK_AGGREGATE = "SELECT FROM sync.aggregates WHERE id = :id FOR UPDATE"
PARSE_STORED_EVENTS = "SELECT convert_from(entry, 'UTF8')::jsonb FROM sync.queue"
MESSAGES_OF_KEY = "SELECT event_type, payload FROM identity.outbox WHERE key = :key ORDER BY id"
NOTIFICATION_WAIT = "SELECT due_at - now() FROM sync.notifications"

_ENTRY = "id, key, aggregate_type, aggregate_id, received_at, record, position, event, state"
_JUDGED = f"{_ENTRY}, code, error, dead_at"
_OPEN = f"""(
    SELECT {_JUDGED}, due_at, attempts, holder_id, waits_for FROM sync.set_aside
    UNION ALL SELECT {_ENTRY}, NULL, NULL, NULL, due_at, 0, NULL, NULL
    FROM sync.queue, LATERAL (SELECT convert_from(entry, 'UTF8')::json) entry (body),
        LATERAL (SELECT body->>'position', body->'event', 'pending') fields (position, event, state)
) open"""
_FINISHED = "sync.history"
# Open and finished entries alike, to select from.
ENTRIES = f"""(
    SELECT {_JUDGED}, NULL AS reason FROM {_OPEN} UNION ALL SELECT {_JUDGED}, reason FROM sync.history
) entries"""
_OPEN_TABLES = ("sync.queue", "sync.set_aside")
_MESSAGE = "id, event_id, event_type, key, payload, correlation_id, traceparent, occurred_at"
_UNSENT = "parked_at IS NULL"


def _where(equal):
    return " AND ".join(["true", *(f"{name} = :{name}" for name in equal)])


def _rows(db, source, equal, order="id"):
    return db.rows(f"SELECT * FROM {source} WHERE {_where(equal)} ORDER BY {order}", **equal)


def _count(db, source, equal):
    return db.value(f"SELECT count(*) FROM {source} WHERE {_where(equal)}", **equal)


def everything(db):
    """Return all that storing and applying an event writes to private tables, to compare later."""
    tables = (*_OPEN_TABLES, "sync.history", "sync.notifications")
    rows = [db.rows(f"SELECT t::text FROM {table} t ORDER BY 1") for table in tables]
    return rows, written_messages(db)


# Entries: one for each record that the sync has stored.


def entries(db, **equal):
    """Return open and finished entries alike, oldest first."""
    return _rows(db, ENTRIES, equal)


def open_entries(db, **equal):
    """Return the entries that are pending, waiting, dead or replayed, oldest first."""
    return _rows(db, _OPEN, equal)


def dead_letters(db):
    return open_entries(db, state="dead")


def finished_entries(db, **equal):
    return _rows(db, _FINISHED, equal)


def count_finished(db, **equal):
    return _count(db, _FINISHED, equal)


def count_stored(db, event_ids):
    """Return how many of these EventIds have an entry, open or finished."""
    query = f"SELECT count(DISTINCT key) FROM {ENTRIES} WHERE key = ANY(CAST(:ids AS uuid[]))"
    return db.value(query, ids=list(event_ids))


def count_applied_event_ids(db):
    query = "SELECT count(DISTINCT event->>'id') FROM sync.history WHERE state = 'applied'"
    return db.value(query)


def count_overtaken_by_block(db):
    """Return how many entries were still open when the only block finished."""
    return db.value(f"""
        SELECT (SELECT count(*) FROM {_OPEN}) + count(*) FROM sync.history
        WHERE finished_at > (SELECT finished_at FROM sync.history WHERE event->>'kind' = 'Blocked')
    """)


def has_disputes(db):
    """Return whether PIN differs from a last word that has no incident yet."""
    return db.value("""
        SET LOCAL enable_seqscan = off; SET LOCAL jit = off;
        SELECT EXISTS (SELECT FROM sync.aggregates WHERE disputed_at IS NOT NULL)
    """)


def has_work_in_flight(db):
    """Return whether an entry is due or a message is unsent. One snapshot answers for both."""
    return db.value(f"""
        SELECT EXISTS (SELECT FROM {_OPEN} WHERE due_at <= now())
            OR EXISTS (SELECT FROM identity.outbox WHERE {_UNSENT})
    """)


def has_unfinished_work(db):
    """Return whether an entry is pending or waiting, or a recovery from a restore is under way."""
    return db.value(f"""
        SELECT EXISTS (SELECT FROM {_OPEN} WHERE state <> 'dead') OR EXISTS (TABLE ops.recovery)
    """)


def all_overdue(db, seconds, **equal):
    """Return whether there are open entries, and each has been due for that long."""
    query = f"""
        SELECT max(due_at) < now() - :seconds * interval '1 second' FROM {_OPEN}
        WHERE {_where(equal)}
    """
    return db.value(query, seconds=seconds, **equal)


def make_retries_due(db):
    """Bring the next try of each waiting entry forward to now."""
    db.run("UPDATE sync.set_aside SET due_at = now() WHERE state = 'waiting'")


def due_aggregates(db):
    return db.rows("""
        SET LOCAL enable_seqscan = off; SET LOCAL jit = off;
        SELECT aggregate_type, aggregate_id FROM sync.queue WHERE due_at <= now()
        UNION SELECT aggregate_type, aggregate_id FROM sync.set_aside WHERE due_at <= now()
    """)


def make_all_due(db):
    """Bring the next try of each entry that waits, or was put off, forward to now."""
    for table in _OPEN_TABLES:
        db.run(f"UPDATE {table} SET due_at = now() WHERE due_at IS NOT NULL")


def make_overdue(db, aggregate_id, seconds):
    earlier = f"- interval '{seconds} seconds'"
    for table in _OPEN_TABLES:
        times = f"due_at = due_at {earlier}, received_at = received_at {earlier}"
        db.run(f"UPDATE {table} SET {times} WHERE aggregate_id = :id", id=aggregate_id)


def make_tasks_look_lost(db):
    """Make the entries that are due a minute overdue, so that the next sweep sends their tasks."""
    earlier = "- interval '1 minute'"
    for table in _OPEN_TABLES:
        times = f"due_at = due_at {earlier}, received_at = received_at {earlier}"
        db.run(f"UPDATE {table} SET {times} WHERE due_at <= now()")


def give_up_waiting(db):
    """Turn the waiting entries into dead letters, and return how many there were."""
    return db.run(
        "UPDATE sync.set_aside SET state = 'dead', dead_at = now(), due_at = NULL WHERE state = 'waiting'"
    )


def strip_finished_events(db, reason):
    """Remove the event from the entries that finished for that reason, as pruning may."""
    db.run("UPDATE sync.history SET event = NULL WHERE reason = :reason", reason=reason)


def forget_finished_entries(db):
    db.run("DELETE FROM sync.history")


def forget_all_that_is_set_aside(db):
    """Remove the open entries, the incidents and the count of losses."""
    db.run("DELETE FROM sync.set_aside; DELETE FROM ops.incidents; DELETE FROM sync.losses")


def aggregates_without_snapshot(db):
    return db.rows("SELECT id FROM sync.aggregates WHERE state->'snapshot' IS NULL")


def unreadable_and_erased(db):
    """Return the positions of the records that had no Version, and were skipped for an erased user."""
    query = "SELECT position FROM sync.history WHERE reason = 'erased' AND version < 0"
    return [row["position"] for row in db.rows(query)]


def counted_losses(db):
    """Return the aggregates that count towards the mass-change limit."""
    return db.rows("TABLE sync.losses")


# Time.

_TIMES = {
    "open entries": ("sync.queue sync.set_aside", "received_at"),
    "finished entries": ("sync.history", "finished_at"),
    "other changes": ("sync.journal sync.former_contacts", "at"),
    "previews": ("sync.plans", "at"),
    "sent messages": ("sync.published", "at"),
    "disputes": ("sync.aggregates", "disputed_at"),
    "replicas": ("identity.talent_sync_states", "created_at"),
    "losses": ("sync.losses", "at"),
    "samples": ("sync.samples", "at"),
    "audit": ("sync.audit", "at"),
    "renewals of sessions": ("sync.console_sessions", "renew_at"),
}


def age(db, *things, by):
    """Make the things older by an interval: `age(db, "open entries", by="15 days")`."""
    for tables, column in map(_TIMES.__getitem__, things):
        for table in tables.split():
            db.run(f"UPDATE {table} SET {column} = {column} - CAST(:by AS interval)", by=by)


def end_grace_of_disputes(db, but):
    """Let the grace of each dispute pass, except for these aggregates."""
    statement = """
        UPDATE sync.aggregates SET disputed_at = now() + interval '1 hour' * (
            CASE WHEN id = ANY(CAST(:but AS uuid[])) THEN 1 ELSE -1 END
        ) WHERE disputed_at IS NOT NULL
    """
    db.run(statement, but=list(but))


# Outgoing messages.


def keep_written_messages(db):
    """Copy each new row of the outbox to a table of the test's own, which no relay touches."""
    db.run(f"""
        CREATE SCHEMA test;
        CREATE TABLE test.written_messages AS SELECT {_MESSAGE} FROM identity.outbox;
        CREATE FUNCTION test.copy_messages() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
        BEGIN
            INSERT INTO test.written_messages SELECT {_MESSAGE} FROM written;
            RETURN NULL;
        END $$;
        CREATE TRIGGER copy_messages AFTER INSERT ON identity.outbox REFERENCING NEW TABLE AS written
        FOR EACH STATEMENT EXECUTE FUNCTION test.copy_messages()
    """)


def written_messages(db, **equal):
    """Return the messages that were written to the outbox, in order.

    Sent ones are sure to be among them only after `keep_written_messages`.
    """
    table = db.value("SELECT to_regclass('test.written_messages')::text") or "identity.outbox"
    return _rows(db, f"(SELECT {_MESSAGE} FROM {table}) messages", equal)


def has_unsent_messages(db, older_than):
    oldest = f"SELECT min(occurred_at) FROM identity.outbox WHERE {_UNSENT}"
    return db.value(f"SELECT ({oldest}) < now() - CAST(:age AS interval)", age=older_than)


def mark_messages_sent(db):
    """Do what the relay does once Kafka has acknowledged, and return how many messages it took."""
    ids = [row["id"] for row in db.rows(f"SELECT id FROM identity.outbox WHERE {_UNSENT}")]
    with transaction() as connection:
        outbox.remove(connection, ids)
    return len(ids)


def add_parked_message(db, age):
    """Add a message that Kafka refused that long ago, with its open incident."""
    statement = """
        WITH parked AS (
            INSERT INTO identity.outbox (event_type, key, payload, parked_at)
            VALUES ('UserBlockedKafkaEvent', gen_random_uuid(), '{}', now() - CAST(:age AS interval))
            RETURNING id
        )
        INSERT INTO ops.incidents (kind, subject, detail) SELECT 'UNPUBLISHABLE', id, '' FROM parked
    """
    db.run(statement, age=age)


def parked_messages(db):
    return db.rows("SELECT * FROM identity.outbox WHERE parked_at IS NOT NULL")


# Notifications for the webhook.


def notifications(db):
    return _rows(db, "sync.notifications", {})


def set_notification_attempts(db, attempts):
    db.run("UPDATE sync.notifications SET attempts = :attempts", attempts=attempts)


def make_notifications_due(db):
    db.run("UPDATE sync.notifications SET due_at = now()")


# What operators see.


def audit(db, **equal):
    return _rows(db, "sync.audit", equal)


def add_to_audit(db, actor):
    db.run(
        "INSERT INTO sync.audit (actor, action, details) VALUES (:actor, 'close', '{}')",
        actor=actor,
    )


def console_sessions(db):
    return db.rows("TABLE sync.console_sessions")


def expire_console_sessions(db):
    db.run("UPDATE sync.console_sessions SET expires_at = now()")


def samples(db):
    return _rows(db, "sync.samples", {}, order="at")


def incidents(db):
    """Return open and closed incidents alike, oldest first."""
    return _rows(db, "ops.incidents", {})


def open_incidents(db):
    return [each for each in incidents(db) if not each["closed_at"]]


def open_gap_incident(db, subject):
    statement = (
        "INSERT INTO ops.incidents (kind, subject, detail) VALUES ('GAP', :subject, 'A gap.')"
    )
    db.run(statement, subject=subject)


def close_incidents(db):
    db.run("UPDATE ops.incidents SET closed_at = now()")


def counter(db, name, **equal):
    equal |= {"name": name}
    return db.value(f"SELECT sum(value) FROM ops.counters WHERE {_where(equal)}", **equal) or 0


def counters(db):
    return _rows(db, "ops.counters", {}, order="name, label, shard")


def reset_counters(db):
    db.run("DELETE FROM ops.counters")


# The roles' health and their positions in Kafka.


def last_heartbeat(db):
    return db.value("SELECT max(seen_at) FROM ops.heartbeats")


def trouble(db, role):
    """Return the outage that the role says it is waiting out, or an empty text."""
    return db.value("SELECT max(trouble) FROM ops.heartbeats WHERE role = :role", role=role) or ""


def is_heartbeat_blocked(db):
    return db.value(
        "SELECT count(*) FROM pg_locks WHERE relation = 'ops.heartbeats'::regclass AND NOT granted"
    )


def make_roles_look_killed(db):
    db.run("UPDATE ops.heartbeats SET stopped = false, seen_at = now() - interval '1 minute'")


def positions(db, **equal):
    """Return the next offset to read, by topic and partition."""
    rows = _rows(db, "ops.positions", equal, order="topic")
    return {(row["topic"], row["partition"]): row["next_offset"] for row in rows}


def set_bridge_position(db, next_offset, end_at_joining=0):
    """Record that the bridge has just checked its position in a made-up partition."""
    statement = """
        INSERT INTO ops.positions (consumer, topic, partition, next_offset, end_at_joining)
        VALUES ('bridge', 't', 0, :next, :end) ON CONFLICT (consumer, topic, partition)
        DO UPDATE SET next_offset = :next, end_at_joining = :end, checked_at = now()
    """
    db.run(statement, next=next_offset, end=end_at_joining)


def rewind_positions(db, consumer):
    db.run("UPDATE ops.positions SET next_offset = 0 WHERE consumer = :name", name=consumer)


def forget_positions(db, consumer):
    db.run("DELETE FROM ops.positions WHERE consumer = :name", name=consumer)


def empty_news(db):
    """Remove the news replicas and news' positions in one transaction, as a restore would."""
    db.run("""
        TRUNCATE news.author_replicas, news.company_replicas, news.seen_messages;
        DELETE FROM ops.positions WHERE consumer = 'news'
    """)


def is_recovering(db):
    return bool(db.rows("TABLE ops.recovery"))


def set_recovery(db, **columns):
    changes = ", ".join(f"{name} = :{name}" for name in columns)
    assert db.run(f"UPDATE ops.recovery SET {changes}", **columns)


def set_topic_ids(db, topic_id):
    db.run("UPDATE ops.positions SET topic_id = :id", id=topic_id)


def make_worker_look_killed(db, pid):
    statement = (
        "UPDATE ops.heartbeats SET seen_at = now() - interval '1 minute' WHERE instance LIKE :pid"
    )
    assert db.run(statement, pid=f"%/{pid}")


def restart_sequences(db):
    """Put every sequence back at its start, where logical replication leaves it."""
    for row in db.rows("SELECT oid::regclass::text AS name FROM pg_class WHERE relkind = 'S'"):
        db.run(f"ALTER SEQUENCE {row['name']} RESTART")


def set_queue_sequence(db, value):
    db.run("SELECT setval('sync.queue_id_seq', :value)", value=value)


# The revision, and rows in the layout of an earlier release.


def revision(db):
    return db.value("SELECT version_num FROM ops.alembic_version")


def add_blocked_user_in_format_1(db, id):
    """Record that a user's snapshot 1 has applied, and then Talent's block 2."""
    statement = """
        INSERT INTO sync.aggregates (id, type, snapshot, word, blocked, version)
        VALUES (:id, 'User', 1, 2, true, 2)
    """
    db.run(statement, id=id)


def apply_version_in_format_2(db, id, version):
    """Record that an event with that Version has applied to the aggregate."""
    statement = "UPDATE sync.aggregates SET version = :version, event_id = id WHERE id = :id"
    db.run(statement, id=id, version=version)
