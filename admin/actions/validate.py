"""Shows how sample messages would be read, without any server."""

import json
import time
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from domain.events import Event
from domain.records import Record
from runtime.errors import Failure
from runtime.settings import Topics


class _KcatRecord(Struct):
    """A Kafka record as `kcat -J` prints it. A hand-written one may use objects for headers and payload."""

    payload: dict[str, Any] | str | None
    headers: dict[str, str | None] | list[str | None] = []
    key: str | None = None
    ts: int | None = None
    topic: str = ""


def kafka_records(items: Iterable[Record]) -> Iterator[Record]:
    """Yield the Kafka records that the items describe, as the bridge would receive them."""
    for item in items:
        try:
            text = (item.value or b"").decode(errors="surrogateescape")
            dump = msgspec.convert(json.loads(text), _KcatRecord)
        except (msgspec.ValidationError, ValueError, RecursionError):
            raise Failure(
                f'{item.position} is not a Kafka record: expected {{"headers": …, "payload": …}}'
            ) from None
        headers = dump.headers
        if isinstance(headers, dict):
            headers = [part for pair in headers.items() for part in pair]
        pairs = zip(headers[::2], headers[1::2], strict=False)
        body = dump.payload
        yield Record(
            f"{dump.topic}/{item.position}" if dump.topic else item.position,  # For `Record.topic`.
            _bytes(json.dumps(body, ensure_ascii=False) if isinstance(body, dict) else body),
            int(time.time() * 1000) if dump.ts is None else dump.ts,
            "Tenant" if dump.topic == Topics.load().tenants_topic else None,
            key=_bytes(dump.key),
            headers=tuple((name or "", _bytes(value)) for name, value in pairs),
        )


def _bytes(text: str | None) -> bytes | None:
    return None if text is None else text.encode(errors="surrogateescape")


def describe(event: Event, values: bool) -> str:
    """Describe the event on one line. Name its empty fields, which may point to an unknown spelling."""
    if event.flaw:
        return f"{event.flaw.code}: {event.flaw.detail}"
    if event.kind == "Ignored":
        return "ignored, as IGNORED_EVENT_TYPES says"
    if event.kind == "Tombstone":
        return f"a tombstone for {event.aggregate_id}"
    line = (
        f"{event.aggregate_type}{event.kind}Event for {event.aggregate_id}, "
        f"version {event.version}, {event.status}"
    )
    snapshot = event.tenant or event.user
    fields = asdict(snapshot) if snapshot else {}
    fields.pop("phone_unreadable", None)
    if empty := [name for name, value in fields.items() if value is None]:
        line += f"; empty: {', '.join(empty)}"
    if values:
        envelope = {
            "event_id": event.id,
            "occurred_at": event.occurred_at,
            "correlation_id": event.correlation_id,
        }
        line += "".join(f"; {name}: {each}" for name, each in (envelope | fields).items() if each)
    return line
