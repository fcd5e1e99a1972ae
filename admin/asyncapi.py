"""Builds the AsyncAPI 3 document from the types of the messages."""

from collections import defaultdict
from datetime import datetime
from importlib.metadata import version
from typing import Annotated, Any, Generic, TypeVar
from uuid import UUID

from msgspec import Meta, Struct
from msgspec.json import schema_components

from domain import outgoing
from domain.events import CompanyType, TalentStatus
from domain.wire.spelling import LARGEST_VERSION
from domain.wire.vocabulary import EVENT_TYPES
from runtime.settings import Topics
from tasks.relay.publishing import topic_of

Json = dict[str, Any]

_SCHEMAS = "#/components/schemas/"
_TRACEPARENT = {"type": "string", "description": "W3C trace context, passed on from the cause."}
_OUTGOING = {
    outgoing.OWN_STATUS_HEADER: {
        "type": "string",
        "description": "While the entity is restricted, the status that PIN alone gives it.",
    },
    outgoing.PUBLISHED_HEADER: {
        "type": "string",
        "description": "The sync's own count of messages, by which it notices a restore.",
    },
}
_KEY = {"type": "string", "format": "uuid", "description": "The entity's id."}
_DESCRIPTION = (
    "What talent-sync reads from Talent and publishes for PIN. Talent's topics and envelope are "
    "assumptions, given here in their canonical spelling. Delivery is at least once: a repeat has "
    "the same EventId, and a reader applies a message only if its Version is above the last."
)


Body = TypeVar("Body")


# The structs below describe Talent's events in their canonical spelling, for this document only. The
# reader accepts other spellings too. Their docstrings appear in the document.
class Part(Struct, frozen=True, rename="pascal"):
    pass


class Requisites(Part, frozen=True):
    legal_name: str | None = None
    inn: str | None = None
    kpp: str | None = None
    ogrn: str | None = None
    legal_address: str | None = None


class PersonName(Part, frozen=True):
    """At least one of FirstName and LastName is required."""

    first_name: str | None = None
    last_name: str | None = None
    middle_name: str | None = None


class StatusChange(Part, frozen=True):
    """Names the tenant or the user. The EventType says what became of it."""

    id: UUID
    version: Annotated[int, Meta(ge=0, le=LARGEST_VERSION)]


class TenantSnapshot(StatusChange, frozen=True):
    """A tenant's full snapshot. An absent, null or blank field becomes NULL."""

    name: str
    type: CompanyType
    status: TalentStatus
    logo_file_id: UUID | None = None
    requisites: Requisites | None = None


class UserSnapshot(StatusChange, frozen=True):
    """A user's full snapshot. An absent, null or blank field becomes NULL."""

    tenant_id: UUID
    full_name: PersonName
    status: TalentStatus
    phone_number: str | None = None
    email: str | None = None


class Envelope(Part, Generic[Body], frozen=True):
    event_id: UUID
    event_type: str
    occurred_at: datetime
    payload: Body
    correlation_id: str | None = None


SNAPSHOTS = {"Tenant": TenantSnapshot, "User": UserSnapshot}


def document() -> Json:
    topics = Topics.model_construct()
    schemas: Json = {}
    messages: Json = {}
    channels: dict[str, Json] = defaultdict(dict)

    def add(topic: str, name: str, envelope: Any, constants: Json, headers: Json) -> None:
        """Add one message to the document, with its schemas and its place in a channel."""
        [reference], found = schema_components([envelope], ref_template=_SCHEMAS + "{name}")
        body = found.pop(reference["$ref"].removeprefix(_SCHEMAS)) | {"title": name}
        for field, value in {"EventType": name, **constants}.items():
            body["properties"][field]["const"] = value
        schemas.update(found)
        channels[topic][name] = {"$ref": f"#/components/messages/{name}"}
        optional = {"traceparent": _TRACEPARENT} | (_OUTGOING if topic in topics.outgoing else {})
        messages[name] = {
            "name": name,
            "headers": {
                "type": "object",
                "properties": headers | optional,
                "required": list(headers),
            },
            "payload": body,
            "correlationId": {"location": "$message.payload#/CorrelationId"},
            "bindings": {"kafka": {"key": _KEY}},
        }

    payload: Any
    for name, (aggregate, kind) in EVENT_TYPES.items():
        payload = SNAPSHOTS[aggregate] if kind == "Upserted" else StatusChange
        topic = topics.tenants_topic if aggregate == "Tenant" else topics.users_topic
        add(topic, name, Envelope[payload], {}, {})
    for payload in outgoing.Payload.__subclasses__():
        name = payload.__name__
        headers = {
            "MessageId": {"type": "string", "format": "uuid", "description": "Equal to EventId."},
            "EventType": {"type": "string", "const": name},
        }
        constants = {"ContractVersion": outgoing.CONTRACT_VERSION}
        add(topic_of(name, topics), name, outgoing.Envelope[payload], constants, headers)

    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "talent-sync",
            "version": version("talent-sync"),
            "description": _DESCRIPTION,
        },
        "defaultContentType": "application/json",
        "channels": {topic: _channel(topics, topic, each) for topic, each in channels.items()},
        "operations": {
            f"{action}.{topic}": {"action": action, "channel": {"$ref": f"#/channels/{topic}"}}
            for action, names in (("receive", topics.incoming), ("send", topics.outgoing))
            for topic in names
        },
        "components": {"messages": messages, "schemas": schemas},
    }


def _channel(topics: Topics, topic: str, messages: Json) -> Json:
    channel = {"address": topic, "messages": messages}
    if topic in topics.outgoing:
        channel["bindings"] = {"kafka": {"topicConfiguration": {"cleanup.policy": ["compact"]}}}
    return channel
