import pytest
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from runtime import kafka as clients
from runtime.settings import PREFIX
from tests.support.waiting import wait_for


def test_a_timeout_while_taking_partitions_is_recognised_however_the_client_raises_it(
    deployment, monkeypatch
):
    monkeypatch.setenv(f"{PREFIX}KAFKA_BOOTSTRAP_SERVERS", deployment.kafka.bootstrap_servers)
    consumer, topic = (
        clients.consumer(deployment.topics.bridge_group),
        deployment.topics.users_topic,
    )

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
