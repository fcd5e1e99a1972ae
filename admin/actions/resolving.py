"""Replaying and discarding dead letters, a batch at a time."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal
from uuid import UUID

from msgspec import structs
from sqlalchemy import Connection

from admin.actions import audit
from admin.actions.audit import Actor
from admin.actions.causes import DISCARD_WARNINGS
from admin.actions.refusals import (
    Invalid,
    NotFound,
    NotNow,
    checked_code,
    checked_text,
    is_possible_id,
    reason_unless,
    retry_on_lock,
)
from admin.actions.words import counted
from bridge import intake
from db import aggregates, entries, queue, reading_settings, set_aside
from db.bulk import now
from db.engine import transaction
from db.reports import dlq
from db.reports.dlq import DeadLetter, DeadLetterFilter
from db.reports.entries import ever_dead
from domain import entries as transitions
from domain.duplicates import identity_of
from domain.entries import Arrival, Entry, Outcome
from domain.events import AGGREGATE_TYPES, NIL, Aggregate, AggregateType, Code, Event
from tasks.sync import outcomes
from tasks.sync.apply import end_holds
from worker import queues

BATCH_SIZE = 1_000

Action = Literal["replay", "discard"]
# Takes locked dead letters, and returns their outcomes and the aggregates that now need a task.
Request = Callable[[Connection, list[Entry]], tuple[list[Outcome], list[Aggregate]]]


@dataclass(frozen=True)
class Selection:
    """Which dead letters: exactly one of the first four.

    With the `confirmation` of a dry run, only those that were dead letters at that run.
    """

    ids: Sequence[int] = ()
    code: str | None = None
    aggregate: Aggregate | None = None
    all: bool = False
    confirmation: str | None = None


@dataclass(frozen=True)
class Resolution:
    """`count` letters were, or in a dry run would be, replayed or discarded."""

    action: Action
    dry_run: bool
    count: int
    by_code: dict[str, int]
    already_resolved: int  # Chosen, but someone else was first.
    warnings: list[str]
    confirmation: str | None = None  # Of a dry run, for the real one.
    audit_id: int | None = None  # Its entry in the audit trail tells what became of them.
    duplicates: int = 0  # Of the count: closed unapplied, since their EventId was seen before.

    @property
    def summary(self) -> str:
        verb = f"Would {self.action}" if self.dry_run else f"{self.action.capitalize()}ed"
        line = f"{verb} {counted(self.count - self.duplicates, 'dead letter')}."
        if self.duplicates:
            line += f" Closed unapplied, since the EventId was seen before: {self.duplicates:,}."
        return line + (
            f" Already resolved: {self.already_resolved:,}." if self.already_resolved else ""
        )


def replay(
    selection: Selection,
    actor: Actor,
    reason: str | None,
    dry_run: bool = False,
    body: bytes | None = None,
) -> Resolution:
    """Hand the letters back to the workers, read anew or from a corrected `body`."""
    reason = checked_text(reason, "reason")
    if body is not None and len(selection.ids) != 1:
        raise Invalid("body", "corrects one dead letter: give exactly one id")
    chosen, dropped = _choose(selection), set[int]()
    if body is not None:
        with transaction() as connection:
            _read_again(connection, set_aside.dead_letters(connection, selection.ids), body)

    def request(
        connection: Connection, letters: list[Entry]
    ) -> tuple[list[Outcome], list[Aggregate]]:
        done, stored = _replay(connection, letters, body)
        dropped.update(each.entry.id for each in done if each.reason == "duplicate")
        more: dict[str, object] = {"corrected": body is not None}
        if stored:
            owners = {each.event.aggregate_id for each in letters + stored} - {NIL}
            more |= {"successors": [each.id for each in stored], "aggregates": sorted(owners)}
        _audit(connection, actor, "replay", reason, letters, **more)
        due = [each.entry for each in done if each.entry.is_open] + stored
        return done, [each.event.aggregate for each in due]

    done = _resolve("replay", chosen, selection.confirmation, actor, None if dry_run else request)
    return replace(done, duplicates=len(dropped))


def discard(
    selection: Selection, actor: Actor, reason: str | None, dry_run: bool = False
) -> Resolution:
    """Close the letters unapplied. They stay in their aggregates' history."""
    reason = reason_unless(dry_run, reason)

    def request(
        connection: Connection, letters: list[Entry]
    ) -> tuple[list[Outcome], list[Aggregate]]:
        _audit(connection, actor, "discard", reason, letters)
        return [transitions.discard(letter) for letter in letters], []

    return _resolve(
        "discard", _choose(selection), selection.confirmation, actor, None if dry_run else request
    )


def carry_out(chosen: Sequence[DeadLetter], request: Request) -> list[Entry]:
    """The one path of an operator's request. Returns the letters that were still open for it.

    They are looked at only once their aggregates are ours, so two operators act only once.
    """

    def work(connection: Connection) -> tuple[list[Entry], list[Aggregate]]:
        ids: dict[AggregateType, set[UUID]] = {kind: set() for kind in AGGREGATE_TYPES}
        for each in chosen:
            ids[each.aggregate_type].add(each.external_id or NIL)
        locked = {
            kind: aggregates.lock(connection, kind, keys) for kind, keys in ids.items() if keys
        }
        if not (letters := set_aside.dead_letters(connection, [each.id for each in chosen])):
            return [], []
        done, due = request(connection, letters)
        letter_ids = {each.id for each in letters}
        for kind, states in locked.items():
            own = [each for each in done if each.entry.event.aggregate_type == kind]
            successors = [each.entry for each in own if each.entry.id not in letter_ids]
            saved = outcomes.save(connection, kind, own, states, states, successors)
            end_holds(connection, saved)
        return letters, due

    letters, due = retry_on_lock(work)
    queues.send_sync(due, urgent=len(letters) <= queues.FEW_KEYS)
    if any(letter.is_held_deletion for letter in letters):
        queues.send("relay")
    return letters


def _replay(
    connection: Connection, letters: list[Entry], body: bytes | None
) -> tuple[list[Outcome], list[Entry]]:
    """Replay the letters, and return their outcomes and their successors.

    A letter that still reads as the same event keeps its id. Any other is closed, and its new
    reading becomes a new entry, the successor.
    """
    done, changed = [], []
    for letter, new in zip(letters, _read_again(connection, letters, body), strict=True):
        old = transitions.new_entry(new.record, letter.event, letter.origin, letter.authority)
        if body is None and (new.event.aggregate, new.entry.key) == (old.event.aggregate, old.key):
            done.append(transitions.replay(letter, new.event))
        else:
            changed.append((letter, new))
    if not changed:
        return done, []
    stored, known = entries.add_unless_known(connection, [new for _, new in changed])
    ids = queue.newest_ids(connection, {each.event.aggregate_id for each in stored})
    duplicates, in_order, successors = set(map(id, known)), iter(stored), []
    for letter, new in changed:
        is_duplicate = id(new) in duplicates
        done.append(
            transitions.finish(letter, "skipped", "duplicate" if is_duplicate else "replaced")
        )
        if is_duplicate:
            continue
        entry = next(in_order).entry
        successors.append(
            structs.replace(entry, id=ids[identity_of(entry)], received_at=now(connection))
        )
        if new.event.aggregate == letter.event.aggregate:
            done.append(transitions.succeed(letter, successors[-1]))
    return done, successors


def _read_again(connection: Connection, letters: list[Entry], body: bytes | None) -> list[Arrival]:
    """Read the letters' records under today's settings, or read the corrected `body` in their place."""
    stored, read = (
        entries.records(connection, letters),
        intake.reader(reading_settings.in_force(connection)),
    )
    arrivals = []
    for letter in letters:
        record = stored[letter.id]
        corrected = record if body is None else structs.replace(record, value=body, decoded=None)
        arrivals.append(read(corrected, letter.origin, "correction"))
        if body is not None:
            _check_correction(connection, Arrival(record, letter), arrivals[-1].event)
    return arrivals


def _check_correction(connection: Connection, letter: Arrival, correction: Event) -> None:
    if correction.flaw:
        raise Invalid("body", f"cannot be used: {correction.flaw.detail}")
    kind, key = correction.aggregate
    exists = aggregates.read(connection, kind, [key]) or entries.awaiting_a_task(connection, [key])
    if not transitions.may_correct(letter, correction, bool(exists)):
        raise Invalid(
            "body", "is about someone else: its Payload.Id and its type must be the dead letter's"
        )


def _choose(selection: Selection) -> DeadLetterFilter:
    ways = (selection.ids, selection.code is not None, selection.aggregate, selection.all)
    if sum(map(bool, ways)) != 1:
        raise Invalid("ids", "or a code or all must be given, and only one of the three")
    code = checked_code(selection.code)
    with transaction() as connection:
        possible = [each for each in selection.ids if is_possible_id(each)]
        if unknown := set(selection.ids) - ever_dead(connection, possible):
            raise NotFound(f"no dead letter has the id {min(unknown)}, so nothing was changed")
    # Only an operator who names a held letter, or its code, approves or rejects it.
    but = None if selection.ids or code else Code.HELD
    return DeadLetterFilter(set(selection.ids) or None, code, selection.aggregate, but=but)


def _resolve(
    action: Action,
    chosen: DeadLetterFilter,
    confirmation: str | None,
    actor: Actor,
    request: Request | None,
) -> Resolution:
    """Without a request it is a dry run. Each batch commits alone, so no worker waits long for a lock."""
    confirmed, dead_by = _confirmed(confirmation) if confirmation is not None else (None, None)
    with transaction() as connection:
        tallies = dlq.tallies(connection, replace(chosen, dead_by=dead_by))
    codes = Counter({str(each.code): each.count for each in tallies})
    # Those that were being written during the dry run have its time, but were not counted.
    if confirmed is not None and codes.total() > confirmed:
        raise NotNow(
            "more dead letters came while you confirmed, so nothing was changed: look again"
        )
    asked = len(chosen.ids) if chosen.ids else confirmed or codes.total()
    # None that fails again, or that comes meanwhile, is taken as well.
    newest = max((each.newest for each in tallies), default=None)
    if request and newest:
        codes, after = Counter(), 0
        while batch := _next_batch(replace(chosen, dead_by=newest), after):
            codes.update(str(letter.code) for letter in carry_out(batch, request))
            after = batch[-1].id
    count = codes.total()
    warnings = [
        text for code, text in DISCARD_WARNINGS.items() if action == "discard" and code in codes
    ]
    done = Resolution(action, not request, count, dict(codes), max(0, asked - count), warnings)
    if not request:
        return replace(done, confirmation=f"{count}@{newest.isoformat()}" if newest else None)
    entry = audit.entry_of(actor)
    return replace(done, audit_id=entry.id if entry else None)


def _confirmed(confirmation: str) -> tuple[int, datetime]:
    count, _, time = confirmation.partition("@")
    try:
        return int(count), datetime.fromisoformat(time)
    except ValueError:
        raise Invalid("confirmation", "is not that of a dry run") from None


def _next_batch(chosen: DeadLetterFilter, after: int) -> list[DeadLetter]:
    with transaction() as connection:
        found = dlq.listed(connection, chosen, after, BATCH_SIZE, to_load=True)
        # A small dead letter may belong to an aggregate whose other entries are large.
        ids = {each.external_id or NIL for each in found}
        stored = [aggregates.read(connection, kind, ids) for kind in AGGREGATE_TYPES]
    return found[: aggregates.batch_size(state for states in stored for state in states.values())]


def _audit(
    connection: Connection,
    actor: Actor,
    action: Action,
    reason: str | None,
    letters: list[Entry],
    **details: object,
) -> None:
    ids, codes = [each.id for each in letters], sorted({str(each.code) for each in letters})
    owners = sorted({each.event.aggregate_id for each in letters} - {NIL})
    about: dict[str, object] = {"dead_letters": ids, "codes": codes, "aggregates": owners}
    audit.record(connection, actor, action, reason, **about | details)
