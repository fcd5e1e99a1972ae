"""The tables in which the roles keep their place and show their health."""

from sqlalchemy import BigInteger, Column, Integer, MetaData, Table, Text

from db.common.rows import moment

NAMING = {"pk": "pk_%(table_name)s", "fk": "fk_%(table_name)s_%(column_0_name)s"}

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
)
