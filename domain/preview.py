"""Says what entries would do to a user or a company. It runs the real rules, on a replica in memory."""

from collections.abc import Container, Sequence
from uuid import UUID

from domain.changes import Effect, row_changes
from domain.companies import CompanyReplica
from domain.decide import decide
from domain.entities import SYNC_SOURCE, Entity, User
from domain.entries import Entry, Retries
from domain.events import Code, Event
from domain.safeguards.mass_change import ChangeCount
from domain.status import AggregateState
from domain.users import UserReplica

_RETRIES = Retries(0, 0, 1, 1)  # No time passes in a preview, so only "would it wait?" matters.
_OBSTACLES: dict[Code | None, Effect] = {Code.PHONE_CONFLICT: "conflict", Code.HELD: "held"}


def is_routine(
    event: Event, row: Entity | None, state: AggregateState, companies: Container[UUID]
) -> bool:
    """Return whether the event can change no more than a user's names and email, and so has no effect.

    Nearly all of an export is like that, and needs no trial. `companies` are Talent's replicas.
    """
    return (
        isinstance(row, User)
        and (fields := event.user) is not None
        and not (event.flaw or (event.mismatch and event.mismatch.absent) or state.has_set_aside)
        and event.status == state.status == "Active"
        and (row.sync_source, row.local_status) == (SYNC_SOURCE, None)
        and (fields.company_id, fields.phone_number) == (row.company_id, row.phone_number)
        and row.company_id in companies
    )


class Trial:
    """Tries entries on one aggregate, and keeps their net effects."""

    def __init__(self, replica: CompanyReplica | UserReplica, aside: Sequence[Entry]) -> None:
        self.replica = replica
        self._aside = {each.id: each for each in aside}
        self._stuck: dict[int, Entry] = {}  # The tried entries that did not apply.

    def judge(self, entries: Sequence[Entry], count: ChangeCount | None) -> None:
        """Judge new, replayed and woken entries. One that is not open, as if discarded, only leaves."""
        due = [each for each in entries if each.is_open]
        for each in entries:
            if each.state != "pending":
                self._keep(each, self._aside)
        # Talent's last word bears on later entries only during an accept, and after one.
        self.replica.only_effects = self.replica.state.abandoned is None and all(
            each.authority != "accepted" for each in due
        )
        for outcome in decide(self.replica, due, list(self._aside.values()), _RETRIES, count):
            self._keep(outcome.entry, self._aside)
            self._keep(outcome.entry, self._stuck)

    @staticmethod
    def _keep(entry: Entry, among: dict[int, Entry]) -> None:
        if entry.is_open:
            among[entry.id] = entry
        else:
            among.pop(entry.id, None)

    @property
    def waiting(self) -> list[Entry]:
        """Return the entries that another user's change could wake."""
        return [e for e in self._stuck.values() if e.waits_for and e.code != Code.COMPANY_NOT_FOUND]

    @property
    def effects(self) -> tuple[Effect, ...]:
        """Return how the row would end up differing from the stored one, and what would not apply."""
        replica = self.replica
        found: tuple[Effect, ...] = ()
        if replica.row and replica.row is not replica.stored_row:
            granted, revoked = [], []
            if isinstance(replica, UserReplica):
                granted = [each.role for each in replica.roles if each.id is None]
                revoked = [each.role for each in replica.revoked_roles if each.id]
            found = row_changes(replica.stored_row, replica.row, granted, revoked).effects
        if not self._stuck:
            return found
        obstacles = {_OBSTACLES.get(each.code, "refused") for each in self._stuck.values()}
        return (*found, *sorted(obstacles))
