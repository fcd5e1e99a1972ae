"""One aggregate in memory while a task works on it: what companies and users have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar, Generic, TypeVar
from uuid import UUID

from msgspec.structs import replace

from domain.changes import NO_CHANGES
from domain.entities import SYNC_SOURCE, Entity
from domain.entries import Entry
from domain.events import Event, Obstacle
from domain.outgoing import Message, Payload, message
from domain.status import ARCHIVED, AggregateState, restrict

Row = TypeVar("Row", bound=Entity)


class Replica(ABC, Generic[Row]):
    """Takes events, and gathers the new row, the new state and the messages to publish."""

    BLOCKED: ClassVar[str]  # The entity's status while it is blocked.
    only_effects = False  # A preview sets this, and so needs no messages and no contradictions.

    def __init__(self, row: Row | None, state: AggregateState) -> None:
        self.row = self.stored_row = row
        self.state = state
        self.first_version = 0  # PIN's own counter starts here, if the row has yet to be made.
        self.messages: list[Message] = []
        self.freed: list[str] = []  # What other entries may wait for: a company's id, or a number.
        self.changes = NO_CHANGES  # `Decider` clears this before each event.

    @property
    def is_pins_own(self) -> bool:
        return self.row is not None and self.row.sync_source != SYNC_SOURCE

    def apply(
        self, event: Event, overrule: bool = False, ends_hold: bool = False
    ) -> Obstacle | None:
        """Apply a sound event whole, or change nothing and return what is in its way."""
        before = self.state.without(event.version) if overrule else self.state
        if ends_hold:
            before = replace(before, held=False)
        state = self._note_restoration(before.after(event), event)
        row = self.overwritten(event) if event.is_snapshot else self.row
        if row is not None:
            row = self._with_status(row, state, state.version)
            if event.is_snapshot and (obstacle := self._obstacle(row, event)):
                return obstacle
            state = self._change_to(row, state, event)
        self.state = state
        return None

    def apply_restrictions(self, event: Event) -> None:
        """Apply what a set-aside event takes away, which must never wait."""
        state = self._note_restoration(self.state.restricted_by(event), event)
        self._restrict(self.row and self._without_lost_fields(self.row, event), state, event)

    def set_state(self, state: AggregateState, cause: Event | None = None) -> None:
        """Take on the state, and publish the row if that changes its status."""
        self._restrict(self.row, state, cause)

    def may_lose_access(self, entries: Iterable[Entry]) -> bool:
        """Return whether a write, for any of these entries or for none, could take access away."""
        if self.row is None:
            return False
        return self.state.status != "Active" or any(
            each.event.status in ("Blocked", "Deleted")
            or self._without_lost_fields(self.row, each.event) is not self.row
            for each in entries
        )

    def rival(self, snapshot: Event) -> UUID | None:
        """Return the other user who holds the snapshot's number."""
        return None

    @abstractmethod
    def overwritten(self, snapshot: Event) -> Row:
        """Return the row, made if need be, with the snapshot's value in every field we own (R3)."""

    @abstractmethod
    def _obstacle(self, row: Row, snapshot: Event) -> Obstacle | None:
        """Return what keeps this new row from being written."""

    @abstractmethod
    def _blocked_payload(self, row: Row) -> Payload:
        """Return the event which announces that the row has become blocked."""

    @abstractmethod
    def _follow_change(self, row: Row, state: AggregateState, cause: Event | None) -> list[Payload]:
        """Carry out and note what follows from the new row, and return the events that announce it."""

    def _note_restoration(self, state: AggregateState, event: Event) -> AggregateState:
        return state

    def _without_lost_fields(self, row: Row, snapshot: Event) -> Row:
        return row

    def _with_status(self, row: Row, state: AggregateState, replica_version: int | None) -> Row:
        status, local = restrict(row.status, row.local_status, state, self.BLOCKED)
        return replace(
            row,
            status=status,
            local_status=local,
            talent_status=None if local is None else state.status,
            replica_version=replica_version,
        )

    def _restrict(self, row: Row | None, state: AggregateState, cause: Event | None) -> None:
        if row and (row := self._with_status(row, state, row.replica_version)) != self.row:
            state = self._change_to(row, state, cause)
        self.state = state

    def _change_to(self, row: Row, state: AggregateState, cause: Event | None) -> AggregateState:
        """Make `row` the current row, publish it under the next Version, and return the new state."""
        old, payloads = self.row, []
        version = self.first_version if old is None else old.version
        # The block goes first, so that a compacted topic always keeps a full snapshot.
        if row.status == self.BLOCKED and (old is None or old.status != self.BLOCKED):
            version += 1
            payloads.append(self._blocked_payload(replace(row, version=version)))
        row = replace(row, version=version + 1)
        payloads += self._follow_change(row, state, cause)
        self.row = row
        trace = (cause.correlation_id, cause.traceparent) if cause else (None, None)
        for payload in () if self.only_effects else payloads:
            self.messages.append(message(row, payload, *trace))
        return replace(state, left_archived=row.status == ARCHIVED)
