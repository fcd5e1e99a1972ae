"""The log line and the span of an event. They hold ids and codes, and nothing about a person."""

from collections.abc import Iterable

from domain.events import NIL, NO_VERSION, Event
from runtime import logs, tracing

LONGEST_CORRELATION_ID = 200


def log_events(events: Iterable[tuple[Event, str, str | None]]) -> None:
    """Each with its action, and the reason for it."""
    logs.info_for_each("talent event", (_line(*each) for each in events))


def _line(event: Event, action: str, reason: str | None) -> dict[str, object]:
    return {
        "action": action,
        "reason": reason,
        "event_id": event.id,
        "aggregate_type": event.aggregate_type,
        "external_id": None if event.aggregate_id == NIL else event.aggregate_id,
        "kind": event.kind,
        "version": None if event.version == NO_VERSION else event.version,
        "correlation_id": event.correlation_id and event.correlation_id[:LONGEST_CORRELATION_ID],
        **tracing.log_fields(event.traceparent),
    }


def span_of(event: Event, **more: object) -> tracing.Item:
    return event.traceparent, {
        "messaging.message.id": event.id,
        "aggregate_type": event.aggregate_type,
        "external_id": event.aggregate_id,
        "kind": event.kind,
        **more,
    }
