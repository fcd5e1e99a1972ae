"""What became of a batch, as counters and as log lines. Neither holds any text from a message."""

from collections import Counter
from dataclasses import dataclass

from db.common.counters import Series
from news.events import Event, Kind
from news.ledger import Rejection
from news.projection import Action, Outcome
from runtime.logs import log

APPLIED = "news_replica_applied_total"  # By replica: author or company.
STALE = "news_replica_stale_total"  # By replica.
REJECTED = "news_replica_rejected_total"  # By replica.
UNKNOWN_ENUM = "news_replica_unknown_enum_total"  # By user_type, user_status or company_status.


@dataclass(frozen=True)
class Report:
    outcomes: list[Outcome]
    duplicates: list[Event]
    rejections: list[tuple[Kind, Rejection]]

    def counts(self) -> Counter[Series]:
        counts = Counter((REJECTED, kind.value) for kind, _ in self.rejections)
        for outcome in self.outcomes:
            counts[STALE if outcome.action is Action.STALE else APPLIED, outcome.event.kind] += 1
            for enum in outcome.unknown_enums:
                counts[UNKNOWN_ENUM, enum] += 1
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
