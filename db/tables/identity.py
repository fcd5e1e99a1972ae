"""Declares the tables that other PIN code shares."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    ForeignKey,
    Index,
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

from db.tables import NAMING, gin, moment, partial, random_id, required, search, serial_id, texts

metadata = MetaData(schema="identity", naming_convention=NAMING)

companies = Table(
    "companies",
    metadata,
    Column("id", Uuid, primary_key=True),
    required("type", Text),
    required("name", Text),
    required("slug", Text),
    required("status", Text),
    Column("external_talent_tenant_id", Uuid),
    Column("logo_file_id", Uuid),
    *texts("legal_name", "inn", "kpp", "ogrn", "legal_address"),
    *texts("suspension_reason", "local_status", "talent_status", "description", "sync_source"),
    Column("blocked_at_adoption", Boolean),  # See `db.setup.takeover`.
    Column("workspace_settings", JSONB),
    Column("replica_version", BigInteger),
    moment("last_synced_at"),
    required("version", BigInteger, default="0"),
    Index("ux_companies_slug", "slug", unique=True),
    gin("ix_companies_words", search.COMPANY_WORDS, postgresql_where=text("name IS NOT NULL")),
)

users = Table(
    "users",
    metadata,
    Column("id", Uuid, primary_key=True),
    required("type", Text),
    required("status", Text),
    *texts("local_status", "talent_status"),
    *texts("first_name", "last_name", "middle_name", "phone_number", "email"),
    Column("blocked_at_adoption", Boolean),
    moment("email_confirmed_at"),
    Column("external_talent_user_id", Uuid),
    Column("company_id", Uuid, ForeignKey("companies.id")),
    *texts("contacts_managed_by", "registered_via", "sync_source"),
    *texts("password_hash", "pin_code_hash"),
    required("is_two_factor_enabled", Boolean, default=false()),
    Column("replica_version", BigInteger),
    required("version", BigInteger, default="0"),
    partial("ux_users_phone_number", "phone_number", where="status <> 'Archived'", unique=True),
    partial("ix_users_archived_phone_number", "phone_number", where="status = 'Archived'"),
    partial("ix_users_email_hash", text(search.EMAIL_HASH), where="email IS NOT NULL"),
    Index("ix_users_company_id", "company_id"),
)

role_assignments = Table(
    "role_assignments",
    metadata,
    random_id(),
    required("user_id", Uuid, ForeignKey("users.id")),
    required("role", Text),
    required("scope_type", Text),
    Column("scope_id", Uuid),
    moment("revoked_at"),
    moment("sync_granted_at", server_default=func.now()),
    *texts("sync_granted_by", "sync_revoked_by"),
    Column("sync_granted_event_id", Uuid),
    Column("sync_revoked_event_id", Uuid),
    Column("sync_revoked_in_company", Uuid),
    Index("ix_role_assignments_user_id", "user_id"),
    partial("ix_role_assignments_taken", "user_id", where="sync_revoked_by = 'system'"),
)

refresh_sessions = Table(
    "refresh_sessions",
    metadata,
    random_id(),
    required("user_id", Uuid, ForeignKey("users.id")),
    required("status", Text),
    moment("revoked_at"),
    Index("ix_refresh_sessions_user_id", "user_id"),
)

care_tickets = Table(
    "care_tickets",
    metadata,
    random_id(),
    required("user_id", Uuid),
    required("holder_user_id", Uuid),
    required("status", Text, default="Open"),
    moment("created_at", now=True),
    moment("closed_at"),
    Index("ix_care_tickets_user_id", "user_id"),
    Index("ix_care_tickets_holder_user_id", "holder_user_id"),
    partial(
        "ux_care_tickets_open", "user_id", "holder_user_id", where="status = 'Open'", unique=True
    ),
)

talent_sync_states = Table(
    "talent_sync_states",
    metadata,
    random_id(),
    required("aggregate_type", String(32)),
    required("external_id", Uuid),
    required("local_id", Uuid),
    required("last_applied_version", BigInteger, default="0"),
    required("last_event_id", Uuid),
    moment("last_event_at", nullable=False),
    required("status", String(32), default="Synced"),
    Column("last_error", String(1024)),
    moment("created_at", now=True),
    moment("updated_at", now=True),
    CheckConstraint("last_applied_version >= 0", name="ck_talent_sync_states_version"),
    Index("ux_talent_sync_states_type_external", "aggregate_type", "external_id", unique=True),
    Index("ix_talent_sync_states_local_id", "local_id"),
    Index("ix_talent_sync_states_last_event_at", "last_event_at"),
    # The few tenants and the few troubled rows, found without walking a million users.
    partial("ix_talent_sync_states_tenants", "last_event_at", where="aggregate_type = 'Tenant'"),
    partial("ix_talent_sync_states_troubled", "status", "id", where="status <> 'Synced'"),
)

outbox = Table(
    "outbox",
    metadata,
    serial_id(),
    required("event_id", Uuid, default=func.gen_random_uuid()),
    required("event_type", Text),
    required("key", Uuid),
    required("payload", JSON),
    *texts("correlation_id", "traceparent"),
    moment("occurred_at", now=True),
    moment("parked_at"),
    Column("own_status", Text),  # See `domain.outgoing.own_status`.
    CheckConstraint(
        "event_type IN ('CompanyUpsertedKafkaEvent', 'CompanySuspendedKafkaEvent', "
        "'UserUpsertedKafkaEvent', 'UserBlockedKafkaEvent', 'UserAccessChangedKafkaEvent')",
        name="ck_outbox_event_type",
    ),
    partial("ix_outbox_parked", "parked_at", where="parked_at IS NOT NULL"),
)
