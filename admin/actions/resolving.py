"""Replays and discards the dead letters that an operator chooses, a batch at a time."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from sqlalchemy import Connection

from admin.actions import audit, rereading
from admin.actions.audit import Actor
from admin.actions.display import counted
from admin.actions.explanations import DISCARD_WARNINGS
from admin.actions.refusals import (
    Invalid,
    NotFound,
    NotNow,
    checked_code,
    checked_reason,
    checked_text,
    is_possible_id,
    retry_on_lock,
)
from db import aggregates, set_aside
from db.engine import transaction
from db.reports import dlq
from db.reports.dlq import DeadLetter, DeadLetterFilter
from db.reports.entries import ever_dead
from domain import entries as transitions
from domain.entries import Entry, Outcome
from domain.events import AGGREGATE_TYPES, NIL, Aggregate, Code
from tasks.sync import outcomes
from tasks.sync.apply import end_holds
from worker import queues

BATCH_SIZE = 1_000

Action = Literal["replay", "discard"]
# The letters' outcomes, and the aggregates that now need a task.
Handled = tuple[list[Outcome], list[Aggregate]]
Handler = Callable[[Connection, list[Entry]], Handled]


@dataclass(frozen=True)
class Selection:
    """Chooses dead letters by exactly one of `ids`, `code`, `aggregate` and `all`.

    A dry run's `confirmation` limits the choice to the letters that existed at that run.
    """

    ids: Sequence[int] = ()
    code: str | None = None
    aggregate: Aggregate | None = None
    all: bool = False
    confirmation: str | None = None


@dataclass(frozen=True)
class Resolution:
    """Reports how many dead letters were, or in a dry run would be, replayed or discarded."""

    action: Action
    dry_run: bool
    count: int
    by_code: dict[str, int]
    already_resolved: int  # Letters that were chosen, but that someone else resolved first.
    warnings: list[str]
    confirmation: str | None = None  # A dry run returns this, to be passed to the real run.
    audit_id: int | None = None  # The audit entry, which shows what became of the letters.
    duplicates: int = 0  # Included in `count`, but closed unapplied: their EventId was seen before.

    @property
    def summary(self) -> str:
        verb = f"Would {self.action}" if self.dry_run else f"{self.action.capitalize()}ed"
        line = f"{verb} {counted(self.count - self.duplicates, 'dead letter')}."
        if self.duplicates:
            line += f" Closed unapplied, since the EventId was seen before: {self.duplicates:,}."
        if self.already_resolved:
            line += f" Already resolved: {self.already_resolved:,}."
        return line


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
    chosen, dropped = _filter_for(selection), set[int]()
    if body is not None:
        with transaction() as connection:
            letters = set_aside.dead_letters(connection, selection.ids)
            rereading.read_again(connection, letters, body)  # Check the body, even in a dry run.

    def handle(connection: Connection, letters: list[Entry]) -> Handled:
        done, successors = rereading.replay_letters(connection, letters, body)
        dropped.update(each.entry.id for each in done if each.reason == "duplicate")
        more: dict[str, object] = {"corrected": body is not None}
        if successors:
            owners = {each.event.aggregate_id for each in letters + successors} - {NIL}
            more |= {"successors": [each.id for each in successors], "aggregates": sorted(owners)}
        _audit(connection, actor, "replay", reason, letters, **more)
        due = [each.entry for each in done if each.entry.is_open] + successors
        return done, [each.event.aggregate for each in due]

    done = _resolve("replay", chosen, selection.confirmation, actor, None if dry_run else handle)
    return replace(done, duplicates=len(dropped))


def discard(
    selection: Selection, actor: Actor, reason: str | None, dry_run: bool = False
) -> Resolution:
    """Close the letters unapplied. They stay in their aggregates' history."""
    reason = checked_reason(reason, dry_run)

    def handle(connection: Connection, letters: list[Entry]) -> Handled:
        _audit(connection, actor, "discard", reason, letters)
        return [transitions.discard(letter) for letter in letters], []

    chosen = _filter_for(selection)
    return _resolve("discard", chosen, selection.confirmation, actor, None if dry_run else handle)


def lock_and_handle(chosen: Sequence[DeadLetter], handle: Handler) -> list[Entry]:
    """Lock the letters' aggregates, handle the letters that are still open, and return those.

    The letters are loaded after the lock is taken, so two operators cannot both act on one.
    """

    def work(connection: Connection) -> tuple[list[Entry], list[Aggregate]]:
        locked = {}
        for kind in AGGREGATE_TYPES:
            if ids := {each.external_id or NIL for each in chosen if each.aggregate_type == kind}:
                locked[kind] = aggregates.lock(connection, kind, ids)
        if not (letters := set_aside.dead_letters(connection, [each.id for each in chosen])):
            return [], []
        done, due = handle(connection, letters)
        letter_ids = {each.id for each in letters}
        for kind, states in locked.items():
            own = [each for each in done if each.entry.event.aggregate_type == kind]
            successors = [each.entry.id for each in own if each.entry.id not in letter_ids]
            saved = outcomes.save(connection, kind, own, states, states, successors)
            end_holds(connection, saved)
        return letters, due

    letters, due = retry_on_lock(work)
    queues.send_sync(due, urgent=len(letters) <= queues.FEW_KEYS)
    if any(letter.blocks for letter in letters):
        queues.send("relay")
    return letters


def _filter_for(selection: Selection) -> DeadLetterFilter:
    """Check the selection, and turn it into a filter."""
    ways = (selection.ids, selection.code is not None, selection.aggregate, selection.all)
    if sum(map(bool, ways)) != 1:
        raise Invalid("ids", "or a code, an aggregate or all must be given, and only one of them")
    code = checked_code(selection.code)
    with transaction() as connection:
        possible = [each for each in selection.ids if is_possible_id(each)]
        if unknown := set(selection.ids) - ever_dead(connection, possible):
            raise NotFound(f"no dead letter has the id {min(unknown)}, so nothing was changed")
    # Only an operator who names a held letter, or its code, approves or rejects it.
    skip = None if selection.ids or code else Code.HELD
    return DeadLetterFilter(set(selection.ids) or None, code, selection.aggregate, except_code=skip)


def _resolve(
    action: Action,
    chosen: DeadLetterFilter,
    confirmation: str | None,
    actor: Actor,
    handle: Handler | None,
) -> Resolution:
    """Handle the chosen letters, or only count them if `handle` is None (a dry run).

    Each batch commits by itself, so that no worker waits long for a lock.
    """
    confirmed, dead_by = _parse_confirmation(confirmation)
    with transaction() as connection:
        tallies = dlq.tallies(connection, replace(chosen, dead_by=dead_by))
    codes = Counter({str(each.code): each.count for each in tallies})
    # A letter that was uncommitted during the dry run can be older than it, yet was not counted.
    if confirmed is not None and codes.total() > confirmed:
        raise NotNow(
            "more dead letters came while you confirmed, so nothing was changed: look again"
        )
    asked = len(chosen.ids) if chosen.ids else confirmed or codes.total()
    # Fix the cutoff now, to leave out the letters that arrive or fail again during the run.
    newest = max((each.newest for each in tallies), default=None)
    if handle and newest:
        codes, after = Counter(), 0
        while batch := _next_batch(replace(chosen, dead_by=newest), after):
            codes.update(str(letter.code) for letter in lock_and_handle(batch, handle))
            after = batch[-1].id
    count = codes.total()
    possible = DISCARD_WARNINGS if action == "discard" else {}
    warnings = [text for code, text in possible.items() if code in codes]
    done = Resolution(action, not handle, count, dict(codes), max(0, asked - count), warnings)
    if not handle:
        return replace(done, confirmation=f"{count}@{newest.isoformat()}" if newest else None)
    entry = audit.entry_of(actor)
    return replace(done, audit_id=entry.id if entry else None)


def _parse_confirmation(confirmation: str | None) -> tuple[int, datetime] | tuple[None, None]:
    """Return how many letters a dry run counted, and the time of the newest one."""
    if confirmation is None:
        return None, None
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
