"""The relay makes progress at whatever pace and message size the broker allows."""

from collections import defaultdict

import pytest

from devstack.kafka import Kafka
from tests.support import broker
from tests.support import builders as b
from tests.support.deployment import Deployment
from tests.support.pin import Pin
from tests.support.processes import running
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


def insert(deployment, count, size, keys=(b.INVESTOR,)):
    """Write to the outbox as other PIN code would. Each row's Version is its place among them all."""
    deployment.db.run(
        """
        INSERT INTO identity.outbox (event_type, key, payload)
        SELECT 'UserUpsertedKafkaEvent', CAST((:keys)[1 + n % :kinds] AS uuid),
            json_build_object('Version', (SELECT count(*) FROM identity.outbox) + n,
                'Pad', repeat('x', :size))
        FROM generate_series(1, :count) n ORDER BY n
        """,
        keys=list(keys),
        kinds=len(keys),
        size=size,
        count=count,
    )


def first_deliveries(deployment):
    """Return each key's Versions, which must be in order, and how many messages came again."""
    records = deployment.published(deployment.topics.pin_users_topic)
    versions = defaultdict(list)
    seen = set()
    for each in records:
        if each.headers["MessageId"] not in seen:
            versions[each.key].append(each.body["Payload"]["Version"])
        seen.add(each.headers["MessageId"])
    assert all(each == sorted(each) for each in versions.values())
    return versions, len(records) - len(seen)


@pytest.mark.parametrize(
    ("size", "limit"), [(1_200_000, 1_048_588), (150_000, 100_000), (20_000, 10_000)]
)
def test_a_row_that_kafka_will_never_take_is_parked_and_its_keys_later_rows_go_out(
    deployment, pin, size, limit
):
    broker.configure(deployment, deployment.topics.pin_users_topic, max_message_bytes=limit)
    for count, each in ((2, 10), (1, size), (2, 10), (2, size), (1, 10)):
        insert(deployment, count, each)

    deployment.start("worker", "beat")

    wait_for(pin.quiet)
    assert first_deliveries(deployment) == ({b.INVESTOR: [1, 2, 4, 5, 8]}, 0)
    found = [(each["kind"], each["external_id"]) for each in deployment.answer("incidents", "list")]
    assert found == [("UNPUBLISHABLE", b.INVESTOR)] * 3
    assert deployment.answer("status")["outbox"] == 0
    assert "unavailable" not in deployment.logs()


@pytest.mark.parametrize("limit", [100_000, 5_000])
def test_a_topic_with_a_low_size_limit_takes_every_row_and_gets_few_twice(deployment, pin, limit):
    broker.configure(deployment, deployment.topics.pin_users_topic, max_message_bytes=limit)
    insert(deployment, 3_000, 400, [b.new_id() for _ in range(20)])

    deployment.start("worker", "beat")

    wait_for(pin.quiet)
    versions, again = first_deliveries(deployment)
    assert sum(map(len, versions.values())) == 3_000
    assert again < 300
    assert pin.incidents() == []


@pytest.fixture(scope="module")
def own_broker(tmp_path_factory):
    """Run a broker that creates topics on demand, as Kafka does by default."""
    properties = {"auto.create.topics.enable": "true"}
    with running(Kafka(tmp_path_factory.mktemp("kafka"), properties=properties)) as server:
        yield server


def test_no_client_of_ours_creates_a_topic(tmp_path, postgres, redis_server, own_broker):
    typos = {"users_topic": "typo-in", "pin_users_topic": "typo-out"}
    with Deployment(tmp_path, postgres, redis_server, own_broker, **typos) as deployment:
        deployment.start("bridge", "worker", "beat", "news")
        insert(deployment, 1, 10)

        assert deployment.cli("doctor").stdout.count("does not exist") == 2
        for role in ("bridge", "worker", "news"):
            wait_for(lambda role=role: "does not exist" in deployment.logs(role))

    admin = own_broker.admin()
    assert [name for name in admin.list_topics(timeout=10).topics if "typo" in name] == []


def test_a_producer_quota_gives_a_steady_drain_with_no_duplicates(
    tmp_path, postgres, redis_server, own_broker
):
    broker.set_producer_quota(own_broker, "throttled", 100_000)
    settings = {"kafka_options": {"client.id": "throttled"}}
    with Deployment(tmp_path, postgres, redis_server, own_broker, **settings) as deployment:
        insert(deployment, 4_500, 400, [b.new_id() for _ in range(20)])

        deployment.start("worker", "beat")

        broker.wait_until_throttled(deployment, "throttled")
        wait_for(Pin(deployment.db).quiet, 120)
        versions, again = first_deliveries(deployment)
        assert (sum(map(len, versions.values())), again) == (4_500, 0)
        assert '"outage"' not in deployment.logs()
