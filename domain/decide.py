"""What becomes of each due entry of one aggregate: applied, skipped for a reason, or set aside."""

from collections import defaultdict
from collections.abc import Sequence
from uuid import UUID

from msgspec.structs import replace

from domain.companies import CompanyReplica
from domain.contradictions import believable_time, disagreements, is_out_of_turn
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
    for entry in list(turn.readable.values()):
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
        # What is set aside. An aggregate can have thousands of dead letters, but few readable ones.
        self.by_event_id: dict[UUID, dict[int, Entry]] = defaultdict(dict)
        self.readable: dict[int, Entry] = {}
        for entry in aside:
            self._put_aside(entry)

    def take(self, entry: Entry) -> None:
        version_before = self.replica.versions.version
        if self._close_dead_letters_resent_as(entry.event):
            resent = entry if entry.overrules else replace(entry, source=entry.source_of_a_new_body)
            outcome = self._judge(resent)
        elif entry.repeat and entry.state == "pending":
            outcome = finish(entry, "skipped", "duplicate")  # R1
        else:
            outcome = self._judge(entry)
        if outcome.entry.is_open:
            self._put_aside(outcome.entry)
        else:
            outcome = self._follow_contradiction(outcome, version_before)
        self.outcomes.append(outcome)

    def retry(self, entry: Entry) -> None:
        if self._take_back(entry):  # Unless a newer entry has closed it.
            self.take(entry)

    def _judge(self, entry: Entry) -> Outcome:
        event, replica = entry.event, self.replica
        if event.kind == "Ignored":
            return finish(entry, "skipped", "ignored")
        if event.kind == "Tombstone":
            return self._judge_tombstone(entry)
        if event.flaw and not event.is_readable:
            return set_aside(entry, event.flaw, None, self.retries)
        if replica.is_pins_own:
            self._supersede(event, applied=False)
            obstacle = Obstacle(Code.ID_CONFLICT, "PIN created a row with this Id")
            return set_aside(entry, obstacle, None, self.retries)
        if entry.source == "accept" and (entry.state == "pending" or entry.code == Code.INTERNAL):
            self._rewind_for(entry)
        if self._is_stale(entry):
            return finish(entry, "skipped", "stale")
        newest = self._newest_snapshot_aside()
        if event.is_snapshot and newest and newest.version > event.version:
            replica.apply_restrictions(event)
            return finish(entry, "skipped", "superseded")
        return self._apply(entry)

    def _apply(self, entry: Entry) -> Outcome:
        event, replica = entry.event, self.replica
        existed = replica.row is not None
        obstacle = event.flaw or self.fault or replica.apply(event, entry.overrules)
        self._supersede(event, applied=obstacle is None)
        if obstacle:
            replica.apply_restrictions(event)
            return set_aside(entry, obstacle, replica.rival(event), self.retries)
        if not entry.is_imported and event.version > replica.versions.kafka_version:
            time = believable_time(entry)
            replica.versions = replace(
                replica.versions, kafka_version=event.version, kafka_time=time
            )
        if replica.row is None:
            return finish(entry, "updated", "remembered")
        return finish(entry, "updated" if existed else "created")

    def _is_stale(self, entry: Entry) -> bool:
        """R2 for an event in its order. Any other keeps its place, and is stale if it adds nothing."""
        event, versions, row = entry.event, self.replica.versions, self.replica.row
        if entry.source == "reread" and versions.rewound:
            return True  # It may have come before the events that an operator accepted.
        if row is not None and entry.is_in_kafka_order:
            return row.replica_version is not None and event.version <= row.replica_version
        if not event.is_snapshot:
            return versions.after(event) == versions
        if entry.source in ("repair", "accept"):
            return event.version < versions.snapshot
        return event.version <= versions.snapshot

    def _judge_tombstone(self, entry: Entry) -> Outcome:
        versions = self.replica.versions
        has_had_snapshot = versions.snapshot != NO_VERSION or self._newest_snapshot_aside()
        if versions.status == "Deleted" or not has_had_snapshot:
            return finish(entry, "skipped", "tombstone")
        detail = "a tombstone came for an aggregate that is not deleted, and it has no Version"
        return set_aside(entry, Obstacle(Code.TOMBSTONE, detail), None, self.retries)

    def _follow_contradiction(self, outcome: Outcome, version_before: int) -> Outcome:
        """While one is open, Kafka's events are kept: applied ones too, or `accept` would undo them."""
        entry, event, replica = outcome.entry, outcome.entry.event, self.replica
        highest = replica.versions.contradicted
        is_newer = (
            outcome.action != "skipped" and event.is_snapshot and event.version > version_before
        )
        # An export may be older than what is kept. Kafka's next snapshot is not.
        if is_newer and highest is not None and not (entry.is_imported and event.version < highest):
            replica.versions = replace(replica.versions, contradicted=None)
            self.outcomes = [replace(each, is_kept=False) for each in self.outcomes]
            return replace(outcome, ends_contradiction=True)
        if not (event.is_readable and entry.is_news_from_kafka):
            return outcome
        if highest is None:
            if outcome.reason not in ("duplicate", "stale") or not is_out_of_turn(
                entry, replica.versions
            ):
                return outcome
            aside = self._newest_snapshot_aside()
            names = disagreements(
                event, replica.versions, replica.row, aside.user if aside else None
            )
            if not names:
                return outcome
            outcome = replace(outcome, contradicts=names)
        replica.versions = replace(replica.versions, contradicted=max(highest or 0, event.version))
        return replace(outcome, is_kept=True)

    def _rewind_for(self, entry: Entry) -> None:
        """What was set aside before an accepted event is void. What came after it still restricts."""
        self.replica.rewind_to(entry.event.version)
        for other in list(self.readable.values()):
            if other.id > entry.id:
                self.replica.versions = self.replica.versions.restricted_by(other.event)
            elif other.event.version >= entry.event.version:
                self._close(other, "superseded")

    def _newest_snapshot_aside(self) -> Event | None:
        snapshots = [each.event for each in self.readable.values() if each.event.is_snapshot]
        return max(snapshots, key=lambda event: event.version, default=None)

    def _supersede(self, event: Event, applied: bool) -> None:
        """Close the outdated events that are set aside, so that none can ever grant anything."""
        for other in list(self.readable.values()) if event.is_snapshot else ():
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
        if entry.event.is_readable:
            self.readable[entry.id] = entry

    def _take_back(self, entry: Entry) -> bool:
        self.readable.pop(entry.id, None)
        return self.by_event_id[entry.event.id].pop(entry.id, None) is not None
