"""Replays, corrects and discards dead letters. For held changes, that is to approve or reject them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any

from sqlalchemy import Connection

from admin.actions import rereading
from admin.actions.audit import Actor
from admin.actions.display import in_words
from admin.actions.explanations import SKIP_REASONS
from admin.actions.planning import Action, Report, Step, digest
from admin.actions.refusals import Invalid, NotFound, checked_code, is_possible_id
from db import aggregates, journal, queue, set_aside
from db.bulk import BATCH_BYTES
from db.engine import after_commit
from db.reports import dlq
from db.reports.entries import ever_dead
from domain import entries as transitions
from domain.changes import Changes
from domain.corrections import Rereading
from domain.entries import Entry, Outcome
from domain.events import AGGREGATE_TYPES, NIL, Aggregate, Event
from tasks.sync import outcomes
from tasks.sync.apply import end_holds
from worker import queues


@dataclass(frozen=True)
class Resolution(Report):
    by_code: dict[str, int]
    already_resolved: int  # Letters that were chosen, but that someone else resolved first.
    duplicates: int  # Included in `count`, but closed unapplied: their EventId was seen before.
    reading: dict[str, Any] | None  # How a corrected body reads, masked.


@dataclass
class _OnLetters(Action[Resolution]):
    """Chooses dead letters by exactly one of `ids`, `code`, `aggregate` and `all`."""

    ids: Sequence[int] = ()
    code: str | None = None
    aggregate: Aggregate | None = None
    all: bool = False

    def __post_init__(self) -> None:
        if sum(map(bool, (self.ids, self.code is not None, self.aggregate, self.all))) != 1:
            raise Invalid("ids", "must be given, or else `code` or `all`: exactly one of the three")

    def targets(self, connection: Connection) -> Sequence[int]:
        if not self.ids:
            return dlq.chosen_ids(connection, checked_code(self.code), self.aggregate)
        if unknown := set(self.ids) - ever_dead(connection, list(filter(is_possible_id, self.ids))):
            raise NotFound(f"no dead letter has the id {min(unknown)}, so nothing was changed")
        owners, _ = dlq.owners_and_size(connection, self.ids)
        return sorted(set(self.ids), key=lambda key: (owners.get(key, ()), key))

    def next_batch(self, connection: Connection, keys: Sequence[int]) -> Sequence[int]:
        """Return the first letters that fit in memory.

        An aggregate's letters stay together unless they fill a batch. A hold ends only with its last
        letter, so a preview must see them all at once.
        """
        batch = super().next_batch(connection, keys)
        owners, largest = dlq.owners_and_size(connection, keys[: len(batch) + 1])
        batch = batch[: max(1, BATCH_BYTES // largest)]
        if len(batch) < len(keys) and (following := owners.get(keys[len(batch)])):
            return list(takewhile(lambda key: owners.get(key) != following, batch)) or batch
        return batch

    def _step(self, letter: Entry, event: Event, note: str | None, work: object) -> Step:
        """Return a letter's step, once `trials` has tried the `event` that it now reads as."""
        everyone, stands = self.trials.result(event.aggregate, note)
        seen = digest(letter.dead_at, letter.holder_id, event, stands)
        return Step(letter.id, everyone, seen, str(letter.code), work=work)

    def report(self, shared: Report, steps: list[Step], gone: int) -> Resolution:
        return Resolution(
            **vars(shared),
            by_code=dict(Counter(each.kind for each in steps)),
            already_resolved=gone,
            duplicates=sum(each.people[0].note == SKIP_REASONS["duplicate"] for each in steps),
            reading=steps[0].facts if steps else None,
        )


@dataclass
class Replay(_OnLetters):
    """Hands dead letters back to the workers, read anew or from a corrected `body`."""

    name = "replay"
    body: bytes | None = None

    def targets(self, connection: Connection) -> Sequence[int]:
        if self.body is not None and len(self.ids) != 1:
            raise Invalid("body", "corrects one dead letter: give exactly one id")
        return super().targets(connection)

    def look(self, connection: Connection, keys: Sequence[int], lock: bool) -> list[Step]:
        found = rereading.read_again(connection, open_letters(connection, keys, lock), self.body)
        self.trials.add(connection, [entry for each in found for entry in each.as_stored()])
        steps = []
        for each in found:
            event = each.new.event
            note = event.flaw.detail if event.flaw else None
            note = SKIP_REASONS["duplicate"] if each.is_duplicate else note
            steps.append(step := self._step(each.letter, event, note, each))
            step.facts = in_words(event) if self.body else None
        return steps

    def apply(self, connection: Connection, steps: list[Step], actor: Actor) -> dict[str, object]:
        found: list[Rereading] = [each.work for each in steps]
        queued = rereading.enqueue(connection, found)
        successors = list(queued.values())
        done = [one for each in found for one in each.outcomes(queued.pop(each.new.record, None))]
        hand_back(connection, done, successors)
        details = _details([each.letter for each in found], successors)
        return details | {"corrected": self.body is not None}


@dataclass
class Discard(_OnLetters):
    """Closes dead letters unapplied. They stay in their aggregates' history."""

    name = "discard"

    def look(self, connection: Connection, keys: Sequence[int], lock: bool) -> list[Step]:
        letters = open_letters(connection, keys, lock)
        self.trials.add(connection, [transitions.discard(each).entry for each in letters])
        return [self._step(each, each.event, each.error, each) for each in letters]

    def apply(self, connection: Connection, steps: list[Step], actor: Actor) -> dict[str, object]:
        letters: list[Entry] = [each.work for each in steps]
        hand_back(connection, [transitions.discard(each) for each in letters])
        unblocked = {  # The end of a hold is all that a discard can change.
            step.work.event.aggregate_id: Changes(tuple(effects), ("status",))
            for step in steps
            if (effects := step.people[0].effects)
        }
        journal.add(connection, "User", unblocked, actor.name, self.name)
        return _details(letters)


def open_letters(connection: Connection, ids: Sequence[int], lock: bool) -> list[Entry]:
    """Return the letters that are still open. They are loaded after the lock, so only one operator acts."""
    if lock:
        owners, _ = dlq.owners_and_size(connection, ids)
        for kind in AGGREGATE_TYPES:
            aggregates.lock(connection, kind, {key for own, key in owners.values() if own == kind})
    return set_aside.dead_letters(connection, ids)


def hand_back(connection: Connection, done: list[Outcome], queued: Sequence[Entry] = ()) -> None:
    """Store the outcomes of locked letters, and send their tasks. `queued` has their successors."""
    for kind in AGGREGATE_TYPES:
        if own := [each for each in done if each.entry.event.aggregate_type == kind]:
            ids = {each.entry.event.aggregate_id for each in own}
            states = aggregates.read(connection, kind, ids)
            successors = {each.id for each in queued} & {each.entry.id for each in own}
            leaving = queue.just_added(connection, successors)
            end_holds(connection, outcomes.save(connection, kind, own, states, states, leaving))
    entries = [each.entry for each in done if each.entry.is_open] + list(queued)
    due = [each.event.aggregate for each in entries]
    after_commit(connection, partial(queues.send_sync, due, urgent=len(done) <= queues.FEW_KEYS))


def _details(letters: list[Entry], successors: Sequence[Entry] = ()) -> dict[str, object]:
    return {
        "dead_letters": sorted(each.id for each in letters),
        "codes": sorted({str(each.code) for each in letters}),
        "aggregates": sorted({each.event.aggregate_id for each in (*letters, *successors)} - {NIL}),
    } | ({"successors": [each.id for each in successors]} if successors else {})
