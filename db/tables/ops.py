"""The tables in which the roles keep their place and show their health."""

from sqlalchemy import BigInteger, Boolean, Column, Integer, MetaData, Table, Text, false

from db.tables import NAMING, moment, required

metadata = MetaData(schema="ops", naming_convention=NAMING)

positions = Table(
    "positions",
    metadata,
    Column("consumer", Text, primary_key=True),
    Column("topic", Text, primary_key=True),
    Column("partition", Integer, primary_key=True),
    Column("next_offset", BigInteger, nullable=False),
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
)
