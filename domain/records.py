"""A record as it came, which is what a dead letter keeps and a replay reads again."""

from hashlib import blake2b
from typing import Literal
from uuid import UUID

from msgspec import Struct

from domain.events import NIL, AggregateType, Event

SIZE_LIMIT = 256 * 1024

# Only a record from Kafka comes in its aggregate's order. A repair, or a new body for a dead
# letter, overrules what was said at its own version.
Source = Literal["kafka", "import", "repair", "replay"]
IMPORT_SOURCES = ("import", "repair")  # Their tasks give way to those of the others.


class Record(Struct, frozen=True, array_like=True):
    position: str  # `topic/partition/offset`, or a place in an import.
    value: bytes | None
    timestamp: int  # Milliseconds since 1970: Kafka's own, or the time of the import.
    aggregate_type: AggregateType | None = None  # What its topic or endpoint holds.
    key: bytes | None = None
    headers: tuple[tuple[str, bytes | None], ...] = ()
    imported: bool = False

    @property
    def fingerprint(self) -> UUID:
        """The same whenever this record is read again, and for no other record."""
        place = f"{self.position} {0 if self.imported else self.timestamp} {self.key!r} "
        digest = blake2b(place.encode() + (self.value or b""), digest_size=16)
        return UUID(bytes=digest.digest())


def inbox_key(record: Record, event: Event) -> UUID:
    """What the inbox holds only once (R1). An unreadable record does not use up its EventId."""
    return record.fingerprint if event.kind == "Unreadable" or event.id == NIL else event.id
