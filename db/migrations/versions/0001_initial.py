"""The first schema."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0001"
down_revision = None


def upgrade() -> None:
    for schema in ("identity", "sync", "news"):
        op.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
    op.create_table(
        "counters",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("shard", sa.Integer(), nullable=False),
        sa.Column("value", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("name", "label", "shard", name=op.f("pk_counters")),
        schema="ops",
    )
    op.create_table(
        "heartbeats",
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("instance", sa.Text(), nullable=False),
        sa.Column(
            "seen_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False
        ),
        sa.Column(
            "behind",
            sa.BigInteger(),
            comment="Records between a consumer and the end of its topics.",
        ),
        sa.Column("trouble", sa.Text(), comment="The outage that the role is waiting out, if any."),
        sa.PrimaryKeyConstraint("role", "instance", name=op.f("pk_heartbeats")),
        schema="ops",
    )
    op.create_table(
        "positions",
        sa.Column("consumer", sa.Text(), nullable=False),
        sa.Column("topic", sa.Text(), nullable=False),
        sa.Column("partition", sa.Integer(), nullable=False),
        sa.Column("next_offset", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("consumer", "topic", "partition", name=op.f("pk_positions")),
        schema="ops",
    )
    op.create_table(
        "care_tickets",
        sa.Column("id", sa.Uuid(), server_default=sa.text("gen_random_uuid()"), nullable=False),
        sa.Column("user_id", sa.Uuid(), nullable=False),
        sa.Column("holder_user_id", sa.Uuid(), nullable=False),
        sa.Column("status", sa.Text(), server_default="Open", nullable=False),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.Column("closed_at", sa.DateTime(timezone=True)),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_care_tickets")),
        schema="identity",
    )
    op.create_index("ix_care_tickets_user_id", "care_tickets", ["user_id"], schema="identity")
    op.create_index(
        "ux_care_tickets_open",
        "care_tickets",
        ["user_id", "holder_user_id"],
        unique=True,
        schema="identity",
        postgresql_where=sa.text("status = 'Open'"),
    )
    op.create_table(
        "companies",
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("slug", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("external_talent_tenant_id", sa.Uuid()),
        sa.Column("logo_file_id", sa.Uuid()),
        sa.Column("legal_name", sa.Text()),
        sa.Column("inn", sa.Text()),
        sa.Column("kpp", sa.Text()),
        sa.Column("ogrn", sa.Text()),
        sa.Column("legal_address", sa.Text()),
        sa.Column("suspension_reason", sa.Text()),
        sa.Column("local_status", sa.Text()),
        sa.Column("description", sa.Text()),
        sa.Column("sync_source", sa.Text()),
        sa.Column("workspace_settings", postgresql.JSONB()),
        sa.Column("replica_version", sa.BigInteger()),
        sa.Column("last_synced_at", sa.DateTime(timezone=True)),
        sa.Column("version", sa.BigInteger(), server_default="0", nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_companies")),
        schema="identity",
    )
    op.create_index("ux_companies_slug", "companies", ["slug"], unique=True, schema="identity")
    op.create_table(
        "outbox",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column(
            "event_id", sa.Uuid(), server_default=sa.text("gen_random_uuid()"), nullable=False
        ),
        sa.Column("event_type", sa.Text(), nullable=False),
        sa.Column("key", sa.Uuid(), nullable=False),
        sa.Column("payload", sa.JSON(), nullable=False),
        sa.Column("correlation_id", sa.Text()),
        sa.Column("traceparent", sa.Text()),
        sa.Column(
            "occurred_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.Column("sent_at", sa.DateTime(timezone=True)),
        sa.CheckConstraint(
            "event_type IN ('CompanyUpsertedKafkaEvent', 'CompanySuspendedKafkaEvent', 'UserUpsertedKafkaEvent', 'UserBlockedKafkaEvent', 'UserAccessChangedKafkaEvent')",
            name="ck_outbox_event_type",
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_outbox")),
        schema="identity",
    )
    op.create_index(
        "ix_outbox_unsent",
        "outbox",
        ["id"],
        schema="identity",
        postgresql_where=sa.text("sent_at IS NULL"),
    )
    op.create_table(
        "talent_sync_states",
        sa.Column("id", sa.Uuid(), server_default=sa.text("gen_random_uuid()"), nullable=False),
        sa.Column("aggregate_type", sa.String(length=32), nullable=False),
        sa.Column("external_id", sa.Uuid(), nullable=False),
        sa.Column("local_id", sa.Uuid(), nullable=False),
        sa.Column("last_applied_version", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("last_event_id", sa.Uuid(), nullable=False),
        sa.Column("last_event_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("status", sa.String(length=32), server_default="Synced", nullable=False),
        sa.Column("last_error", sa.String(length=1024)),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.Column(
            "updated_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.CheckConstraint("last_applied_version >= 0", name="ck_talent_sync_states_version"),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_talent_sync_states")),
        schema="identity",
    )
    op.create_index(
        "ix_talent_sync_states_last_event_at",
        "talent_sync_states",
        ["last_event_at"],
        schema="identity",
    )
    op.create_index(
        "ix_talent_sync_states_local_id", "talent_sync_states", ["local_id"], schema="identity"
    )
    op.create_index(
        "ix_talent_sync_states_tenants",
        "talent_sync_states",
        ["last_event_at"],
        schema="identity",
        postgresql_where=sa.text("aggregate_type = 'Tenant'"),
    )
    op.create_index(
        "ix_talent_sync_states_troubled",
        "talent_sync_states",
        ["status", "id"],
        schema="identity",
        postgresql_where=sa.text("status <> 'Synced'"),
    )
    op.create_index(
        "ux_talent_sync_states_type_external",
        "talent_sync_states",
        ["aggregate_type", "external_id"],
        unique=True,
        schema="identity",
    )
    op.create_table(
        "aggregates",
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("snapshot", sa.BigInteger(), server_default="-1", nullable=False),
        sa.Column("word", sa.BigInteger(), server_default="-1", nullable=False),
        sa.Column("deletion", sa.BigInteger(), server_default="-1", nullable=False),
        sa.Column("blocked", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("version", sa.BigInteger(), server_default="-1", nullable=False),
        sa.Column("event_id", sa.Uuid()),
        sa.Column("occurred_at", sa.DateTime(timezone=True)),
        sa.Column("left_archived", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.PrimaryKeyConstraint("id", "type", name=op.f("pk_aggregates")),
        schema="sync",
    )
    op.create_index(
        "ix_aggregates_awaiting",
        "aggregates",
        ["id"],
        schema="sync",
        postgresql_where=sa.text("snapshot < 0 AND version >= 0 AND deletion < 0"),
    )
    op.create_table(
        "audit",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column(
            "at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False
        ),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("details", postgresql.JSONB(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_audit")),
        schema="sync",
    )
    op.create_table(
        "inbox",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column(
            "key",
            sa.Uuid(),
            nullable=False,
            comment="The EventId, or else derived from the position.",
        ),
        sa.Column("aggregate_type", sa.Text(), nullable=False),
        sa.Column(
            "aggregate_id", sa.Uuid(), nullable=False, comment="All zeros if the record names none."
        ),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("position", sa.Text(), nullable=False),
        sa.Column("repeat", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("event", sa.JSON(), comment="The record as the rules read it."),
        sa.Column(
            "record",
            sa.LargeBinary(),
            comment="Its bytes and headers, while they may be read again.",
        ),
        sa.Column("state", sa.Text(), server_default="pending", nullable=False),
        sa.Column("attempts", sa.Integer(), server_default="0", nullable=False),
        sa.Column("action", sa.Text()),
        sa.Column("reason", sa.Text()),
        sa.Column("code", sa.Text()),
        sa.Column("error", sa.Text()),
        sa.Column(
            "waits_for", sa.Text(), comment="The company's id or the number that is in the way."
        ),
        sa.Column("holder_id", sa.Uuid(), comment="The user who holds the snapshot's number."),
        sa.Column(
            "received_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.Column("replayed_at", sa.DateTime(timezone=True)),
        sa.Column("due_at", sa.DateTime(timezone=True), server_default=sa.text("now()")),
        sa.Column("dead_at", sa.DateTime(timezone=True)),
        sa.Column("finished_at", sa.DateTime(timezone=True)),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_inbox")),
        schema="sync",
    )
    op.create_index("ix_inbox_aggregate_id", "inbox", ["aggregate_id"], schema="sync")
    op.create_index(
        "ix_inbox_dead", "inbox", ["id"], schema="sync", postgresql_where=sa.text("state = 'dead'")
    )
    op.create_index(
        "ix_inbox_dead_event_id",
        "inbox",
        [sa.literal_column("(event ->> 'id')")],
        schema="sync",
        postgresql_where=sa.text("state = 'dead'"),
    )
    op.create_index(
        "ix_inbox_due_at",
        "inbox",
        ["source", "due_at"],
        schema="sync",
        postgresql_where=sa.text("due_at IS NOT NULL"),
    )
    op.create_index(
        "ix_inbox_finished_at",
        "inbox",
        ["finished_at"],
        schema="sync",
        postgresql_where=sa.text("finished_at IS NOT NULL AND event IS NOT NULL"),
    )
    op.create_index(
        "ix_inbox_open",
        "inbox",
        ["aggregate_id"],
        schema="sync",
        postgresql_where=sa.text("finished_at IS NULL"),
    )
    op.create_index(
        "ix_inbox_waits_for",
        "inbox",
        ["waits_for"],
        schema="sync",
        postgresql_where=sa.text("waits_for IS NOT NULL"),
    )
    op.create_index("ux_inbox_key", "inbox", ["key"], unique=True, schema="sync")
    op.create_table(
        "notices",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("letter_id", sa.BigInteger(), nullable=False),
        sa.Column("body", sa.JSON(), nullable=False),
        sa.Column("attempts", sa.Integer(), server_default="0", nullable=False),
        sa.Column(
            "due_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_notices")),
        schema="sync",
    )
    op.create_index("ix_notices_due_at", "notices", ["due_at"], schema="sync")
    op.create_table(
        "samples",
        sa.Column(
            "at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False
        ),
        sa.Column("events", sa.BigInteger(), nullable=False),
        sa.Column("lag_seconds", sa.Float(), nullable=False),
        sa.PrimaryKeyConstraint("at", name=op.f("pk_samples")),
        schema="sync",
    )
    op.create_table(
        "users",
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("local_status", sa.Text()),
        sa.Column("first_name", sa.Text()),
        sa.Column("last_name", sa.Text()),
        sa.Column("middle_name", sa.Text()),
        sa.Column("phone_number", sa.Text()),
        sa.Column("email", sa.Text()),
        sa.Column("email_confirmed_at", sa.DateTime(timezone=True)),
        sa.Column("external_talent_user_id", sa.Uuid()),
        sa.Column("company_id", sa.Uuid()),
        sa.Column("contacts_managed_by", sa.Text()),
        sa.Column("registered_via", sa.Text()),
        sa.Column("sync_source", sa.Text()),
        sa.Column("password_hash", sa.Text()),
        sa.Column("pin_code_hash", sa.Text()),
        sa.Column(
            "is_two_factor_enabled", sa.Boolean(), server_default=sa.text("false"), nullable=False
        ),
        sa.Column("replica_version", sa.BigInteger()),
        sa.Column("version", sa.BigInteger(), server_default="0", nullable=False),
        sa.ForeignKeyConstraint(
            ["company_id"], ["identity.companies.id"], name=op.f("fk_users_company_id")
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_users")),
        schema="identity",
    )
    op.create_index("ix_users_company_id", "users", ["company_id"], schema="identity")
    op.create_index(
        "ux_users_phone_number",
        "users",
        ["phone_number"],
        unique=True,
        schema="identity",
        postgresql_where=sa.text("status <> 'Archived'"),
    )
    op.create_table(
        "refresh_sessions",
        sa.Column("id", sa.Uuid(), server_default=sa.text("gen_random_uuid()"), nullable=False),
        sa.Column("user_id", sa.Uuid(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("revoked_at", sa.DateTime(timezone=True)),
        sa.ForeignKeyConstraint(
            ["user_id"], ["identity.users.id"], name=op.f("fk_refresh_sessions_user_id")
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_refresh_sessions")),
        schema="identity",
    )
    op.create_index(
        "ix_refresh_sessions_user_id", "refresh_sessions", ["user_id"], schema="identity"
    )
    op.create_table(
        "role_assignments",
        sa.Column("id", sa.Uuid(), server_default=sa.text("gen_random_uuid()"), nullable=False),
        sa.Column("user_id", sa.Uuid(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("scope_type", sa.Text(), nullable=False),
        sa.Column("scope_id", sa.Uuid()),
        sa.Column("revoked_at", sa.DateTime(timezone=True)),
        sa.ForeignKeyConstraint(
            ["user_id"], ["identity.users.id"], name=op.f("fk_role_assignments_user_id")
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_role_assignments")),
        schema="identity",
    )
    op.create_index(
        "ix_role_assignments_user_id", "role_assignments", ["user_id"], schema="identity"
    )
    op.create_table(
        "author_replicas",
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("display_name", sa.String(length=384), nullable=False),
        sa.Column("type", sa.String(length=16), nullable=False),
        sa.Column("company_id", sa.Uuid()),
        sa.Column("avatar_file_id", sa.Uuid()),
        sa.Column("status", sa.String(length=32), nullable=False),
        sa.Column("source_version", sa.BigInteger(), nullable=False),
        sa.Column(
            "updated_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.Column("synced_at", sa.DateTime(timezone=True), nullable=False),
        sa.CheckConstraint("source_version >= 1", name="ck_author_replicas_source_version"),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_author_replicas")),
        schema="news",
    )
    op.create_index("ix_author_replicas_company", "author_replicas", ["company_id"], schema="news")
    op.create_index("ix_author_replicas_status", "author_replicas", ["status"], schema="news")
    op.create_table(
        "company_replicas",
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("name", sa.String(length=256), nullable=False),
        sa.Column("type", sa.String(length=32), nullable=False),
        sa.Column("logo_file_id", sa.Uuid()),
        sa.Column("status", sa.String(length=32), nullable=False),
        sa.Column("source_version", sa.BigInteger(), nullable=False),
        sa.Column(
            "updated_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.Column("synced_at", sa.DateTime(timezone=True), nullable=False),
        sa.CheckConstraint("source_version >= 1", name="ck_company_replicas_source_version"),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_company_replicas")),
        schema="news",
    )
    op.create_index("ix_company_replicas_status", "company_replicas", ["status"], schema="news")
    op.create_table(
        "rejected_messages",
        sa.Column("topic", sa.Text(), nullable=False),
        sa.Column("partition", sa.Integer(), nullable=False),
        sa.Column("offset", sa.BigInteger(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column(
            "rejected_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.PrimaryKeyConstraint("topic", "partition", "offset", name=op.f("pk_rejected_messages")),
        schema="news",
    )
    op.create_table(
        "seen_messages",
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column(
            "seen_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_seen_messages")),
        schema="news",
    )
    op.create_index("ix_seen_messages_seen_at", "seen_messages", ["seen_at"], schema="news")
    # Each row of a queue leaves a dead one behind, and the default waits for a fifth of the table.
    for queue in ("sync.inbox", "identity.outbox"):
        op.execute(
            f"ALTER TABLE {queue} SET "
            "(autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 10000)"
        )
