"""Declares the sync's own tables."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Float,
    Identity,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    PrimaryKeyConstraint,
    SmallInteger,
    Table,
    Text,
    Uuid,
    false,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from db.tables import NAMING, gin, moment, partial, required, search, serial_id, texts

metadata = MetaData(schema="sync", naming_convention=NAMING)

queue = Table(
    "queue",
    metadata,
    required("id", BigInteger, Identity()),  # The order of arrival. An entry keeps it for good.
    moment("received_at", now=True),
    moment("due_at", now=True),  # It moves when the entry is put off, or the sweeper sends a task.
    required("aggregate_id", Uuid),  # All zeros if the record names none.
    required("key", Uuid),
    required("urgent", Boolean),
    required("aggregate_type", Text),
    required("entry", LargeBinary),  # An `Entry` as JSON, which PostgreSQL need not parse.
    required("record", LargeBinary),  # The original bytes and headers.
    PrimaryKeyConstraint("aggregate_id", "id"),
    partial("ix_queue_urgent", "id", where="urgent"),
    partial("ix_queue_background", "id", where="NOT urgent"),
)


def _judged_entry() -> list[Column[Any]]:
    return [
        Column("id", BigInteger, nullable=False, autoincrement=False),
        Column("version", BigInteger),
        required("timestamp", BigInteger, default="0"),
        moment("received_at", nullable=False),
        moment("dead_at"),
        required("aggregate_id", Uuid),
        required("key", Uuid),
        required("repeat", Boolean, default=false()),
        required("aggregate_type", Text),
        required("origin", Text),
        required("authority", Text),
        required("position", Text),
        required("state", Text),
        *texts("code", "error"),
        Column("changes", JSON),
        Column("event", JSON),  # The record as the rules read it.
        Column("record", LargeBinary),
    ]


# A query can use a partial index only if it repeats the index's condition.
UNDECODED = "event->'flaw'->>'needs_schema' IS NOT NULL"
STATUS_UNKNOWN = "dead_at IS NOT NULL AND event->>'status' IS NULL"
HANDLED = "(code IS NOT NULL OR authority IN ('correction', 'accepted'))"
FORGETTABLE = (
    "event IS NULL AND dead_at IS NULL AND NOT repeat"
    " AND coalesce(reason, '') NOT IN ('superseded', 'tombstone')"
)
EFFECTS = "(changes->>'effects')"
# A change of access, other than an ordinary creation. Every new row is tested, so no JSON is parsed.
NOTABLE = """strpos(CAST(changes AS text), '"effects"') > 0
    AND strpos(CAST(changes AS text), '"effects":["created"]') = 0
    AND strpos(CAST(changes AS text), '"effects":["created","roles_granted"]') = 0"""
NEVER_APPLIED = "code IS NOT NULL AND state <> 'applied' AND event IS NOT NULL"

set_aside = Table(
    "set_aside",
    metadata,
    *_judged_entry(),
    required("reuses_id", Boolean, default=false()),
    required("blocks", Boolean, default=false()),
    required("approved", Boolean, default=false()),
    required("first_id", BigInteger, default="0"),
    required("attempts", Integer, default="0"),
    required("rank", SmallInteger),  # See `db.set_aside.rank`.
    Column("waits_for", Text),
    Column("holder_id", Uuid),
    moment("replayed_at"),
    moment("due_at"),  # NULL for a dead letter, unless its cause has just gone.
    PrimaryKeyConstraint("id"),
    Index("ix_set_aside_key", "aggregate_id", "key"),
    partial(
        "ix_set_aside_scheduled",
        "aggregate_id",
        text("rank DESC"),
        "id",
        where="due_at IS NOT NULL",
    ),
    partial("ix_set_aside_unscheduled", "aggregate_id", "rank", "id", where="due_at IS NULL"),
    partial("ix_set_aside_due_at", "due_at", where="due_at IS NOT NULL"),
    partial("ix_set_aside_waits_for", "waits_for", where="waits_for IS NOT NULL"),
    partial("ix_set_aside_holder_id", "holder_id", where="holder_id IS NOT NULL"),
    partial("ix_set_aside_dead", "id", where="state = 'dead'"),
    partial("ix_set_aside_status_unknown", "dead_at", where=STATUS_UNKNOWN),
    partial("ix_set_aside_undecoded", "id", where=UNDECODED),
    Index("ix_set_aside_event_id", text("(event->>'id')")),
    Index("ix_set_aside_company_id", text(f"({search.ENTRY_COMPANY})")),
    gin("ix_set_aside_search", search.ENTRY_HASHES),
)

history = Table(
    "history",
    metadata,
    *_judged_entry(),
    *texts("action", "reason", "correlation_id"),
    moment("finished_at", now=True),
    # Pruning keeps these two parts of `event`, for the journal.
    Column("event_id", Uuid),
    moment("occurred_at"),
    Index("ix_history_key", "aggregate_id", "key"),
    partial("ix_history_finished_at", "finished_at", where="event IS NOT NULL"),
    partial("ix_history_forgettable", "finished_at", where=FORGETTABLE),
    partial("ix_history_notable", text(EFFECTS), "finished_at", where=NOTABLE),
    gin("ix_history_search", search.ENTRY_HASHES, postgresql_where=text(NEVER_APPLIED)),
    # Operators follow an entry by its id only if it was set aside, or if they handed it back.
    partial("ix_history_handled", "id", where=HANDLED),
    Index("ix_history_event_id", text(search.EVENT_ID_HASH)),
    partial(
        "ix_history_correlation_id",
        text(search.CORRELATION_HASH),
        where="correlation_id IS NOT NULL",
    ),
)

# The changes that no row of the history stands for. See `db.journal`.
journal = Table(
    "journal",
    metadata,
    serial_id(),
    moment("at", now=True),
    required("aggregate_type", Text),
    required("aggregate_id", Uuid),
    required("changes", JSON),
    *texts("actor", "action"),  # Of a change that had no event. The rest is about the event.
    Column("entry_id", BigInteger),
    Column("event_id", Uuid),
    moment("occurred_at"),
    Column("position", Text),
    Column("handed_back", Boolean),  # Whether an operator replayed, corrected or accepted it.
    Index("ix_journal_at", "at"),
    Index("ix_journal_effects", text(EFFECTS), "at"),
    Index("ix_journal_aggregate_id", "aggregate_id"),
)

former_contacts = Table(
    "former_contacts",
    metadata,
    serial_id(),
    moment("at", now=True),
    required("user_id", Uuid),
    required("contact", Text),  # A phone number, or an email in lower case.
    Index("ix_former_contacts_at", "at"),
    Index("ix_former_contacts_user_id", "user_id"),
    Index("ix_former_contacts_contact", text("hashtext(contact)")),
)

# What each preview showed, until its action is confirmed. It has ids and effects, and no personal data.
plans = Table(
    "plans",
    metadata,
    Column("id", Uuid, primary_key=True),
    moment("at", now=True),
    required("plan", LargeBinary),
    Index("ix_plans_at", "at"),
)

aggregates = Table(
    "aggregates",
    metadata,
    Column("id", Uuid, primary_key=True),
    Column("type", Text, primary_key=True),
    # These three repeat what operators and the sweeper look for in `state`.
    required("awaiting", Boolean, default=false()),
    required("restricted", Boolean, default=false()),
    moment("disputed_at"),  # Only until the dispute has its incident.
    required("state", JSON),
    partial("ix_aggregates_awaiting", "id", where="awaiting"),
    partial("ix_aggregates_disputed", "disputed_at", where="disputed_at IS NOT NULL"),
)

floors = Table(
    "floors",
    metadata,
    Column("name", Text, primary_key=True),
    required("floor", BigInteger),
    required("candidate", BigInteger),  # The floor may rise this far once `writers` have ended.
    required("writers", ARRAY(Text)),
    moment("checked_at", now=True),
)

# One row for each batch that left the outbox. Recovery from a restore reads it.
published = Table(
    "published",
    metadata,
    serial_id(),
    moment("at", now=True),
    required("event_ids", ARRAY(Uuid)),
    required("keys", ARRAY(Uuid)),
    Index("ix_published_at", "at"),
)

# This table has rows only during a recovery. See `domain.lost_messages`.
lost_messages = Table(
    "lost_messages",
    metadata,
    Column("key", Uuid, primary_key=True),
    required("aggregate_type", Text),
    required("version", BigInteger),
    required("status", Text),
    Column("own_status", Text),
    required("is_erasure", Boolean),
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
    moment("at", now=True),  # Of the latest change.
    moment("first_at", now=True),
    required("effects", ARRAY(Text), default="{}"),
    # How the aggregate stood before its first change.
    required("status", Text, default="Active"),
    Column("company_id", Uuid),
    Column("phone_number", Text),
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
    Column("subject", Text),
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
    moment("renew_at"),
)

# The last hour of the console's charts.
samples = Table(
    "samples",
    metadata,
    moment("at", now=True, primary_key=True),
    required("events", BigInteger),
    required("lag_seconds", Float),
)
