"""Defines the news tables. They have no foreign keys, because an author may come before the company."""

from sqlalchemy import (
    BigInteger,
    CheckConstraint,
    Column,
    Index,
    Integer,
    MetaData,
    String,
    Table,
    Text,
    Uuid,
)

from db.tables import NAMING, moment

metadata = MetaData(schema="news", naming_convention=NAMING)

author_replicas = Table(
    "author_replicas",
    metadata,
    Column("id", Uuid, primary_key=True),
    Column("display_name", String(384), nullable=False),
    Column("type", String(16), nullable=False),
    Column("company_id", Uuid),
    Column("avatar_file_id", Uuid),
    Column("status", String(32), nullable=False),
    Column("source_version", BigInteger, nullable=False),
    moment("updated_at", now=True),
    moment("synced_at", nullable=False),
    CheckConstraint("source_version >= 1", name="ck_author_replicas_source_version"),
    Index("ix_author_replicas_company", "company_id"),
    Index("ix_author_replicas_status", "status"),
)

company_replicas = Table(
    "company_replicas",
    metadata,
    Column("id", Uuid, primary_key=True),
    Column("name", String(256), nullable=False),
    Column("type", String(32), nullable=False),
    Column("logo_file_id", Uuid),
    Column("status", String(32), nullable=False),
    Column("source_version", BigInteger, nullable=False),
    moment("updated_at", now=True),
    moment("synced_at", nullable=False),
    CheckConstraint("source_version >= 1", name="ck_company_replicas_source_version"),
    Index("ix_company_replicas_status", "status"),
)

seen_messages = Table(
    "seen_messages",
    metadata,
    Column("id", Uuid, primary_key=True),
    moment("seen_at", now=True),
    Index("ix_seen_messages_seen_at", "seen_at"),
)

rejected_messages = Table(
    "rejected_messages",
    metadata,
    Column("topic", Text, primary_key=True),
    Column("partition", Integer, primary_key=True),
    Column("offset", BigInteger, primary_key=True),
    Column("reason", Text, nullable=False),
    moment("rejected_at", now=True),
)
