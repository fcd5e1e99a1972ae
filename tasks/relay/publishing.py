"""Sends outbox rows as Kafka messages, at whatever pace and size the broker allows."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import cast
from uuid import UUID

import msgspec
from confluent_kafka import KafkaError, KafkaException, Message, Producer

from db.outbox import Unsent
from domain.outgoing import (
    CONTRACT_VERSION,
    OWN_STATUS_HEADER,
    PUBLISHED_HEADER,
    Envelope,
    UserAccessChangedKafkaEvent,
    aggregate_type_of,
)
from runtime import kafka
from runtime.errors import Outage
from runtime.settings import Topics

QUIET_SECONDS = 4  # With no acknowledgement for so long, ask Kafka whether anything is wrong.
PATIENCE_SECONDS = 40  # If nothing is, a quota is probably holding us back.
REQUEST_BYTES = 256 * 1024  # Under a quota, the larger a request, the longer the silence after it.
REFUSAL_MEMORY_SECONDS = 60

_TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)
_NEVER_TAKEN = (*_TOO_LARGE, KafkaError.INVALID_RECORD)


def topic_of(event_type: str, topics: Topics) -> str:
    if event_type == UserAccessChangedKafkaEvent.__name__:
        return topics.pin_access_topic
    is_of_a_user = aggregate_type_of(event_type) == "User"
    return topics.pin_users_topic if is_of_a_user else topics.pin_companies_topic


@dataclass
class Delivery:
    """Records what became of some outbox rows. A row that is in neither list must be sent again."""

    acknowledged: list[int] = field(default_factory=list)
    unpublishable: list[tuple[Unsent, str]] = field(default_factory=list)
    outage: Outage | None = None


class Publisher:
    """Owns a process's Kafka producer. One that was made before a fork would deliver nothing, in silence."""

    def __init__(self) -> None:
        self._producer: Producer | None = None
        self._topic_ids: dict[str, str] = {}  # As the present producer first found them.
        self._errors = kafka.Errors()
        self._request_bytes = REQUEST_BYTES
        self._too_large: dict[str, tuple[int, float]] = {}  # By topic: a refused size, and when.
        self._failed: list[tuple[Unsent, KafkaError, Message]] = []
        self._delivery = Delivery()
        self._published = b""  # How many messages came before this batch, for `restore_check`.

    def connect(self) -> Producer:
        """Make the producer if there is none. Call this early: it takes half a second to get its id."""
        if self._producer is None:
            self._producer = kafka.producer(self._errors, self._request_bytes)
            self._topic_ids = {}
        return self._producer

    def publish(
        self, rows: list[Unsent], published: bytes, still_waiting: Callable[[], object]
    ) -> Delivery:
        """Send the rows, and wait for Kafka's answer to each, calling `still_waiting` every few seconds."""
        self._failed, self._delivery, self._published = [], Delivery(), published
        if not rows:
            return self._delivery
        try:
            kafka.unwrap_callback_error(lambda: self._send_in_turn(rows, still_waiting))
        except (Outage, KafkaException, SystemError) as error:  # A fatal error ends in SystemError.
            if outage := self._recover_from(error):
                self._delivery.outage = Outage(f"the outbox is held because {outage}")
        return self._delivery

    def _send_in_turn(self, rows: list[Unsent], still_waiting: Callable[[], object]) -> None:
        topics = Topics.load()
        routes = {kind: topic_of(kind, topics) for kind in {row.event_type for row in rows}}
        routed = [(routes[row.event_type], row) for row in rows]
        producer = self.connect()
        if unchecked := set(routes.values()) - self._topic_ids.keys():
            # After a failure nothing is sent until all of it can be, so an outage repeats nothing.
            self._topic_ids |= _require_topics(unchecked)
        # No user is sent before Kafka has acknowledged the company.
        companies_topic = topics.pin_companies_topic
        for companies in (True, False):
            turn = [each for each in routed if (each[0] == companies_topic) == companies]
            for topic, row in turn:
                self._produce(producer, topic, row)
            if turn:
                self._wait(producer, {topic for topic, _ in turn}, still_waiting)

    def _produce(self, producer: Producer, topic: str, row: Unsent) -> None:
        event_id = cast(UUID, row.event_id)  # Its text encodes the same.
        body = msgspec.Raw(row.payload)
        envelope = Envelope(
            event_id, row.event_type, row.occurred_at, row.correlation_id, CONTRACT_VERSION, body
        )
        value = msgspec.json.encode(envelope)
        headers: list[tuple[str, str | bytes | None]] = [
            ("MessageId", row.event_id),
            ("EventType", row.event_type),
            (PUBLISHED_HEADER, self._published),
        ]
        if row.own_status:
            headers.append((OWN_STATUS_HEADER, row.own_status))
        if row.traceparent:
            headers.append(("traceparent", row.traceparent))
        # Each refusal costs a new producer, so a run of large rows is not tried one by one.
        refused, when = self._too_large.get(topic, (0, 0))
        if refused and len(value) >= refused and time.monotonic() - when < REFUSAL_MEMORY_SECONDS:
            self._park(
                row, topic, len(value), f"it has just refused {refused:,} bytes as too large"
            )
            return
        try:
            producer.produce(
                topic, value, row.key, headers=headers, on_delivery=partial(self._report, row)
            )
        except KafkaException as error:
            if error.args[0].code() not in _TOO_LARGE:
                raise
            self._park(row, topic, len(value), "that is over message.max.bytes of KAFKA_OPTIONS")

    def _wait(
        self, producer: Producer, topics: set[str], still_waiting: Callable[[], object]
    ) -> None:
        """Wait for as long as acknowledgements come. Sending again would only add to a quota's debt."""
        self._errors.last, heard_at = None, time.monotonic()
        left = len(producer)
        while still_left := producer.flush(QUIET_SECONDS):
            still_waiting()
            if still_left < left:
                left, heard_at = still_left, time.monotonic()
                continue
            if (last := self._errors.last) and last.code() == KafkaError._AUTHENTICATION:
                raise kafka.outage(last)  # A new producer gets the password that is set now.
            for topic, topic_id in _require_topics(topics).items():
                # librdkafka takes a new topic's lower leader epoch for old news, and keeps the old leader.
                if kafka.is_another_topic(topic_id, self._topic_ids[topic]):
                    raise Outage(f"the Kafka topic {topic} was made anew, and needs a new producer")
            if time.monotonic() - heard_at > PATIENCE_SECONDS:
                raise Outage(
                    "Kafka answers, and acknowledges nothing: check min.insync.replicas and the quota"
                )
        if self._failed:
            raise KafkaException(self._failed[0][1])

    def _report(self, row: Unsent, error: KafkaError | None, message: Message) -> None:
        if error:
            self._failed.append((row, error, message))
        else:
            self._delivery.acknowledged.append(row.id)

    def _recover_from(self, error: Exception) -> Outage | None:
        """End the producer, and say what is wrong, unless the next try can get further by itself."""
        if producer := self._producer:
            # Its queue must not drain later, behind the back of the relay that sends the rows again.
            producer.purge(blocking=False)
            kafka.serve_reports(producer)
        last, self._producer, self._errors = self._errors.last, None, kafka.Errors()
        # The client's own codes, such as that of a purged message, are negative.
        refused = [each for each in self._failed if each[1].code() > 0]
        if not refused:
            cause = error.args[0] if isinstance(error, KafkaException) else last
            return error if isinstance(error, Outage) else kafka.outage(cause)
        row, refusal, message = refused[0]
        topic = message.topic() or ""
        if refusal.code() not in _NEVER_TAKEN:
            return kafka.outage(refusal, topic)
        if len(refused) > 1:  # Kafka refuses a request whole, so no one row is to blame yet.
            self._request_bytes = max(1, self._request_bytes // 4)
            return None
        if refusal.code() in _TOO_LARGE:
            self._too_large[topic] = (len(message), time.monotonic())
        self._park(row, topic, len(message), refusal.str())
        return None

    def _park(self, row: Unsent, topic: str, size: int, why: str) -> None:
        self._delivery.unpublishable.append(
            (row, f"Kafka will not take its {size:,} bytes on {topic}: {why}")
        )


def _require_topics(topics: set[str]) -> dict[str, str]:
    """Return the topics' ids, or raise an Outage. A new client asks, as a quota silences the producer."""
    errors = kafka.Errors()
    admin = kafka.admin(errors)
    for topic in sorted(topics):
        kafka.require_topic(admin, errors, topic)
    return kafka.topic_ids(admin, topics)
