"""Status: what Talent's events say in Version order, and how that meets what PIN imposed."""

from datetime import datetime
from uuid import UUID

from msgspec import Struct
from msgspec.structs import replace

from domain.events import NO_VERSION, Event, TalentStatus

ARCHIVED = "Archived"


class Marks(Struct, frozen=True):
    """The versions from which Talent's status follows, in whatever order the events came."""

    snapshot: int = NO_VERSION  # Of the last snapshot that was applied.
    word: int = NO_VERSION  # Of the last word on blocked or active,
    blocked: bool = False  # and what that word was.
    deletion: int = NO_VERSION
    version: int = NO_VERSION  # Of the newest applied event, with its id and time.
    event_id: UUID | None = None
    occurred_at: datetime | None = None
    left_archived: bool = False  # Whether the row was Archived when the sync last wrote it.

    @property
    def status(self) -> TalentStatus:
        """Only a snapshot newer than the deletion restores: Blocked and Unblocked do not."""
        if self.deletion != NO_VERSION and self.deletion >= self.snapshot:
            return "Deleted"
        return "Blocked" if self.blocked else "Active"

    def after(self, event: Event) -> "Marks":
        """With the event applied."""
        marks = self._with_word(event)
        if event.is_snapshot:
            marks = replace(marks, snapshot=event.version)
        if event.version <= self.version:
            return marks
        return replace(
            marks, version=event.version, event_id=event.id, occurred_at=event.occurred_at
        )

    def restricted_by(self, event: Event) -> "Marks":
        """With only what a set-aside snapshot takes away."""
        return self._with_word(event) if event.status in ("Blocked", "Deleted") else self

    def without(self, version: int) -> "Marks":
        """With what was said at exactly that version forgotten, so that it can be said anew."""
        return replace(
            self,
            word=self.word - (self.word == version),
            deletion=self.deletion - (self.deletion == version),
        )

    def _with_word(self, event: Event) -> "Marks":
        if event.status == "Deleted":
            return replace(self, deletion=max(self.deletion, event.version))
        blocked = event.status == "Blocked"
        # Of two words at one version, the block stands.
        if (event.version, blocked) > (self.word, self.blocked):
            return replace(self, word=event.version, blocked=blocked)
        return self


def restrict(
    status: str, local_status: str | None, marks: Marks, blocked: str
) -> tuple[str, str | None]:
    """An entity's `status` and `local_status` under Talent's status. `blocked` is its word for a block.

    Talent never lifts what PIN imposed: while Talent restricts the entity, `local_status` holds the
    status that PIN alone would give it, and `status` is the stricter of the two.
    """
    archived_by_pin_meanwhile = status == ARCHIVED and not marks.left_archived
    own = status if archived_by_pin_meanwhile or local_status is None else local_status
    if marks.status == "Active":
        return own, None
    return ARCHIVED if marks.status == "Deleted" or own == ARCHIVED else blocked, own
