"""Plays Talent on a local broker, and reads back what is on a topic."""

import json
import time
import uuid
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    Message,
    Producer,
    TopicPartition,
)

from runtime.errors import Failure
from runtime.settings import Topics

_SECONDS = 180


@dataclass(frozen=True)
class Record:
    topic: str
    key: str | bytes | None
    value: bytes | None
    headers: Mapping[str, str | bytes | None]

    @cached_property
    def body(self) -> Any:
        return None if self.value is None else json.loads(self.value)


def envelope(event_type: str, key: str, version: int, **fields: object) -> dict[str, Any]:
    return {
        "EventId": str(uuid.uuid4()),
        "EventType": event_type,
        "OccurredAt": datetime.now(UTC).isoformat(),
        "Payload": {"Id": key, "Version": version, **fields},
    }


def talent_record(event: Mapping[str, Any], topics: Topics) -> Record:
    """Build the record in which Talent would send the event: on its aggregate's topic, keyed by the id."""
    match event:
        case {"EventType": str(kind), "Payload": {"Id": key}}:
            topic = topics.tenants_topic if "Tenant" in kind else topics.users_topic
        case _:
            raise ValueError("expected an envelope with EventType and Payload.Id")
    text = json.dumps(event, ensure_ascii=False, default=str)
    # A lone surrogate has no UTF-8, but it has a JSON escape, which this spells.
    return Record(topic, str(key), text.encode(errors="backslashreplace"), {})


class Sender:
    def __init__(self, bootstrap_servers: str) -> None:
        self._producer = Producer(
            {
                "bootstrap.servers": bootstrap_servers,
                # One request at a time keeps the order through retries. Idempotence would too,
                # but it waits half a second for a producer id.
                "max.in.flight": 1,
                "message.timeout.ms": _SECONDS * 1000,
                "reconnect.backoff.max.ms": 500,
                "socket.timeout.ms": 5_000,
                "topic.metadata.refresh.interval.ms": 3_000,
                "log_level": 0,
            }
        )

    def send(self, records: Iterable[Record]) -> None:
        """Send the records, and wait until the broker has acknowledged them all."""
        errors: list[KafkaError] = []

        def report(error: KafkaError | None, _: Message) -> None:
            if error:
                errors.append(error)

        for count, record in enumerate(records, 1):
            self._producer.produce(
                record.topic,
                record.value,
                record.key,
                headers=list(record.headers.items()),
                on_delivery=report,
            )
            if count % 10_000 == 0:  # The producer's queue is bounded.
                self._producer.flush()
        self._producer.flush()
        if errors:
            raise Failure(f"Kafka refused {len(errors)} of the records: {errors[0].str()}")


def read_topic(bootstrap_servers: str, topic: str) -> list[Record]:
    """Return every record now on the topic, one partition after another."""
    consumer = Consumer(
        {
            "bootstrap.servers": bootstrap_servers,
            "group.id": f"reader-{uuid.uuid4()}",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 10,
            "fetch.queue.backoff.ms": 10,
            "log_level": 0,
        }
    )
    with closing(consumer):
        found = consumer.list_topics(topic, timeout=_SECONDS).topics[topic]
        if found.error:
            raise Failure(f"Cannot read {topic}: {found.error.str()}")
        unread = set(found.partitions)
        consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in unread])
        records: dict[int | None, list[Record]] = {number: [] for number in sorted(unread)}
        deadline = time.monotonic() + _SECONDS
        while unread:
            if time.monotonic() > deadline:
                raise Failure(f"Cannot read {topic} to its end within {_SECONDS} seconds")
            for message in consumer.consume(10_000, timeout=0.01):
                if (error := message.error()) is None:
                    raw_headers = dict(message.headers() or ())
                    headers = {name: _text(raw) for name, raw in raw_headers.items()}
                    record = Record(topic, _text(message.key()), message.value(), headers)
                    records[message.partition()].append(record)
                elif error.code() == KafkaError._PARTITION_EOF:
                    unread -= {message.partition()}
        return [record for partition in records.values() for record in partition]


def _text(raw: str | bytes | None) -> str | None:
    return raw.decode(errors="replace") if isinstance(raw, bytes) else raw
