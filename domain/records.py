"""A record as it came, which is what a dead letter keeps and a replay reads again."""

from hashlib import blake2b
from uuid import UUID

from msgspec import Struct, msgpack

from domain.events import AggregateType

SIZE_LIMIT = 256 * 1024


class Record(Struct, frozen=True, array_like=True):
    position: str  # `topic/partition/offset`, or a place in an import.
    value: bytes | None
    timestamp: int  # Milliseconds since 1970: Kafka's own, or the time of the import.
    aggregate_type: AggregateType | None = None  # What its topic or endpoint holds.
    key: bytes | None = None
    headers: tuple[tuple[str, bytes | None], ...] = ()
    imported: bool = False

    def pack(self) -> bytes:
        return msgpack.encode(self)

    @staticmethod
    def unpack(packed: bytes) -> "Record":
        return msgpack.decode(packed, type=Record)

    @property
    def fingerprint(self) -> UUID:
        """The same whenever this record is read again, and for no other record."""
        place = f"{self.position} {0 if self.imported else self.timestamp} {self.key!r} "
        digest = blake2b(place.encode() + (self.value or b""), digest_size=16)
        return UUID(bytes=digest.digest())
