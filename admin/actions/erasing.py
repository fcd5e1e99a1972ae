"""Removes the personal data of Archived users (R7). Ids and the audit trail stay."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from uuid import UUID

from sqlalchemy import Connection

from admin.actions import audit
from admin.actions.audit import Actor
from admin.actions.refusals import Invalid, NotFound, NotNow, checked_reason, retry_on_lock
from db import aggregates
from db.entities import USERS
from db.errors import Locked
from domain.entities import User
from domain.status import ARCHIVED, AggregateState
from tasks import erasing
from tasks.erasing import Erased
from worker import queues

MOST_USERS = 1_000


@dataclass(frozen=True)
class Erasure:
    dry_run: bool
    users: list[Erased]


def erase(ids: Sequence[UUID], actor: Actor, reason: str | None, dry_run: bool = False) -> Erasure:
    """Erase all of the users in one transaction, or none of them. Repeating an erasure is safe."""
    reason = checked_reason(reason, dry_run)
    if not 0 < len(distinct := list(dict.fromkeys(ids))) <= MOST_USERS:
        raise Invalid("user_ids", f"must name from 1 to {MOST_USERS:,} users")
    done = retry_on_lock(partial(_erase, distinct, actor, reason, dry_run), scans=True)
    queues.send("relay")
    return Erasure(dry_run, done)


def _erase(
    ids: list[UUID], actor: Actor, reason: str | None, dry_run: bool, connection: Connection
) -> list[Erased]:
    states = aggregates.lock(connection, "User", ids)
    rows, busy = USERS.try_lock(connection, ids)
    if busy:
        raise Locked
    for key in ids:
        _refuse_unless_archived(key, rows.get(key), states.get(key))
    done = erasing.erase(connection, ids, rows, states)
    audit.record(connection, actor, "erase", reason, users=ids)
    if dry_run:
        connection.rollback()
    return done


def _refuse_unless_archived(key: UUID, row: User | None, state: AggregateState | None) -> None:
    """Refuse a user who is not Archived. Accept a deleted user with no row, whose events may be stored."""
    if row is None and state is None:
        raise NotFound(f"no user has the id {key}, so nothing was erased")
    is_archived = row.status == ARCHIVED if row else state is not None and state.status == "Deleted"
    if state and state.held:  # Closing its dead letter would forget the change.
        raise NotNow(
            f"a change of {key} is held, so nothing was erased: approve or reject it first"
        )
    if not is_archived:
        raise NotNow(f"the user {key} is not Archived, so nothing was erased")
