"""The log line and the span of an event. They hold ids and codes, and nothing about a person."""

from collections.abc import Iterable

from domain.entries import Entry, Outcome
from domain.events import NO_VERSION, Event
from runtime import logs, tracing

LONGEST_CORRELATION_ID = 200


def log_outcomes(outcomes: Iterable[Outcome], reread: Iterable[Entry]) -> None:
    """Write one line for each judged entry, and for each record that was read a second time."""
    lines = [_line(each.event, "skipped", "duplicate") for each in reread]
    for each in outcomes:
        reason = each.reason or (each.entry.error if each.entry.is_open else None)
        lines.append(_line(each.entry.event, each.action, reason))
    logs.info_for_each("talent event", lines)


def _line(event: Event, action: str, reason: str | None) -> dict[str, object]:
    line: dict[str, object] = {
        "action": action,
        "reason": reason,
        "event_id": event.id,
        "aggregate_type": event.aggregate_type,
        "external_id": event.aggregate_id if event.aggregate_id.int else None,
        "kind": event.kind,
        "version": None if event.version == NO_VERSION else event.version,
        "correlation_id": event.correlation_id and event.correlation_id[:LONGEST_CORRELATION_ID],
    }
    return line | tracing.log_fields(event.traceparent) if event.traceparent else line


def span_of(event: Event, **more: object) -> tracing.Item:
    return event.traceparent, {
        "messaging.message.id": event.id,
        "aggregate_type": event.aggregate_type,
        "external_id": event.aggregate_id,
        "kind": event.kind,
        **more,
    }
