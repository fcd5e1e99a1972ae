"""What an operator does about a contradiction: accept Talent's last word, or refuse it."""

from collections.abc import Mapping

from msgspec.structs import replace

from domain.companies import CompanyReplica
from domain.entities import Entity, User
from domain.entries import Entry, SetAside
from domain.events import NO_VERSION, STATUS_EVENTS, Aggregate, Code, Event, TalentStatus
from domain.safeguards.contradictions import (
    BLOCK,
    DELETION,
    FIELDS,
    checksum,
    differences,
    last_word,
    snapshot_of,
)
from domain.status import AggregateState, Heard
from domain.users import UserReplica


def without_dispute(state: AggregateState) -> AggregateState:
    return replace(state, disputed=(), disputed_at=None, contradicted=False)


def dismiss(state: AggregateState) -> AggregateState:
    """Return the state after an operator has closed the incident, and so refused the words in dispute."""
    heard = []
    for each in state.heard:
        if each.event:
            each = replace(each, excuses=each.word_in, checksum=checksum(each.event), event=None)
        elif "status" in state.disputed:
            each = replace(each, excuses=each.excuses + each.word_in.replace(FIELDS, ""))
        heard.append(each)
    return replace(without_dispute(state), heard=tuple(heard))


def accepted_entry(aggregate: Aggregate, state: AggregateState, row: Entity | None) -> Entry | None:
    """Return the entry that makes PIN hold the last word, or None if nothing differs any more.

    It changes only what the word contradicts. So a late snapshot brings its fields, under the
    status and the Version of the newer event that overtook it.
    """
    wrong = {
        matter: word
        for matter in (BLOCK, DELETION, FIELDS)
        if differences(state, row, matter) and (word := last_word(state, matter))
    }
    if not wrong:
        return None
    newest = last_word(state, BLOCK)  # Every event speaks of this matter.
    if newest is None or BLOCK in newest.excuses:
        newest = next(iter(wrong.values()))
    status = _status(wrong, newest, state)
    snapshot = _snapshot(wrong.get(FIELDS) or wrong.get(DELETION) or newest, row, state)
    said = snapshot or newest.event or Event("Ignored", *aggregate)  # It lends its id and time.
    event = replace(
        snapshot or Event(STATUS_EVENTS[status or state.talent_status], *aggregate),
        id=said.id if said.id.int else state.event_id or aggregate[1],
        occurred_at=said.occurred_at or state.occurred_at,
        correlation_id=said.correlation_id,
        version=newest.version,
        status=status if snapshot else status or state.talent_status,
    )
    return Entry(event, authority="accepted", first_id=_last_arrival(state))


def _status(
    wrong: Mapping[str, Heard], newest: Heard, state: AggregateState
) -> TalentStatus | None:
    """Return the status to accept, or None if it is unreadable. PIN differs from the `wrong` words."""
    if DELETION in wrong and wrong[DELETION].status in ("Deleted", None):
        return wrong[DELETION].status
    return state.talent_status if wrong.keys() == {FIELDS} else newest.status


def _snapshot(word: Heard, row: Entity | None, state: AggregateState) -> Event | None:
    """Return the snapshot to apply for a word. A flawed one gives only its number and its company.

    If one of those or its status is unreadable too, it keeps its flaw, and so becomes a dead letter.
    """
    said = word.event
    if not (said and (said.user or said.tenant)):
        return None
    if not (said.flaw and said.status and said.user and isinstance(row, User)):
        return said
    phone, company, stored = said.user.phone_number, said.user.company_id, snapshot_of(row)
    if said.user.phone_unreadable or not (company and stored.user) or state.erased is not None:
        return said
    return replace(stored, user=replace(stored.user, phone_number=phone, company_id=company))


def _last_arrival(state: AggregateState) -> int:
    return max((each.arrival for each in state.heard if each.word_in), default=0)


def may_be_old_export(entry: Entry, state: AggregateState) -> bool:
    """Return whether an imported event has one of the Versions that an accept has abandoned."""
    if state.abandoned is None or entry.origin != "import":
        return False
    word = last_word(state, BLOCK)
    return (word.version if word else state.version) < entry.event.version <= state.abandoned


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
    if _last_arrival(state) > entry.arrival:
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
        heard=tuple(_rewound(each, version) for each in state.heard),
        old_below=min(state.old_below, version),
    )
    for other in aside.readable.values():
        if other.arrival <= entry.arrival and other.event.version >= version:
            void.append(other)
        elif other.arrival > entry.arrival and not other.is_held:
            state = state.restricted_by(other.event)
    replica.state = state
    replica.row = replica.row and replace(replica.row, replica_version=state.version)
    return void


def _rewound(heard: Heard, version: int) -> Heard:
    """Lower an entry to the accepted Version. It goes on excusing only itself, as a last word."""
    excuses = "".join(each for each in heard.excuses if each in heard.word_in)
    return replace(heard, version=min(heard.version, version), excuses=excuses)
