"""An inbox entry's states, and every transition between them.

    admit      a record                ->  pending
    finish     any open state          ->  applied or skipped
    set_aside  any open state          ->  waiting, or dead when it has no retry left
    replay     dead                    ->  replayed
    discard    dead                    ->  discarded
    accept     kept in the history     ->  pending

Putting an entry off, and waking it, change only when it is due. An entry that is applied, skipped
or discarded leaves the inbox for the history.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal
from uuid import UUID, uuid5

from msgspec import Struct
from msgspec.structs import replace

from domain.changes import Changes, Loss
from domain.events import NIL, Code, Event, Obstacle
from domain.records import Record

State = Literal["pending", "waiting", "dead", "replayed", "applied", "skipped", "discarded"]
# A Kafka record below its partition's stored position is a `reread`.
Source = Literal["kafka", "reread", "import", "repair", "replay", "accept"]
Action = Literal["created", "updated", "skipped", "waiting", "conflict", "dead_lettered"]
Reason = Literal[
    "duplicate",
    "stale",
    "superseded",
    "resent",
    "replaced",
    "ignored",
    "tombstone",
    "remembered",
    "erased",
]


class Entry(Struct, frozen=True, gc=False):
    event: Event
    source: Source = "kafka"
    repeat: bool = False  # An earlier record of this aggregate had the same EventId,
    reuses_id: bool = False  # and a lower Version, so this one is no redelivery.
    id: int = 0
    received_at: datetime | None = None
    state: State = "pending"
    attempts: int = 0
    code: Code | None = None  # Why it was last set aside.
    error: str | None = None
    waits_for: str | None = None  # A company's id, a number, or a held user's id.
    holder_id: UUID | None = None  # The other user who holds its number.
    changes: Changes | None = None  # What it has changed so far.

    @property
    def is_open(self) -> bool:
        return self.state not in ("applied", "skipped", "discarded")

    @property
    def is_dead_letter(self) -> bool:
        """A replayed one counts until a worker has judged it, so `Synced` never comes early."""
        return self.state in ("dead", "replayed")

    @property
    def is_held_deletion(self) -> bool:
        return self.code == Code.HELD and self.event.status == "Deleted"

    @property
    def is_approved(self) -> bool:
        return self.code == Code.HELD and self.state == "replayed"

    @property
    def is_in_kafka_order(self) -> bool:
        return self.source in ("kafka", "reread") and self.state == "pending"

    @property
    def is_news_from_kafka(self) -> bool:
        """It has never been set aside, and is no redelivery."""
        is_new = self.reuses_id or not self.repeat
        return self.source == "kafka" and self.code is None and is_new

    @property
    def is_imported(self) -> bool:
        return self.source in ("import", "repair")

    @property
    def is_urgent(self) -> bool:
        """Imports and retries give way. What a set-aside entry takes away has applied already."""
        return self.state == "pending" and not self.is_imported

    @property
    def overrules(self) -> bool:
        """It replaces what was said at its own Version."""
        return self.source in ("repair", "replay", "accept")

    @property
    def source_of_a_new_body(self) -> Source:
        return "repair" if self.is_imported else "replay"


class Arrival(Struct, frozen=True, gc=False):
    """A record that has been read, and the entry that it would become."""

    record: Record
    entry: Entry

    @property
    def event(self) -> Event:
        return self.entry.event

    @property
    def key(self) -> UUID:
        """What it is stored under. Only the first readable record uses up its EventId."""
        if self.entry.reuses_id:
            return self.key_of_a_reuse
        uses_id = self.event.kind != "Unreadable" and self.event.id != NIL and not self.entry.repeat
        return self.event.id if uses_id else self.record.fingerprint

    @property
    def key_of_a_reuse(self) -> UUID:
        return uuid5(self.event.id, str(self.event.version))


class Known(Struct, frozen=True):
    """The first record that was stored under a key."""

    position: str
    version: int | None  # None once it has been pruned.


class Outcome(Struct, frozen=True, gc=False):
    entry: Entry  # In its new state.
    action: Action
    reason: Reason | None = None
    delay: float | None = None  # Seconds until it is due again.
    is_new_dead_letter: bool = False
    is_kept: bool = False  # For an operator who may accept its aggregate's contradiction.
    contradicts: Sequence[str] = ()  # If it opens one: in what it differs from Talent's last word.
    ends_contradiction: bool = False
    losses: Sequence[Loss] = ()
    counts_as_loss: bool = False  # Towards a mass change.

    @property
    def is_held(self) -> bool:
        return self.entry.code == Code.HELD and self.entry.is_open


@dataclass(frozen=True)
class Retries:
    base_seconds: float
    max_seconds: float
    attempts: int
    jitter: float  # From 0.5 to 1. One for a whole batch, so that it goes round together.
    held_up: Container[UUID] = ()  # Aggregates whose events may be stuck on our side.

    def delay(self, retry: int) -> float:
        return min(self.base_seconds * 2.0**retry, self.max_seconds) * self.jitter


def by_aggregate(entries: Iterable[Entry]) -> dict[UUID, list[Entry]]:
    grouped = defaultdict(list)
    for entry in entries:
        grouped[entry.event.aggregate_id].append(entry)
    return grouped


def put_off_seconds(times: int) -> float:
    """The pause for an aggregate that is locked. Most locks are brief, and it uses no attempt."""
    return min(0.05 * 2.0 ** min(times, 10), 4)


def admit(
    arrivals: Iterable[Arrival],
    stored: dict[tuple[UUID, UUID], Known],
    dead_event_ids: Container[UUID],
) -> tuple[list[Arrival], list[Arrival]]:
    """Those to store, and those that add nothing. `stored` is by aggregate and key."""
    new, known = [], []
    for each in arrivals:
        own = Known(each.record.position, each.event.version)
        if (first := stored.setdefault((each.event.aggregate_id, each.key), own)) is own:
            new.append(each)
            continue
        admitted: Arrival | None = each
        if each.entry.is_in_kafka_order:
            admitted = _repeated_on_kafka(each, first, stored)
        elif each.entry.source != "repair":
            # An import that runs again repeats everything, so only a resent dead letter is stored.
            admitted = _as_repeat(each) if each.event.id in dead_event_ids else None
        if admitted:
            stored.setdefault((each.event.aggregate_id, admitted.key), own)
            new.append(admitted)
        else:
            known.append(each)
    return new, known


def _repeated_on_kafka(
    each: Arrival, first: Known, stored: dict[tuple[UUID, UUID], Known]
) -> Arrival | None:
    """None for the very same record, read again.

    Any other is stored: only its task can tell a duplicate from a dead letter that is sent again (R1).
    """
    aggregate_id = each.event.aggregate_id
    reuse = stored.get((aggregate_id, each.key_of_a_reuse))
    positions = (first.position, reuse and reuse.position)
    if each.record.position in positions or (aggregate_id, each.record.fingerprint) in stored:
        return None
    is_higher = first.version is not None and each.event.version > first.version
    return _as_repeat(each, reuses_id=is_higher and reuse is None)


def _as_repeat(each: Arrival, reuses_id: bool = False) -> Arrival:
    return Arrival(each.record, replace(each.entry, repeat=True, reuses_id=reuses_id))


def finish(entry: Entry, action: Action, reason: Reason | None = None) -> Outcome:
    state: State = "skipped" if action == "skipped" else "applied"
    return Outcome(replace(entry, state=state), action, reason)


def set_aside(
    entry: Entry, obstacle: Obstacle, holder_id: UUID | None, retries: Retries
) -> Outcome:
    same_holder = obstacle.code != Code.PHONE_CONFLICT or entry.holder_id == holder_id
    same_cause = entry.code == obstacle.code and same_holder
    used = entry.attempts if same_cause else 0
    stays_dead = same_cause and entry.state == "dead"
    entry = replace(
        entry,
        state="waiting",
        attempts=used,
        code=obstacle.code,
        error=f"{obstacle.code}: {obstacle.detail}",
        waits_for=obstacle.waits_for,
        holder_id=holder_id,
    )
    if obstacle.retried and not stays_dead:
        if obstacle.awaited_id in retries.held_up:
            # It uses no attempt, and takes the longest pause: the awaited event will wake it.
            return Outcome(entry, "waiting", delay=retries.delay(retries.attempts))
        if used < retries.attempts:
            return Outcome(replace(entry, attempts=used + 1), "waiting", delay=retries.delay(used))
    action: Action = "conflict" if obstacle.code == Code.PHONE_CONFLICT else "dead_lettered"
    return Outcome(replace(entry, state="dead"), action, is_new_dead_letter=not stays_dead)


def replay(letter: Entry, event: Event) -> Outcome:
    """Due at once, as it reads now. It keeps its code and its holder, and with them its ticket."""
    entry = replace(letter, event=event, state="replayed", attempts=0, waits_for=None)
    return Outcome(entry, "waiting", delay=0)


def may_correct(letter: Arrival, correction: Event, exists: bool) -> bool:
    """A correction is about the same aggregate. An unreadable record's type is only a guess.

    One that names nobody may become a new aggregate's, or that of one whose id is among its bytes.
    """
    if letter.event.is_readable:
        return correction.aggregate == letter.event.aggregate
    if letter.event.aggregate_id != NIL:
        return correction.aggregate_id == letter.event.aggregate_id
    digits = (letter.record.value or b"").lower().replace(b"-", b"")
    return not exists or correction.aggregate_id.hex.encode() in digits


def successor(letter: Entry, event: Event) -> Entry:
    """A new entry for a dead letter that was corrected, or that now reads as another event."""
    source = letter.source_of_a_new_body
    if event.aggregate != letter.event.aggregate:
        return Entry(event, source)
    return replace(replay(letter, event).entry, source=source, repeat=False, reuses_id=False)


def discard(letter: Entry) -> Outcome:
    return Outcome(replace(letter, state="discarded"), "skipped")
