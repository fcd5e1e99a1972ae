"""The identity tables that PIN shares, and the sync's own."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Float,
    ForeignKey,
    Identity,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    Uuid,
    false,
    func,
    text,
)
from sqlalchemy.dialects.postgresql import JSONB

from db.common.rows import moment
from db.common.tables import NAMING

metadata = MetaData(schema="identity", naming_convention=NAMING)


def _required(name: str, kind: Any, *constraints: Any, default: Any = None) -> Column[Any]:
    return Column(name, kind, *constraints, nullable=False, server_default=default)


def _texts(*names: str) -> list[Column[str]]:
    return [Column(name, Text) for name in names]


def _random_id() -> Column[Any]:
    return Column("id", Uuid, primary_key=True, server_default=func.gen_random_uuid())


def _serial_id() -> Column[int]:
    return Column("id", BigInteger, Identity(), primary_key=True)


def _partial(name: str, *columns: Any, where: str, unique: bool = False) -> Index:
    return Index(name, *columns, postgresql_where=text(where), unique=unique)


companies = Table(
    "companies",
    metadata,
    Column("id", Uuid, primary_key=True),
    _required("type", Text),
    _required("name", Text),
    _required("slug", Text),
    _required("status", Text),
    Column("external_talent_tenant_id", Uuid),
    Column("logo_file_id", Uuid),
    *_texts("legal_name", "inn", "kpp", "ogrn", "legal_address"),
    *_texts("suspension_reason", "local_status", "description", "sync_source"),
    Column("workspace_settings", JSONB),
    Column("replica_version", BigInteger),
    moment("last_synced_at"),
    _required("version", BigInteger, default="0"),
    Index("ux_companies_slug", "slug", unique=True),
)

users = Table(
    "users",
    metadata,
    Column("id", Uuid, primary_key=True),
    _required("type", Text),
    _required("status", Text),
    *_texts("local_status", "first_name", "last_name", "middle_name", "phone_number", "email"),
    moment("email_confirmed_at"),
    Column("external_talent_user_id", Uuid),
    Column("company_id", Uuid, ForeignKey("companies.id")),
    *_texts("contacts_managed_by", "registered_via", "sync_source"),
    *_texts("password_hash", "pin_code_hash"),
    _required("is_two_factor_enabled", Boolean, default=false()),
    Column("replica_version", BigInteger),
    _required("version", BigInteger, default="0"),
    _partial("ux_users_phone_number", "phone_number", where="status <> 'Archived'", unique=True),
    Index("ix_users_company_id", "company_id"),
)

role_assignments = Table(
    "role_assignments",
    metadata,
    _random_id(),
    _required("user_id", Uuid, ForeignKey("users.id")),
    _required("role", Text),
    _required("scope_type", Text),
    Column("scope_id", Uuid),
    moment("revoked_at"),
    Index("ix_role_assignments_user_id", "user_id"),
)

refresh_sessions = Table(
    "refresh_sessions",
    metadata,
    _random_id(),
    _required("user_id", Uuid, ForeignKey("users.id")),
    _required("status", Text),
    moment("revoked_at"),
    Index("ix_refresh_sessions_user_id", "user_id"),
)

care_tickets = Table(
    "care_tickets",
    metadata,
    _random_id(),
    _required("user_id", Uuid),
    _required("holder_user_id", Uuid),
    _required("status", Text, default="Open"),
    moment("created_at", now=True),
    moment("closed_at"),
    Index("ix_care_tickets_user_id", "user_id"),
    _partial(
        "ux_care_tickets_open", "user_id", "holder_user_id", where="status = 'Open'", unique=True
    ),
)

talent_sync_states = Table(
    "talent_sync_states",
    metadata,
    _random_id(),
    _required("aggregate_type", String(32)),
    _required("external_id", Uuid),
    _required("local_id", Uuid),
    _required("last_applied_version", BigInteger, default="0"),
    _required("last_event_id", Uuid),
    moment("last_event_at", nullable=False),
    _required("status", String(32), default="Synced"),
    Column("last_error", String(1024)),
    moment("created_at", now=True),
    moment("updated_at", now=True),
    CheckConstraint("last_applied_version >= 0", name="ck_talent_sync_states_version"),
    Index("ux_talent_sync_states_type_external", "aggregate_type", "external_id", unique=True),
    Index("ix_talent_sync_states_local_id", "local_id"),
    Index("ix_talent_sync_states_last_event_at", "last_event_at"),
    # The few tenants and the few troubled rows, found without walking a million users.
    _partial("ix_talent_sync_states_tenants", "last_event_at", where="aggregate_type = 'Tenant'"),
    _partial("ix_talent_sync_states_troubled", "status", "id", where="status <> 'Synced'"),
)

outbox = Table(
    "outbox",
    metadata,
    _serial_id(),
    _required("event_id", Uuid, default=func.gen_random_uuid()),
    _required("event_type", Text),
    _required("key", Uuid),
    _required("payload", JSON),
    *_texts("correlation_id", "traceparent"),
    moment("occurred_at", now=True),
    moment("sent_at"),
    CheckConstraint(
        "event_type IN ('CompanyUpsertedKafkaEvent', 'CompanySuspendedKafkaEvent', "
        "'UserUpsertedKafkaEvent', 'UserBlockedKafkaEvent', 'UserAccessChangedKafkaEvent')",
        name="ck_outbox_event_type",
    ),
    _partial("ix_outbox_unsent", "id", where="sent_at IS NULL"),
)

# One row for each aggregate that a task has seen: its lock, and the fields of `status.Marks`.
aggregates = Table(
    "aggregates",
    metadata,
    Column("id", Uuid, primary_key=True),
    Column("type", Text, primary_key=True),
    *[_required(mark, BigInteger, default="-1") for mark in ("snapshot", "word", "deletion")],
    _required("blocked", Boolean, default=false()),
    _required("version", BigInteger, default="-1"),
    Column("event_id", Uuid),
    moment("occurred_at"),
    _required("left_archived", Boolean, default=false()),
    _partial(
        "ix_aggregates_awaiting", "id", where="snapshot < 0 AND version >= 0 AND deletion < 0"
    ),
    schema="sync",
)

# Every record that was read: the queue while unfinished, the dead letters, and then the history.
inbox = Table(
    "inbox",
    metadata,
    _serial_id(),
    Column("key", Uuid, nullable=False, comment="The EventId, or else derived from the position."),
    _required("aggregate_type", Text),
    Column("aggregate_id", Uuid, nullable=False, comment="All zeros if the record names none."),
    _required("source", Text),
    _required("position", Text),
    _required("repeat", Boolean, default=false()),
    Column("event", JSON, comment="The record as the rules read it."),
    Column("record", LargeBinary, comment="Its bytes and headers, while they may be read again."),
    _required("state", Text, default="pending"),
    _required("attempts", Integer, default="0"),
    *_texts("action", "reason", "code", "error"),
    Column("waits_for", Text, comment="The company's id or the number that is in the way."),
    Column("holder_id", Uuid, comment="The user who holds the snapshot's number."),
    moment("received_at", now=True),
    moment("replayed_at"),
    moment("due_at", server_default=func.now()),
    moment("dead_at"),
    moment("finished_at"),
    Index("ux_inbox_key", "key", unique=True),
    Index("ix_inbox_aggregate_id", "aggregate_id"),
    _partial("ix_inbox_open", "aggregate_id", where="finished_at IS NULL"),
    # By source first, or the sweeper would walk a whole import to look for lost live events.
    _partial("ix_inbox_due_at", "source", "due_at", where="due_at IS NOT NULL"),
    _partial("ix_inbox_waits_for", "waits_for", where="waits_for IS NOT NULL"),
    _partial("ix_inbox_dead", "id", where="state = 'dead'"),
    _partial("ix_inbox_dead_event_id", text("(event ->> 'id')"), where="state = 'dead'"),
    _partial(
        "ix_inbox_finished_at", "finished_at", where="finished_at IS NOT NULL AND event IS NOT NULL"
    ),
    schema="sync",
)

# Dead letters and tickets that have not been announced yet.
notices = Table(
    "notices",
    metadata,
    _serial_id(),
    _required("letter_id", BigInteger),
    _required("body", JSON),
    _required("attempts", Integer, default="0"),
    moment("due_at", now=True),
    Index("ix_notices_due_at", "due_at"),
    schema="sync",
)

audit = Table(
    "audit",
    metadata,
    _serial_id(),
    moment("at", now=True),
    _required("actor", Text),
    _required("action", Text),
    Column("reason", Text),
    _required("details", JSONB),
    schema="sync",
)

# The last hour of the console's charts.
samples = Table(
    "samples",
    metadata,
    moment("at", now=True, primary_key=True),
    _required("events", BigInteger),
    _required("lag_seconds", Float),
    schema="sync",
)
