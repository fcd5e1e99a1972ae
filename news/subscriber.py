"""Runs the news role. Each batch is read, deduplicated, projected and counted in one transaction."""

from collections import defaultdict
from datetime import UTC, datetime
from uuid import UUID

from confluent_kafka import Message
from sqlalchemy import Connection

from consumer.polling import AfterCommit, Fetched, Subscription, consume
from consumer.positions import PositionTracker
from db import counters
from news import decoding, ledger, replicas
from news.ledger import Rejection
from news.projection import Event, Kind, Projected, project
from news.report import Report
from runtime import tracing
from runtime.kafka import headers_of, place_of
from runtime.settings import Topics


def run() -> None:
    """Keep the replicas up to date until SIGTERM."""
    group = Topics.load().news_group
    advice = "Run `talent-sync republish`, have PIN's own users published again, and close this."
    positions = PositionTracker("news", advice)
    consume(Subscription(group, list(_kinds_by_topic()), positions, store, upkeep=ledger.prune))


def store(connection: Connection, batch: Fetched) -> AfterCommit:
    """Apply a batch in the caller's transaction. Return a function that logs it after the commit."""
    kinds = _kinds_by_topic()
    events, rejections, traceparents = _read(batch.messages, kinds)
    fresh, duplicates = _split_duplicates(connection, events)
    report = Report(
        outcomes=[outcome for kind in Kind for outcome in _apply(connection, kind, fresh)],
        duplicates=duplicates,
        rejections=[(kinds[new.topic], new) for new in ledger.reject(connection, rejections)],
        traceparents=traceparents,
    )
    counters.add(connection, report.counts())

    def after_commit() -> None:
        report.write_log()
        tracing.record("news", batch.began_ns, report.spans())

    return after_commit


def _kinds_by_topic() -> dict[str, Kind]:
    topics = Topics.load()
    return {topics.pin_companies_topic: Kind.COMPANY, topics.pin_users_topic: Kind.AUTHOR}


def _read(
    messages: list[Message], kinds: dict[str, Kind]
) -> tuple[list[Event], list[Rejection], dict[UUID, str]]:
    """Decode the messages. Return the events, the rejections and each event's `traceparent`."""
    events, rejections, traceparents, now = [], [], {}, datetime.now(UTC)
    for message in messages:
        topic, partition = place_of(message)
        headers = _headers(message)
        decoded = decoding.read(kinds[topic], message.value(), headers, now)
        if decoded.event:
            events.append(decoded.event)
            if "traceparent" in headers:
                traceparents[decoded.event.message_id] = headers["traceparent"].decode("latin-1")
        if decoded.rejection:
            rejections.append(Rejection(topic, partition, message.offset() or 0, decoded.rejection))
    return events, rejections, traceparents


def _headers(message: Message) -> decoding.Headers:
    return {name: value for name, value in dict(headers_of(message)).items() if value is not None}


def _split_duplicates(
    connection: Connection, events: list[Event]
) -> tuple[list[Event], list[Event]]:
    """Mark the events as seen, and return the new ones and the duplicates separately."""
    unseen = ledger.mark_seen(connection, [event.message_id for event in events])
    fresh, duplicates = [], []
    for event in events:
        if event.message_id in unseen:
            unseen.remove(event.message_id)  # A repeat within the batch is a duplicate too.
            fresh.append(event)
        else:
            duplicates.append(event)
    return fresh, duplicates


def _apply(connection: Connection, kind: Kind, events: list[Event]) -> list[Projected]:
    """Apply the events of one kind to their replicas, and return what each event did."""
    histories: dict[UUID, list[Event]] = defaultdict(list)
    for event in events:
        if event.kind is kind:
            histories[event.id].append(event)

    # A row that does not exist cannot be locked, so first try to insert every replica as new. Where
    # a row exists, even one that another consumer has just committed, lock it and project again.
    results = {id: project(None, history) for id, history in histories.items()}
    existing = replicas.create_missing(connection, kind, [new for new, _ in results.values()])
    changed = []
    for stored in replicas.lock(connection, kind, existing):
        replica, outcomes = project(stored, histories[stored.id])
        results[stored.id] = replica, outcomes
        if replica is not stored:
            changed.append(replica)
    replicas.update(connection, kind, changed)
    return [outcome for _, outcomes in results.values() for outcome in outcomes]
