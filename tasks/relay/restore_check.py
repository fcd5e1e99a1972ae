"""Notices a restore or a failover that has lost commits, before the relay sends what the database has.

The bridge notices one too, but it may start later than a worker. So each outgoing message says how many
were published before its batch, and the relay looks at the end of PIN's topics once for each
*incarnation* of the database: after a restore, a failover or a restart.
"""

import secrets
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

# The last 2,000 records of a partition, as librdkafka spells it. Other code may have written some of them.
_TAIL = -2000 - 2_000


def header(standing: Standing) -> bytes:
    """Return the value of PUBLISHED_HEADER for the next batch."""
    return f"{standing.published} {standing.mark}".encode()


def run(connection: Connection, standing: Standing) -> None:
    """Start the recovery if Kafka has messages that this database has lost. Hold the relay's lock."""
    try:
        uncounted = _uncounted_messages(standing) if standing.mark else {}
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
    note = {"checked": standing.incarnation, "mark": standing.mark or secrets.token_hex(4)}
    reading_settings.save(connection, "relay", note)


def _uncounted_messages(standing: Standing) -> dict[Published, int]:
    """Return this database's last messages that it has not counted, each with the count in its header.

    Blocks must go out all the same, so go by whatever can be read. Raise an Outage only if Kafka is silent.
    """
    topics, errors, found = Topics.load(), kafka.Errors(), {}
    admin, unread = kafka.admin(errors), set[tuple[str, int]]()
    for topic in (topics.pin_companies_topic, topics.pin_users_topic):
        with suppress(MissingTopic):
            unread |= {(topic, number) for number in kafka.require_topic(admin, errors, topic)}
    message = None
    try:
        with kafka.reader() as reader:
            reader.assign([TopicPartition(*place, _TAIL) for place in unread])
            messages = kafka.read(reader)
            while unread:
                message = next(messages)
                said = dict(kafka.headers_of(message)).get(PUBLISHED_HEADER) or b""
                count, _, mark = said.decode("ascii", "replace").partition(" ")
                if message.error():  # It marks the partition's end.
                    unread.discard(kafka.place_of(message))
                elif (
                    mark == standing.mark and count.isdecimal() and int(count) >= standing.published
                ):
                    found[lost_messages.read(message.value() or b"", None)] = int(count)
    except Outage as outage:
        if message is None and not isinstance(outage, MissingAcl):
            raise
        log.warning("only the bridge is sure to notice a restore", cause=str(outage))
    return {each: count for each, count in found.items() if each}
