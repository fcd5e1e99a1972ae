"""What becomes of each due event of one aggregate: applied, skipped for a reason, or set aside."""

from collections import defaultdict
from typing import Any, Literal
from uuid import UUID

from msgspec import Struct
from msgspec.structs import replace

from domain.events import NIL, NO_VERSION, Code, Event, Obstacle
from domain.records import Source
from domain.replica import Replica
from domain.status import Marks

Reason = Literal["duplicate", "stale", "superseded", "resent", "ignored", "tombstone", "remembered"]


class Entry(Struct, frozen=True):
    """An unfinished row of the inbox."""

    id: int
    event: Event
    source: Source = "kafka"
    repeat: bool = False  # An earlier record had the same EventId.
    state: Literal["pending", "waiting", "dead"] = "pending"
    due: bool = True
    attempts: int = 0
    code: Code | None = None  # Why it was last set aside.
    waits_for: str | None = None
    holder_id: UUID | None = None

    @property
    def shows_as_trouble(self) -> bool:
        """Whether a sync state or a ticket may rest on it: a letter, a replayed one, or a rival."""
        return self.holder_id is not None or (self.code is not None and self.state != "waiting")


class Finished(Struct, frozen=True):
    entry: Entry
    action: Literal["created", "updated", "skipped"]
    reason: Reason | None = None


class SetAside(Struct, frozen=True):
    entry: Entry
    obstacle: Obstacle
    holder_id: UUID | None = None


Outcome = Finished | SetAside


def decide(
    replica: Replica[Any], entries: list[Entry], fault: Obstacle | None = None
) -> list[Outcome]:
    """Take the due entries in turn, changing `replica`. With a `fault`, none of them can apply.

    New events go before those that were set aside: they may supersede them, or block a user who
    would otherwise be published as usable for a moment.
    """
    turn = _Turn(replica, [entry for entry in entries if entry.code], fault)
    for entry in [entry for entry in entries if entry.due and not entry.code]:
        turn.take(entry)
    for entry in [entry for entry in entries if entry.due and entry.code]:
        if turn.aside.remove(entry):
            turn.take(entry)
    for entry in list(turn.aside.snapshots.values()):
        if not fault and _is_let_off(entry, replica.marks) and turn.aside.remove(entry):
            turn.take(entry)
    return turn.outcomes


def _is_let_off(entry: Entry, marks: Marks) -> bool:
    """A user who has been deleted since competes for no number, so has nothing to wait for."""
    waits_for_number = entry.code == Code.PHONE_CONFLICT and entry.waits_for is not None
    return waits_for_number and entry.event.version <= marks.deletion


class _Aside:
    """What is set aside. An aggregate can have thousands of letters, but few snapshots."""

    def __init__(self, entries: list[Entry]) -> None:
        self.snapshots: dict[int, Entry] = {}
        self.by_event_id: dict[UUID, dict[int, Entry]] = defaultdict(dict)
        for entry in entries:
            self.add(entry)

    def add(self, entry: Entry) -> None:
        self.by_event_id[entry.event.id][entry.id] = entry
        if entry.event.is_snapshot:
            self.snapshots[entry.id] = entry

    def remove(self, entry: Entry) -> bool:
        self.snapshots.pop(entry.id, None)
        return self.by_event_id[entry.event.id].pop(entry.id, None) is not None


class _Turn:
    def __init__(self, replica: Replica[Any], aside: list[Entry], fault: Obstacle | None) -> None:
        self.replica, self.fault, self.aside = replica, fault, _Aside(aside)
        self.outcomes: list[Outcome] = []

    def take(self, entry: Entry) -> None:
        if self._close_letters_resent_as(entry.event) and entry.source != "repair":
            entry = replace(entry, source="replay")
        elif entry.repeat and not entry.code:
            self.outcomes.append(Finished(entry, "skipped", "duplicate"))  # R1
            return
        outcome = self._judge(entry)
        if isinstance(outcome, SetAside):
            why = outcome.obstacle
            state = "waiting" if why.retried else "dead"
            self.aside.add(replace(entry, state=state, code=why.code, waits_for=why.waits_for))
        self.outcomes.append(outcome)

    def _judge(self, entry: Entry) -> Outcome:
        event, replica = entry.event, self.replica
        if event.kind == "Ignored":
            return Finished(entry, "skipped", "ignored")
        if event.kind == "Tombstone":
            return self._judge_tombstone(entry)
        if event.flaw and not event.is_snapshot:
            return SetAside(entry, event.flaw)
        if replica.is_pins_own:
            self._supersede(event, below=event.version)
            return SetAside(entry, Obstacle(Code.ID_CONFLICT, "PIN created a row with this Id"))
        if self._is_stale(entry):
            return Finished(entry, "skipped", "stale")
        newer = (other.event.version > event.version for other in self.aside.snapshots.values())
        if event.is_snapshot and any(newer):
            replica.take_away(event)
            return Finished(entry, "skipped", "superseded")
        return self._apply(entry)

    def _apply(self, entry: Entry) -> Outcome:
        event, replica = entry.event, self.replica
        existed, overrule = replica.row is not None, entry.source in ("repair", "replay")
        obstacle = event.flaw or self.fault or replica.apply(event, overrule)
        self._supersede(event, below=event.version + (obstacle is None))
        if obstacle:
            if event.is_snapshot:
                replica.take_away(event)
            return SetAside(entry, obstacle, replica.rival(event))
        if replica.row is None:
            return Finished(entry, "updated", "remembered")
        return Finished(entry, "updated" if existed else "created")

    def _is_stale(self, entry: Entry) -> bool:
        """R2 for an event in its order. Any other keeps its place, and is stale if it adds nothing."""
        event, marks, row = entry.event, self.replica.marks, self.replica.row
        if row is not None and entry.source == "kafka" and not entry.code:
            return row.replica_version is not None and event.version <= row.replica_version
        if not event.is_snapshot:
            return marks.after(event) == marks
        return event.version + (entry.source == "repair") <= marks.snapshot

    def _judge_tombstone(self, entry: Entry) -> Outcome:
        marks = self.replica.marks
        if marks.status == "Deleted" or (marks.snapshot == NO_VERSION and not self.aside.snapshots):
            return Finished(entry, "skipped", "tombstone")
        detail = "a tombstone came for an aggregate that is not deleted, and it has no Version"
        return SetAside(entry, Obstacle(Code.TOMBSTONE, detail))

    def _supersede(self, event: Event, below: int) -> None:
        """Close the outdated snapshots that are set aside, so that none can ever grant anything."""
        if event.is_snapshot:
            for other in list(self.aside.snapshots.values()):
                if other.event.version < below:
                    self._close(other, "superseded")

    def _close_letters_resent_as(self, event: Event) -> bool:
        """The exception to R1: sending an open dead letter again replays it, with the new body."""
        same = self.aside.by_event_id.get(event.id)
        if not same or event.id == NIL:
            return False
        letters = [other for other in same.values() if other.state != "waiting"]
        for letter in letters:
            self._close(letter, "resent")
        return bool(letters)

    def _close(self, entry: Entry, reason: Reason) -> None:
        self.aside.remove(entry)
        self.outcomes.append(Finished(entry, "skipped", reason))
