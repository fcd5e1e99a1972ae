"""Outbox rows as Kafka messages."""

from typing import cast
from uuid import UUID

import msgspec
from confluent_kafka import KafkaError, KafkaException, Message, Producer

from db.outbox import Unsent
from domain.outgoing import CONTRACT_VERSION, Envelope
from runtime import kafka
from runtime.errors import Outage
from runtime.settings import Topics

ACKNOWLEDGEMENT_SECONDS = 5


def topic_of(event_type: str, topics: Topics) -> str:
    if event_type.startswith("Company"):
        return topics.pin_companies_topic
    return (
        topics.pin_access_topic if event_type.startswith("UserAccess") else topics.pin_users_topic
    )


class Publisher:
    """Makes its producer on first use: one made before a fork delivers nothing, and says nothing."""

    def __init__(self) -> None:
        self._producer: Producer | None = None
        self._errors = kafka.Errors()
        self._refusal: Outage | None = None

    def publish(self, rows: list[Unsent]) -> None:
        """Return once Kafka has acknowledged every row, or raise an outage that says why not."""
        fresh = self._producer is None
        producer = self._producer = self._producer or kafka.producer(self._errors)
        try:
            kafka.unwrap_callback_error(lambda: self._send_in_turn(producer, rows, fresh))
        except (Outage, KafkaException, SystemError) as error:  # A fatal error ends in SystemError.
            refusal = self._refusal or (error if isinstance(error, Outage) else None)
            cause = error.args[0] if isinstance(error, KafkaException) else self._errors.last
            self._discard(producer)
            raise Outage(f"the outbox is held because {refusal or kafka.outage(cause)}") from None

    def _send_in_turn(self, producer: Producer, rows: list[Unsent], fresh: bool) -> None:
        topics = Topics.load()
        routed = [(topic_of(row.event_type, topics), row) for row in rows]
        # After a failure nothing is sent until all of it can be, so an outage repeats nothing.
        for topic in {topic for topic, _ in routed} if fresh else ():
            kafka.require_topic(producer, self._errors, topic)
        # No user is sent before Kafka has acknowledged the company.
        self._send(producer, [each for each in routed if each[0] == topics.pin_companies_topic])
        self._send(producer, [each for each in routed if each[0] != topics.pin_companies_topic])

    def _send(self, producer: Producer, routed: list[tuple[str, Unsent]]) -> None:
        self._errors.last = None
        for topic, row in routed:
            envelope = Envelope(
                cast(UUID, row.event_id),  # Its text encodes the same.
                row.event_type,
                row.occurred_at,
                row.correlation_id,
                CONTRACT_VERSION,
                row.payload,
            )
            headers: list[tuple[str, str | bytes | None]] = [
                ("MessageId", row.event_id),
                ("EventType", row.event_type),
            ]
            if row.traceparent:
                headers.append(("traceparent", row.traceparent))
            value = msgspec.json.encode(envelope)
            producer.produce(topic, value, row.key, headers=headers, on_delivery=self._report)
        if producer.flush(ACKNOWLEDGEMENT_SECONDS):
            for topic in {topic for topic, _ in routed}:
                kafka.require_topic(producer, self._errors, topic)
            raise kafka.outage(self._errors.last)
        if self._refusal:
            raise self._refusal

    def _report(self, error: KafkaError | None, message: Message) -> None:
        if error and not self._refusal:
            self._refusal = kafka.outage(error, message.topic())

    def _discard(self, producer: Producer) -> None:
        """Its queue must not drain later, behind the back of the relay that sends the rows again."""
        producer.purge(blocking=False)
        self._producer, self._errors, self._refusal = None, kafka.Errors(), None
