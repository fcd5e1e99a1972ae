"""An entry is a stored event. This module has its states, and every transition between them.

    new_entry   a record               ->  pending
    finish      any open state         ->  applied or skipped
    set_aside   any open state         ->  waiting, or dead when it has no retry left
    replay      dead                   ->  replayed
    discard     dead                   ->  discarded

A new entry is in the queue, and a finished one is in the history. Any other is in
`sync.set_aside`: one that waits, a dead letter, and one that an operator has replayed or accepted.
"""

from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal
from uuid import UUID

from msgspec import Struct
from msgspec.structs import replace

from domain.changes import NO_CHANGES, Changes
from domain.events import NIL, Code, Event, Obstacle
from domain.records import Record

State = Literal["pending", "waiting", "dead", "replayed", "applied", "skipped", "discarded"]
Origin = Literal["kafka", "import"]
# How far an event may override what PIN has:
#   ordinary     It must be newer.
#   reread       It must be newer too. The bridge has been past its offset before.
#   correction   It replaces what was said at its own Version: a repair, or a dead letter's new body.
#   accepted     An operator has taken its word, although PIN has had a higher Version.
Authority = Literal["ordinary", "reread", "correction", "accepted"]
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
    "abandoned",
]


class Entry(Struct, frozen=True, gc=False, omit_defaults=True):
    event: Event
    key: UUID = NIL  # What R1 knows it by: the EventId, or the record's fingerprint.
    position: str = ""
    timestamp: int = 0  # The record's.
    origin: Origin = "kafka"
    authority: Authority = "ordinary"
    repeat: bool = False  # An earlier record of this aggregate had the same EventId.
    reuses_id: bool = False  # That record was imported or had another Version.
    first_id: int = 0  # The id of the entry whose place it takes, as a correction does.
    id: int = 0
    received_at: datetime | None = None
    # The remaining fields are for an entry that is, or was, set aside.
    state: State = "pending"
    attempts: int = 0
    code: Code | None = None
    error: str | None = None
    waits_for: str | None = None  # A company's id, a phone number, or a held user's id.
    holder_id: UUID | None = None  # The other user who holds the snapshot's number.
    blocks: bool = False  # Whether it is held, and blocks its user meanwhile.
    approved: bool = False  # Whether an operator has released it from a hold.
    changes: Changes | None = None  # What the entry has changed so far.
    dead_at: datetime | None = None
    replayed_at: datetime | None = None
    is_due: bool = False

    @property
    def arrival(self) -> int:
        """Return the entry's place in the order of arrival."""
        return self.first_id or self.id

    @property
    def is_open(self) -> bool:
        return self.state not in ("applied", "skipped", "discarded")

    @property
    def is_dead_letter(self) -> bool:
        """Count a replayed letter until a worker has judged it, so that `Synced` never comes early."""
        return self.state in ("dead", "replayed")

    @property
    def is_held(self) -> bool:
        return self.code == Code.HELD and self.is_open

    @property
    def overrules(self) -> bool:
        """Return whether the event replaces what was said at its own Version."""
        return self.authority in ("correction", "accepted")

    @property
    def is_in_kafka_order(self) -> bool:
        """Return whether this is the first try of an event, in the order that Kafka gave it."""
        return self.origin == "kafka" and self.state == "pending" and not self.overrules

    @property
    def is_urgent(self) -> bool:
        """Return whether this is a live event, to which imports and retries give way."""
        return self.state == "pending" and self.origin == "kafka"


class Arrival(Struct, frozen=True, gc=False):
    """A record that has been read, with the entry that it will be stored as."""

    record: Record
    entry: Entry

    @property
    def event(self) -> Event:
        return self.entry.event


class Outcome(Struct, gc=False):
    """What one try, or one operator's action, made of an entry."""

    entry: Entry  # In its new state.
    action: Action
    reason: Reason | None = None
    delay: float | None = None  # Seconds until the entry is due again.
    is_new_dead_letter: bool = False
    changes: Changes = NO_CHANGES  # What this try changed. The entry has the sum of all its tries.


@dataclass(frozen=True)
class Retries:
    """The schedule of R4's retries."""

    base_seconds: float
    max_seconds: float
    attempts: int
    jitter: float  # From 0.5 to 1. A batch has one value, so that its retries stay together.
    delayed_by_us: Container[UUID] = ()  # Aggregates whose events may be stuck on our side.

    def delay(self, retry: int) -> float:
        return min(self.base_seconds * 2.0**retry, self.max_seconds) * self.jitter


class SetAside:
    """The set-aside entries of one aggregate, kept up to date while a task decides."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self.readable: dict[int, Entry] = {}
        self._by_event_id: dict[UUID, dict[int, Entry]] = {}
        for entry in entries:
            self.add(entry)

    def add(self, entry: Entry) -> None:
        self._by_event_id.setdefault(entry.event.id, {})[entry.id] = entry
        if entry.event.is_readable:
            self.readable[entry.id] = entry

    def remove(self, entry: Entry) -> bool:
        """Remove the entry, and return whether it was still there."""
        self.readable.pop(entry.id, None)
        return self._by_event_id[entry.event.id].pop(entry.id, None) is not None

    def blocking(self) -> list[Entry]:
        return [each for each in self.readable.values() if each.blocks]

    def newest_snapshot(self) -> Event | None:
        snapshots = [each.event for each in self.readable.values() if each.event.is_snapshot]
        return max(snapshots, key=lambda event: event.version) if snapshots else None

    def letters_resent_as(self, event: Event) -> list[Entry]:
        """Return the dead letters that have this event's EventId."""
        same = self._by_event_id and event.id != NIL and self._by_event_id.get(event.id)
        if not same:
            return []
        # An accepted word only borrows the EventId of Talent's event.
        return [
            each for each in same.values() if each.is_dead_letter and each.authority != "accepted"
        ]


def by_aggregate(entries: Iterable[Entry]) -> dict[UUID, list[Entry]]:
    grouped = defaultdict(list)
    for entry in entries:
        grouped[entry.event.aggregate_id].append(entry)
    return grouped


def new_entry(record: Record, event: Event, origin: Origin, authority: Authority) -> Entry:
    """Return the pending entry for a record. An unreadable record does not use up its EventId."""
    key = event.id if event.id.int and event.kind != "Unreadable" else record.fingerprint
    return Entry(event, key, record.position, record.timestamp, origin, authority)


def finish(entry: Entry, action: Action, reason: Reason | None = None) -> Outcome:
    state: State = "skipped" if action == "skipped" else "applied"
    return Outcome(replace(entry, state=state), action, reason)


def set_aside(
    entry: Entry, obstacle: Obstacle, holder_id: UUID | None, retries: Retries
) -> Outcome:
    """Make the entry wait for its next retry, or make it a dead letter if it has none left."""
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
        blocks=obstacle.blocks,
    )
    if obstacle.is_retryable and not stays_dead:
        if obstacle.awaited_id in retries.delayed_by_us:
            # The delay is ours, so it uses no attempt. The awaited event will wake this entry.
            return Outcome(entry, "waiting", delay=retries.delay(retries.attempts))
        if used < retries.attempts:
            return Outcome(replace(entry, attempts=used + 1), "waiting", delay=retries.delay(used))
    is_new = not (stays_dead and entry.dead_at)  # One task may try it twice before it is stored.
    action: Action = "conflict" if obstacle.code == Code.PHONE_CONFLICT else "dead_lettered"
    return Outcome(replace(entry, state="dead"), action, is_new_dead_letter=is_new)


def replay(letter: Entry, event: Event) -> Outcome:
    """Make a dead letter due at once. It keeps its code and holder, so its ticket stays open."""
    entry = replace(letter, event=event, state="replayed", attempts=0, waits_for=None)
    # An approval lasts, so that the entry is not held again after waiting for a company or a number.
    entry = replace(entry, approved=letter.approved or letter.code == Code.HELD)
    return Outcome(entry, "waiting", delay=0)


def replay_successor(letter: Entry, successor: Entry) -> Outcome:
    """Replay a new entry in the place of the dead letter that it corrects, with that letter's cause."""
    entry = replace(successor, code=letter.code, error=letter.error, holder_id=letter.holder_id)
    return replay(replace(entry, blocks=letter.blocks), entry.event)


def discard(letter: Entry) -> Outcome:
    return Outcome(replace(letter, state="discarded"), "skipped")


def may_correct(letter: Arrival, correction: Event, exists: bool) -> bool:
    """Return whether a corrected body is about the same aggregate as its dead letter.

    An unreadable record's type is only a guess. A record that names nobody may be corrected to an
    aggregate that does not exist yet, or to one whose id is among the record's bytes.
    """
    if letter.event.is_readable:
        return correction.aggregate == letter.event.aggregate
    if letter.event.aggregate_id != NIL:
        return correction.aggregate_id == letter.event.aggregate_id
    record = letter.record
    digits = b" ".join((record.key or b"", record.value or b"")).lower().replace(b"-", b"")
    return not exists or correction.aggregate_id.hex.encode() in digits
