"""Notices a restore or a failover that has lost commits, before the relay sends what the database has.

The bridge notices one too, but it may start later than a worker. So each outgoing message says how many
were published before its batch, and the relay looks at the end of PIN's topics once for each
*incarnation* of the database: after a restore, a failover or a restart.
"""

from contextlib import suppress

from confluent_kafka import TopicPartition
from sqlalchemy import Connection

from db import counters, positions, reading_settings, recovery
from db.recovery import Standing
from domain import lost_messages
from domain.lost_messages import Published
from domain.outgoing import PUBLISHED_HEADER
from runtime import kafka, metrics
from runtime.errors import MissingAcl, MissingTopic, Outage
from runtime.logs import log
from runtime.settings import Topics

# The last 200 records of a partition, as librdkafka spells it. Other code may have written some of them.
_TAIL = -2000 - 200


def run(connection: Connection, standing: Standing) -> None:
    """Start the recovery if Kafka has messages that this database has lost. Hold the relay's lock."""
    try:
        uncounted = _uncounted_messages(standing.published)
    except Outage as outage:
        raise Outage(f"the outbox is held because {outage}") from None
    if uncounted:
        # After a mere crash, the last batch is uncounted too, but its rows are still here.
        since = min(each.occurred_at for each in uncounted)
        if recovery.unknown_messages(connection, [each.event_id for each in uncounted], since):
            positions.note_restore(connection, "bridge", recovery.last_published_at(connection))
            # Count the lost messages, or they would show the same restore after the next restart.
            lost = max(uncounted.values()) + 1 - standing.published
            counters.add(connection, {(metrics.PUBLISHED.name, ""): lost})
    reading_settings.save(connection, "relay", standing.incarnation)


def _uncounted_messages(published: int) -> dict[Published, int]:
    """Return the last messages that were sent when at least `published` had been, with that number."""
    topics, errors, found = Topics.load(), kafka.Errors(), {}
    admin, unread = kafka.admin(errors), set[tuple[str, int]]()
    for topic in (topics.pin_companies_topic, topics.pin_users_topic):
        with suppress(MissingTopic):
            unread |= {(topic, number) for number in kafka.require_topic(admin, errors, topic)}
    try:
        with kafka.reader() as reader:
            reader.assign([TopicPartition(*place, _TAIL) for place in unread])
            messages = kafka.read(reader)
            while unread:
                message = next(messages)
                count = dict(kafka.headers_of(message)).get(PUBLISHED_HEADER) or b""
                if message.error():  # It marks the partition's end.
                    unread.discard(kafka.place_of(message))
                elif count.isdigit() and int(count) >= published:
                    found[lost_messages.read(message.value() or b"", None)] = int(count)
    except MissingAcl as denied:  # Blocks must go out all the same.
        log.warning("only the bridge can notice a restore", cause=str(denied))
    return {each: count for each, count in found.items() if each}
