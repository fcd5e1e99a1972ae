"""Kafka clients: our defaults, then KAFKA_OPTIONS, then what the guarantees depend on."""

import logging
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, TypeVar, cast

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicCollection
from confluent_kafka.admin import AdminClient, ClusterMetadata  # type: ignore[attr-defined]

from runtime.errors import MissingAcl, MissingTopic, Outage, WrongCall
from runtime.settings import PREFIX, Kafka

Client = TypeVar("Client")
Result = TypeVar("Result")

# librdkafka repeats each error in its own log, many times a second. The callback has them all.
_library_log = logging.getLogger("librdkafka")
_library_log.setLevel(logging.CRITICAL)
# It calls a producer that stopped to keep the order fatal. The relay makes another, and logs the cause.
_library_log.addFilter(lambda record: "Gap-less ordering" not in record.getMessage())

# With these three, what reaches a partition is always a prefix of what was produced for it: no
# message expires or fails while a later one gets through.
_ORDERED = {"enable.idempotence": True, "enable.gapless.guarantee": True, "message.timeout.ms": 0}

_DENIED = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED: "topic",
    KafkaError.GROUP_AUTHORIZATION_FAILED: "group",
}


class Errors:
    """A client's error callback. It keeps the most telling error since the last success."""

    def __init__(self) -> None:
        self.last: KafkaError | None = None

    def __call__(self, error: KafkaError) -> None:
        if self.last is None or error.code() != KafkaError._ALL_BROKERS_DOWN:
            self.last = error


def unwrap_callback_error(call: Callable[[], Result]) -> Result:
    """Call it, turning into a KafkaException the bare KafkaError that comes out of a callback.

    That is no exception class, so only a bare `except` can catch it.
    """
    try:
        return call()
    except:  # noqa: E722
        error: object = sys.exc_info()[1]
        if not isinstance(error, KafkaError):
            raise
    raise KafkaException(error)


def outage(error: KafkaError | None, subject: str | None = None) -> Outage:
    """Say what a Kafka error means for the operator. `subject` is the topic or group, if known."""
    if error is None:
        return Outage("Kafka is unavailable: it does not answer")
    of = f" {subject}" if subject else ""
    if denied := _DENIED.get(error.code()):
        return MissingAcl(f"an ACL is missing for the Kafka {denied}{of}: {error.str()}")
    if error.code() in (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_PARTITION):
        return MissingTopic(f"the Kafka topic{of} does not exist: {error.str()}")
    meaning = {
        KafkaError._AUTHENTICATION: f"Kafka refused the user or password in {PREFIX}KAFKA_OPTIONS",
        KafkaError._SSL: f"TLS to Kafka failed; check the ssl.* keys of {PREFIX}KAFKA_OPTIONS",
        KafkaError._AUTO_OFFSET_RESET: f"Kafka no longer has the next record of the topic{of}",
        KafkaError._MAX_POLL_EXCEEDED: "this process stood still, or waited too long for PostgreSQL",
    }.get(
        error.code(),
        f"Kafka refused a request{f' for{of}' if of else ''}"
        if error.code() > 0
        else "Kafka is unavailable",
    )
    return Outage(f"{meaning}: {error.str()}")


def _client(
    kind: Callable[[dict[str, Any]], Client],
    errors: Errors | None,
    defaults: dict[str, Any],
    required: dict[str, Any],
) -> Client:
    settings = Kafka.load()
    config = {
        "bootstrap.servers": settings.kafka_bootstrap_servers,
        "client.id": "talent-sync",
        "reconnect.backoff.max.ms": 3_000,
        "topic.metadata.refresh.interval.ms": 10_000,
        "socket.nagle.disable": True,
        "socket.timeout.ms": 10_000,  # For so long a broker that has vanished holds a request.
        "logger": _library_log,
        "error_cb": errors or Errors(),
        **defaults,
        **settings.kafka_options,
        **required,
        # Otherwise a broker with default settings makes any topic that a client asks about.
        "allow.auto.create.topics": False,
    }
    try:
        return kind(config)
    except KafkaException as error:
        raise WrongCall(f"{PREFIX}KAFKA_OPTIONS is wrong: {error.args[0].str()}") from None


def _has_broker_side_sessions() -> bool:
    return str(Kafka.load().kafka_options.get("group.protocol")).lower() == "consumer"


def rebalances_incrementally() -> bool:
    """Whether a rebalance moves only some partitions. librdkafka then forbids `assign`."""
    strategy = Kafka.load().kafka_options.get("partition.assignment.strategy")
    return _has_broker_side_sessions() or "cooperative-sticky" in str(strategy)


def consumer(group: str, errors: Errors | None = None, **overrides: object) -> Consumer:
    # How long a killed consumer keeps its partitions. The newer protocol leaves that to the broker.
    session = {"session.timeout.ms": 10_000, "heartbeat.interval.ms": 1_000}
    defaults = {
        "group.protocol": "classic",
        **({} if _has_broker_side_sessions() else session),
        "queued.max.messages.kbytes": 8_192,
        "fetch.queue.backoff.ms": 10,
        "fetch.wait.max.ms": 100,  # A fetch from idle partitions holds up the busy ones this long.
    }
    required = {
        "group.id": group,
        "enable.auto.commit": False,
        "auto.offset.reset": "error",  # Any other would pass over removed records in silence.
        "enable.partition.eof": True,
        "isolation.level": "read_committed",
    }
    return _client(Consumer, errors, defaults, required | overrides)


def producer(errors: Errors, request_bytes: int) -> Producer:
    """One request at a time, so that a refused one is the only one, and none gets past it."""
    return _client(
        Producer,
        errors,
        {"socket.timeout.ms": 30_000},  # A quota may silence its connection for a while.
        {**_ORDERED, "batch.size": request_bytes, "max.in.flight": 1},
    )


def serve_reports(client: Producer) -> None:
    """Run the delivery callbacks that are due. After a fatal error each call raises it again."""
    for _ in range(10):
        with suppress(KafkaException, SystemError):
            if not unwrap_callback_error(lambda: client.flush(0.1)):
                return


def admin(errors: Errors | None = None) -> AdminClient:
    return _client(AdminClient, errors, {}, {})


def metadata(
    client: Producer | Consumer | AdminClient, errors: Errors, topic: str | None = None
) -> ClusterMetadata:
    """The brokers and the topic, or every topic. Otherwise an outage that names the cause."""
    try:
        return client.list_topics(topic, timeout=3)
    except KafkaException as failure:
        if not isinstance(client, Consumer):
            client.poll(0)  # Runs the error callback, which knows more than "timed out".
        raise outage(errors.last or failure.args[0]) from None


def require_topic(
    client: Producer | Consumer | AdminClient, errors: Errors, topic: str
) -> list[int]:
    """The topic's partitions, or an outage that says why it cannot be reached now."""
    found = metadata(client, errors, topic).topics[topic]
    if found.error:
        raise outage(found.error, topic)
    return list(found.partitions)


def topic_ids(client: AdminClient, topics: Collection[str]) -> dict[str, str]:
    client.poll(0)  # Or its errors would pile up.
    asked = (
        client.describe_topics(TopicCollection(list(topics)), request_timeout=3) if topics else {}
    )
    ids = {}
    for topic, answer in asked.items():
        try:
            ids[topic] = str(answer.result().topic_id)
        except KafkaException as error:
            raise outage(error.args[0], topic) from None
    return ids


def check_options() -> None:
    """Have librdkafka judge KAFKA_OPTIONS, with clients that are given no server to call."""
    _client(Producer, None, {}, {**_ORDERED, "bootstrap.servers": ""})
    consumer("none", None, **{"bootstrap.servers": ""}).close()


def place_of(message: Message) -> tuple[str, int]:
    return message.topic() or "", message.partition() or 0


def headers_of(message: Message) -> tuple[tuple[str, bytes | None], ...]:
    try:
        return tuple(cast(list[tuple[str, bytes | None]], message.headers() or ()))
    except (UnicodeDecodeError, SystemError):
        return ()  # The client cannot hand over a header whose name is not UTF-8.


def size_of(message: Message) -> int:
    headers = sum(len(value or b"") for _, value in headers_of(message))
    return len(message) + len(message.key() or b"") + headers
