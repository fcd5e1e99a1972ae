"""Removes the personal data of Archived users (R7). Ids and the audit trail stay."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from uuid import UUID

from msgspec.structs import replace
from sqlalchemy import Connection

from admin.actions import audit
from admin.actions.audit import Actor
from admin.actions.display import counted
from admin.actions.refusals import Invalid, NotFound, NotNow, checked_reason, retry_on_lock
from db import aggregates, erasure, outbox, replicas, set_aside
from db.entities import USERS
from db.errors import Locked
from domain.entities import User
from domain.entries import discard
from domain.safeguards.erasure import PERSONAL, erased_state
from domain.status import ARCHIVED, AggregateState
from tasks.sync import outcomes
from worker import queues

MOST_USERS = 1_000
ENTRIES_AT_ONCE = 30


@dataclass(frozen=True)
class Erased:
    """Reports what was, or in a dry run would be, removed for one user."""

    user_id: UUID
    columns: list[str]
    dead_letters: int  # Closed entries, including those that were waiting for a retry.
    events: int  # Blanked in the history.
    outbox_rows: int
    pending: int  # Events that no worker has judged yet. Each is blanked when one does.
    alive_in_talent: bool  # If so, Talent's next snapshot brings the data back.

    @property
    def warnings(self) -> list[str]:
        found = []
        if self.pending:
            events = counted(self.pending, "pending event")
            found.append(f"{self.user_id} has {events}, which a worker has yet to blank.")
        if self.alive_in_talent:
            found.append(
                f"Talent has not deleted {self.user_id}, so its next snapshot would bring the data back."
            )
        return found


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

    unsent = outbox.snapshots_of(connection, ids)
    outbox.remove(connection, unsent)
    USERS.publish(connection, [replace(row, **dict.fromkeys(PERSONAL)) for row in rows.values()])
    replicas.revoke_sessions(connection, rows)
    done = [
        Erased(
            key,
            columns=erasure.blank_row(connection, key) if key in rows else [],
            dead_letters=_discard_set_aside(connection, key, states.get(key)),
            events=erasure.blank_history(connection, key),
            outbox_rows=list(unsent.values()).count(key),
            pending=erasure.count_pending(connection, key),
            alive_in_talent=key in states and states[key].status != "Deleted",
        )
        for key in ids
    ]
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


def _discard_set_aside(connection: Connection, key: UUID, state: AggregateState | None) -> int:
    """Discard the user's set-aside entries and return their count. Record the highest erased Version."""
    count, highest = 0, max(state.version, state.erased or 0) if state else 0
    states = {key: state} if state else {}
    while ids := erasure.set_aside_ids(connection, key, ENTRIES_AT_ONCE):
        entries = set_aside.by_ids(connection, ids)
        discarded = [discard(each) for each in entries]
        states = outcomes.save(connection, "User", discarded, states, states)
        count += len(entries)
        versions = [each.event.version for each in entries if each.event.is_readable]
        highest = max([highest, *versions])
    erased = {key: erased_state(each, highest) for key, each in states.items()}
    aggregates.save(connection, "User", erased, states)
    return count
