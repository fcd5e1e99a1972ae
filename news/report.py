"""Reports a batch as counters, log lines and spans. None of them holds text from a message."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from uuid import UUID

from msgspec.structs import asdict

from db.counters import Series
from news.ledger import Rejection
from news.projection import Action, Event, Kind, Projected
from runtime import tracing
from runtime.logs import log
from runtime.metrics import NEWS_APPLIED, NEWS_REJECTED, NEWS_STALE, NEWS_UNKNOWN_ENUM


@dataclass(frozen=True)
class Report:
    """Holds what became of each message of one batch."""

    outcomes: list[Projected]
    duplicates: list[Event]
    rejections: list[tuple[Kind, Rejection]]
    traceparents: dict[UUID, str]  # By message id.

    def counts(self) -> Counter[Series]:
        counts = Counter((NEWS_REJECTED.name, kind.value) for kind, _ in self.rejections)
        for outcome in self.outcomes:
            metric = NEWS_STALE if outcome.action is Action.STALE else NEWS_APPLIED
            counts[metric.name, outcome.event.kind] += 1
            for enum in outcome.unknown_enums:
                counts[NEWS_UNKNOWN_ENUM.name, enum] += 1
        return counts

    def write_log(self) -> None:
        for outcome in self.outcomes:
            about = self._log_fields(outcome.event)
            if outcome.action is Action.STALE:
                log.info("news event", action="skipped", reason="stale", **about)
            else:
                log.info("news event", action=outcome.action, **about)
            for enum in outcome.unknown_enums:
                log.warning("unknown enum value", field=enum, **about)
            for field in outcome.cut_fields:
                log.warning("text cut to fit", field=field, **about)
        for event in self.duplicates:
            log.info("news event", action="skipped", reason="duplicate", **self._log_fields(event))
        for kind, rejection in self.rejections:
            log.error("message rejected", replica=kind, **asdict(rejection))

    def spans(self) -> Iterator[tracing.Item]:
        for each in self.outcomes:
            event = each.event
            attributes = {
                "messaging.message.id": event.message_id,
                "replica": event.kind,
                "id": event.id,
                "action": each.action,
            }
            yield self.traceparents.get(event.message_id), attributes

    def _log_fields(self, event: Event) -> dict[str, object]:
        return {
            "replica": event.kind,
            "id": event.id,
            "version": event.version,
            "message_id": event.message_id,
            **tracing.log_fields(self.traceparents.get(event.message_id)),
        }
