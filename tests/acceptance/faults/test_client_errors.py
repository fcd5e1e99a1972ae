"""The Kafka client's awkward errors end as named outages."""

import time
from datetime import timedelta

import pytest
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from runtime import kafka as clients
from runtime.settings import PREFIX
from tests.support import stored
from tests.support.injections import caught_at
from tests.support.waiting import wait_for


def test_a_timeout_while_taking_partitions_is_recognised_however_the_client_raises_it(
    deployment, monkeypatch
):
    monkeypatch.setenv(f"{PREFIX}KAFKA_BOOTSTRAP_SERVERS", deployment.kafka.bootstrap_servers)
    consumer = clients.consumer(deployment.topics.bridge_group)
    topic = deployment.topics.users_topic

    def on_assign(client, _partitions):
        deployment.kafka.freeze()
        try:
            client.committed([TopicPartition(topic, 0)], timeout=0.1)
        finally:
            deployment.kafka.thaw()

    consumer.subscribe([topic], on_assign=on_assign)
    with pytest.raises(KafkaException) as raised:
        clients.unwrap_callback_error(lambda: wait_for(lambda: consumer.poll(0.1)))
    consumer.close()
    assert raised.value.args[0].code() == KafkaError._TIMED_OUT


def test_a_producer_that_is_ended_in_the_middle_of_a_request_logs_nothing(
    deployment, monkeypatch, caplog
):
    monkeypatch.setenv(f"{PREFIX}KAFKA_BOOTSTRAP_SERVERS", deployment.kafka.bootstrap_servers)
    producer, topic = clients.producer(clients.Errors(), 1024), deployment.topics.pin_users_topic
    producer.produce(topic, b"first", b"key", partition=0)
    wait_for(lambda: not producer.flush(1))

    deployment.kafka.freeze()
    try:
        producer.produce(topic, b"second", b"key", partition=0)
        assert producer.flush(1) == 1
        producer.purge()
        clients.serve_reports(producer)
    finally:
        deployment.kafka.thaw()

    with pytest.raises(KafkaException, match=r"Gap-less|[Ff]atal"):
        producer.produce(topic, b"third", b"key", partition=0)
    assert caplog.messages == []


@pytest.mark.slow
def test_a_bridge_that_loses_kafka_with_a_commit_unanswered_says_so_and_stays_alive(rig):
    deployment, kafka = rig.deployment, rig.deployment.kafka
    deployment.start("bridge")
    with caught_at(rig, *stored.BRIDGE_STORES):
        deployment.send(*rig.new_history(100))
        time.sleep(2)  # Nothing shows from outside when the client has fetched that next batch.
        kafka.freeze()
    try:
        wait_for(lambda: '"outage"' in deployment.logs("bridge"))
        kafka.kill()
        wait_for(lambda: "Kafka is unavailable" in deployment.logs("bridge"))
        since = rig.db.value("SELECT now()")
        assert wait_for(lambda: stored.last_heartbeat(rig.db) > since + timedelta(seconds=15))
    finally:
        kafka.kill()
        kafka.start()
    assert wait_for(lambda: rig.read_to_the_end("bridge", rig.topics.incoming))


@pytest.mark.parametrize(
    ("code", "says"),
    [
        (KafkaError._TRANSPORT, "Kafka is unavailable"),
        (
            KafkaError.NOT_ENOUGH_REPLICAS,
            "Kafka refused a request for users: Broker: Not enough in-sync",
        ),
        (KafkaError._MAX_POLL_EXCEEDED, "waited too long for PostgreSQL"),
        (KafkaError._AUTO_OFFSET_RESET, "no longer has the next record of the topic users"),
    ],
)
def test_only_a_broker_that_does_not_answer_is_called_unavailable(code, says):
    assert says in str(clients.outage(KafkaError(code), "users"))
