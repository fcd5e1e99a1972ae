"""The log line of an event. It holds ids and codes, and nothing about a person."""

from domain.events import NIL, NO_VERSION, Event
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
    )
