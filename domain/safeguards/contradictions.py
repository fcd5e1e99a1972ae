"""Compares what PIN holds with Talent's last word, because Talent's versions can be wrong.

Versions decide what applies. The *last word* goes by the order of arrival instead, and is kept
apart for each of three *matters*. While one differs from what PIN holds, the aggregate is
*disputed*. `db.contradictions` opens an incident if it still is once the bridge has caught up.

An aggregate's state keeps the few entries that still count, each as a `Heard`: the last words, the
entries that make lower ones old news, and those that *excuse* a difference, because an operator
has seen them as dead letters or has refused them.
"""

from collections.abc import Iterable, Sequence
from zlib import crc32

from msgspec.structs import asdict, replace

from domain.entities import Entity, User
from domain.entries import Entry, Outcome
from domain.events import Event, UserFields
from domain.status import AggregateState, Heard

# The matters: whether the aggregate is deleted, whether it is blocked, and a user's phone and company.
DELETION, BLOCK, FIELDS = "d", "b", "f"
_STATUS, _ALL = DELETION + BLOCK, DELETION + BLOCK + FIELDS

CLOCK_SKEW_SECONDS = 300
_MOST_KEPT = 8  # Beside the last words.


def hear(
    outcome: Outcome,
    closed: Sequence[Outcome],
    state: AggregateState,
    row_before: Entity | None,
    row: Entity | None,
) -> AggregateState:
    """Return the state with a judged entry heard, and with the ways in which PIN now differs from Talent.

    `closed` has the set-aside entries that it made obsolete.
    """
    entry, heard = outcome.entry, state.heard
    if _is_plain_snapshot(entry, state) and not closed:
        new = _as_heard(entry, is_word=True)
        if not heard or all(old.version < new.version and old.time <= new.time for old in heard):
            return replace(state, heard=(new,))

    if isinstance(row_before, User) and row is not row_before:
        heard = tuple(_with_fields_of(row_before, each) for each in heard)
    for each in closed:
        heard = _with_entry(_without_excuse(heard, each.entry), each, state)
        if (
            each.entry.event.flaw
            and entry.origin == "import"
            and each.entry.arrival < entry.arrival
        ):
            # The import has mended that event, and takes its place even under the same Version.
            heard = tuple(old for old in heard if old.arrival != each.entry.arrival)
    heard = _with_entry(_without_excuse(heard, entry), outcome, state)
    state = replace(state, heard=heard)
    differing = {matter: differences(state, row, matter) for matter in (DELETION, BLOCK, FIELDS)}
    disputed = tuple(dict.fromkeys(name for names in differing.values() for name in names))
    return replace(
        state,
        heard=tuple(_without_needless_event(each, state, row) for each in heard),
        disputed=disputed,
        disputed_at=(state.disputed_at or entry.received_at) if disputed else None,
    )


def _is_plain_snapshot(entry: Entry, state: AggregateState) -> bool:
    """Return whether this is the everyday case: a new snapshot has applied whole, at once."""
    return (
        entry.state == "applied"
        and (entry.authority == "ordinary" or entry.origin == "import")
        and entry.event.kind == "Upserted"
        and entry.event.status == state.talent_status
        and not (entry.code or state.disputed or state.contradicted)
    )


def last_word(state: AggregateState, matter: str) -> Heard | None:
    return next((each for each in state.heard if matter in each.word_in), None)


def differences(state: AggregateState, row: Entity | None, matter: str) -> list[str]:
    """Name what differs between PIN and the last word in one matter, unless an operator knows of it."""
    word = last_word(state, matter)
    if word is None or any(_excuses(each, word, matter) for each in state.heard):
        return []
    return _differences(word, matter, state, row)


def _differences(word: Heard, matter: str, state: AggregateState, row: Entity | None) -> list[str]:
    if matter == FIELDS:
        return _differing_fields(word.event, row) if word.event and state.erased is None else []
    is_deleted = state.talent_status == "Deleted"
    if word.status is None:
        return [] if state.erased is not None else ["an unreadable field"]
    if matter == DELETION and word.status == "Deleted":
        differs = not is_deleted
    elif matter == DELETION:
        differs = is_deleted or bool(word.event and not row)
    elif is_deleted:
        # A block or an unblock leaves a deletion as it is. A lower Version shows that one to be wrong.
        deletion = last_word(state, DELETION)
        differs = bool(
            deletion and deletion.status == "Deleted" and word.version < deletion.version
        )
    else:
        differs = word.status not in ("Deleted", state.talent_status)
    return ["status"] if differs else []


def _differing_fields(said: Event, row: Entity | None) -> list[str]:
    if said.user is None:
        return []
    if said.user.phone_unreadable or not said.user.company_id:
        return ["an unreadable field"]
    phone, company = (row.phone_number, row.company_id) if isinstance(row, User) else (None, None)
    names = [] if said.user.phone_number == phone else ["phone"]
    return names if said.user.company_id == company else [*names, "company"]


def _excuses(known: Heard, word: Heard, matter: str) -> bool:
    """Return whether the entry that an operator knows of says what the word says.

    The word may be a repeat of it, since Talent can send its history again, or an import may be
    ahead of Kafka.
    """
    is_as_new = known.version >= word.version
    if not (matter in known.excuses and is_as_new and known.checksum == word.checksum):
        return False
    # Two numbers that cannot be read have one checksum, and may still differ.
    if matter == FIELDS and not (word.event and word.event.flaw):
        return True
    is_repeat = known.version == word.version and known.speaks_of == word.speaks_of
    if known.origin == "kafka" and not is_repeat:
        return False
    both_alive = "Deleted" not in (known.status, word.status)
    return known.status == word.status or (matter == DELETION and both_alive)


def checksum(event: Event) -> int:
    """Return a number for the phone and company, which is too short to tell what they are."""
    user = event.user
    fields = user and (user.company_id, user.phone_number, user.phone_unreadable)
    return crc32(str(fields).encode()) & 0xFFFF


def _with_entry(
    heard: tuple[Heard, ...], outcome: Outcome, state: AggregateState
) -> tuple[Heard, ...]:
    """Add an entry, which becomes the last word where it can, and forget what no longer counts."""
    entry, event = outcome.entry, outcome.entry.event
    if not _says_something(outcome, state):
        return heard
    new = _as_heard(entry)
    speaks_of = new.speaks_of
    word_in = "".join(each for each in speaks_of if _is_word(outcome, new, each, heard, state))
    # Erased data must not come back in a word either.
    is_erased = outcome.reason == "erased" and event.version <= state.version
    new = replace(new, word_in=word_in, event=None if is_erased else event)
    if entry.state != "applied":
        new = replace(new, excuses=speaks_of if entry.is_open else "", checksum=checksum(event))
    is_newest = (
        new.origin == "kafka"
        and entry.state != "skipped"
        and all(each.version < new.version for each in heard if each.origin == "kafka")
    )

    kept = []
    for old in heard:
        # Kafka's newest event ends the excuses before it, and those of an import that it follows.
        ends_excuses = is_newest and (old.origin != "import" or old.time < entry.timestamp)
        if old.arrival != new.arrival and (left := _what_is_left(old, new, ends_excuses)):
            kept.append(left)
    too_many = [each for each in kept if not each.word_in][:-_MOST_KEPT]
    return (*(each for each in kept if each not in too_many), new)


def _what_is_left(old: Heard, new: Heard, ends_excuses: bool) -> Heard | None:
    """Return an earlier entry less the matters that `new` has taken over, or None if it no longer counts."""
    excuses = _less(old.excuses, new.word_in) if ends_excuses else old.excuses
    old = replace(old, word_in=_less(old.word_in, new.word_in), excuses=excuses)
    if old.word_in or old.origin != "kafka":
        return old if old.word_in or old.excuses else None
    if new.word_in and old.version > new.version and old.time < new.time:
        # Its Version was wrong. An excuse keeps that, to know a repeat, but makes nothing old news.
        old = replace(old, time=0) if old.excuses else replace(old, version=new.version)
    return old if old.excuses or not _covers(new, old) else None


def _says_something(outcome: Outcome, state: AggregateState) -> bool:
    """Return False for a redelivery, an unreadable record, and an import that did nothing."""
    entry = outcome.entry
    if not entry.event.is_readable:
        return False
    if entry.origin == "import":
        # An export may be an old one, and so it closes no incident.
        return entry.state != "skipped" and not state.contradicted
    if entry.authority == "accepted":
        return entry.is_open
    is_same_event = entry.repeat and not entry.reuses_id
    is_redelivery = is_same_event and outcome.reason in ("duplicate", "erased")
    return not (is_redelivery or (entry.state, entry.authority) == ("skipped", "reread"))


def _as_heard(entry: Entry, is_word: bool = False) -> Heard:
    event = entry.event
    version, status = event.version, event.status
    speaks_of = _ALL if event.user else _STATUS
    if event.kind in ("Blocked", "Unblocked"):
        speaks_of = BLOCK
    if entry.authority == "accepted":
        return Heard(entry.id, version, 0, status, speaks_of, origin="accept")
    if entry.origin == "import":
        time = entry.timestamp
    elif (time := _occurred(entry)) > entry.timestamp + CLOCK_SKEW_SECONDS * 1000:
        time = 0
    return Heard(entry.arrival, version, time, status, speaks_of, speaks_of * is_word, entry.origin)


def _occurred(entry: Entry) -> int:
    time = entry.event.occurred_at
    return int(time.timestamp() * 1000) if time else 0


def _is_word(
    outcome: Outcome, new: Heard, matter: str, heard: Iterable[Heard], state: AggregateState
) -> bool:
    """Return whether an entry is the latest to arrive in a matter, and is no old news."""
    entry, earlier = outcome.entry, [each for each in heard if matter in each.speaks_of]
    word = next((each for each in earlier if matter in each.word_in), None)
    if new.origin == "accept":
        return False
    if word and word.arrival >= new.arrival:
        # A corrected record keeps its place, and may show that the word had only overtaken it.
        outdates = word.version < new.version and 0 < word.time < new.time
        return word.arrival == new.arrival or (outdates and word.origin == new.origin == "kafka")
    if new.origin == "import":
        # A repair may mend the fields of its own Version.
        return word is None or word.version < new.version + (entry.overrules and matter == FIELDS)
    if new.version < state.old_below:
        return False
    if (
        word
        and word.origin == "import"
        and entry.timestamp < word.time
        and new.version < word.version
    ):
        return False
    time = _occurred(entry)
    later = [each for each in earlier if each.origin == "kafka" and 0 < time < each.time]
    # The event that outranks a disputed word cannot end the dispute by being sent again.
    outranks = new.version in (state.block_version, state.deletion, state.version)
    if outranks and word in later and word.event and word.version < new.version:
        return outcome.reason != "stale"
    return not any(new.version < each.version for each in later)


def _covers(new: Heard, old: Heard) -> bool:
    """Return whether whatever `old` makes old news, `new` does too."""
    is_as_late = new.version >= old.version and new.time >= old.time
    return new.origin == "kafka" and is_as_late and old.speaks_of in new.speaks_of


def _less(matters: str, others: str) -> str:
    return "".join(each for each in matters if each not in others)


def _without_excuse(heard: tuple[Heard, ...], entry: Entry) -> tuple[Heard, ...]:
    """Let a word count again, since its entry is no longer set aside."""
    arrival = entry.id if entry.authority == "accepted" else entry.arrival
    return tuple(
        replace(each, excuses="", event=entry.event) if each.arrival == arrival else each
        for each in heard
    )


def _with_fields_of(row: User, word: Heard) -> Heard:
    """Spell out a word that the row held, before the row changes. An erased row has no name."""
    is_whole = row.company_id and (row.first_name or row.last_name)
    if FIELDS not in word.word_in or word.event or FIELDS in word.excuses or not is_whole:
        return word
    return replace(word, event=snapshot_of(row))


def snapshot_of(row: User) -> Event:
    values = asdict(row)
    fields = {name: values[name] for name in values if name in UserFields.__struct_fields__}
    return Event("Upserted", "User", row.id, user=UserFields(**fields))


def _without_needless_event(word: Heard, state: AggregateState, row: Entity | None) -> Heard:
    """Drop the event, with its personal data, unless an accept may need it."""
    is_needed = word.event and any(
        matter not in word.excuses and _differences(word, matter, state, row)
        for matter in word.word_in
    )
    return word if is_needed or not word.event else replace(word, event=None)
