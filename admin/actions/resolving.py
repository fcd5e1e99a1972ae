"""Replaying and discarding dead letters."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args
from uuid import UUID, uuid4

from msgspec.structs import replace
from sqlalchemy import Connection

from admin.actions import audit
from admin.actions.refusals import (
    LARGEST_ID,
    Invalid,
    NotFound,
    checked_code,
    checked_text,
    required_reason,
)
from admin.actions.words import counted
from bridge import intake
from db.admin import letters
from db.admin.letters import DeadLetter, Stored
from db.common.engine import engine
from db.common.rows import prefer_indexes
from db.sync import aggregates
from db.sync.intake import Arrival, unpack
from db.sync.letters import close, settle
from domain.events import NIL, AggregateType, Event
from domain.records import Source, inbox_key
from worker import queues

BATCH_SIZE = 1_000

Key = tuple[AggregateType, UUID]
Action = Literal["replay", "discard"]


@dataclass(frozen=True)
class Selection:
    """Which dead letters: exactly one of these."""

    ids: Sequence[int] = ()
    code: str | None = None
    aggregate: Key | None = None
    all: bool = False


@dataclass(frozen=True)
class Resolution:
    """`count` letters were, or in a dry run would be, replayed or discarded."""

    action: Action
    dry_run: bool
    count: int
    by_code: dict[str, int]
    already_resolved: int  # Chosen, but someone else was first.

    @property
    def summary(self) -> str:
        verb = f"Would {self.action}" if self.dry_run else f"{self.action.capitalize()}ed"
        late = f" Already resolved: {self.already_resolved:,}." if self.already_resolved else ""
        return f"{verb} {counted(self.count, 'dead letter')}.{late}"


def replay(
    selection: Selection,
    actor: str,
    reason: str | None,
    dry_run: bool = False,
    body: bytes | None = None,
) -> Resolution:
    """Hand the letters back to the workers, read anew or from a corrected `body`."""
    reason = checked_text(reason, "reason")
    if body is not None and len(selection.ids) != 1:
        raise Invalid("body", "corrects one dead letter: give exactly one id")
    chosen = _choose(selection)
    if body is not None:
        with engine().begin() as connection:
            _read_again(letters.stored(connection, [each.id for each in chosen]), body)

    def act(connection: Connection, batch: list[Stored]) -> list[Key]:
        _record(connection, actor, "replay", reason, batch, corrected=body is not None)
        return requeue(connection, batch, body)

    return _resolve("replay", selection, chosen, None if dry_run else act)


def discard(
    selection: Selection, actor: str, reason: str | None, dry_run: bool = False
) -> Resolution:
    """Close the letters unapplied. They stay in their aggregates' history."""
    reason = checked_text(reason, "reason") if dry_run else required_reason(reason)

    def act(connection: Connection, batch: list[Stored]) -> list[Key]:
        _record(connection, actor, "discard", reason, batch)
        close(connection, [each.id for each in batch], "discarded")
        _by_type(settle, connection, [_key(each.event) for each in batch])
        return []

    return _resolve("discard", selection, _choose(selection), None if dry_run else act)


def lock(connection: Connection, chosen: Sequence[DeadLetter]) -> list[Stored]:
    """Those that are still open once their aggregates are ours, so two operators act only once."""
    prefer_indexes(connection)
    keys = [(each.aggregate_type, each.external_id or NIL) for each in chosen]
    _by_type(aggregates.lock, connection, keys)
    return letters.stored(connection, [each.id for each in chosen])


def requeue(connection: Connection, batch: list[Stored], body: bytes | None = None) -> list[Key]:
    """Make locked letters due again, and return the aggregates to enqueue after the commit.

    An aggregate whose letter is on its way keeps its sync state and its ticket until a worker has
    judged the letter. So `Synced` never comes early, and a second failure reopens nothing.
    """
    same: dict[int, Event] = {}
    successors: list[tuple[Stored, Arrival]] = []
    for old, new in zip(batch, _read_again(batch, body), strict=True):
        same_id = new.key == inbox_key(unpack(old.record), old.event)
        if same_id and body is None and _key(new.event) == _key(old.event):
            same[old.id] = new.event
        else:  # Under the letter's own EventId, R1 would take it for a duplicate.
            successors.append((old, replace(new, key=uuid4()) if same_id else new))
    letters.make_pending(connection, same)
    return [_key(event) for event in same.values()] + _replace(connection, successors)


def _replace(connection: Connection, successors: list[tuple[Stored, Arrival]]) -> list[Key]:
    """Close each letter, which keeps its bytes, and store the new reading as a row of its own."""
    if not successors:
        return []
    close(connection, [old.id for old, _ in successors], "replaced")
    by_source: dict[Source, list[Arrival]] = {"replay": [], "repair": []}
    for old, new in successors:
        by_source["repair" if old.source == "repair" else "replay"].append(new)
    stored = {
        each.record: each
        for source, arrivals in by_source.items()
        for each in intake.store(connection, arrivals, source).stored
    }
    duplicates = [old.id for old, new in successors if new.record not in stored]
    close(connection, duplicates, "duplicate")
    heirs = {
        old.id: stored[new.record].key
        for old, new in successors
        if new.record in stored and _key(new.event) == _key(old.event)
    }
    letters.hand_down(connection, heirs)
    _by_type(settle, connection, [_key(old.event) for old, _ in successors if old.id not in heirs])
    return [_key(each.event) for each in stored.values()]


def _read_again(batch: list[Stored], body: bytes | None) -> list[Arrival]:
    records = [unpack(each.record) for each in batch]
    if body is None:
        return intake.read(records)
    arrivals = intake.read(replace(record, value=body) for record in records)
    for each in arrivals:
        if each.event.flaw:
            raise Invalid("body", f"cannot be used: {each.event.flaw.detail}")
    return arrivals


def _choose(selection: Selection) -> list[DeadLetter]:
    """Chosen once, at the start: a letter that fails again meanwhile is not taken a second time."""
    ways = (selection.ids, selection.code is not None, selection.aggregate, selection.all)
    if sum(map(bool, ways)) != 1:
        raise Invalid("ids", "or a code or all must be given, and only one of the three")
    code = checked_code(selection.code)
    with engine().begin() as connection:
        possible = [each for each in selection.ids if 0 < each <= LARGEST_ID]
        if unknown := set(selection.ids) - letters.ever_dead(connection, possible):
            raise NotFound(f"no dead letter has the id {min(unknown)}, so nothing was changed")
        return letters.listed(
            connection, ids=selection.ids or None, code=code, aggregate=selection.aggregate
        )


def _resolve(
    action: Action,
    selection: Selection,
    chosen: list[DeadLetter],
    act: Callable[[Connection, list[Stored]], list[Key]] | None,
) -> Resolution:
    """Without `act` it is a dry run. Each batch commits alone, so no worker waits long for a lock."""
    codes: Counter[str] = Counter()
    for start in range(0, len(chosen), BATCH_SIZE):
        part = chosen[start : start + BATCH_SIZE]
        if act is None:
            codes.update(each.code for each in part)
            continue
        with engine().begin() as connection:
            batch = lock(connection, part)
            due = act(connection, batch) if batch else []
        queues.send_sync(due)
        codes.update(each.code for each in batch)
    asked = len(set(selection.ids) or chosen)
    return Resolution(action, act is None, codes.total(), dict(codes), asked - codes.total())


def _record(
    connection: Connection,
    actor: str,
    action: Action,
    reason: str | None,
    batch: list[Stored],
    **details: object,
) -> None:
    ids, codes = [each.id for each in batch], sorted({each.code for each in batch})
    audit.record(connection, actor, action, reason, dead_letters=ids, codes=codes, **details)


def _by_type(
    call: Callable[[Connection, AggregateType, set[UUID]], None],
    connection: Connection,
    keys: Sequence[Key],
) -> None:
    """Tenants before users: the one order in which locks are taken."""
    for kind in get_args(AggregateType):
        if ids := {key for each, key in keys if each == kind}:
            call(connection, kind, ids)


def _key(event: Event) -> Key:
    return event.aggregate_type, event.aggregate_id
