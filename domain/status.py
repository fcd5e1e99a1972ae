"""Status: what Talent's events say in Version order, and how that meets what PIN imposed."""

from datetime import datetime
from typing import Literal
from uuid import UUID

from msgspec import Struct
from msgspec.structs import replace

from domain.events import NO_VERSION, Event, TalentStatus

ARCHIVED = "Archived"
# PIN's statuses that keep a user or a company out, each with Talent's word for it.
RESTRICTED: dict[str, TalentStatus] = {
    "Blocked": "Blocked",
    "Suspended": "Blocked",
    ARCHIVED: "Deleted",
}


class Heard(Struct, frozen=True, gc=False, array_like=True, omit_defaults=True):
    """What `safeguards.contradictions` remembers of one entry.

    The three texts each list some *matters*, a letter for each.
    """

    arrival: int
    version: int
    time: int  # In milliseconds: a Kafka event's OccurredAt, or 0 if that is wrong. An import's own time.
    status: TalentStatus | None
    speaks_of: str
    word_in: str = ""  # The matters in which it is Talent's last word.
    origin: Literal["kafka", "import", "accept"] = "kafka"
    excuses: str = ""  # The matters in which an operator knows that PIN does not hold what it said.
    checksum: int = 0  # Of its phone number and company, if it excuses them.
    event: Event | None = None  # Kept only while it is a word that PIN does not hold.


class AggregateState(Struct, frozen=True, gc=False, omit_defaults=True):
    """What the sync remembers of one aggregate, beside PIN's row. It is stored as JSON.

    Talent's status follows from the first four fields, in whatever order the events applied.
    """

    snapshot: int = NO_VERSION  # The Version of the last snapshot that applied.
    block_version: int = NO_VERSION  # The Version of the latest event that said Blocked or Active,
    blocked: bool = False  # and which of the two it said.
    deletion: int = NO_VERSION  # The Version of the latest deletion.

    version: int = NO_VERSION  # The newest applied event's Version, EventId and OccurredAt.
    event_id: UUID | None = None
    occurred_at: datetime | None = None
    left_archived: bool = False  # Whether the row was Archived when the sync last wrote it.
    restored_to: UUID | None = None  # See `UserReplica._note_restoration`.
    has_set_aside: bool = False  # While this is false, a task does not look for set-aside entries.
    size: int = 0  # The bytes of its largest event, if that was unusually large.
    unknown_members: tuple[int, ...] = ()  # The last applied snapshot's, for `unknown_fields`.

    # `safeguards.contradictions` keeps these.
    heard: tuple[Heard, ...] = ()
    old_below: int = 0  # An adopted row has had the events below this Version.
    disputed: tuple[str, ...] = ()  # How PIN differs from the last word,
    disputed_at: datetime | None = None  # and since when.
    contradicted: bool = False  # Whether an incident is open for that.
    abandoned: int | None = None  # The highest Version that an operator's accept has given up.
    # `safeguards.mass_change` keeps these.
    held: bool = False  # Whether a held event blocks the user.
    adopted: bool = False  # Whether PIN had the row before the sync came.
    # `safeguards.erasure` keeps this: the highest Version whose personal data has been erased.
    erased: int | None = None

    @property
    def talent_status(self) -> TalentStatus:
        """Return Talent's status. Only a newer snapshot ends a deletion: an unblock does not."""
        if self.deletion != NO_VERSION and self.deletion >= self.snapshot:
            return "Deleted"
        return "Blocked" if self.blocked else "Active"

    @property
    def status(self) -> TalentStatus:
        """Return Talent's status, with the block of a held event on top."""
        status = self.talent_status
        return "Blocked" if self.held and status == "Active" else status

    @property
    def awaits_snapshot(self) -> bool:
        """Return whether only a block or an unblock has applied, so that PIN has no row."""
        return self.snapshot == self.deletion == NO_VERSION and self.version != NO_VERSION

    def after(self, event: Event) -> "AggregateState":
        """Return the state with the whole event applied."""
        state = self._with_status_of(event)
        if event.is_snapshot:
            unknown = event.mismatch.digests if event.mismatch else ()
            state = replace(state, snapshot=event.version, erased=None, unknown_members=unknown)
        if event.version <= self.version:
            return state
        return replace(
            state, version=event.version, event_id=event.id, occurred_at=event.occurred_at
        )

    def restricted_by(self, event: Event) -> "AggregateState":
        """Return the state with only the block or deletion of a set-aside event applied."""
        return self._with_status_of(event) if event.status in ("Blocked", "Deleted") else self

    def without(self, version: int) -> "AggregateState":
        """Forget the status that was said at exactly that Version, so that it can be said anew."""
        return replace(
            self,
            block_version=version - 1 if self.block_version == version else self.block_version,
            deletion=version - 1 if self.deletion == version else self.deletion,
        )

    def _with_status_of(self, event: Event) -> "AggregateState":
        if event.status == "Deleted":
            return replace(self, deletion=max(self.deletion, event.version))
        blocked = event.status == "Blocked"
        # If a block and an unblock have the same Version, the block stands.
        if (event.version, blocked) > (self.block_version, self.blocked):
            return replace(self, block_version=event.version, blocked=blocked)
        return self


def restrict(
    status: str, local_status: str | None, state: AggregateState, blocked: str
) -> tuple[str, str | None]:
    """Return an entity's `status` and `local_status` under Talent's status.

    Talent never lifts what PIN imposed. While Talent restricts the entity, `local_status` holds the
    status that PIN alone would give it, and `status` is the stricter of the two. `blocked` is the
    entity's word for a block: Blocked or Suspended.
    """
    archived_by_pin_meanwhile = status == ARCHIVED and not state.left_archived
    own = status if archived_by_pin_meanwhile or local_status is None else local_status
    if state.status == "Active":
        return own, None
    return ARCHIVED if state.status == "Deleted" or own == ARCHIVED else blocked, own
