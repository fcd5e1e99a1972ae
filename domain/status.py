"""Status: what Talent's events say in Version order, and how that meets what PIN imposed."""

from datetime import datetime
from uuid import UUID

from msgspec import Struct
from msgspec.structs import replace

from domain.events import NO_VERSION, Event, TalentStatus

ARCHIVED = "Archived"


class StatusVersions(Struct, frozen=True, gc=False):
    """The versions from which Talent's status follows, in whatever order the events came."""

    snapshot: int = NO_VERSION  # Of the last snapshot that was applied.
    block_version: int = NO_VERSION  # Of the latest event that said Blocked or Active,
    blocked: bool = False  # and which of the two it said.
    deletion: int = NO_VERSION
    version: int = NO_VERSION  # Of the newest applied event, with its id and time.
    event_id: UUID | None = None
    occurred_at: datetime | None = None
    left_archived: bool = False  # Whether the row was Archived when the sync last wrote it.
    restored_to: UUID | None = None  # See `UserReplica._with_restoration`.
    kafka_version: int = NO_VERSION  # The highest that came by Kafka, and when it occurred.
    kafka_time: datetime | None = None
    contradicted: int | None = None  # The highest kept Version, while a contradiction is open.
    rewound: bool = False  # Whether an operator has ever accepted one.
    held: bool = False  # Whether a deletion is held in a mass change. It blocks meanwhile.
    erased: int | None = None  # The highest Version whose personal data has been erased.

    @property
    def status(self) -> TalentStatus:
        """Only a snapshot newer than the deletion restores: Blocked and Unblocked do not."""
        if self.deletion != NO_VERSION and self.deletion >= self.snapshot:
            return "Deleted"
        return "Blocked" if self.blocked or self.held else "Active"

    def after(self, event: Event) -> "StatusVersions":
        """With the event applied."""
        versions = self._with_status_of(event)
        if event.is_snapshot:
            versions = replace(versions, snapshot=event.version, erased=None)
        if event.version <= self.version:
            return versions
        return replace(
            versions, version=event.version, event_id=event.id, occurred_at=event.occurred_at
        )

    def restricted_by(self, event: Event) -> "StatusVersions":
        """With only what a set-aside event takes away."""
        return self._with_status_of(event) if event.status in ("Blocked", "Deleted") else self

    def without(self, version: int) -> "StatusVersions":
        """With what was said at exactly that version forgotten, so that it can be said anew."""
        return replace(
            self,
            block_version=version - 1 if self.block_version == version else self.block_version,
            deletion=version - 1 if self.deletion == version else self.deletion,
        )

    def rewound_to(self, version: int) -> "StatusVersions":
        """With the same status, but said so early that an event of that version comes next."""
        below = max(version - 1, 0)
        return replace(
            self,
            snapshot=min(self.snapshot, below),
            deletion=min(self.deletion, below) if self.status == "Deleted" else NO_VERSION,
            block_version=min(self.block_version, version - 1),
            version=min(self.version, version - 1),
            kafka_version=min(self.kafka_version, version - 1),
            rewound=True,
        )

    def _with_status_of(self, event: Event) -> "StatusVersions":
        if event.status == "Deleted":
            return replace(self, deletion=max(self.deletion, event.version))
        blocked = event.status == "Blocked"
        # Of a block and an unblock at one version, the block stands.
        if (event.version, blocked) > (self.block_version, self.blocked):
            return replace(self, block_version=event.version, blocked=blocked)
        return self


def restrict(
    status: str, local_status: str | None, versions: StatusVersions, blocked: str
) -> tuple[str, str | None]:
    """An entity's `status` and `local_status` under Talent's status. `blocked` is its blocked status.

    Talent never lifts what PIN imposed: while Talent restricts the entity, `local_status` holds the
    status that PIN alone would give it, and `status` is the stricter of the two.
    """
    archived_by_pin_meanwhile = status == ARCHIVED and not versions.left_archived
    own = status if archived_by_pin_meanwhile or local_status is None else local_status
    if versions.status == "Active":
        return own, None
    return ARCHIVED if versions.status == "Deleted" or own == ARCHIVED else blocked, own
