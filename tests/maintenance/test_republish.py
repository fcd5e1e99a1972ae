"""`republish`, from a restored database through the real broker to the news replicas."""

import json

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from admin.actions import republish as action
from runtime.settings import Settings
from tests.support import builders as b
from tests.support.waiting import wait_for


@pytest.fixture
def republish(deployment, database, monkeypatch):
    """The action in this process, on the test's database and the deployment's topics."""
    for name, value in deployment.env.items():
        if not name.endswith(("DATABASE_URL", "REDIS_URL")):
            monkeypatch.setenv(name, value)
    Settings.load.cache_clear()
    return lambda: action.republish("tester", "a test")


def snapshot(version):
    return json.dumps({"EventType": "UserUpsertedKafkaEvent", "Payload": {"Version": version}})


def version(database, table="users", id=b.USER):
    return database.value(f"SELECT version FROM identity.{table} WHERE id = :id", id=id)


def renamed(version, id=b.USER, phone=b.PHONE):
    return b.user(version, id=id, PhoneNumber=phone, FullName=b.full_name(last=f"v{version}"))


def test_news_follows_again_after_a_restore_and_a_republish(deployment, pin):
    db = deployment.db

    def author():
        row = db.one("SELECT * FROM news.author_replicas WHERE id = :id", id=b.USER) or {}
        return row.get("display_name"), row.get("source_version")

    deployment.start("bridge", "worker", "beat", "news")
    deployment.send(b.tenant())
    wait_for(pin.company)  # Ahead of it, the five snapshots would apply as one.
    deployment.send(*map(renamed, range(1, 6)))
    wait_for(lambda: author() == ("Образец v5", 5))

    # A restore takes PIN's counter back, so readers drop what is published next.
    pin.update_user(version=1)
    deployment.send(renamed(6))
    wait_for(lambda: pin.counter("news_replica_stale_total") == 1)
    assert author() == ("Образец v5", 5)

    done = deployment.cli("republish", "--reason", "restored")

    assert (done.returncode, done.stderr) == (0, "")
    assert "companies: 1, users: 1" in done.stdout
    wait_for(lambda: author() == ("Образец v6", 6))
    deployment.send(renamed(7))
    wait_for(lambda: author() == ("Образец v7", 7))
    access = deployment.published(deployment.topics.pin_access_topic)[-1].body["Payload"]
    assert (access["Version"], len(access["Roles"])) == (6, 1)
    assert db.value("SELECT reason FROM sync.audit WHERE action = 'republish'") == "restored"


def test_every_replica_goes_once_with_companies_first_and_pins_own_left_out(
    republish, sync, database, monkeypatch
):
    monkeypatch.setattr(action, "BATCH_SIZE", 2)
    ids = sorted(b.new_id() for _ in range(5))
    sync.together(b.tenant(), *[renamed(1, id, b.new_phone()) for id in ids])
    sync.together(b.user_deleted(2, ids[0]))
    database.run(
        "INSERT INTO identity.users (id, type, status) VALUES (:id, 'Investor', 'Active')",
        id=b.INVESTOR,
    )
    database.run("DELETE FROM identity.outbox")

    assert republish() == action.Republished(companies=1, users=5, without_row=0, pending=0)

    rows = database.rows("SELECT event_type, key::text, payload FROM identity.outbox ORDER BY id")
    assert [(row["event_type"], row["key"]) for row in rows] == [
        ("CompanyUpsertedKafkaEvent", b.COMPANY),
        *[(f"User{kind}KafkaEvent", id) for id in ids for kind in ("Upserted", "AccessChanged")],
    ]
    assert rows[1]["payload"].items() >= {"Status": "Archived", "Version": 3}.items()
    assert rows[2]["payload"] == {"UserId": ids[0], "Roles": [], "Version": 3}


def test_strange_messages_do_not_hide_the_highest_version(republish, sync, database, deployment):
    sync.together(b.tenant(), b.user())
    topics = deployment.topics
    for value in (snapshot(40), snapshot(3), None, b"\xff", "[]", "[" * 9_999, snapshot(2**63 - 1)):
        deployment.send_raw(topics.pin_users_topic, b.USER, value)
    deployment.send_raw(topics.pin_users_topic, b"\xff no id", snapshot(99))
    deployment.send_raw(topics.pin_users_topic, b.INVESTOR, snapshot(99))
    deployment.send_raw(topics.pin_access_topic, None, snapshot(99))
    # A transaction ends its partition with a marker, which is no message.
    servers = deployment.kafka.bootstrap_servers
    producer = Producer({"bootstrap.servers": servers, "transactional.id": b.new_id()})
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.produce(topics.pin_companies_topic, snapshot("7"), b.COMPANY)
    producer.commit_transaction(30)
    wait_for(lambda: deployment.published(topics.pin_companies_topic))

    assert republish().without_row == 1
    assert (version(database), version(database, "companies", b.COMPANY)) == (41, 8)


def test_a_version_that_compaction_has_removed_is_still_passed(
    republish, sync, database, deployment
):
    sync.together(b.tenant(), b.user())
    topic = deployment.topics.pin_users_topic
    short = ConfigEntry("segment.ms", "1", incremental_operation=AlterConfigOpType.SET)
    admin = deployment.kafka.admin()
    resource = ConfigResource("topic", topic, incremental_configs=[short])
    admin.incremental_alter_configs([resource])[resource].result()
    for number in range(1, 10):
        deployment.send_raw(topic, b.USER, snapshot(number))

    def only_the_re_read_is_left():
        deployment.send_raw(topic, b.USER, snapshot(2))
        return {each.body["Payload"]["Version"] for each in deployment.published(topic)} == {2}

    wait_for(only_the_re_read_is_left)
    republish()

    assert version(database) > 9


def test_nothing_is_published_unless_the_topics_could_be_read(deployment):
    done = deployment.cli("republish", pin_access_topic="absent")

    assert done.returncode == 1
    assert "the Kafka topic absent does not exist" in done.stderr
    assert deployment.db.rows("SELECT * FROM sync.audit") == []
