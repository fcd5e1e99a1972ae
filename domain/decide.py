"""What becomes of each due entry of one aggregate: applied, skipped for a reason, or set aside."""

from collections import defaultdict
from collections.abc import Sequence
from uuid import UUID

from msgspec.structs import replace

from domain.companies import CompanyReplica
from domain.events import NIL, NO_VERSION, Code, Event, Obstacle
from domain.inbox import Entry, Outcome, Reason, Retries, finish, set_aside
from domain.users import UserReplica


def decide(
    replica: CompanyReplica | UserReplica,
    due: Sequence[Entry],
    aside: Sequence[Entry],
    retries: Retries,
    fault: Obstacle | None = None,
) -> list[Outcome]:
    """Take the due entries in turn, changing `replica`. With a `fault`, none of them can apply.

    New events go before those that were set aside: they may supersede them, or block a user who
    would otherwise be published as usable for a moment.
    """
    retried = [entry for entry in due if entry.state != "pending"]
    turn = _Turn(replica, [*aside, *retried], retries, fault)
    for entry in due:
        if entry.state == "pending":
            turn.take(entry)
    for entry in retried:
        turn.retry(entry)
    for entry in list(turn.snapshots.values()):
        # A user who has been deleted since competes for no number.
        deleted_since = entry.event.version <= replica.versions.deletion
        if entry.code == Code.PHONE_CONFLICT and deleted_since and not fault:
            turn.retry(entry)
    return turn.outcomes


def without_early_retries(cut: list[Entry]) -> list[Entry]:
    """Of a batch that was cut short. Its last aggregate may have new events beyond the cut."""
    last = max(entry.event.aggregate_id for entry in cut)
    kept = [each for each in cut if each.state == "pending" or each.event.aggregate_id != last]
    return kept or cut


def close_those_now_named(letters: Sequence[Entry], due: Sequence[Entry]) -> list[Outcome]:
    """R1 for a dead letter that named no aggregate, and has been sent again with its Id mended."""
    nameless = [letter for letter in letters if letter.event.aggregate_id == NIL]
    named = {entry.event.id for entry in due if nameless and entry.event.aggregate_id != NIL}
    return [finish(each, "skipped", "resent") for each in nameless if each.event.id in named]


class _Turn:
    def __init__(
        self,
        replica: CompanyReplica | UserReplica,
        aside: list[Entry],
        retries: Retries,
        fault: Obstacle | None,
    ) -> None:
        self.replica, self.retries, self.fault = replica, retries, fault
        self.outcomes: list[Outcome] = []
        # What is set aside. An aggregate can have thousands of dead letters, but few snapshots.
        self.by_event_id: dict[UUID, dict[int, Entry]] = defaultdict(dict)
        self.snapshots: dict[int, Entry] = {}
        for entry in aside:
            self._put_aside(entry)

    def take(self, entry: Entry) -> None:
        if self._close_dead_letters_resent_as(entry.event):
            entry = entry if entry.overrules else replace(entry, source="replay")
        elif entry.repeat and entry.state == "pending":
            self.outcomes.append(finish(entry, "skipped", "duplicate"))  # R1
            return
        outcome = self._judge(entry)
        self.outcomes.append(outcome)
        if outcome.entry.is_open:
            self._put_aside(outcome.entry)

    def retry(self, entry: Entry) -> None:
        if self._take_back(entry):  # Unless a newer entry has closed it.
            self.take(entry)

    def _judge(self, entry: Entry) -> Outcome:
        event, replica = entry.event, self.replica
        if event.kind == "Ignored":
            return finish(entry, "skipped", "ignored")
        if event.kind == "Tombstone":
            return self._judge_tombstone(entry)
        if event.flaw and not event.is_snapshot:
            return set_aside(entry, event.flaw, None, self.retries)
        if replica.is_pins_own:
            self._supersede(event, applied=False)
            obstacle = Obstacle(Code.ID_CONFLICT, "PIN created a row with this Id")
            return set_aside(entry, obstacle, None, self.retries)
        if self._is_stale(entry):
            return finish(entry, "skipped", "stale")
        newer = (other.event.version > event.version for other in self.snapshots.values())
        if event.is_snapshot and any(newer):
            replica.apply_restrictions(event)
            return finish(entry, "skipped", "superseded")
        return self._apply(entry)

    def _apply(self, entry: Entry) -> Outcome:
        event, replica = entry.event, self.replica
        existed = replica.row is not None
        obstacle = event.flaw or self.fault or replica.apply(event, entry.overrules)
        self._supersede(event, applied=obstacle is None)
        if obstacle:
            if event.is_snapshot:
                replica.apply_restrictions(event)
            return set_aside(entry, obstacle, replica.rival(event), self.retries)
        if replica.row is None:
            return finish(entry, "updated", "remembered")
        return finish(entry, "updated" if existed else "created")

    def _is_stale(self, entry: Entry) -> bool:
        """R2 for an event in its order. Any other keeps its place, and is stale if it adds nothing."""
        event, versions, row = entry.event, self.replica.versions, self.replica.row
        if row is not None and entry.is_in_kafka_order:
            return row.replica_version is not None and event.version <= row.replica_version
        if not event.is_snapshot:
            return versions.after(event) == versions
        if entry.source == "repair":
            return event.version < versions.snapshot
        return event.version <= versions.snapshot

    def _judge_tombstone(self, entry: Entry) -> Outcome:
        versions = self.replica.versions
        if versions.status == "Deleted" or (versions.snapshot == NO_VERSION and not self.snapshots):
            return finish(entry, "skipped", "tombstone")
        detail = "a tombstone came for an aggregate that is not deleted, and it has no Version"
        return set_aside(entry, Obstacle(Code.TOMBSTONE, detail), None, self.retries)

    def _supersede(self, event: Event, applied: bool) -> None:
        """Close the outdated snapshots that are set aside, so that none can ever grant anything."""
        for other in list(self.snapshots.values()) if event.is_snapshot else ():
            version = other.event.version
            if version < event.version or (applied and version == event.version):
                self._close(other, "superseded")

    def _close_dead_letters_resent_as(self, event: Event) -> bool:
        """The exception to R1: sending an open dead letter again replays it, with the new body."""
        same = self.by_event_id.get(event.id)
        if not same or event.id == NIL:
            return False
        letters = [other for other in same.values() if other.is_dead_letter]
        for letter in letters:
            self._close(letter, "resent")
        return bool(letters)

    def _close(self, entry: Entry, reason: Reason) -> None:
        self._take_back(entry)
        self.outcomes.append(finish(entry, "skipped", reason))

    def _put_aside(self, entry: Entry) -> None:
        self.by_event_id[entry.event.id][entry.id] = entry
        if entry.event.is_snapshot:
            self.snapshots[entry.id] = entry

    def _take_back(self, entry: Entry) -> bool:
        self.snapshots.pop(entry.id, None)
        return self.by_event_id[entry.event.id].pop(entry.id, None) is not None
