"""Removes Archived users' personal data, for an operator and for the recovery from a restore."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from uuid import UUID

from msgspec.structs import replace
from sqlalchemy import Connection

from db import aggregates, erasure, outbox, replicas, set_aside
from db.aggregates import States
from db.entities import USERS
from domain.entities import User
from domain.entries import discard
from domain.events import AggregateType
from domain.safeguards.erasure import PERSONAL, erased_state
from tasks.sync import outcomes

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
            events = f"{self.pending:,} pending event{'s' * (self.pending > 1)}"
            found.append(f"{self.user_id} has {events}, which a worker has yet to blank.")
        if self.alive_in_talent:
            found.append(
                f"Talent has not deleted {self.user_id}, so its next snapshot would bring the data back."
            )
        return found


def erase(
    connection: Connection, ids: Sequence[UUID], rows: Mapping[UUID, User], states: States
) -> list[Erased]:
    """Erase the users and publish them without their data. Hold the locks on their rows and states."""
    unsent = outbox.snapshots_of(connection, ids)
    outbox.remove(connection, unsent)
    USERS.publish(connection, [replace(row, **dict.fromkeys(PERSONAL)) for row in rows.values()])
    replicas.revoke_sessions(connection, rows)
    return [
        Erased(
            key,
            columns=erasure.blank_row(connection, key) if key in rows else [],
            dead_letters=_discard_set_aside(connection, key),
            events=erasure.blank_history(connection, key),
            outbox_rows=list(unsent.values()).count(key),
            pending=erasure.count_pending(connection, key),
            alive_in_talent=key in states and states[key].status != "Deleted",
        )
        for key in ids
    ]


def _discard_set_aside(connection: Connection, key: UUID) -> int:
    """Discard the user's set-aside entries and return their count. Record the highest erased Version."""
    ids, highest = erasure.set_aside_ids(connection, key), 0
    for start in range(0, len(ids), ENTRIES_AT_ONCE):
        part = ids[start : start + ENTRIES_AT_ONCE]
        # A record under the user's key may name another aggregate, whose lock and sync state it has.
        owners: dict[AggregateType, set[UUID]] = defaultdict(set)
        for entry in set_aside.by_ids(connection, part):
            owners[entry.event.aggregate_type].add(entry.event.aggregate_id)
        for kind, keys in owners.items():
            states = aggregates.lock(connection, kind, keys)
            entries = [
                each
                for each in set_aside.by_ids(connection, part)
                if each.event.aggregate_type == kind
            ]
            outcomes.save(connection, kind, [discard(each) for each in entries], states, states)
            highest = max(
                [highest, *(each.event.version for each in entries if each.event.is_readable)]
            )
    states = aggregates.read(connection, "User", [key])
    erased = {
        owner: erased_state(each, max(highest, each.version, each.erased or 0))
        for owner, each in states.items()
    }
    aggregates.save(connection, "User", erased, states)
    return len(ids)
