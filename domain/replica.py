"""One aggregate while a task works on it: what companies and users have in common."""

from abc import ABC, abstractmethod
from typing import ClassVar, Generic, TypeVar
from uuid import UUID

from msgspec.structs import replace

from domain.entities import SYNC_SOURCE, Entity
from domain.events import Event, Obstacle
from domain.outgoing import Message, Payload, message
from domain.status import ARCHIVED, Marks, restrict

Row = TypeVar("Row", bound=Entity)


class Replica(ABC, Generic[Row]):
    """Takes events, and gathers the new row, the new marks and the messages to publish."""

    BLOCKED: ClassVar[str]

    def __init__(self, row: Row | None, marks: Marks) -> None:
        self.row, self.marks, self.stored_marks = row, marks, marks
        self.messages: list[Message] = []

    @property
    def is_pins_own(self) -> bool:
        return self.row is not None and self.row.sync_source != SYNC_SOURCE

    def apply(self, event: Event, overrule: bool = False) -> Obstacle | None:
        """Apply a sound event whole, or change nothing and say what is in its way."""
        marks = (self.marks.without(event.version) if overrule else self.marks).after(event)
        row = self.overwritten(event) if event.is_snapshot else self.row
        if row is not None:
            row = replace(self._with_status(row, marks), replica_version=marks.version)
            if event.is_snapshot and (obstacle := self._obstacle(row, event)):
                return obstacle
            marks = self._change(row, marks, event)
        self.marks = marks
        return None

    def take_away(self, snapshot: Event) -> None:
        """Apply the part of a set-aside snapshot that must never wait."""
        marks = self.marks.restricted_by(snapshot)
        if self.row is not None:
            row = self._with_status(self._after_losses(self.row, snapshot), marks)
            if row != self.row:
                marks = self._change(row, marks, snapshot)
        self.marks = marks

    def rival(self, snapshot: Event) -> UUID | None:
        """The other user who holds the snapshot's number."""
        return None

    @abstractmethod
    def overwritten(self, snapshot: Event) -> Row:
        """The row, made if need be, with every field that the sync owns from the snapshot (R3)."""

    @abstractmethod
    def _obstacle(self, row: Row, snapshot: Event) -> Obstacle | None: ...

    @abstractmethod
    def _blocked_payload(self, row: Row) -> Payload: ...

    @abstractmethod
    def _accept(self, row: Row, marks: Marks) -> list[Payload]:
        """Carry out what follows from the new row, and return the events that announce it."""

    def _after_losses(self, row: Row, snapshot: Event) -> Row:
        return row

    def _with_status(self, row: Row, marks: Marks) -> Row:
        status, local = restrict(row.status, row.local_status, marks, self.BLOCKED)
        return replace(row, status=status, local_status=local)

    def _change(self, row: Row, marks: Marks, cause: Event) -> Marks:
        payloads = []
        # The block goes first, so that a compacted topic always keeps a full snapshot.
        if row.status == self.BLOCKED and (self.row is None or self.row.status != self.BLOCKED):
            row = replace(row, version=row.version + 1)
            payloads.append(self._blocked_payload(row))
        row = replace(row, version=row.version + 1)
        payloads += self._accept(row, marks)
        self.row = row
        for payload in payloads:
            self.messages.append(message(row.id, payload, cause.correlation_id, cause.traceparent))
        return replace(marks, left_archived=row.status == ARCHIVED)
