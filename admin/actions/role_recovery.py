"""Gives users back the roles that the sync revoked."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from uuid import UUID

from sqlalchemy import Connection

from admin.actions import audit
from admin.actions.audit import Actor
from admin.actions.display import counted
from admin.actions.refusals import Invalid, NotFound, checked_reason, retry_on_lock
from db import roles
from db.bulk import now
from db.engine import transaction
from db.entities import USERS
from db.errors import Locked
from domain.entities import Role, RoleChange
from domain.events import NIL
from domain.role_recovery import restoration
from tasks.republishing import BATCH_SIZE, batch_size
from worker import queues


@dataclass(frozen=True)
class Restoration:
    """Reports how many users had, or in a dry run would have, their roles changed."""

    dry_run: bool
    until: datetime
    users: int
    granted: int
    revoked: int
    left_out: int  # Archived, or no longer in the company in which they lost their roles.

    @property
    def summary(self) -> str:
        line = (
            f"{'Would restore' if self.dry_run else 'Restored'} the roles of {counted(self.users, 'user')}: "
            f"{self.granted:,} granted, {self.revoked:,} revoked."
        )
        left_out = f" Left out, since they are Archived or in another company: {self.left_out:,}."
        return line + left_out if self.left_out else line


def restore(
    ids: Sequence[UUID],
    since: str,
    actor: Actor,
    reason: str | None,
    dry_run: bool = False,
    until: datetime | None = None,
) -> Restoration:
    """Restore the roles of the named users, or of everyone. Each batch commits, and repeating is safe.

    Pass a dry run's `until` to leave out the users who have lost roles only since that run.
    """
    reason = checked_reason(reason, dry_run)
    start = _checked_time(since)
    with transaction() as connection:
        if unknown := set(ids) - USERS.existing(connection, ids):
            raise NotFound(f"no user has the id {min(unknown)}, so nothing was changed")
        until = until or now(connection)
    counts: Counter[str] = Counter()
    after = NIL
    while True:
        with transaction() as connection:
            batch = roles.users_with_revoked_roles(connection, start, until, ids, after, BATCH_SIZE)
            batch = batch[: batch_size(connection, "User", batch)]
        if not batch:
            names = ("users", "granted", "revoked", "left_out")
            return Restoration(dry_run, until, *(counts[name] for name in names))
        counts += retry_on_lock(partial(_restore_batch, batch, start, actor, reason, dry_run))
        queues.send("relay")
        after = batch[-1]


def _restore_batch(
    ids: list[UUID],
    since: datetime,
    actor: Actor,
    reason: str | None,
    dry_run: bool,
    connection: Connection,
) -> Counter[str]:
    users, busy = (USERS.read(connection, ids), ()) if dry_run else USERS.try_lock(connection, ids)
    if busy:
        raise Locked
    assignments = roles.assignments(connection, ids)
    counts: Counter[str] = Counter()
    rows, changes = [], []
    for key, user in users.items():
        if (found := restoration(user, assignments[key], since)) is None:
            counts["left_out"] += 1
        elif any(found):
            granted, revoked = found
            counts.update(users=1, granted=len(granted), revoked=len(revoked))
            rows.append(user)
            change = RoleChange(company_id=user.company_id)
            changes += [Role(key, *each.what, granted=change) for each in granted]
            changes += [Role(key, *each.what, id=each.id, revoked=change) for each in revoked]
    if rows and not dry_run:
        roles.save(connection, changes, f"operator {actor.name}")
        USERS.publish(connection, rows, with_roles=True)
        restored = [row.id for row in rows]
        audit.record(connection, actor, "restore-roles", reason, since=since, users=restored)
    return counts


def _checked_time(text: str) -> datetime:
    try:
        time = datetime.fromisoformat(text.strip().upper())
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        problem = "is not an ISO 8601 time, such as 2026-12-01T09:30:00+03:00"
        raise Invalid("since", problem) from None
