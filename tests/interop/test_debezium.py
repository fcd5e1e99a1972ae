"""Debezium's outbox router publishes Talent's events from a second PostgreSQL, as the manual says."""

import json
import re

import pytest

from devstack.machine import HOST
from devstack.postgres import Postgres
from tests.support import builders as b
from tests.support.database import Database
from tests.support.debezium import Connect
from tests.support.processes import running
from tests.support.released import ROOT
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

RECIPE = (ROOT / "docs/producers.md").read_text().partition("## Debezium")[2]
[TABLE] = re.findall(r"```sql\n([^`]+)```", RECIPE)
[PROPERTIES] = re.findall(r"```properties\n([^`]+)```", RECIPE)
ENVELOPE = json.loads(re.search(r"TALENT_SYNC_ENVELOPE='(.+)'", RECIPE)[1])
TEXT = "org.apache.kafka.connect.storage.StringConverter"
# Each has a database and a connector of its own.
CONVERTERS = {
    "json_with_schema": {},
    "text": {"key.converter": TEXT, "value.converter": TEXT},
    "expanded": {"transforms.outbox.table.expand.json.payload": "true"},
}


@pytest.fixture
def talent(tmp_path_factory, deployment):
    """Run Talent's databases, each with an outbox that a connector follows."""
    folder = tmp_path_factory.mktemp("talent")
    server = Postgres(folder, settings=["--wal_level=logical"]).start()
    tag = deployment.topics.users_topic.partition(".")[0]
    lines = PROPERTIES.replace("=talent.identity.", f"={tag}.talent.identity.").splitlines()
    recipe = dict(line.split("=", 1) for line in lines)
    databases, connectors = {}, []
    for name, converters in CONVERTERS.items():
        databases[name] = Database(server.create_database(name))
        databases[name].run(TABLE)
        own = dict.fromkeys(("name", "topic.prefix", "slot.name", "database.dbname"), name)
        own |= {"database.hostname": HOST, "database.port": server.port}
        own |= {"database.user": "postgres", "database.password": server.password}
        connectors.append(recipe | own | converters)
    try:
        with running(Connect(folder, deployment.kafka, *connectors)):
            yield databases
    finally:
        for database in databases.values():
            database.close()
        server.stop()


def commit(database, *events):
    for event in events:
        database.run(
            "INSERT INTO outbox VALUES (:id, :topic, :key, :type, :payload)",
            id=event["EventId"],
            topic="tenants" if "Tenant" in event["EventType"] else "users",
            key=event["Payload"]["Id"],
            type=event["EventType"],
            payload=json.dumps(event["Payload"]),
        )


def test_the_recipe_carries_events_from_talents_outbox_under_each_converter(
    deployment, pin, talent
):
    deployment.start("bridge", "worker", "beat", envelope=ENVELOPE)
    for database in talent.values():
        company, user, phone = b.new_id(), b.new_id(), b.new_phone()
        hire = b.user(id=user, TenantId=company, PhoneNumber=phone)
        block = b.user_blocked(2, id=user)

        commit(database, b.tenant(id=company), hire)
        wait_for(lambda user=user: pin.user(user))
        commit(database, block)
        database.run("DELETE FROM outbox")  # A producer cleans its outbox, which is no tombstone.
        commit(database, b.tenant_blocked(2, id=company))

        wait_for(lambda company=company: pin.company(company)["status"] == "Suspended")
        wait_for(lambda user=user: pin.user(user)["status"] == "Blocked")
        assert (pin.user(user)["last_name"], pin.user(user)["phone_number"]) == ("Образцова", phone)
        assert pin.company(company)["inn"] == "0274000001"
        assert str(pin.state(user)["last_event_id"]) == block["EventId"]
    assert pin.letters() == []
    records = deployment.published(deployment.topics.users_topic)
    assert sorted("schema" in each.body for each in records) == [False] * 2 + [True] * 4
