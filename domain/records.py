"""A record as it came, which is what a dead letter keeps and a replay reads again."""

import re
from hashlib import blake2b
from typing import NamedTuple
from uuid import UUID

from msgspec import Struct, msgpack
from msgspec.structs import replace

from domain.events import AggregateType

SIZE_LIMIT = 256 * 1024

_JSON_OBJECT = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*["}]')


class Framed(NamedTuple):
    """A value that was written with a schema from a registry."""

    schema_id: int | UUID
    data: bytes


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
    def topic(self) -> str:
        """Return the record's Kafka topic, or "" if it is from an import."""
        return "" if self.imported or "/" not in self.position else self.position.partition("/")[0]

    def header(self, name: str) -> bytes | None:
        """Return the value of the last header with this name, in any letter case."""
        found = [value for key, value in self.headers if key.lower() == name.lower()]
        return found[-1] if found else None

    def framed(self) -> Framed | None:
        """Split off the schema's id, which Confluent's serializers put before the value or in a header.

        A zero byte announces a number of four bytes. In a header, a one announces a GUID.
        """
        value = self.value or b""
        if self.headers and (header := self.header("__value_schema_id")):
            if header[0] == 1 and len(header) >= 17:
                return Framed(UUID(bytes=header[1:17]), header[17:] + value)
            if header[0] == 0 and len(header) >= 5:
                value = header + value
        if len(value) >= 5 and value[0] == 0:
            return Framed(int.from_bytes(value[1:5]), value[5:])
        return None

    @property
    def needs_schema(self) -> bool:
        if self.decoded or self.value is None or not (framed := self.framed()):
            return False
        is_json = _JSON_OBJECT.match(framed.data) or _JSON_OBJECT.match(self.value)
        return not is_json and len(self.value) <= SIZE_LIMIT

    def emptied(self) -> "Record":
        """Return the record with only its key and its place, for an erasure."""
        return replace(self, value=b"", headers=(), decoded=None)

    @property
    def is_emptied(self) -> bool:
        return self == self.emptied()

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
