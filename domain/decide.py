"""What becomes of each due entry of one aggregate: applied, skipped for a reason, or set aside."""

from collections.abc import Sequence

from msgspec.structs import replace

from domain.aside import Aside
from domain.changes import NO_CHANGES
from domain.companies import CompanyReplica
from domain.events import NIL, NO_VERSION, Code, Event, Obstacle
from domain.inbox import Entry, Outcome, Reason, Retries, finish, set_aside
from domain.outgoing import version_floor
from domain.safeguards.contradictions import believable_time, follow_contradiction
from domain.safeguards.erasure import would_bring_back
from domain.users import UserReplica


def decide(
    replica: CompanyReplica | UserReplica,
    due: Sequence[Entry],
    aside: Sequence[Entry],
    retries: Retries,
    fault: Obstacle | None = None,
    holds: bool = False,
) -> list[Outcome]:
    """Take the due entries in turn, changing `replica`.

    With a `fault`, none of them can apply. With `holds`, a mass change is under way.

    New events go before those that were set aside: they may supersede them, or block a user who
    would otherwise be published as usable for a moment.
    """
    retried = [entry for entry in due if entry.state != "pending"]
    turn = _Turn(replica, Aside([*aside, *retried]), retries, fault, holds)
    for entry in due:
        if entry.state == "pending":
            turn.take(entry)
    for entry in retried:
        turn.retry(entry)
    for entry in turn.aside.readable():
        # A user who has been deleted since competes for no number.
        deleted_since = entry.event.version <= replica.versions.deletion
        if entry.code == Code.PHONE_CONFLICT and deleted_since and not fault:
            turn.retry(entry)
    if replica.versions.held and not turn.aside.held_deletions():
        replica.hold(False, None)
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
        aside: Aside,
        retries: Retries,
        fault: Obstacle | None,
        holds: bool,
    ) -> None:
        self.replica, self.aside, self.retries = replica, aside, retries
        self.fault, self.holds = fault, holds
        self.outcomes: list[Outcome] = []

    def take(self, entry: Entry) -> None:
        replica = self.replica
        version_before, counts = replica.versions.version, replica.counts_towards_a_mass_change
        replica.changes, replica.losses = NO_CHANGES, []
        outcome = self._judge_once(entry)

        changes = entry.changes.then(replica.changes) if entry.changes else replica.changes
        is_loss = bool(replica.losses) or outcome.is_held
        outcome = replace(
            outcome,
            entry=replace(outcome.entry, changes=changes),
            losses=replica.losses,
            counts_as_loss=is_loss and counts and entry.code != Code.HELD,
        )
        if outcome.entry.is_open:
            self.aside.add(outcome.entry)
        elif outcome.reason != "erased":
            outcome = follow_contradiction(outcome, replica, version_before, self.aside)
        if outcome.ends_contradiction:
            self.outcomes = [replace(each, is_kept=False) for each in self.outcomes]
        self.outcomes.append(outcome)

    def retry(self, entry: Entry) -> None:
        if self.aside.remove(entry):  # Unless a newer entry has closed it.
            self.take(entry)

    def _judge_once(self, entry: Entry) -> Outcome:
        """R1. Its exception is an open dead letter: sending that again replays it, with the new body."""
        if would_bring_back(entry.event, self.replica.versions):
            if entry.event.is_readable:
                self.replica.apply_restrictions(replace(entry.event, user=None))
            return finish(entry, "skipped", "erased")
        if not (letters := self.aside.resent_as(entry.event)):
            if entry.repeat and entry.state == "pending":
                return finish(entry, "skipped", "duplicate")
            return self._judge(entry, was_held=entry.code == Code.HELD)
        for letter in letters:
            # A held deletion ends only if its new body applies.
            if not letter.is_held_deletion or entry.event.status == "Deleted":
                self._close(letter, "resent")
        resent = entry if entry.overrules else replace(entry, source=entry.source_of_a_new_body)
        return self._judge(resent, was_held=any(each.code == Code.HELD for each in letters))

    def _judge(self, entry: Entry, was_held: bool) -> Outcome:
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
        if isinstance(replica, UserReplica) and not entry.is_approved:
            damage = replica.damage_to_hold(event, was_held)
            if damage and (self.holds or was_held):
                self._supersede(event, applied=False)
                replica.apply_all_but_the_damage(event)
                return set_aside(entry, damage, None, self.retries)
            replica.would_be_held |= bool(damage)
        newest = self.aside.newest_snapshot()
        if event.is_snapshot and newest and newest.version > event.version:
            replica.apply_restrictions(event)
            return finish(entry, "skipped", "superseded")
        return self._apply(entry)

    def _apply(self, entry: Entry) -> Outcome:
        event, replica = entry.event, self.replica
        existed = replica.row is not None
        if not existed and replica.versions.snapshot != NO_VERSION and entry.received_at:
            # Someone has deleted the row by hand, and readers still hold the Version that it had.
            replica.first_version = version_floor(entry.received_at.timestamp())
        ends_hold = all(
            _supersedes(event, each, applied=True) for each in self.aside.held_deletions()
        )
        obstacle = event.flaw or self.fault or replica.apply(event, entry.overrules, ends_hold)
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
        has_had_snapshot = versions.snapshot != NO_VERSION or self.aside.newest_snapshot()
        if versions.status == "Deleted" or versions.held or not has_had_snapshot:
            return finish(entry, "skipped", "tombstone")
        detail = "a tombstone came for an aggregate that is not deleted, and it has no Version"
        return set_aside(entry, Obstacle(Code.TOMBSTONE, detail), None, self.retries)

    def _rewind_for(self, entry: Entry) -> None:
        """What was set aside before an accepted event is void. What came after it still restricts."""
        self.replica.rewind_to(entry.event.version)
        for other in self.aside.readable():
            if other.id < entry.id and other.event.version >= entry.event.version:
                self._close(other, "superseded")
            elif other.id > entry.id and not other.is_held_deletion:
                self.replica.versions = self.replica.versions.restricted_by(other.event)

    def _supersede(self, event: Event, applied: bool) -> None:
        """Close the outdated events that are set aside, so that none can ever grant anything."""
        for other in self.aside.readable():
            if _supersedes(event, other, applied):
                self._close(other, "superseded")

    def _close(self, entry: Entry, reason: Reason) -> None:
        self.aside.remove(entry)
        self.outcomes.append(finish(entry, "skipped", reason))


def _supersedes(event: Event, other: Entry, applied: bool) -> bool:
    """A snapshot does even if it is set aside itself, except that it does not end a held deletion."""
    if applied:
        return event.is_snapshot and other.event.version <= event.version
    return event.is_snapshot and other.event.version < event.version and not other.is_held_deletion
