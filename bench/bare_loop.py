"""The least work that gives the product's public rows and messages: the ceiling for a backlog.

One process for each partition takes 2,000 records at a time. It writes the user, the role, the sync
state and the outbox rows in one durable transaction, and then publishes the messages from memory.
It has no queue, history, rules, log line or relay, and it never reads or clears the outbox.
"""

import gc
import multiprocessing
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import count
from multiprocessing.synchronize import Barrier
from typing import Generic, TypeVar

import msgspec
import psycopg
from confluent_kafka import Consumer, Producer, TopicPartition
from psycopg.adapt import PyFormat
from slugify import slugify

from runtime.logs import log
from runtime.settings import Database, Kafka, Topics

PARTITIONS, BATCH_SIZE = 3, 2_000
ROLE = "developer-manager"

Payload = TypeVar("Payload")


class Wire(msgspec.Struct, rename="pascal", gc=False):
    pass


class FullName(Wire):
    first_name: str
    last_name: str
    middle_name: str


class User(Wire):
    id: str
    version: int
    tenant_id: str
    full_name: FullName
    phone_number: str
    email: str


class Company(Wire):
    id: str
    version: int
    name: str
    type: str


class Event(Wire, Generic[Payload]):
    event_id: str
    occurred_at: datetime
    correlation_id: str
    payload: Payload


class Envelope(Wire):
    event_id: str
    event_type: str
    occurred_at: str
    correlation_id: str
    contract_version: int
    payload: msgspec.Raw


# A message is its topic, its type, its key as text and as bytes, its CorrelationId and its payload.
Message = tuple[str, str, str, bytes, str, bytes]

# Ids and JSON travel as `bytea`, whose binary form is the same and is the quickest to write.
_USERS = {
    **dict.fromkeys(("id", "company_id", "external_talent_user_id"), "bytea"),
    **dict.fromkeys(("first_name", "last_name", "middle_name", "phone_number", "email"), "text"),
    "email_confirmed_at": "timestamptz",
    **dict.fromkeys(("replica_version", "version"), "int8"),
    **dict.fromkeys(
        ("type", "status", "contacts_managed_by", "registered_via", "sync_source"), "text"
    ),
}
_NEW_USER = ("DeveloperManager", "Invited", "TalentSync", "TalentSync", "TalentIdentity")
_ROLES = {
    **dict.fromkeys(("id", "user_id", "scope_id"), "bytea"),
    **dict.fromkeys(("role", "scope_type"), "text"),
}
_SYNC_STATES = {
    **dict.fromkeys(("id", "external_id", "local_id", "last_event_id"), "bytea"),
    "last_applied_version": "int8",
    "last_event_at": "timestamptz",
    "aggregate_type": "text",
}
_OUTBOX = {
    **dict.fromkeys(("event_id", "key", "payload"), "bytea"),
    **dict.fromkeys(("event_type", "correlation_id"), "text"),
}
_UPDATE = """
    WITH new AS MATERIALIZED (
        SELECT * FROM json_to_recordset(%s::json) AS (id uuid, company_id uuid, first_name text,
            last_name text, middle_name text, phone_number text, email text, version bigint,
            event_id uuid, event_at timestamptz)
    ), states AS (
        UPDATE identity.talent_sync_states SET last_applied_version = new.version,
            last_event_id = new.event_id, last_event_at = new.event_at, updated_at = now()
        FROM new WHERE local_id = new.id
    )
    UPDATE identity.users SET company_id = new.company_id, first_name = new.first_name,
        last_name = new.last_name, middle_name = new.middle_name, phone_number = new.phone_number,
        email = new.email, replica_version = new.version, version = new.version
    FROM new WHERE users.id = new.id
"""

topics = Topics.load()
encode = msgspec.json.encode


def _binary(key: str) -> bytes:
    return bytes.fromhex(key.replace("-", ""))


def _ascending_ids() -> Iterator[bytes]:
    """Yield ids in ascending order, as the product's are, so that an index grows at one end."""
    return (number.to_bytes(16) for number in count(secrets.randbits(64) << 63))


def _copy(
    cursor: psycopg.Cursor, table: str, columns: Mapping[str, str], rows: Iterable[Sequence[object]]
) -> None:
    names = ", ".join(columns)
    with cursor.copy(f"COPY identity.{table} ({names}) FROM STDIN (FORMAT binary)") as stream:
        stream.set_types(list(columns.values()))
        for row in rows:
            stream.write_row(row)


def _write_companies(cursor: psycopg.Cursor, events: list[Event[Company]]) -> list[Message]:
    """Insert the companies one by one: they come before the clock starts."""
    messages = []
    for event in events:
        company = event.payload
        row = {"CompanyId": company.id, "Name": company.name, "Slug": slugify(company.name)}
        row |= {"Type": company.type, "Status": "Active", "LogoFileId": None, "Version": 1}
        cursor.execute(
            "INSERT INTO identity.companies (id, name, slug, type, status) VALUES "
            "(%(CompanyId)s, %(Name)s, %(Slug)s, %(Type)s, %(Status)s) ON CONFLICT DO NOTHING",
            row,
        )
        if cursor.rowcount:
            about = (company.id, _binary(company.id), event.correlation_id)
            kind = (topics.pin_companies_topic, "CompanyUpsertedKafkaEvent")
            messages.append((*kind, *about, encode(row)))
    return messages


def _write_users(
    cursor: psycopg.Cursor, events: list[Event[User]], new_ids: Iterator[bytes]
) -> list[Message]:
    """Write each user's newest snapshot, and return a message for every snapshot that is new."""
    query = "SELECT id::text, replica_version FROM identity.users WHERE id = ANY(%s::uuid[])"
    ids = "{" + ",".join(event.payload.id for event in events) + "}"
    versions = dict(cursor.execute(query, [ids]).fetchall())
    upserted = (topics.pin_users_topic, "UserUpsertedKafkaEvent")
    access_changed = (topics.pin_access_topic, "UserAccessChangedKafkaEvent")
    users, roles, states, updates, messages = [], [], [], {}, []
    for event in events:
        user, name, at = event.payload, event.payload.full_name, event.occurred_at
        stored = versions.get(user.id, 0)
        if user.version <= stored:
            continue
        versions[user.id] = user.version
        key = _binary(user.id)
        about = (user.id, key, event.correlation_id)
        messages.append((*upserted, *about, _snapshot(user)))
        if stored:
            updates[user.id] = _changed_row(event)
            continue
        company = _binary(user.tenant_id)
        fields = (name.first_name, name.last_name, name.middle_name, user.phone_number, user.email)
        users.append((key, company, key, *fields, at, user.version, user.version, *_NEW_USER))
        roles.append((next(new_ids), key, company, ROLE, "Organization"))
        states.append((next(new_ids), key, key, _binary(event.event_id), user.version, at, "User"))
        messages.append((*access_changed, *about, _access(user)))
    if users:
        _copy(cursor, "users", _USERS, users)
        _copy(cursor, "role_assignments", _ROLES, roles)
        _copy(cursor, "talent_sync_states", _SYNC_STATES, states)
    if updates:
        cursor.execute(_UPDATE, [encode(list(updates.values())).decode()])
    return messages


def _changed_row(event: Event[User]) -> dict[str, object]:
    user = event.payload
    return {
        "id": user.id,
        "company_id": user.tenant_id,
        **msgspec.structs.asdict(user.full_name),
        "phone_number": user.phone_number,
        "email": user.email,
        "version": user.version,
        "event_id": event.event_id,
        "event_at": event.occurred_at,
    }


def _snapshot(user: User) -> bytes:
    return encode(
        {
            "UserId": user.id,
            "CompanyId": user.tenant_id,
            "Type": "DeveloperManager",
            "Status": "Invited",
            "Name": user.full_name,
            "PhoneNumber": user.phone_number,
            "Email": user.email,
            "Version": user.version,
        }
    )


def _access(user: User) -> bytes:
    role = {"Role": ROLE, "ScopeType": "Organization", "ScopeId": user.tenant_id}
    return encode({"UserId": user.id, "Roles": [role], "Version": user.version})


def _publish(producer: Producer, messages: Iterable[tuple[bytes, Message]]) -> None:
    now = datetime.now(UTC).isoformat()
    for binary_id, (topic, kind, key, _, correlation_id, payload) in messages:
        digits = binary_id.hex()
        event_id = f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"
        envelope = Envelope(event_id, kind, now, correlation_id, 1, msgspec.Raw(payload))
        headers = [("MessageId", event_id), ("EventType", kind)]
        producer.produce(topic, encode(envelope), key, headers=headers)
    producer.flush()


def _connect() -> psycopg.Connection:
    # With no statistics, the planner would read a whole table for each batch.
    plans = " ".join(f"-c enable_{way}=off" for way in ("seqscan", "hashjoin", "mergejoin"))
    connection = psycopg.connect(Database.load().database_url, options=f"{plans} -c jit=off")
    in_c = psycopg.adapters.get_dumper(bytes, PyFormat.BINARY)
    connection.adapters.register_dumper(bytes, in_c)
    return connection


def _consume(partition: int, start: Barrier) -> None:
    servers = {"bootstrap.servers": Kafka.load().kafka_bootstrap_servers}
    producer = Producer(servers | {"enable.idempotence": True})
    consumer = Consumer(
        servers
        | {
            "group.id": topics.bridge_group,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            "fetch.wait.max.ms": 10,
            "fetch.queue.backoff.ms": 10,
        }
    )
    connection, new_ids = _connect(), _ascending_ids()
    read_company = msgspec.json.Decoder(Event[Company]).decode
    read_user = msgspec.json.Decoder(Event[User]).decode
    for topic in topics.outgoing:
        producer.list_topics(topic)
    for topic in topics.incoming:
        consumer.list_topics(topic)
    time.sleep(1)  # A new producer waits half a second for its id. The product's has one by now.
    gc.disable()
    start.wait()
    consumer.assign([TopicPartition(topic, partition) for topic in topics.incoming])
    while True:
        if not (records := consumer.consume(BATCH_SIZE, 0.02)):
            continue
        values = {topic: [] for topic in topics.incoming}
        for record in records:
            values[record.topic()].append(record.value())
        with connection.transaction(), connection.cursor() as cursor:
            messages = _write_companies(cursor, [*map(read_company, values[topics.tenants_topic])])
            messages += _write_users(cursor, [*map(read_user, values[topics.users_topic])], new_ids)
            numbered = [(next(new_ids), message) for message in messages]
            rows = (
                (event_id, key, payload, kind, correlation_id)
                for event_id, (_, kind, _, key, correlation_id, payload) in numbered
            )
            _copy(cursor, "outbox", _OUTBOX, rows)
        _publish(producer, numbered)
        consumer.commit()


def main() -> None:
    start = multiprocessing.Barrier(PARTITIONS + 1)
    loops = [
        multiprocessing.Process(target=_consume, args=(partition, start), daemon=True)
        for partition in range(PARTITIONS)
    ]
    for loop in loops:
        loop.start()
    start.wait()
    log.info("ready")
    for loop in loops:
        loop.join()


if __name__ == "__main__":
    main()
