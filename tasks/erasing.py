"""Removes Archived users' personal data, for an operator and for the recovery from a restore."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from uuid import UUID

from msgspec.structs import replace
from sqlalchemy import Connection

from db import aggregates, erasure, journal, outbox, replicas, set_aside
from db.aggregates import States
from db.entities import USERS
from domain.changes import Changes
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


def survey(connection: Connection, ids: Sequence[UUID], states: States) -> list[Erased]:
    """Say what an erasure would remove for each user."""
    columns = erasure.filled_columns(connection, ids)
    letters, events = erasure.set_aside_ids(connection, ids), erasure.finished_ids(connection, ids)
    pending = erasure.pending_ids(connection, ids)
    unsent = Counter(outbox.snapshots_of(connection, ids).values())
    return [
        Erased(
            key,
            columns.get(key, []),
            dead_letters=len(letters[key]),
            events=len(events[key]) + len(letters[key]),
            outbox_rows=unsent[key],
            pending=len(pending[key]),
            alive_in_talent=key in states and states[key].status != "Deleted",
        )
        for key in ids
    ]


def erase(connection: Connection, ids: Sequence[UUID], actor: str) -> None:
    """Erase the users and publish them without their data. Hold the locks on their rows and states."""
    rows, columns = USERS.read(connection, ids), erasure.filled_columns(connection, ids)
    outbox.remove(connection, outbox.snapshots_of(connection, ids))
    USERS.publish(connection, [replace(row, **dict.fromkeys(PERSONAL)) for row in rows.values()])
    replicas.revoke_sessions(connection, rows)
    erasure.blank_pending_strays(connection, ids)  # First, since entries move on from the queue.
    letters = erasure.set_aside_ids(connection, ids)
    for key in ids:
        _discard_set_aside(connection, key, letters[key])
    erasure.blank(connection, ids)
    changes = {key: Changes(("erased",), tuple(columns.get(key, ()))) for key in ids}
    journal.add(connection, "User", changes, actor, "erase")


def _discard_set_aside(connection: Connection, key: UUID, ids: list[int]) -> None:
    """Discard the user's set-aside entries, and record the highest erased Version."""
    highest = 0
    for start in range(0, len(ids), ENTRIES_AT_ONCE):
        part = ids[start : start + ENTRIES_AT_ONCE]
        # A record under the user's key may name another aggregate, whose lock and sync state it has.
        owners: dict[AggregateType, set[UUID]] = defaultdict(set)
        for entry in set_aside.by_ids(connection, part):
            owners[entry.event.aggregate_type].add(entry.event.aggregate_id)
        for kind, keys in owners.items():
            states = aggregates.lock(connection, kind, keys)
            current = set_aside.by_ids(connection, part)  # Read them again, under the locks.
            entries = [each for each in current if each.event.aggregate_type == kind]
            outcomes.save(connection, kind, [discard(each) for each in entries], states, states)
            versions = [each.event.version for each in entries if each.event.is_readable]
            highest = max([highest, *versions])
    states = aggregates.read(connection, "User", [key])
    erased = {
        owner: erased_state(each, max(highest, each.version, each.erased or 0))
        for owner, each in states.items()
    }
    aggregates.save(connection, "User", erased, states)
