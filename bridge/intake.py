"""The one way in, for Kafka and for imports: read, store, and after the commit enqueue."""

from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import Connection

from db.common.rows import prefer_indexes
from db.sync import intake
from db.sync.intake import Arrival
from domain.reader import Reader
from domain.records import IMPORT_SOURCES, Record, Source
from runtime.settings import Reading
from worker import queues


def read(records: Iterable[Record]) -> list[Arrival]:
    read_one = Reader(**Reading.load().model_dump()).read
    return [intake.arrival(record, read_one(record)) for record in records]


@dataclass(frozen=True)
class Intake:
    source: Source
    stored: list[Arrival]
    known: list[Arrival]  # Stored before, so they change nothing.

    def enqueue(self, packed: bool = True) -> None:
        """Call it after the commit, or a task could look too early."""
        keys = [(each.aggregate_type, each.aggregate_id) for each in self.stored]
        queues.send_sync(keys, packed=packed, imported=self.source in IMPORT_SOURCES)


def store(connection: Connection, arrivals: list[Arrival], source: Source) -> Intake:
    prefer_indexes(connection)
    return Intake(source, *intake.store(connection, arrivals, source))
