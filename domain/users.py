"""A Talent user as a PIN developer manager: the fields, the phone and the access."""

from collections.abc import Collection
from dataclasses import dataclass
from uuid import UUID

from msgspec import Struct
from msgspec.structs import replace

from domain.changes import Changes
from domain.entities import Holder, Role, RoleChange, User
from domain.events import NIL, Code, Event, Obstacle
from domain.outgoing import Payload, UserBlockedKafkaEvent, access_changed, user_upserted
from domain.replica import Replica
from domain.status import ARCHIVED, StatusVersions

USER_TYPE = "DeveloperManager"
DEFAULT_ROLE = "developer-manager"


class Wait(Struct, frozen=True):
    """What a set-aside snapshot waits for: a company, a number, or a claim on a held user's number."""

    code: Code
    waits_for: str
    holder_id: UUID | None


@dataclass(frozen=True)
class Surroundings:
    """What the users of one task need to know of other rows.

    A number that one of them claims joins `holders` at once. One that is released stays there
    until the commit, so the unique index never sees a number twice; its next owner is then woken.
    """

    companies: set[UUID]
    holders: dict[str, Holder]
    claimed: Collection[UUID] = ()  # Users whose number another Talent user wants.

    def ends(self, wait: Wait) -> bool:
        if wait.code == Code.HELD:
            return UUID(wait.waits_for) in self.claimed
        if wait.code == Code.COMPANY_NOT_FOUND:
            return UUID(wait.waits_for) in self.companies
        holder = self.holders.get(wait.waits_for)
        return holder is None or holder.id != wait.holder_id


class UserReplica(Replica[User]):
    BLOCKED = "Blocked"

    def __init__(
        self,
        row: User | None,
        versions: StatusVersions,
        roles: list[Role],
        surroundings: Surroundings,
    ) -> None:
        super().__init__(row, versions)
        self.surroundings = surroundings
        self.roles = roles  # The live ones.
        self.revoked_roles: list[Role] = []
        self.revokes_sessions = False

    @property
    def new_company(self) -> UUID | None:
        before = self.stored_row and self.stored_row.company_id
        return self.row.company_id if self.row and self.row.company_id != before else None

    @property
    def counts_towards_a_mass_change(self) -> bool:
        """Only someone who has signed in to PIN has access to lose."""
        row = self.row
        return (
            row is not None
            and row.status != ARCHIVED
            and (row.local_status or row.status) == "Active"
        )

    def damage_to_hold(self, event: Event, was_held: bool) -> Obstacle | None:
        """What a mass change holds, since Talent's correction could not undo it.

        Nothing is held once another user claims the number: its next owner could sign in to this account.
        """
        row, versions = self.row, self.versions
        if row is None or row.status == ARCHIVED or row.id in self.surroundings.claimed:
            return None
        if not (was_held or self.counts_towards_a_mass_change):
            return None
        if event.status == versions.restricted_by(event).status == "Deleted":
            detail = (
                "this deletion is part of a mass change, so it only blocks until a person agrees"
            )
        elif row.phone_number and _has_no_phone(event):
            detail = "this snapshot has no PhoneNumber and is part of a mass change, so a person must agree"
        else:
            return None
        return Obstacle(Code.HELD, detail, waits_for=str(row.id))

    def apply_all_but_the_damage(self, held: Event) -> None:
        """A held deletion only blocks. A held snapshot still blocks and moves, but takes no number away."""
        if held.status == "Deleted":
            self.hold(True, held)
        elif held.user:
            self.apply_restrictions(replace(held, user=replace(held.user, phone_unreadable=True)))

    def overwritten(self, snapshot: Event) -> User:
        fields = snapshot.user
        assert fields
        # Only signing in to PIN makes a user Active, and that is other code's doing.
        row = self.row or User(id=snapshot.aggregate_id, type=USER_TYPE, status="Invited")
        return replace(
            row,
            company_id=fields.company_id,
            first_name=fields.first_name,
            last_name=fields.last_name,
            middle_name=fields.middle_name,
            phone_number=fields.phone_number,
            email=fields.email,
            email_confirmed_at=snapshot.occurred_at if fields.email else None,
        )

    def rival(self, snapshot: Event) -> UUID | None:
        holder = self._other_holder(snapshot)
        return holder.id if holder else None

    def awaited(self, event: Event) -> UUID | None:
        if event.user and event.user.company_id not in self.surroundings.companies:
            return event.user.company_id
        return self.rival(event)

    def _other_holder(self, snapshot: Event) -> Holder | None:
        number = snapshot.user and snapshot.user.phone_number
        holder = self.surroundings.holders.get(number or "")
        return holder if holder and holder.id != snapshot.aggregate_id else None

    def _obstacle(self, row: User, snapshot: Event) -> Obstacle | None:
        if (company := row.company_id) not in self.surroundings.companies:
            detail = f"company {company} has not come from Talent"
            return Obstacle(Code.COMPANY_NOT_FOUND, detail, True, str(company), company)
        holder = self._other_holder(snapshot)
        if holder is None or row.status == ARCHIVED:
            return None
        if holder.from_talent:  # Its release is probably on its way, in another partition.
            detail = f"the number is held by Talent's user {holder.id}"
            return Obstacle(Code.PHONE_CONFLICT, detail, True, holder.phone_number, holder.id)
        return Obstacle(Code.PHONE_CONFLICT, f"the number is held by PIN's own user {holder.id}")

    def _after_losses(self, row: User, snapshot: Event) -> User:
        """Or a number's next owner could sign in as its last, and a leaver would keep access."""
        if (fields := snapshot.user) is None:
            return row
        if not fields.phone_unreadable and fields.phone_number != row.phone_number:
            row = replace(row, phone_number=None)
        if fields.company_id is not None and fields.company_id != row.company_id:
            row = replace(row, company_id=None)
        return row

    def _with_restoration(self, versions: StatusVersions, event: Event) -> StatusVersions:
        """A restored user gets no role in the company that it returns to. A later move grants one.

        `restored_to` is that company, all zeros until a snapshot names it, and None after a move.
        Set-aside snapshots count too, so that it does not matter when a company arrives.
        """
        if event.status == "Deleted" and versions.status == "Deleted":
            return replace(versions, restored_to=NIL)
        company = event.user and event.user.company_id
        restores = company and event.status and event.version > versions.deletion
        if versions.restored_to is None or not restores:
            return versions
        moved = versions.restored_to not in (NIL, company)
        return replace(versions, restored_to=None if moved else company)

    def _blocked_payload(self, row: User) -> Payload:
        return UserBlockedKafkaEvent(row.id, row.version)

    def _accept(self, row: User, versions: StatusVersions, cause: Event | None) -> list[Payload]:
        self._move_number(row)
        if self._change_access(row, versions, cause):
            return [user_upserted(row), access_changed(row, self.roles)]
        return [user_upserted(row)]

    def _move_number(self, row: User) -> None:
        old, new = _number_in_use(self.row), _number_in_use(row)
        if old and old != new:
            self.freed.append(old)
        if new:
            self.surroundings.holders[new] = Holder(row.id, new, from_talent=True)

    def _change_access(self, row: User, versions: StatusVersions, cause: Event | None) -> bool:
        """Revoke and grant, and say whether the roles changed."""
        moved = self.row is None or self.row.company_id != row.company_id
        if self.row is not None and (moved or versions.status != "Active"):
            self.revokes_sessions = True
        deleted = versions.status == "Deleted"
        if not (moved or deleted):
            return False  # A manager may have narrowed the role, so it is not granted again.
        change = RoleChange(
            cause.id if cause else None,
            self.row.company_id if self.row else None,
            len(self.messages),
        )
        revoked = [role for role in self.roles if deleted or role.scope_type != "Platform"]
        self.revoked_roles += [replace(role, revoked=change) for role in revoked]
        granted = []
        if row.company_id and row.status != ARCHIVED and versions.restored_to is None:
            granted.append(
                Role(row.id, DEFAULT_ROLE, "Organization", row.company_id, granted=change)
            )
        self.roles = [role for role in self.roles if role not in revoked] + granted
        names = (tuple(role.role for role in roles) for roles in (granted, revoked))
        self.changes = self.changes.then(Changes((), *names))
        return bool(granted or revoked)


def may_be_held(event: Event) -> bool:
    return event.status == "Deleted" or _has_no_phone(event)


def _has_no_phone(event: Event) -> bool:
    return event.user is not None and not (event.user.phone_number or event.user.phone_unreadable)


def _number_in_use(row: User | None) -> str | None:
    return row.phone_number if row is not None and row.status != ARCHIVED else None
