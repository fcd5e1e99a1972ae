"""How PIN differs from one item of Talent's export: by what applying that item would change."""

from collections.abc import Container
from operator import attrgetter
from typing import Literal
from uuid import UUID

from msgspec import Struct

from domain.companies import CompanyReplica
from domain.entities import SYNC_SOURCE, Company, User
from domain.events import NO_VERSION, Event, TenantFields, UserFields
from domain.safeguards.erasure import would_bring_back
from domain.status import AggregateState
from domain.users import RelatedRows, UserReplica

DriftKind = Literal["missing", "behind", "differs", "absent", "ahead", "adopted"]

_COMPARED = {
    "Tenant": TenantFields.__struct_fields__,
    "User": tuple(name for name in UserFields.__struct_fields__ if name != "phone_unreadable"),
}
_VALUES = {kind: attrgetter(*names) for kind, names in _COMPARED.items()}


class Drift(Struct, frozen=True):
    kind: DriftKind
    fields: tuple[str, ...] = ()  # Names only: the values are personal data.


def drift(
    event: Event, row: Company | User | None, state: AggregateState, settled_before: bool
) -> Drift | None:
    """Return how PIN differs from the event, or None if PIN agrees or may have something newer.

    `settled_before` means that the event is Talent's present word, and that PIN has not changed
    since Talent was asked. PIN then cannot have anything newer.
    """
    if would_bring_back(event, state):
        return None
    if row is None or row.sync_source != SYNC_SOURCE:
        # A deletion is all that a compacted topic keeps of the deleted, and it makes no row.
        settled = not event.is_snapshot and state.status == "Deleted"
        return None if settled else Drift("missing")
    version = NO_VERSION if row.replica_version is None else row.replica_version
    if event.version > version:
        return Drift("behind")
    if event.version < version and settled_before:
        return Drift("ahead")
    if not event.is_snapshot:
        return Drift("behind") if state.after(event).status != state.status else None
    # An adopted row starts with `snapshot` just below its Version, though it may have had a newer one.
    if event.flaw or event.version < state.snapshot + (state.adopted and state.snapshot < version):
        return None
    if not (fields := _changed_by(event, row, state)):
        return None
    # Status events can carry PIN's version past a snapshot that it never had.
    return Drift("behind" if state.snapshot < event.version < version else "differs", fields)


def may_be_refused(
    event: Event, row: Company | User | None, state: AggregateState, companies: Container[UUID]
) -> bool:
    """Return whether an event that shows no drift would still be tried, and the rules might refuse it.

    An adopted row takes even a snapshot that it equals. `companies` are Talent's replicas.
    """
    is_tried = row is not None and event.is_snapshot and event.version > state.snapshot
    return is_tried and bool(event.flaw or (event.user and event.user.company_id not in companies))


def _changed_by(snapshot: Event, row: Company | User, state: AggregateState) -> tuple[str, ...]:
    wanted, names = snapshot.user or snapshot.tenant, _COMPARED[snapshot.aggregate_type]
    values = _VALUES[snapshot.aggregate_type]
    fields: tuple[str, ...] = ()
    if values(wanted) != values(row):
        fields = tuple(name for name in names if getattr(wanted, name) != getattr(row, name))
    if snapshot.status == state.status == "Active" and row.local_status is None:
        return fields  # Talent restricts nothing, before or after.
    replica = _replica(snapshot, row, state)
    replica.apply(snapshot, overrule=True)
    assert replica.row
    # PIN's own block can hide that the sync has Talent's status wrong, so the state counts too.
    same_status = replica.row.status == row.status and replica.state.status == state.status
    return fields if same_status else (*fields, "status")


def _replica(
    event: Event, row: Company | User, state: AggregateState
) -> CompanyReplica | UserReplica:
    """Return a replica with no other row in its way. `domain.preview` finds the conflicts."""
    if isinstance(row, Company):
        return CompanyReplica(row, state, set())
    companies = {event.user.company_id} if event.user and event.user.company_id else set()
    return UserReplica(row, state, RelatedRows(companies))
