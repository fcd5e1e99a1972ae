"""An inbox entry's states, and every transition between them.

    admit      a record                ->  pending
    finish     any open state          ->  applied or skipped
    set_aside  any open state          ->  waiting, or dead when it has no retry left
    replay     dead                    ->  replayed
    discard    dead                    ->  discarded

Putting an entry off, and waking it, change only when it is due. An entry that is applied, skipped
or discarded leaves the inbox for the history.
"""

from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal
from uuid import UUID

from msgspec import Struct
from msgspec.structs import replace

from domain.events import NIL, Code, Event, Obstacle
from domain.records import Record

State = Literal["pending", "waiting", "dead", "replayed", "applied", "skipped", "discarded"]
Source = Literal["kafka", "import", "repair", "replay"]
Action = Literal["created", "updated", "skipped", "waiting", "conflict", "dead_lettered"]
Reason = Literal[
    "duplicate", "stale", "superseded", "resent", "replaced", "ignored", "tombstone", "remembered"
]


class Entry(Struct, frozen=True):
    event: Event
    source: Source = "kafka"
    repeat: bool = False  # An earlier record of this aggregate had the same EventId.
    id: int = 0
    received_at: datetime | None = None
    state: State = "pending"
    attempts: int = 0
    code: Code | None = None  # Why it was last set aside.
    error: str | None = None
    waits_for: str | None = None  # The company's id or the number that is in its way.
    holder_id: UUID | None = None  # The other user who holds its number.

    @property
    def is_open(self) -> bool:
        return self.state not in ("applied", "skipped", "discarded")

    @property
    def is_dead_letter(self) -> bool:
        """A replayed one counts until a worker has judged it, so `Synced` never comes early."""
        return self.state in ("dead", "replayed")

    @property
    def is_in_kafka_order(self) -> bool:
        return self.source == "kafka" and self.state == "pending"

    @property
    def is_urgent(self) -> bool:
        """Imports and retries give way. What a set-aside entry takes away has applied already."""
        return self.state == "pending" and self.source not in ("import", "repair")

    @property
    def overrules(self) -> bool:
        """A repair, or a new body for a dead letter, replaces what was said at its own Version."""
        return self.source in ("repair", "replay")


class Arrival(Struct, frozen=True):
    """A record that has been read, and the entry that it would become."""

    record: Record
    entry: Entry

    @property
    def event(self) -> Event:
        return self.entry.event

    @property
    def key(self) -> UUID:
        """What it is stored under. Only the first readable record uses up its EventId."""
        uses_id = self.event.kind != "Unreadable" and self.event.id != NIL and not self.entry.repeat
        return self.event.id if uses_id else self.record.fingerprint


class Outcome(Struct, frozen=True):
    entry: Entry  # In its new state.
    action: Action
    reason: Reason | None = None
    delay: float | None = None  # Seconds until it is due again.
    is_new_dead_letter: bool = False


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
    positions: dict[tuple[UUID, UUID], str],
    dead_event_ids: Container[UUID],
) -> tuple[list[Arrival], list[Arrival]]:
    """Those to store, and those that add nothing. `positions` has what is stored, by aggregate and key.

    A known EventId is stored as a `repeat`, because only its task can tell a duplicate from a dead
    letter that is sent again (R1). The very same Kafka record, read again, is not stored. An import
    that runs again repeats everything, so of that only what may replay a dead letter is stored.
    """
    new, known = [], []
    for each in arrivals:
        aggregate_id, source = each.event.aggregate_id, each.entry.source
        place = (aggregate_id, each.key)
        if place not in positions or source == "repair":
            positions[place] = each.record.position
            new.append(each)
            continue
        if source == "kafka":
            is_first = positions[place] == each.record.position
            is_resent = not is_first and (aggregate_id, each.record.fingerprint) not in positions
        else:
            is_resent = each.event.id in dead_event_ids
        if is_resent:
            new.append(Arrival(each.record, replace(each.entry, repeat=True)))
        else:
            known.append(each)
    return new, known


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


def successor(letter: Entry, event: Event) -> Entry:
    """A new entry for a dead letter that was corrected, or that now reads as another event."""
    source: Source = "repair" if letter.source == "repair" else "replay"
    if event.aggregate != letter.event.aggregate:
        return Entry(event, source)
    return replace(replay(letter, event).entry, source=source, repeat=False)


def discard(letter: Entry) -> Outcome:
    return Outcome(replace(letter, state="discarded"), "skipped")
