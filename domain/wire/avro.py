"""Decodes Avro records with the writer's schema."""

import json
from collections.abc import Mapping
from io import BytesIO
from typing import Any
from uuid import UUID

from fastavro import parse_schema, schemaless_reader
from fastavro.read import LOGICAL_READERS

from domain.wire.spelling import Decoder, plain_symbol, time_from_microseconds

# fastavro lacks some of these readers. Its other readers raise on a bad value, which would make the
# whole event unreadable, even one that blocks a user.
LOGICAL_READERS.update(
    {
        f"long-{kind}timestamp-{unit}": lambda value, *_, per=per: time_from_microseconds(
            value * 1_000_000 // per
        )
        for kind in ("", "local-")
        for unit, per in (("millis", 10**3), ("micros", 10**6), ("nanos", 10**9))
    }
    | {
        "string-uuid": lambda value, *_: value,
        "fixed-uuid": lambda value, *_: UUID(bytes=value),
        "int-date": lambda value, *_: time_from_microseconds(value * 86_400_000_000),
    }
)


def decoder(text: str, referred: Mapping[str, str]) -> Decoder:
    """Build a decoder for the schema in `text`. `referred` holds the schemas that it refers to."""
    named: dict[str, Any] = {}
    for each in referred.values():
        parse_schema(json.loads(each), named)
    schema = parse_schema(json.loads(text), named)
    # A topic with several event types has a union as its schema, and the branch names the event.
    is_union = isinstance(schema, list)
    branches: list[Any] = schema if isinstance(schema, list) else [schema]
    names = [
        each.get("name", each["type"]) if isinstance(each, dict) else each for each in branches
    ]
    # Wrap each branch in a record, because only a parsed record carries the named types along.
    wrappers = [
        parse_schema(
            {"type": "record", "name": "_", "fields": [{"name": "_", "type": name}]}, named
        )
        for name in names
    ]
    for each in named.values():
        if each["type"] == "enum":
            each["symbols"] = [plain_symbol(each["name"], symbol) for symbol in each["symbols"]]

    def decode(data: bytes) -> tuple[str, object]:
        stream = BytesIO(data)
        index: Any = schemaless_reader(stream, "long") if is_union else 0
        wrapped: Any = schemaless_reader(stream, wrappers[index])
        if index < 0 or stream.read(1):
            raise ValueError
        return names[index], wrapped["_"]

    return decode
