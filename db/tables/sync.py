"""The sync's own tables."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Computed,
    Float,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    Uuid,
    false,
    func,
    text,
)
from sqlalchemy.dialects.postgresql import JSONB

from db.tables import NAMING, gin, moment, partial, required, search, serial_id, texts
from domain.events import READABLE_KINDS

metadata = MetaData(schema="sync", naming_convention=NAMING)

aggregates = Table(
    "aggregates",
    metadata,
    Column("id", Uuid, primary_key=True),
    Column("type", Text, primary_key=True),
    required("size", Integer, default="2048"),
    *[
        required(name, BigInteger, default="-1")
        for name in ("snapshot", "block_version", "deletion")
    ],
    required("blocked", Boolean, default=false()),
    required("version", BigInteger, default="-1"),
    Column("event_id", Uuid),
    moment("occurred_at"),
    required("left_archived", Boolean, default=false()),
    Column("restored_to", Uuid),
    required("kafka_version", BigInteger, default="-1"),
    moment("kafka_time"),
    *[Column(name, BigInteger) for name in ("contradicted", "erased")],
    *[required(name, Boolean, default=false()) for name in ("rewound", "held")],
    # If the index named the versions themselves, each of their updates would need new index entries.
    Column(
        "awaiting",
        Boolean,
        Computed("snapshot < 0 AND version >= 0 AND deletion < 0", persisted=True),
    ),
    partial("ix_aggregates_awaiting", "id", where="awaiting"),
)


def _entry() -> list[Column[Any]]:
    return [
        required("key", Uuid),
        required("aggregate_type", Text),
        required("aggregate_id", Uuid),  # All zeros if the record names none.
        *[required(name, Text) for name in ("source", "position", "state")],
        required("repeat", Boolean),
        Column("event", JSON),  # The record as the rules read it.
        Column("record", LargeBinary),  # Its bytes and headers, while they may be read again.
        *texts("code", "error"),
        Column("changes", JSONB),
        moment("received_at", now=True),
        moment("dead_at"),
    ]


# A query uses one of these indexes only if it repeats the condition.
READABLE = f"state <> 'pending' AND event->>'kind' IN ({', '.join(map(repr, READABLE_KINDS))})"
UNDECODED = "coalesce(state) = 'dead' AND event->'flaw'->>'needs_schema' IS NOT NULL"

# The open entries. A new one enters only the first three indexes. `db.inbox` explains `coalesce`.
inbox = Table(
    "inbox",
    metadata,
    serial_id(),
    *_entry(),
    required("urgent", Boolean),
    required("reuses_id", Boolean, default=false()),
    required("attempts", Integer, default="0"),
    Column("waits_for", Text),
    Column("holder_id", Uuid),
    moment("replayed_at"),
    moment("due_at", server_default=func.now()),
    Index("ix_inbox_key", "aggregate_id", "key"),
    partial("ix_inbox_due", "aggregate_id", "id", where="coalesce(due_at) IS NOT NULL"),
    # By urgency first, or the sweeper would walk a whole import to look for lost live events.
    partial("ix_inbox_due_at", "urgent", "due_at", where="due_at IS NOT NULL"),
    partial("ix_inbox_waits_for", "waits_for", where="waits_for IS NOT NULL"),
    partial("ix_inbox_holder_id", "holder_id", where="holder_id IS NOT NULL"),
    partial("ix_inbox_readable", "aggregate_id", "id", where=READABLE),
    partial("ix_inbox_undecoded", "id", where=UNDECODED),
    partial("ix_inbox_dead", "id", where="state = 'dead'"),
    partial(
        "ix_inbox_dead_aggregate",
        "aggregate_id",
        "id",
        where="coalesce(state) IN ('dead', 'replayed')",
    ),
    partial(
        "ix_inbox_dead_event_id",
        text("(event ->> 'id')"),
        where="code IS NOT NULL AND coalesce(state) <> 'waiting'",
    ),
    gin("ix_inbox_search", search.ENTRY_HASHES, where="state <> 'pending'"),
)

history = Table(
    "history",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    *_entry(),
    *texts("action", "reason"),
    required("kept", Boolean, default=false()),
    moment("finished_at", now=True),
    # Its condition hides it from the search for a key, which would walk all of an aggregate's events.
    partial("ix_history_aggregate_id", "aggregate_id", where="aggregate_type IS NOT NULL"),
    Index("ix_history_key", "key", "aggregate_id"),
    Index("ix_history_correlation_id", text(search.CORRELATION_HASH)),
    partial("ix_history_finished_at", "finished_at", where="event IS NOT NULL"),
)

notifications = Table(
    "notifications",
    metadata,
    serial_id(),
    required("letter_id", BigInteger),
    required("body", JSON),
    required("attempts", Integer, default="0"),
    moment("due_at", now=True),
    Index("ix_notifications_letter_id", "letter_id"),
    Index("ix_notifications_due_at", "due_at"),
)

leases = Table(
    "leases", metadata, Column("name", Text, primary_key=True), moment("until", nullable=False)
)

reading_settings = Table(
    "reading_settings",
    metadata,
    Column("role", Text, primary_key=True),
    required("settings", JSONB),
)

losses = Table(
    "losses",
    metadata,
    Column("id", Uuid, primary_key=True),
    Column("type", Text, primary_key=True),
    moment("at", now=True),
)

verifications = Table(
    "verifications", metadata, serial_id(), moment("at", now=True), required("drift", JSONB)
)

audit = Table(
    "audit",
    metadata,
    serial_id(),
    moment("at", now=True),
    required("actor", Text),
    required("action", Text),
    Column("reason", Text),
    required("details", JSONB),
    Column("request_id", Uuid),
    Index("ix_audit_request_id", "request_id"),
    Index(
        "ix_audit_details",
        "details",
        postgresql_using="gin",
        postgresql_ops={"details": "jsonb_path_ops"},
    ),
)

console_sessions = Table(
    "console_sessions",
    metadata,
    Column("hash", LargeBinary, primary_key=True),
    required("token", LargeBinary),
    moment("expires_at", nullable=False),
)

# The last hour of the console's charts.
samples = Table(
    "samples",
    metadata,
    moment("at", now=True, primary_key=True),
    required("events", BigInteger),
    required("lag_seconds", Float),
)
