"""Declares the tables in which the roles keep their place and show their health."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Integer,
    MetaData,
    Table,
    Text,
    Uuid,
    false,
    true,
)
from sqlalchemy.dialects.postgresql import ARRAY

from db.tables import NAMING, moment, partial, required, serial_id

metadata = MetaData(schema="ops", naming_convention=NAMING)

positions = Table(
    "positions",
    metadata,
    Column("consumer", Text, primary_key=True),
    Column("topic", Text, primary_key=True),
    Column("partition", Integer, primary_key=True),
    Column("topic_id", Text),
    required("next_offset", BigInteger),
    required("end_at_joining", BigInteger, default="0"),
    required("committed_at_joining", BigInteger, default="0"),
    moment("checked_at", now=True),
    required("leader_epoch", Integer, default="-1"),
    Column("mark", Text),
)

counters = Table(
    "counters",
    metadata,
    Column("name", Text, primary_key=True),
    Column("label", Text, primary_key=True),
    Column("shard", Integer, primary_key=True),
    Column("value", BigInteger, nullable=False),
)

heartbeats = Table(
    "heartbeats",
    metadata,
    Column("role", Text, primary_key=True),
    Column("instance", Text, primary_key=True),
    moment("seen_at", now=True),
    Column("behind", BigInteger, comment="Records between a consumer and the end of its topics."),
    Column("trouble", Text, comment="The outage that the role is waiting out, if any."),
    required("cut_off", Boolean, default=false()),
    required("stopped", Boolean, default=false()),
    Column("unread_partitions", Integer),  # Those of a consumer's topics that no instance reads.
    Column("queues", ARRAY(Text)),  # The Celery queues that a worker serves.
)

incidents = Table(
    "incidents",
    metadata,
    serial_id(),
    required("kind", Text),
    required("subject", Text),
    required("detail", Text),
    Column("aggregate_type", Text),
    Column("external_id", Uuid),
    moment("opened_at", now=True),
    moment("closed_at"),
    required("announced", Boolean, default=false()),
    partial("ix_incidents_unannounced", "id", where="NOT announced"),
    partial("ux_incidents_open", "kind", "subject", where="closed_at IS NULL", unique=True),
)

recovery = Table(
    "recovery",
    metadata,
    Column("id", Boolean, primary_key=True, server_default=true()),
    moment("since", nullable=False),
    moment("noticed_at", now=True),
    required("step", Text, default="bridge"),
    required("floor", BigInteger, default="0"),
    required("last_row", BigInteger, default="0"),
    required("last_id", Uuid, default="00000000-0000-0000-0000-000000000000"),
    required("met_a_lock", Boolean, default=false()),
    Column("offsets", JSON),
)
