"""The log line and the span of an event. They hold ids and codes, and nothing about a person."""

from domain.events import NIL, NO_VERSION, Event
from runtime import tracing
from runtime.logs import log

LONGEST_CORRELATION_ID = 200


def log_event(event: Event, action: str, reason: str | None = None) -> None:
    log.info(
        "talent event",
        action=action,
        reason=reason,
        event_id=event.id,
        aggregate_type=event.aggregate_type,
        external_id=None if event.aggregate_id == NIL else event.aggregate_id,
        kind=event.kind,
        version=None if event.version == NO_VERSION else event.version,
        correlation_id=event.correlation_id and event.correlation_id[:LONGEST_CORRELATION_ID],
        **tracing.log_fields(event.traceparent),
    )


def span_of(event: Event, **more: object) -> tracing.Item:
    return event.traceparent, {
        "messaging.message.id": event.id,
        "aggregate_type": event.aggregate_type,
        "external_id": event.aggregate_id,
        "kind": event.kind,
        **more,
    }
