"""Quix Streams' PostgreSQL sink: it upserts one row for each event, and publishes nothing.

It runs in an environment of its own, since it pins another confluent-kafka.
"""

import os
from urllib.parse import urlsplit

from quixstreams import Application
from quixstreams.sinks.community.postgresql import PostgreSQLSink


def row(event):
    payload, name = event["Payload"], event["Payload"]["FullName"]
    return {
        "id": payload["Id"],
        "company_id": payload["TenantId"],
        "first_name": name["FirstName"],
        "last_name": name["LastName"],
        "middle_name": name["MiddleName"],
        "phone_number": payload["PhoneNumber"],
        "email": payload["Email"],
        "status": payload["Status"],
        "version": payload["Version"],
    }


url = urlsplit(os.environ["TALENT_SYNC_DATABASE_URL"])
app = Application(
    os.environ["TALENT_SYNC_KAFKA_BOOTSTRAP_SERVERS"],
    consumer_group=os.environ["TALENT_SYNC_BRIDGE_GROUP"],
    auto_offset_reset="earliest",
    auto_create_topics=False,
    commit_every=10_000,  # Or the last rows would wait for its five-second checkpoint.
    loglevel="INFO",
)
sink = PostgreSQLSink(
    *(url.hostname, url.port, url.path[1:], url.username, url.password),
    table_name="sink",
    primary_key_columns=["id"],
    upsert_on_primary_key=True,
    include_metadata=False,
)
app.dataframe(app.topic(os.environ["TALENT_SYNC_USERS_TOPIC"])).apply(row).sink(sink)
app.run()
