"""Gives users back the roles that the sync revoked."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from uuid import UUID

from sqlalchemy import Connection

from admin.actions.audit import Actor
from admin.actions.people import Person
from admin.actions.planning import Action, Report, Step, digest
from admin.actions.refusals import NotFound
from db import journal, roles
from db.entities import USERS
from db.errors import Locked
from db.reports.mass_change import standing_of_users
from domain.changes import row_changes
from domain.entities import Role, RoleChange, User
from domain.role_recovery import Assignment, restoration
from domain.status import ARCHIVED
from tasks import republishing


@dataclass(frozen=True)
class Restoration(Report):
    until: datetime
    users: int
    granted: int
    revoked: int
    left_out: int  # As many as are `skipped`.


@dataclass
class RestoreRoles(Action[Restoration]):
    """Restores the roles of the named users, or of everyone. Repeating it is safe."""

    name = "restore-roles"
    since: datetime
    ids: Sequence[UUID] = ()

    def targets(self, connection: Connection) -> Sequence[UUID]:
        if unknown := set(self.ids) - USERS.existing(connection, self.ids):
            raise NotFound(f"no user has the id {min(unknown)}, so nothing was changed")
        return roles.users_with_revoked_roles(connection, self.since, self.ids)

    def look(self, connection: Connection, keys: Sequence[UUID], lock: bool) -> list[Step]:
        if lock and USERS.try_lock(connection, keys)[1]:
            raise Locked
        users = standing_of_users(connection, keys)
        assignments = roles.assignments(
            connection, [it.id for it in users if it.status != ARCHIVED]
        )
        steps = [self._step(user, assignments.get(user.id, [])) for user in users]
        return [each for each in steps if each.refusal or each.people[0].effects]

    def _step(self, user: User, assignments: list[Assignment]) -> Step:
        if (found := restoration(user, assignments, self.since)) is None:
            why = "Archived" if user.status == ARCHIVED else "no longer in that company"
            return Step(user.id, [Person("User", user.id)], "", refusal=f"the user is {why}")
        (granted, revoked), change = found, RoleChange(company_id=user.company_id)
        saved = [Role(user.id, *each.what, granted=change) for each in granted]
        saved += [Role(user.id, *each.what, id=each.id, revoked=change) for each in revoked]
        changes = row_changes(user, user, *([each.role for each in part] for part in found))
        note = " ".join(f"{'Gets' if each.granted else 'Loses'} {each.role}." for each in saved)
        person = Person("User", user.id, changes.effects, note)
        return Step(user.id, [person], digest(user, saved), facts=changes, work=saved)

    def apply(self, connection: Connection, steps: list[Step], actor: Actor) -> dict[str, object]:
        changes = {each.work[0].user_id: each.facts for each in steps}
        saved, ids = [role for each in steps for role in each.work], list(changes)
        roles.save(connection, saved, f"operator {actor.name}")
        size = republishing.batch_size(connection, "User", ids)  # Whole rows may be large.
        for start in range(0, len(ids), size):
            users = USERS.read(connection, ids[start : start + size])
            USERS.publish(connection, users.values(), with_roles=True)
        journal.add(connection, "User", changes, actor.name, self.name)
        return {"since": self.since, "users": ids}

    def report(self, shared: Report, steps: list[Step], gone: int) -> Restoration:
        return Restoration(
            **vars(shared),
            until=datetime.now(UTC),
            users=len(steps),
            granted=sum(len(each.facts.granted) for each in steps),
            revoked=sum(len(each.facts.revoked) for each in steps),
            left_out=len(shared.skipped),
        )
