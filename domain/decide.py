"""Decides what becomes of each due entry of one aggregate: applied, skipped or set aside."""

from collections.abc import Sequence

from msgspec.structs import replace

from domain import keys, unknown_fields
from domain.changes import NO_CHANGES, Changes
from domain.companies import CompanyReplica
from domain.entries import Entry, Outcome, Reason, Retries, SetAside, finish, set_aside
from domain.events import NIL, NO_VERSION, Code, Event, Obstacle
from domain.outgoing import version_floor
from domain.safeguards import accepting, contradictions, erasure, mass_change
from domain.safeguards.mass_change import ChangeCount
from domain.users import UserReplica


def decide(
    replica: CompanyReplica | UserReplica,
    due: Sequence[Entry],
    aside: Sequence[Entry],
    retries: Retries,
    count: ChangeCount | None = None,
    fault: Obstacle | None = None,
) -> list[Outcome]:
    """Judge the due entries in turn, changing `replica`, and return the outcomes.

    `aside` has the aggregate's set-aside entries, due or not. With a `fault`, no entry can apply.

    New events go before retries. They may supersede a retry, or block a user who would otherwise
    be published as usable for a moment.
    """
    decider = Decider(replica, SetAside(aside), retries, count, fault)
    for entry in due:
        if entry.state == "pending":
            decider.judge(entry)
    for entry in due:
        if entry.state != "pending":
            decider.retry(entry)
    for entry in list(decider.aside.readable.values()):
        # A user who has been deleted since competes for no number.
        deleted_since = entry.event.version <= replica.state.deletion
        if entry.code == Code.PHONE_CONFLICT and deleted_since and not fault:
            decider.retry(entry)
    if replica.state.held:
        replica.changes = NO_CHANGES
        mass_change.end_hold_if_over(replica, decider.aside)
        if decider.outcomes:
            _note(decider.outcomes[-1], replica.changes)
    return decider.outcomes


def _note(outcome: Outcome, changes: Changes) -> None:
    """Add the changes to those of this try, and to those of the entry's earlier tries."""
    earlier = outcome.entry.changes
    outcome.entry = replace(outcome.entry, changes=earlier.then(changes) if earlier else changes)
    outcome.changes = outcome.changes.then(changes)


def close_resent_dead_letters(letters: Sequence[Entry], due: Sequence[Entry]) -> list[Outcome]:
    """Close the dead letters that named no aggregate, and have come again with their Id mended."""
    nameless = [letter for letter in letters if letter.event.aggregate_id == NIL]
    named = {entry.event.id for entry in due if nameless and entry.event.aggregate_id != NIL}
    return [finish(each, "skipped", "resent") for each in nameless if each.event.id in named]


class Decider:
    """Judges the entries of one aggregate, and collects their outcomes."""

    def __init__(
        self,
        replica: CompanyReplica | UserReplica,
        aside: SetAside,
        retries: Retries,
        count: ChangeCount | None,
        fault: Obstacle | None,
    ) -> None:
        self.replica, self.aside, self.retries = replica, aside, retries
        self.count, self.fault = count, fault
        self.outcomes: list[Outcome] = []

    def retry(self, entry: Entry) -> None:
        if self.aside.remove(entry):  # A newer entry may have closed it.
            self.judge(entry)

    def judge(self, entry: Entry) -> None:
        """Judge one entry, note what it changed, and let the safeguards see the outcome."""
        replica, count = self.replica, self.count
        key, row_before, first = entry.event.aggregate_id, replica.row, len(self.outcomes)
        counts = count is not None and key in count.established and entry.code != Code.HELD
        stood = mass_change.standing(replica) if counts else None
        replica.changes = NO_CHANGES

        outcome = self._judge(entry)

        _note(outcome, replica.changes)
        if outcome.entry.is_open:
            self.aside.add(outcome.entry)
        if count and stood:
            count.add(key, stood, mass_change.counted(stood, mass_change.standing(replica)))
        if not replica.only_effects:
            closed, state = self.outcomes[first:], replica.state
            replica.state = contradictions.hear(outcome, closed, state, row_before, replica.row)
        self.outcomes.append(outcome)

    def _judge(self, entry: Entry) -> Outcome:
        """Skip a duplicate (R1) or a stale event (R2), and apply any other if nothing stops it."""
        if entry.authority == "accepted" and not self._rewind_for(entry):
            return finish(entry, "skipped", "stale")
        if erased := erasure.keep_out(entry, self.replica, self.aside, self.retries):
            return erased

        # R1. Its exception is an open dead letter: sending that again replays it, with the new body.
        resent = self.aside.letters_resent_as(entry.event)
        if resent:
            entry = self._replace_letters(resent, entry)
        elif entry.repeat and entry.state == "pending":
            return finish(entry, "skipped", "duplicate")

        if entry.event.by_key or entry.event.mismatch:
            entry = self._with_doubts_settled(entry)
        if not entry.event.is_readable or self.replica.is_pins_own:
            return self._judge_unusable(entry)
        if self._is_stale(entry):  # R2
            return finish(entry, "skipped", "stale")
        if hold := mass_change.hold(entry, resent, self.replica, self.count):
            self._supersede(entry.event, applied=False)
            return set_aside(entry, hold, None, self.retries)
        if accepting.may_be_old_export(entry, self.replica.state):
            self.replica.apply_restrictions(entry.event)
            return finish(entry, "skipped", "abandoned")
        return self._apply(entry)

    def _with_doubts_settled(self, entry: Entry) -> Entry:
        """Add the flaws that the reader cannot see, since they depend on what PIN has stored."""
        row, state = self.replica.row, self.replica.state
        event = keys.checked(entry.event, is_known=bool(row or self.aside.newest_snapshot()))
        return replace(entry, event=unknown_fields.checked(event, row, state))

    def _is_stale(self, entry: Entry) -> bool:
        """Judge an event in Kafka's order by R2. Any other is stale only if it would add nothing."""
        event, state, row = entry.event, self.replica.state, self.replica.row
        if entry.authority == "reread" and state.abandoned is not None:
            return True  # It may have come before the events that an operator accepted.
        if row is not None and entry.is_in_kafka_order:
            return row.replica_version is not None and event.version <= row.replica_version
        if not event.is_snapshot:
            return state.after(event) == state
        if entry.authority == "accepted" or (entry.overrules and entry.origin == "import"):
            return event.version < state.snapshot
        return event.version <= state.snapshot

    def _apply(self, entry: Entry) -> Outcome:
        """Apply the event whole, or else apply what it takes away and set it aside."""
        event, replica = entry.event, self.replica
        newest = self.aside.newest_snapshot() if self.aside.readable else None
        if newest and event.is_snapshot and newest.version > event.version:
            replica.apply_restrictions(event)
            return finish(entry, "skipped", "superseded")
        existed = replica.row is not None
        if not existed and replica.state.snapshot != NO_VERSION and entry.received_at:
            # Someone has deleted the row by hand, and readers still hold the Version that it had.
            replica.first_version = version_floor(entry.received_at.timestamp())
        ends_hold = replica.state.held and all(
            _supersedes(event, each, applied=True) for each in self.aside.blocking()
        )
        obstacle = event.flaw or self.fault or replica.apply(event, entry.overrules, ends_hold)
        if self.aside.readable:
            self._supersede(event, applied=obstacle is None)
        if obstacle:
            replica.apply_restrictions(event)
            return set_aside(entry, obstacle, replica.rival(event), self.retries)
        if replica.row is None:
            return finish(entry, "updated", "remembered")
        return finish(entry, "updated" if existed else "created")

    def _judge_unusable(self, entry: Entry) -> Outcome:
        """Skip or dead-letter a record that is no readable event, or whose row is PIN's own."""
        event, state = entry.event, self.replica.state
        if event.kind == "Ignored":
            return finish(entry, "skipped", "ignored")
        if event.kind == "Tombstone" and not event.flaw:
            has_had_snapshot = state.snapshot != NO_VERSION or self.aside.newest_snapshot()
            statuses = [state.status, *(each.event.status for each in self.aside.blocking())]
            if "Deleted" in statuses or not has_had_snapshot:
                return finish(entry, "skipped", "tombstone")
            detail = "a tombstone came for an aggregate that is not deleted, and it has no Version"
            obstacle = Obstacle(Code.TOMBSTONE, detail)
        elif event.flaw and not event.is_readable:
            obstacle = event.flaw
        else:
            self._supersede(event, applied=False)
            obstacle = Obstacle(Code.ID_CONFLICT, "PIN created a row with this Id")
        return set_aside(entry, obstacle, None, self.retries)

    def _replace_letters(self, letters: list[Entry], resent: Entry) -> Entry:
        """Close the dead letters that were sent again, and return the new entry as their correction."""
        for letter in letters:
            old, new = letter.event, resent.event
            # A hold's block ends only if the new body applies.
            if not letter.blocks or (old.status, old.user) == (new.status, new.user):
                self._close(letter, "resent")
            if old.version == new.version:  # It is a redelivery, and so no later word.
                resent = replace(resent, first_id=letter.arrival)
        return resent if resent.overrules else replace(resent, authority="correction")

    def _rewind_for(self, accepted: Entry) -> bool:
        """Make way for an accepted word, and return False if Talent has spoken again since."""
        void = accepting.rewind_for(accepted, self.replica, self.aside)
        for entry in void or ():
            self._close(entry, "superseded")
        return void is not None

    def _supersede(self, event: Event, applied: bool) -> None:
        """Close the outdated set-aside entries, so that none of them can ever grant anything."""
        for other in list(self.aside.readable.values()):
            if _supersedes(event, other, applied):
                self._close(other, "superseded")

    def _close(self, entry: Entry, reason: Reason) -> None:
        self.aside.remove(entry)
        self.outcomes.append(finish(entry, "skipped", reason))


def _supersedes(event: Event, other: Entry, applied: bool) -> bool:
    """Return whether `event` makes `other` obsolete. Only an applied snapshot ends a hold."""
    if applied:
        return event.is_snapshot and other.event.version <= event.version
    return event.is_snapshot and other.event.version < event.version and not other.is_held
