"""A record as it came, which is what a dead letter keeps and a replay reads again."""

import re
from hashlib import blake2b
from uuid import UUID

from msgspec import Struct, msgpack

from domain.events import AggregateType

SIZE_LIMIT = 256 * 1024

_JSON_OBJECT = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*["}]')


class Record(Struct, frozen=True, gc=False, array_like=True, omit_defaults=True):
    position: str  # `topic/partition/offset`, or a place in an import.
    value: bytes | None
    timestamp: int  # Milliseconds since 1970: Kafka's own, or the time of the import.
    aggregate_type: AggregateType | None = None  # The type that its topic or endpoint holds.
    key: bytes | None = None
    headers: tuple[tuple[str, bytes | None], ...] = ()
    imported: bool = False
    # For Avro or Protobuf: the value as JSON and its schema's name, or why it could not be decoded.
    # These are stored too, so that a replay needs no registry.
    decoded: bytes | None = None
    schema_name: str | None = None
    problem: str | None = None

    @property
    def schema_id(self) -> int | None:
        """Return the id in Schema Registry's prefix, which is a zero byte and four for the id."""
        value = self.value or b""
        return int.from_bytes(value[1:5]) if len(value) >= 5 and value[0] == 0 else None

    @property
    def needs_schema(self) -> bool:
        value = self.value or b""
        if self.decoded or self.schema_id is None or len(value) > SIZE_LIMIT:
            return False
        return not _JSON_OBJECT.match(value, 5)

    def pack(self) -> bytes:
        return msgpack.encode(self)

    @staticmethod
    def unpack(packed: bytes) -> "Record":
        return msgpack.decode(packed, type=Record)

    @property
    def fingerprint(self) -> UUID:
        """Return an id that is the same whenever this record is read again, and unique to it."""
        place = f"{self.position} {0 if self.imported else self.timestamp} {self.key!r} "
        digest = blake2b(place.encode() + (self.value or b""), digest_size=16)
        return UUID(bytes=digest.digest())
