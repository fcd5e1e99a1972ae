"""Compares what PIN holds with Talent's last word, because Talent's versions can be wrong.

Versions decide what applies. The *last word* is what the most recently arrived Kafka event said of
the status, and what the most recently arrived snapshot said of the phone number and the company.
While it differs from what PIN holds, the aggregate is *disputed*. `db.contradictions` opens an
incident if it still is once the bridge has caught up.
"""

from collections.abc import Callable
from typing import NamedTuple
from zlib import crc32

from msgspec.structs import asdict, replace

from domain.companies import CompanyReplica
from domain.entities import Entity, User
from domain.entries import Entry, Outcome, SetAside
from domain.events import NO_VERSION, STATUS_EVENTS, Code, Event, UserFields
from domain.status import AggregateState, Word
from domain.users import UserReplica

CLOCK_SKEW_SECONDS = 300
_MOST_MARKS = 4


class Held(NamedTuple):
    """What PIN holds from Talent at one moment."""

    state: AggregateState
    row: Entity | None


def hear(outcome: Outcome, before: Held, replica: CompanyReplica | UserReplica) -> None:
    """Bring the last word up to date with a judged entry, and note where PIN now differs from it."""
    entry, state, row = outcome.entry, replica.state, replica.row
    event, status, fields = entry.event, state.status_word, state.fields_word
    if outcome.reason == "erased" and event.version <= state.version:
        event = replace(event, user=None)  # Erased data must not come back in the word either.

    if _is_plain(outcome, state, before):
        status = _with_word(status, entry)
        if event.user:
            fields = status if fields == state.status_word else _with_word(fields, entry)
        replica.state = replace(state, status_word=status, fields_word=fields)
        return

    if entry.origin == "import" and entry.state != "skipped" and not state.contradicted:
        status, fields = _overtaken(status, entry), _overtaken(fields, entry)
    said = _status_said(event, status, before.state) if event.status else None
    status = _follow(status, outcome, said, _status_excuse, lambda: _status_of(before, event))
    said = event if event.user or _has_unreadable_part(event) else None
    fields = _follow(fields, outcome, said, _fields_excuse, lambda: _fields_of(before, event))
    if (
        _is_late_restoration(outcome, state)
        and status.arrival != entry.arrival
        and not fields.is_excused
    ):
        newer = "Blocked" if state.blocked else "Active"
        status = replace(status, said=replace(event, status=newer, version=status.version))
    # A word that PIN holds exactly need not be kept.
    if status.said and status.said.status == state.talent_status:
        status = replace(status, said=None)
    if fields.said and not _differing_fields(fields.said, state, row):
        fields = replace(fields, said=None)
    disputed = ["status"] if _status_differs(status.said, state) else []
    disputed += _differing_fields(fields.said, state, row) if fields.said else []
    replica.state = replace(
        state,
        status_word=status,
        fields_word=fields,
        disputed=tuple(disputed),
        disputed_at=(state.disputed_at or entry.received_at) if disputed else None,
    )


def _is_plain(outcome: Outcome, state: AggregateState, before: Held) -> bool:
    """Return whether this is the everyday case: Talent's newest event has applied, with no dispute."""
    entry, status, fields = outcome.entry, state.status_word, state.fields_word
    return (
        (entry.state, entry.origin, entry.authority) == ("applied", "kafka", "ordinary")
        and entry.code is None
        and entry.event.status == state.talent_status
        and entry.event.version > max(before.state.version, status.version, fields.version)
        and not (status.said or fields.said or state.disputed)
    )


def _follow(
    word: Word,
    outcome: Outcome,
    said: Event | None,
    excuse_of: Callable[[Event], int],
    as_held_before: Callable[[], Event | None],
) -> Word:
    """Return one matter's word after an entry, which `said` something of that matter or nothing."""
    entry = outcome.entry
    if said and _is_word(outcome, word):
        excuse = excuse_of(said)
        is_same_again = excuse == word.excuse and entry.arrival > word.arrival
        if entry.is_open or (is_same_again and entry.state == "skipped"):
            return replace(_with_word(word, entry), excuse=excuse, is_excused=True)
        is_over = entry.state == "applied" or outcome.reason == "superseded"
        kept_excuse = None if is_over else word.excuse
        return replace(_with_word(word, entry), said=said, excuse=kept_excuse)
    if said and entry.origin == "import" and entry.state != "skipped":
        # An export is Talent's word too, so what it overtakes is old news. But it may be an old
        # export, and so it closes no incident. A repair may mend the fields of its own Version.
        if entry.is_open and not word.said:
            word = replace(word, excuse=excuse_of(said))
        elif not entry.is_open and said.version >= word.version:
            word = replace(word, excuse=None)
        if said.version > word.version or excuse_of is _fields_excuse:
            imported = max(word.imported or (NO_VERSION, 0), (said.version, entry.timestamp))
            if word.said and (word.said.is_snapshot or word.said.status == "Deleted"):
                return word
            return replace(word, imported=imported)
    if word.arrival and not (word.said or word.is_excused):
        return replace(word, said=as_held_before())  # The entry may have changed what PIN holds.
    return word


def _is_late_restoration(outcome: Outcome, state: AggregateState) -> bool:
    """Return whether a snapshot would have ended a deletion, had no block or unblock overtaken it."""
    event = outcome.entry.event
    return (
        (outcome.reason, state.talent_status) == ("stale", "Deleted")
        and event.is_snapshot
        and event.status in ("Active", "Blocked")
        and state.deletion < event.version
        and _is_word(outcome, state.fields_word)
    )


def _overtaken(word: Word, imported: Entry) -> Word:
    """Return the word without what it said, if an imported snapshot is newer."""
    if word.said and imported.event.is_snapshot and imported.event.version > word.version:
        return replace(word, said=None, is_excused=imported.is_open)
    return word


def _is_word(outcome: Outcome, word: Word) -> bool:
    """Return whether a judged entry is the latest from Kafka, and neither a redelivery nor old news."""
    entry, event = outcome.entry, outcome.entry.event
    if entry.origin != "kafka" or entry.arrival < word.arrival:
        return False
    if entry.authority == "accepted":
        return entry.state != "skipped"
    if entry.state == "skipped" and entry.authority == "reread":
        return False
    if outcome.reason in ("duplicate", "erased") and entry.repeat and not entry.reuses_id:
        return False
    if word.imported and event.version < word.imported[0] and entry.timestamp < word.imported[1]:
        return False
    time, disputed_time = event.occurred_at, word.said and word.said.occurred_at
    # The event that outranks the word cannot end the dispute by being sent again.
    is_known = outcome.reason == "stale" and any(event.version == each for each, _ in word.marks)
    if (
        is_known
        and event.version > word.version
        and time
        and disputed_time
        and time < disputed_time
    ):
        return False
    return not (time and any(event.version < version and time < at for version, at in word.marks))


def _with_word(word: Word, entry: Entry) -> Word:
    """Return the word as this entry has said it, for the case that PIN holds what it said."""
    version, time, marks = entry.event.version, entry.event.occurred_at, word.marks
    is_talents_own = entry.authority != "accepted"  # An accepted event joins parts of two words.
    if (
        is_talents_own
        and time
        and (time.timestamp() - CLOCK_SKEW_SECONDS) * 1000 <= entry.timestamp
    ):
        others = [mark for mark in marks if mark[0] > version or mark[1] > time]
        marks = (*others[:_MOST_MARKS], (version, time))
    return Word(entry.arrival, version, marks, word.imported)


def _status_said(event: Event, word: Word, before: AggregateState) -> Event:
    """Return what the event says of the status, given that a block or unblock restores nobody."""
    last = word.said
    if not (last or word.is_excused) and word.arrival and before.talent_status == "Deleted":
        last = replace(event, kind="Deleted", status="Deleted", version=word.version)
    if last and event.kind in ("Blocked", "Unblocked") and event.version >= last.version:
        if last.status == "Deleted":
            return replace(last, version=event.version)
        if last.is_snapshot and before.talent_status == "Deleted":
            return replace(last, version=event.version, status=event.status)
    return event


def _status_differs(said: Event | None, state: AggregateState) -> bool:
    if said is None or said.status == state.talent_status:
        return False
    # A block or an unblock that follows a deletion leaves it as it is.
    follows_deletion = state.talent_status == "Deleted" and said.version > state.deletion
    return said.is_snapshot or not follows_deletion


def _differing_fields(said: Event, state: AggregateState, row: Entity | None) -> list[str]:
    if state.erased is None and _has_unreadable_part(said):
        return ["an unreadable field"]
    if said.user is None or state.erased is not None:
        return []
    phone, company = (row.phone_number, row.company_id) if isinstance(row, User) else (None, None)
    names = [] if said.user.phone_number == phone else ["phone"]
    return names if said.user.company_id == company else [*names, "company"]


def _has_unreadable_part(event: Event) -> bool:
    """Return whether a snapshot's status, number or company is unknown, so that PIN's may differ."""
    if not (event.flaw and (event.user or event.tenant)):
        return False
    user = event.user
    return not event.status or bool(user and (user.phone_unreadable or not user.company_id))


def _status_excuse(said: Event) -> int:
    return crc32(f"{said.version} {said.status}".encode())


def _fields_excuse(said: Event) -> int:
    return crc32(f"{said.user and (said.user.company_id, said.user.phone_number)}".encode())


def _status_of(held: Held, like: Event) -> Event:
    """Return a status event that says what PIN holds, for the aggregate of the event `like`."""
    status, version = held.state.talent_status, held.state.status_word.version
    return Event(STATUS_EVENTS[status], *like.aggregate, version=version, status=status)


def _fields_of(held: Held, like: Event) -> Event | None:
    """Return a snapshot that says what PIN holds, for the aggregate of the event `like`."""
    if not isinstance(held.row, User):
        return None
    values = asdict(held.row)
    fields = UserFields(
        **{name: values[name] for name in values if name in UserFields.__struct_fields__}
    )
    return Event("Upserted", *like.aggregate, version=held.state.fields_word.version, user=fields)


def may_be_old_export(entry: Entry, state: AggregateState) -> bool:
    """Return whether an imported event has one of the Versions that an accept has abandoned."""
    if state.abandoned is None or entry.origin != "import":
        return False
    return state.status_word.version < entry.event.version <= state.abandoned


def dismiss(state: AggregateState) -> AggregateState:
    """Return the state after an operator has closed the incident, and so refused the word."""
    status, fields = state.status_word, state.fields_word
    if status.said:
        status = replace(status, said=None, is_excused=True, excuse=_status_excuse(status.said))
    if fields.said:
        fields = replace(fields, said=None, is_excused=True, excuse=_fields_excuse(fields.said))
    return replace(without_dispute(state), status_word=status, fields_word=fields)


def without_dispute(state: AggregateState) -> AggregateState:
    return replace(state, disputed=(), disputed_at=None, contradicted=False)


def accepted_entry(held: Held) -> Entry | None:
    """Return the entry that makes PIN hold the last word, or None if nothing differs any more.

    It changes only what the word contradicts. So a late snapshot brings its fields, under the
    status and the Version of the newer event that overtook it.
    """
    state, status, fields = held.state, held.state.status_word, held.state.fields_word
    wrong_status = status.said if _status_differs(status.said, state) else None
    if not (last := wrong_status or fields.said):
        return None
    version = max(last.version, NO_VERSION if status.is_excused else status.version)
    wanted = (wrong_status and wrong_status.status) or state.talent_status
    snapshot = _sound_snapshot(fields.said or last, held)
    event = replace(
        snapshot or Event(STATUS_EVENTS[wanted], *last.aggregate),
        id=last.id if last.id.int else state.event_id or last.aggregate_id,
        occurred_at=last.occurred_at or state.occurred_at,
        correlation_id=last.correlation_id,
        version=version,
        status=None if snapshot and not (snapshot.status or wrong_status) else wanted,
    )
    return Entry(event, authority="accepted", first_id=max(status.arrival, fields.arrival))


def _sound_snapshot(said: Event, held: Held) -> Event | None:
    """Return the snapshot to apply for a word. A flawed one gives only its number and its company.

    If one of those or its status is unreadable too, it keeps its flaw, and so becomes a dead letter.
    """
    if not (said.user or said.tenant):
        return None
    if said.flaw is None or _has_unreadable_part(said):
        return said
    stored = _fields_of(held, said)
    if not (stored and stored.user and said.user) or held.state.erased is not None:
        return said  # No row has the other fields.
    phone, company = said.user.phone_number, said.user.company_id
    return replace(stored, user=replace(stored.user, phone_number=phone, company_id=company))


def rewind_for(
    entry: Entry, replica: CompanyReplica | UserReplica, aside: SetAside
) -> list[Entry] | None:
    """Lower the versions so that an accepted event comes next, and return the entries that it voids.

    What was set aside before that word is void, and what came after it still restricts. Return None
    if Talent has spoken again since the operator accepted.
    """
    version, state, void = entry.event.version, replica.state, []
    if entry.state != "pending" and entry.code != Code.INTERNAL:
        return []
    if max(state.status_word.arrival, state.fields_word.arrival) > entry.arrival:
        return None
    highest = max(state.version, state.block_version, state.deletion, state.erased or NO_VERSION)
    highest = max([highest, *(each.event.version for each in aside.readable.values())])
    below = max(version - 1, 0)
    state = replace(
        state,
        snapshot=min(state.snapshot, below),
        deletion=min(state.deletion, below) if state.status == "Deleted" else NO_VERSION,
        block_version=min(state.block_version, version - 1),
        version=min(state.version, version - 1),
        erased=state.erased and min(state.erased, below),
        abandoned=max(highest, state.abandoned or NO_VERSION),
        status_word=_rewound(state.status_word, version),
        fields_word=_rewound(state.fields_word, version),
    )
    for other in aside.readable.values():
        if other.arrival <= entry.arrival and other.event.version >= version:
            void.append(other)
        elif other.arrival > entry.arrival and not other.is_held:
            state = state.restricted_by(other.event)
    replica.state = state
    replica.row = replica.row and replace(replica.row, replica_version=state.version)
    return void


def _rewound(word: Word, version: int) -> Word:
    """Return the word under the accepted Version. An erased snapshot stays, as it restores nobody."""
    said = word.said
    is_erased = said and said.is_snapshot and not (said.user or said.tenant)
    version = min(word.version, version)
    return replace(word, version=version, imported=None, said=said if is_erased else None)
