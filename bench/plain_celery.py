"""The usual Celery build, which makes the product's writes with one task for each event.

`bridge` sends each event to a `worker`, whose task is one ORM transaction, and `beat` runs the relay.
It keeps only the rules that the workload needs, and writes no log line and no task event. That can
only make it faster. Two worker processes suit two cores best.
"""

import json
import sys
from functools import cache
from typing import Any
from uuid import UUID, uuid4

from celery import Celery, signals
from confluent_kafka import Consumer, Producer
from slugify import slugify
from sqlalchemy import JSON, Column, Table, Uuid, create_engine, delete, make_url, select, text
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import DeclarativeBase, Session

from domain.wire.phones import normalise
from runtime.logs import log
from runtime.settings import Database, Kafka, Redis, Topics

RELAY_SECONDS = 0.2  # A longer wait for the last relay would show in the rate of a small backlog.

app = Celery("plain", broker=Redis.load().redis_url)
app.conf.update(
    task_acks_late=True,
    task_ignore_result=True,
    worker_redirect_stdouts=False,
    worker_concurrency=2,
    task_routes={"relay": {"queue": "outbox"}},
    beat_schedule={
        "relay": {"task": "relay", "schedule": RELAY_SECONDS, "options": {"expires": 5}}
    },
)
topics = Topics.load()
servers = {"bootstrap.servers": Kafka.load().kafka_bootstrap_servers}
engine = create_engine(make_url(Database.load().database_url).set(drivername="postgresql+psycopg2"))


class Base(DeclarativeBase):
    pass


inbox = Table(
    "plain_inbox",
    Base.metadata,
    Column("key", Uuid, primary_key=True),
    Column("aggregate_id", Uuid, index=True),
    Column("event", JSON),
)
Company, User, Role, SyncState, Outbox = (
    type(
        name,
        (Base,),
        {"__table__": Table(name, Base.metadata, schema="identity", autoload_with=engine)},
    )
    for name in ("companies", "users", "role_assignments", "talent_sync_states", "outbox")
)
engine.dispose()  # The worker's processes must not share a connection.


@app.task(name="apply", autoretry_for=(LookupError,), retry_backoff=True, max_retries=13)
def apply(event: dict[str, Any]) -> None:
    payload, kind = event["Payload"], event["EventType"].removesuffix("UpsertedEvent")
    key = UUID(payload["Id"])
    with Session(engine, autoflush=False) as session, session.begin():
        seen = {"key": event["EventId"], "aggregate_id": key, "event": event}
        if not session.execute(insert(inbox).values(seen).on_conflict_do_nothing()).rowcount:
            return
        row = session.get(User if kind == "User" else Company, key, with_for_update=True)
        if row and row.replica_version >= payload["Version"]:
            return
        state = row and session.scalar(
            select(SyncState).filter_by(aggregate_type=kind, external_id=key)
        )
        state = state or SyncState(id=uuid4(), aggregate_type=kind, external_id=key, local_id=key)
        state.last_applied_version, state.last_event_id = payload["Version"], event["EventId"]
        state.last_event_at = event["OccurredAt"]
        messages = (_user if kind == "User" else _company)(session, row, event)
        session.add(state)
        session.add_all(
            Outbox(event_type=name, key=key, payload=body, correlation_id=event["CorrelationId"])
            for name, body in messages.items()
        )


def _company(session: Session, _row: Any, event: dict[str, Any]) -> dict[str, Any]:
    payload = event["Payload"]
    fields = {"name": payload["Name"], "type": payload["Type"], "status": "Active", "version": 1}
    session.add(
        Company(id=payload["Id"], slug=slugify(payload["Name"]), replica_version=1, **fields)
    )
    return {
        "CompanyUpsertedKafkaEvent": {
            "CompanyId": payload["Id"],
            "Name": payload["Name"],
            "Version": 1,
        }
    }


def _user(session: Session, row: Any, event: dict[str, Any]) -> dict[str, Any]:
    payload, name, created = event["Payload"], event["Payload"]["FullName"], row is None
    if session.get(Company, UUID(payload["TenantId"])) is None:
        raise LookupError("the company has not come")
    if created:
        row = User(
            id=payload["Id"],
            external_talent_user_id=payload["Id"],
            type="DeveloperManager",
            status="Invited",
            version=0,
        )
        row.contacts_managed_by = row.registered_via = "TalentSync"
        row.sync_source = "TalentIdentity"
        session.add(row)
    row.company_id, row.replica_version = UUID(payload["TenantId"]), payload["Version"]
    row.first_name, row.last_name, row.middle_name = (
        name["FirstName"],
        name["LastName"],
        name["MiddleName"],
    )
    row.phone_number = normalise(payload["PhoneNumber"], "RU")  # The unique index finds a conflict.
    row.email, row.email_confirmed_at = payload["Email"], event["OccurredAt"]
    row.version += 1
    about = {"UserId": payload["Id"], "Version": row.version}
    snapshot = {
        "CompanyId": payload["TenantId"],
        "Type": row.type,
        "Status": row.status,
        "Name": name,
    }
    messages = {
        "UserUpsertedKafkaEvent": about
        | snapshot
        | {"PhoneNumber": row.phone_number, "Email": row.email}
    }
    if created:
        session.flush()
        session.add(
            Role(
                id=uuid4(),
                user_id=row.id,
                role="developer-manager",
                scope_type="Organization",
                scope_id=row.company_id,
            )
        )
        role = {
            "Role": "developer-manager",
            "ScopeType": "Organization",
            "ScopeId": payload["TenantId"],
        }
        messages["UserAccessChangedKafkaEvent"] = about | {"Roles": [role]}
    return messages


@cache
def producer() -> Producer:
    return Producer(servers | {"enable.idempotence": True})


@app.task(name="relay")
def relay() -> None:
    outbox = Outbox.__table__
    routes = {
        "CompanyUpsertedKafkaEvent": topics.pin_companies_topic,
        "UserUpsertedKafkaEvent": topics.pin_users_topic,
        "UserAccessChangedKafkaEvent": topics.pin_access_topic,
    }
    with engine.begin() as connection:
        if not connection.scalar(text("SELECT pg_try_advisory_xact_lock(1)")):
            return
        rows = connection.execute(select(outbox).order_by(outbox.c.id)).all()
        for row in rows:
            head = {"EventId": str(row.event_id), "EventType": row.event_type, "ContractVersion": 1}
            body = {
                "OccurredAt": row.occurred_at.isoformat(),
                "CorrelationId": row.correlation_id,
                "Payload": row.payload,
            }
            headers = {"MessageId": str(row.event_id), "EventType": row.event_type}
            producer().produce(
                routes[row.event_type], json.dumps(head | body), str(row.key), headers=headers
            )
        if producer().flush(10) == 0 and rows:
            connection.execute(delete(outbox).where(outbox.c.id.in_([row.id for row in rows])))


@signals.worker_ready.connect
@signals.beat_init.connect
def _log_ready(**_: object) -> None:
    log.info("ready")


def bridge() -> None:
    options = {
        "group.id": topics.bridge_group,
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
    }
    inbox.create(engine, checkfirst=True)
    consumer = Consumer(servers | options)
    consumer.subscribe(topics.incoming, on_assign=lambda *_: log.info("ready"))
    while True:
        if first := consumer.poll(1):
            for message in [first, *consumer.consume(500, 0)]:
                apply.delay(json.loads(message.value()))
            consumer.commit()


if __name__ == "__main__":
    match sys.argv[1]:
        case "bridge":
            bridge()
        case "worker":
            app.start(["worker", "--queues=celery,outbox", "--without-gossip", "--without-mingle"])
        case "beat":
            app.start(["beat"])
