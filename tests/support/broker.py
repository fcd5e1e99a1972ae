"""What an administrator, or time, does to a deployment's topics."""

import socket
import struct
from contextlib import suppress

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from devstack.machine import HOST
from runtime.topics import create_topics
from tests.support.waiting import wait_for


def configure(deployment, topic, **settings):
    entries = [
        ConfigEntry(name.replace("_", "."), str(value), incremental_operation=AlterConfigOpType.SET)
        for name, value in settings.items()
    ]
    admin = deployment.kafka.admin()
    resource = ConfigResource("topic", topic, incremental_configs=entries)
    admin.incremental_alter_configs([resource])[resource].result()


def expire(deployment, topic):
    """Remove all that the topic holds, as retention would."""
    configure(deployment, topic, cleanup_policy="compact,delete")
    admin = deployment.kafka.admin()
    places = [TopicPartition(*place, end) for place, end in deployment.ends(topic).items()]

    def removed():
        with suppress(KafkaException):  # The broker learns of the new policy a moment later.
            return [answer.result() for answer in admin.delete_records(places).values()]

    wait_for(removed)


def make_anew(deployment, topic):
    admin = deployment.kafka.admin()
    admin.delete_topics([topic])[topic].result()
    wait_for(lambda: create_topics(admin, deployment.topics, [topic]))


def group_offsets(deployment, group):
    admin = deployment.kafka.admin()
    listing = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
    return listing[group].result().topic_partitions


def move_offsets(deployment, group, offsets):
    admin = deployment.kafka.admin()
    wanted = [
        ConsumerGroupTopicPartitions(group, [TopicPartition(*at, to) for at, to in offsets.items()])
    ]

    def moved():
        with suppress(KafkaException):  # Refused while a member that was killed has not timed out.
            done = admin.alter_consumer_group_offsets(wanted)[group].result()
            return not any(each.error for each in done.topic_partitions)

    wait_for(moved)


def set_producer_quota(kafka, client_id, bytes_per_second):
    """Limit how fast a client may produce, or lift the limit with None.

    The Python client has no such call, so this sends AlterClientQuotas by hand.
    """

    def text(value):
        return struct.pack(">h", len(value)) + value.encode()

    one = struct.pack(">i", 1)
    header = struct.pack(">hhi", 49, 0, 1) + text("tests")
    entity = one + text("client-id") + text(client_id)
    rate = struct.pack(">d?", bytes_per_second or 0, bytes_per_second is None)
    request = header + one + entity + one + text("producer_byte_rate") + rate + b"\0"
    port = getattr(kafka, "members", [kafka])[0].port
    with socket.create_connection((HOST, port), timeout=60) as broker:
        broker.sendall(struct.pack(">i", len(request)) + request)
        [error] = struct.unpack(">16xh", broker.recv(18, socket.MSG_WAITALL))
    assert not error, f"Kafka refused the quota with error {error}"


def wait_until_throttled(deployment, client_id):
    """Wait until the broker holds this client id back. A probe under that id shares its quota."""
    pauses = []
    servers = deployment.kafka.bootstrap_servers
    probe = Producer(
        {"bootstrap.servers": servers, "client.id": client_id, "throttle_cb": pauses.append}
    )

    def is_throttled():
        probe.produce(deployment.topics.users_topic, b"", b"probe")
        probe.flush(1)
        return any(each.throttle_time > 0 for each in pauses)

    wait_for(is_throttled)
