"""What became of a batch, as counters and as log lines. Neither holds any text from a message."""

from collections import Counter
from dataclasses import dataclass

from db.counters import Series
from news.events import Event, Kind
from news.ledger import Rejection
from news.projection import Action, Projected
from runtime.logs import log
from runtime.metrics import NEWS_APPLIED, NEWS_REJECTED, NEWS_STALE, NEWS_UNKNOWN_ENUM


@dataclass(frozen=True)
class Report:
    outcomes: list[Projected]
    duplicates: list[Event]
    rejections: list[tuple[Kind, Rejection]]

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
            about = _about(outcome.event)
            if outcome.action is Action.STALE:
                log.info("news event", action="skipped", reason="stale", **about)
            else:
                log.info("news event", action=outcome.action, **about)
            for enum in outcome.unknown_enums:
                log.warning("unknown enum value", field=enum, **about)
            for field in outcome.cut_fields:
                log.warning("text cut to fit", field=field, **about)
        for event in self.duplicates:
            log.info("news event", action="skipped", reason="duplicate", **_about(event))
        for kind, rejection in self.rejections:
            log.error(
                "message rejected",
                replica=kind,
                topic=rejection.topic,
                partition=rejection.partition,
                offset=rejection.offset,
                reason=rejection.reason,
            )


def _about(event: Event) -> dict[str, object]:
    return {
        "replica": event.kind,
        "id": event.id,
        "version": event.version,
        "message_id": event.message_id,
    }
