"""Creates Kafka clients, and turns their errors into outages that an operator can act on."""

import logging
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, TypeVar

from confluent_kafka import (
    OFFSET_END,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ClusterMetadata, OffsetSpec  # type: ignore[attr-defined]

from runtime.errors import MissingAcl, MissingTopic, Outage, WrongCall
from runtime.settings import PREFIX, Kafka

Client = TypeVar("Client")
Result = TypeVar("Result")

# librdkafka logs each error many times a second. The error callback gets the same errors.
_library_log = logging.getLogger("librdkafka")
_library_log.setLevel(logging.CRITICAL)
# librdkafka logs a fatal error when a producer stops in order to keep messages in order. The relay
# expects that: it logs the cause and creates a new producer.
_library_log.addFilter(lambda record: "Gap-less ordering" not in record.getMessage())

# With these options, a partition always receives a prefix of what was produced for it: no
# message expires or fails while a later one gets through.
_ORDERED = {"enable.idempotence": True, "enable.gapless.guarantee": True, "message.timeout.ms": 0}

# Some brokers give this id, which is all zeros, to every topic.
NO_TOPIC_ID = "A" * 22
NO_EPOCH = -1  # For a broker, or a record, that has no leader epoch.
_QUIET_SECONDS = 5  # A reader that hears nothing for this long takes Kafka to be down.

_DENIED = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED: "topic",
    KafkaError.GROUP_AUTHORIZATION_FAILED: "group",
}


class Errors:
    """Serves as a client's error callback, and remembers the last error that names a cause.

    "All brokers are down" follows every other error and says less, so it never replaces one.
    """

    def __init__(self) -> None:
        self.last: KafkaError | None = None

    def __call__(self, error: KafkaError) -> None:
        if self.last is None or error.code() != KafkaError._ALL_BROKERS_DOWN:
            self.last = error


def unwrap_callback_error(call: Callable[[], Result]) -> Result:
    """Run `call`, and turn a bare KafkaError raised from a callback into a KafkaException.

    KafkaError is not an exception class, so only a bare `except` can catch it.
    """
    try:
        return call()
    except:  # noqa: E722
        error: object = sys.exc_info()[1]
        if not isinstance(error, KafkaError):
            raise
    raise KafkaException(error)


def outage(error: KafkaError | None, subject: str | None = None) -> Outage:
    """Return an Outage that explains a Kafka error. `subject` is the topic or group, if known."""
    if error is None:
        return Outage("Kafka is unavailable: it does not answer")
    of = f" {subject}" if subject else ""
    if denied := _DENIED.get(error.code()):
        return MissingAcl(f"an ACL is missing for the Kafka {denied}{of}: {error.str()}")
    if error.code() in (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_PARTITION):
        return MissingTopic(f"the Kafka topic{of} does not exist: {error.str()}")
    meanings = {
        KafkaError._AUTHENTICATION: f"Kafka refused the user or password in {PREFIX}KAFKA_OPTIONS",
        KafkaError._SSL: f"TLS to Kafka failed; check the ssl.* keys of {PREFIX}KAFKA_OPTIONS",
        KafkaError._AUTO_OFFSET_RESET: f"Kafka no longer has the next record of the topic{of}",
        KafkaError._MAX_POLL_EXCEEDED: "this process stood still, or waited too long for PostgreSQL",
    }
    if error.code() in meanings:
        meaning = meanings[error.code()]
    elif error.code() > 0:  # Brokers send positive codes. The client's own are negative.
        meaning = f"Kafka refused a request for{of}" if subject else "Kafka refused a request"
    else:
        meaning = "Kafka is unavailable"
    return Outage(f"{meaning}: {error.str()}")


@contextmanager
def _as_outage(subject: str | None = None) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise outage(error.args[0], subject) from None


def _client(
    kind: Callable[[dict[str, Any]], Client],
    errors: Errors | None,
    defaults: dict[str, Any],
    required: dict[str, Any],
) -> Client:
    """Create a client. KAFKA_OPTIONS overrides `defaults`, but not the `required` options."""
    settings = Kafka.current()
    config = {
        "bootstrap.servers": settings.kafka_bootstrap_servers,
        "client.id": "talent-sync",
        "reconnect.backoff.max.ms": 3_000,
        "topic.metadata.refresh.interval.ms": 10_000,
        "socket.nagle.disable": True,
        "socket.timeout.ms": 10_000,  # A vanished broker holds up a request for this long.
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
    return str(Kafka.current().kafka_options.get("group.protocol")).lower() == "consumer"


def rebalances_incrementally() -> bool:
    """Return whether a rebalance moves only some partitions. librdkafka then forbids `assign`."""
    strategy = Kafka.current().kafka_options.get("partition.assignment.strategy")
    return _has_broker_side_sessions() or "cooperative-sticky" in str(strategy)


def consumer(group: str, errors: Errors | None = None, **overrides: object) -> Consumer:
    """Create a consumer that never commits offsets by itself, and never skips removed records."""
    # A killed consumer keeps its partitions until its session times out. Under the newer group
    # protocol, the broker sets that timeout.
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
        "auto.offset.reset": "error",  # Any other value would silently skip removed records.
        "enable.partition.eof": True,
        "isolation.level": "read_committed",
    }
    return _client(Consumer, errors, defaults, required | overrides)


@contextmanager
def reader() -> Iterator[Consumer]:
    """Give a consumer for `assign` and `read`, which joins no group. Raise its errors as outages.

    If records were removed, or the log was truncated, it goes on from the first one that is left.
    """
    options = {"auto.offset.reset": "earliest"}
    with _as_outage(), closing(consumer("talent-sync-reader", None, **options)) as client:
        yield client


def read(client: Consumer) -> Iterator[Message]:
    """Yield a reader's records, and a message with an error for the end of each partition."""
    heard_at = time.monotonic()
    while time.monotonic() - heard_at < _QUIET_SECONDS:
        if (message := client.poll(0.5)) is None:
            continue
        if (error := message.error()) is None or error.code() == KafkaError._PARTITION_EOF:
            yield message
            heard_at = time.monotonic()
        elif error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:  # It needs no group.
            raise outage(error, message.topic())
    raise outage(None)


def producer(errors: Errors, request_bytes: int) -> Producer:
    """Create a producer that keeps messages in order.

    It sends one request at a time, so no later message can overtake a refused request.
    """
    return _client(
        Producer,
        errors,
        {"socket.timeout.ms": 30_000},  # A quota may pause the connection for a while.
        {**_ORDERED, "batch.size": request_bytes, "max.in.flight": 1},
    )


def serve_reports(client: Producer) -> None:
    """Run the producer's pending delivery callbacks.

    After a fatal error every `flush` raises that error again, so it is suppressed here.
    """
    for _ in range(10):
        with suppress(KafkaException, SystemError):
            if not unwrap_callback_error(lambda: client.flush(0.1)):
                return


def admin(errors: Errors | None = None) -> AdminClient:
    return _client(AdminClient, errors, {}, {})


def metadata(
    client: Producer | Consumer | AdminClient, errors: Errors, topic: str | None = None
) -> ClusterMetadata:
    """Fetch the brokers and one topic, or all topics. Raise an Outage that names the cause."""
    try:
        return client.list_topics(topic, timeout=3)
    except KafkaException as failure:
        if not isinstance(client, Consumer):
            client.poll(0)  # Runs the error callback, which knows more than "timed out".
        raise outage(errors.last or failure.args[0]) from None


def require_topic(
    client: Producer | Consumer | AdminClient, errors: Errors, topic: str
) -> list[int]:
    """Return the topic's partition numbers, or raise an Outage that says why it cannot be reached."""
    found = metadata(client, errors, topic).topics[topic]
    if found.error:
        raise outage(found.error, topic)
    return list(found.partitions)


def topic_ids(client: AdminClient, topics: Collection[str]) -> dict[str, str]:
    """Return Kafka's id for each topic. The id changes when a topic is deleted and created again."""
    client.poll(0)  # Otherwise the client's queued errors would pile up.
    if not topics:
        return {}
    asked = client.describe_topics(TopicCollection(list(topics)), request_timeout=3)
    ids = {}
    for topic, answer in asked.items():
        with _as_outage(topic):
            ids[topic] = str(answer.result().topic_id)
    return ids


def is_another_topic(one_id: str | None, other_id: str | None) -> bool:
    """Return whether two topic ids differ. An id that is not known differs from none."""
    return len({one_id, other_id} - {None, NO_TOPIC_ID}) == 2


def leader_epochs(
    client: AdminClient, partitions: Collection[tuple[str, int]]
) -> dict[tuple[str, int], int]:
    """Return each partition's leader epoch, a number that rises whenever a leader is elected."""
    if not partitions:
        return {}
    wanted = {TopicPartition(*each): OffsetSpec.latest() for each in partitions}  # type: ignore[no-untyped-call]
    epochs = {}
    for each, answer in client.list_offsets(wanted, request_timeout=5).items():
        with _as_outage(each.topic):
            epoch = answer.result().leader_epoch
        epochs[each.topic, each.partition] = NO_EPOCH if epoch is None else epoch
    return epochs


def find_truncations(positions: Collection[TopicPartition]) -> dict[tuple[str, int], int]:
    """Return the first unread offset of each partition whose log was cut below its position.

    Each position has the leader epoch under which it was read. On a seek, librdkafka asks the broker
    where that epoch ended, and goes back there if the position is beyond it.
    """
    if not positions:
        return {}
    waiting = {(each.topic, each.partition): each.offset for each in positions}
    found = {}
    with reader() as client:
        client.assign([TopicPartition(*place, OFFSET_END) for place in waiting])
        for each in positions:
            client.seek(each)
        messages = read(client)
        while waiting:
            message = next(messages)
            place, offset = place_of(message), message.offset() or 0
            if offset < waiting.pop(place, 0):
                found[place] = offset
            client.pause([TopicPartition(*place)])
    return found


def check_options() -> None:
    """Let librdkafka validate KAFKA_OPTIONS, by creating clients that have no server to call."""
    _client(Producer, None, {}, {**_ORDERED, "bootstrap.servers": ""})
    consumer("none", None, **{"bootstrap.servers": ""}).close()


def place_of(message: Message) -> tuple[str, int]:
    """Return the message's topic and partition."""
    return message.topic() or "", message.partition() or 0


def headers_of(message: Message) -> tuple[tuple[str, bytes | None], ...]:
    try:
        return tuple(message.headers() or ())  # type: ignore[arg-type]
    except (UnicodeDecodeError, SystemError):
        return ()  # The client cannot hand over a header whose name is not UTF-8.


def size_of(message: Message) -> int:
    """Return the number of bytes in the message's value, key and header values."""
    size = len(message) + len(message.key() or b"")
    for _, value in headers_of(message):
        size += len(value or b"")
    return size
