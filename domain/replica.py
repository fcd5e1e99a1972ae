"""One aggregate while a task works on it: what companies and users have in common."""

from abc import ABC, abstractmethod
from typing import ClassVar, Generic, TypeVar
from uuid import UUID

from msgspec.structs import replace

from domain.changes import NO_CHANGES, Changes, Loss, changed_fields, losses
from domain.entities import SYNC_SOURCE, Entity
from domain.events import Event, Obstacle
from domain.outgoing import Message, Payload, message
from domain.status import ARCHIVED, StatusVersions, restrict

Row = TypeVar("Row", bound=Entity)


class Replica(ABC, Generic[Row]):
    """Takes events, and gathers the new row, the new versions and the messages to publish."""

    BLOCKED: ClassVar[str]

    def __init__(self, row: Row | None, versions: StatusVersions) -> None:
        self.row = self.stored_row = row
        self.versions = self.stored_versions = versions
        self.first_version = 0  # PIN's own, for a row that has yet to be made.
        self.messages: list[Message] = []
        self.freed: list[str] = []  # What others may wait for: a company's id, or a number.
        self.changes = NO_CHANGES  # These two are of the event in hand.
        self.losses: list[Loss] = []
        self.would_be_held = False  # Whether it has taken damage that a mass change would hold.

    @property
    def counts_towards_a_mass_change(self) -> bool:
        """A company does only if one of its users has signed in, which the count looks up."""
        return True

    @property
    def is_pins_own(self) -> bool:
        return self.row is not None and self.row.sync_source != SYNC_SOURCE

    def apply(
        self, event: Event, overrule: bool = False, ends_hold: bool = False
    ) -> Obstacle | None:
        """Apply a sound event whole, or change nothing and say what is in its way."""
        before = self.versions.without(event.version) if overrule else self.versions
        if ends_hold and before.held:
            before = replace(before, held=False)
        versions = self._with_restoration(before.after(event), event)
        row = self.overwritten(event) if event.is_snapshot else self.row
        if row is not None:
            row = replace(self._with_status(row, versions), replica_version=versions.version)
            if event.is_snapshot and (obstacle := self._obstacle(row, event)):
                return obstacle
            versions = self._change(row, versions, event)
        self.versions = versions
        return None

    def apply_restrictions(self, event: Event) -> None:
        """Apply the part of a set-aside event that must never wait."""
        versions = self._with_restoration(self.versions.restricted_by(event), event)
        self._restrict(self.row and self._after_losses(self.row, event), versions, event)

    def hold(self, held: bool, cause: Event | None) -> None:
        """Begin or end the block of a held deletion."""
        self._restrict(self.row, replace(self.versions, held=held), cause)

    def _restrict(self, row: Row | None, versions: StatusVersions, cause: Event | None) -> None:
        if row is not None and (row := self._with_status(row, versions)) != self.row:
            versions = self._change(row, versions, cause)
        self.versions = versions

    def rewind_to(self, version: int) -> None:
        """Take Talent's word that this version comes next, whatever versions PIN has had."""
        self.versions = self.versions.rewound_to(version)
        if self.row is not None and not self.is_pins_own:
            self.row = replace(self.row, replica_version=self.versions.version)

    def rival(self, snapshot: Event) -> UUID | None:
        """The other user who holds the snapshot's number."""
        return None

    def awaited(self, event: Event) -> UUID | None:
        """The aggregate that the event would have to wait for."""
        return None

    @abstractmethod
    def overwritten(self, snapshot: Event) -> Row:
        """The row, made if need be, with every field that the sync owns from the snapshot (R3)."""

    @abstractmethod
    def _obstacle(self, row: Row, snapshot: Event) -> Obstacle | None: ...

    @abstractmethod
    def _blocked_payload(self, row: Row) -> Payload: ...

    @abstractmethod
    def _accept(self, row: Row, versions: StatusVersions, cause: Event | None) -> list[Payload]:
        """Carry out what follows from the new row, and return the events that announce it."""

    def _with_restoration(self, versions: StatusVersions, event: Event) -> StatusVersions:
        return versions

    def _after_losses(self, row: Row, snapshot: Event) -> Row:
        return row

    def _with_status(self, row: Row, versions: StatusVersions) -> Row:
        status, local = restrict(row.status, row.local_status, versions, self.BLOCKED)
        talent = None if versions.status == "Active" else versions.status
        return replace(row, status=status, local_status=local, talent_status=talent)

    def _change(self, row: Row, versions: StatusVersions, cause: Event | None) -> StatusVersions:
        if self.row is not None:
            self.changes = self.changes.then(Changes(changed_fields(self.row, row)))
            self.losses += losses(self.row, row)
        else:
            row = replace(row, version=self.first_version)
        payloads = []
        # The block goes first, so that a compacted topic always keeps a full snapshot.
        if row.status == self.BLOCKED and (self.row is None or self.row.status != self.BLOCKED):
            row = replace(row, version=row.version + 1)
            payloads.append(self._blocked_payload(row))
        row = replace(row, version=row.version + 1)
        payloads += self._accept(row, versions, cause)
        self.row = row
        trace = (cause.correlation_id, cause.traceparent) if cause else ()
        self.messages += [message(row.id, payload, *trace) for payload in payloads]
        return replace(versions, left_archived=row.status == ARCHIVED)
