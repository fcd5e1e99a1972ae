"""R1: recognises the records whose EventId their aggregate has had before.

A record that adds nothing is dropped. Any other repeat is marked and stored, because only
`decide` can tell a duplicate from a dead letter that Talent has sent again.
"""

from collections.abc import Container, Iterable
from uuid import UUID, uuid5

from msgspec import Struct
from msgspec.structs import replace

from domain.entries import Arrival, Entry, Origin

Identity = tuple[UUID, UUID]  # An aggregate's id and an entry's key.


class FirstRecord(Struct, frozen=True, gc=False):
    """The first record that was stored under an identity."""

    position: str
    version: int | None  # None if release 0.2.0 or earlier has pruned it.
    origin: Origin


def identity_of(entry: Entry) -> Identity:
    return entry.event.aggregate_id, entry.key


def find_repeats(entries: Iterable[Entry], seen: dict[Identity, FirstRecord]) -> list[Entry]:
    """Return the Kafka entries whose identity is in `seen`, and add the other entries to `seen`."""
    repeats = []
    for entry in entries:
        own = FirstRecord(entry.position, entry.event.version, entry.origin)
        if seen.setdefault(identity_of(entry), own) is not own and entry.is_in_kafka_order:
            repeats.append(entry)
    return repeats


def identities_of_repeat(entry: Entry, fingerprint: UUID) -> tuple[Identity, Identity]:
    """Return what a repeat may be stored under: its fingerprint, or its EventId plus its Version."""
    event, owner = entry.event, entry.event.aggregate_id
    return (owner, fingerprint), (owner, uuid5(event.id, str(event.version)))


def mark_repeat(entry: Entry, fingerprint: UUID, seen: dict[Identity, FirstRecord]) -> Entry | None:
    """Return the entry marked as a repeat, or None if this very record has been read before."""
    plain, reuse = identities_of_repeat(entry, fingerprint)
    first = seen[identity_of(entry)]
    earlier = (first, seen.get(reuse, first))
    if plain in seen or any(each.position == entry.position for each in earlier):
        return None
    is_other = first.version not in (None, entry.event.version) or first.origin == "import"
    reuses_id = is_other and reuse not in seen
    identity = reuse if reuses_id else plain
    seen[identity] = FirstRecord(entry.position, entry.event.version, entry.origin)
    return replace(entry, key=identity[1], repeat=True, reuses_id=reuses_id)


def split_known(
    arrivals: Iterable[Arrival], seen: set[Identity], dead_event_ids: Container[UUID]
) -> tuple[list[Arrival], list[Arrival]]:
    """Split an operator's records into those to store and those that add nothing.

    An import that runs again repeats everything. So a known EventId is stored again only for a
    repair, or if it is a dead letter's.
    """
    new, known = [], []
    for each in arrivals:
        entry = each.entry
        is_repair = (entry.origin, entry.authority) == ("import", "correction")
        if is_repair or identity_of(entry) not in seen:
            new.append(each)
        elif entry.event.id in dead_event_ids:
            marked = replace(entry, key=each.record.fingerprint, repeat=True)
            new.append(Arrival(each.record, marked))
        else:
            known.append(each)
        seen.add(identity_of(entry))
    return new, known
