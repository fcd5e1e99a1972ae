"""Records that were removed before they were read, and what only looks like that."""

import json

import pytest
from confluent_kafka import Producer, Uuid

from tests.support import broker, stored
from tests.support import builders as b
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


def new_users(count):
    return [b.user(id=b.new_id(), PhoneNumber=None) for _ in range(count)]


def behind(deployment, role):
    roles = deployment.answer("status")["roles"]
    return next(each["behind"] for each in roles if each["name"] == role)


def test_a_block_that_expired_under_a_stopped_bridge_is_a_gap_and_leaves_no_lag(deployment, pin):
    bridge, _ = deployment.start("bridge", "worker")
    deployment.send(b.tenant(), b.user())
    wait_for(pin.user)
    bridge.stop()
    deployment.send(b.user_blocked(2))
    broker.expire(deployment, deployment.topics.users_topic)

    bridge.start()

    [gap] = pin.incidents()
    assert (gap["kind"], deployment.topics.users_topic in gap["detail"]) == ("GAP", True)
    wait_for(lambda: behind(deployment, "bridge") == 0)
    assert deployment.cli("incidents", "close", gap["id"], "--reason", "verified").returncode == 0
    bridge.stop()
    bridge.start()
    deployment.send(b.user_blocked(3))
    wait_for(lambda: pin.user()["status"] == "Blocked")
    assert pin.incidents() == []


@pytest.mark.parametrize("role", ["bridge", "news"])
def test_records_that_expire_under_a_running_consumer_that_had_read_none_are_a_gap(
    deployment, pin, role
):
    topic = deployment.topics.users_topic if role == "bridge" else deployment.topics.pin_users_topic
    [consumer] = deployment.start(role)
    consumer.freeze()
    for _ in range(30):  # More than the one fetch that may be under way can hold.
        deployment.send_raw(topic, b.USER, "x" * 200_000)
    broker.expire(deployment, topic)

    consumer.thaw()

    [gap] = wait_for(pin.incidents)
    assert (gap["kind"], gap["detail"].startswith(role)) == ("GAP", True)


@pytest.mark.parametrize("count", [200, 5])
def test_a_topic_made_anew_under_a_paused_bridge_is_a_gap_and_is_read_from_its_first_record(
    deployment, pin, count
):
    bridge, _ = deployment.start("bridge", "worker")
    deployment.send(b.tenant(), *new_users(30))
    wait_for(lambda: pin.count_users() == 30)
    bridge.freeze()
    broker.make_anew(deployment, deployment.topics.users_topic)
    deployment.replace_sender()
    deployment.send(*new_users(count))

    bridge.thaw()

    wait_for(lambda: pin.count_users() == 30 + count)
    bridge.stop()
    bridge.start()
    assert pin.incident_kinds() == ["GAP"]


def test_a_first_start_on_a_topic_that_does_not_begin_at_zero_opens_nothing(deployment, pin):
    deployment.send(*new_users(9))
    broker.expire(deployment, deployment.topics.users_topic)
    deployment.send(b.tenant(), b.user())

    deployment.start("bridge", "worker")

    wait_for(pin.user)
    assert pin.incidents() == []


def test_compaction_of_unread_records_opens_nothing(deployment, pin):
    topic = deployment.topics.users_topic
    broker.configure(deployment, topic, segment_ms=100)
    bridge, _ = deployment.start("bridge", "worker")
    bridge.stop()
    deployment.send(b.tenant(), b.user(1), b.user(2))

    def compacted():
        deployment.send(b.user(3))  # Only a new record closes the segment before it.
        return {each.body["Payload"]["Version"] for each in deployment.published(topic)} == {3}

    wait_for(compacted)
    bridge.start()

    wait_for(pin.user)
    assert pin.incidents() == []


def test_an_expired_transaction_marker_and_an_offset_reset_open_nothing(deployment, pin):
    topic = deployment.topics.users_topic
    bridge, _ = deployment.start("bridge", "worker")
    producer = Producer(
        {"bootstrap.servers": deployment.kafka.bootstrap_servers, "transactional.id": b.new_id()}
    )
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.produce(topic, json.dumps(b.user()), b.USER)
    producer.commit_transaction(30)
    wait_for(lambda: sum(stored.positions(deployment.db, topic=topic).values()) == 2)
    bridge.stop()
    broker.expire(deployment, topic)
    zeros = dict.fromkeys(deployment.ends(topic), 0)
    broker.move_offsets(deployment, deployment.topics.bridge_group, zeros)

    bridge.start()

    deployment.send(b.tenant())
    wait_for(pin.user)
    assert pin.incidents() == []


def test_a_topic_id_of_all_zeros_is_no_id(deployment, pin):
    """An older broker gave that id, and has been upgraded since."""
    bridge, _ = deployment.start("bridge", "worker")
    deployment.send(b.tenant(), b.user())
    wait_for(pin.user)
    bridge.stop()
    stored.set_topic_ids(deployment.db, str(Uuid(0, 0)))
    deployment.send(b.user_blocked(2))

    bridge.start()

    wait_for(lambda: pin.user()["status"] == "Blocked")
    assert pin.incidents() == []
