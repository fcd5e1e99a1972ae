"""After a restore, raises every outgoing Version, so that readers stop dropping what is published.

It waits for the re-read first. Otherwise a state that Talent has since left would go out under a
high Version.
"""

import time
from collections.abc import Sequence
from uuid import UUID

from msgspec.structs import replace
from sqlalchemy import Connection

from db import queue
from db import recovery as progress
from db.bulk import try_lock
from db.engine import transaction
from db.entities import of_type
from db.recovery import Recovery, Step
from domain.events import AGGREGATE_TYPES, NIL, AggregateType
from domain.outgoing import version_floor
from runtime.logs import log
from tasks import republishing
from tasks.republishing import Skipped
from tasks.running import one_turn, write_all_but_refused
from worker import queues

RAISED_AT_ONCE = 2_000


def recover() -> None:
    """Work on the recovery for one turn. Each step commits its progress, so any task may take over."""
    for _ in one_turn():
        with transaction() as connection:
            if not (try_lock(connection, "recovery") and (before := progress.lock(connection))):
                return
            progress.save(connection, after := _advance(connection, before))
        queues.send("relay")
        if after is None:
            log.info("every outgoing Version is raised")
            return
        if after == before or (before.step, after.step) == ("changed_meanwhile", "changed"):
            return  # It waits for the bridge, the relay or a lock. Beat brings it round again.
    queues.send("recover")


def _advance(connection: Connection, recovery: Recovery) -> Recovery | None:
    """Do the next piece of the recovery, and return its new state, or None once it has ended."""

    def begin(step: Step, **changes: object) -> Recovery:
        if step in ("changed", "changed_meanwhile"):
            progress.note_unsent(connection)
        return replace(recovery, step=step, last_row=0, last_id=NIL, **changes)

    match recovery.step:
        case "bridge" if progress.bridge_has_caught_up(connection, recovery.noticed_at):
            return replace(recovery, step="workers", last_row=queue.last_id(connection))
        case "workers" if progress.workers_have_caught_up(connection, recovery.last_row):
            return begin("changed", floor=version_floor(time.time()), met_a_lock=False)
        case "changed":  # These go first, since a block may be among them.
            return _publish_changed(connection, recovery) or begin("companies")
        case "companies":
            return _raise_versions(connection, "Tenant", recovery) or begin("users")
        case "users":
            return _raise_versions(connection, "User", recovery) or begin("changed_meanwhile")
        case "changed_meanwhile":
            if further := _publish_changed(connection, recovery):
                return further
            return begin("changed", met_a_lock=False) if recovery.met_a_lock else None
    return recovery


def _publish_changed(connection: Connection, recovery: Recovery) -> Recovery | None:
    """Publish the next entities that may have gone out under a used Version. None means that all have."""
    if not (changes := progress.changes(connection, recovery, republishing.BATCH_SIZE)):
        return None
    if republishing.is_crowded(connection):
        return recovery
    keys = [key for _, key in changes]
    size = min(republishing.batch_size(connection, kind, keys) for kind in AGGREGATE_TYPES)
    skipped = Skipped()
    for kind in AGGREGATE_TYPES:
        republishing.publish_again(
            connection, kind, list(set(keys[:size])), skipped, recovery.floor
        )
    last_row, last_id = changes[:size][-1]
    met_a_lock = recovery.met_a_lock or bool(skipped.locked)
    return replace(recovery, last_row=last_row, last_id=last_id, met_a_lock=met_a_lock)


def _raise_versions(
    connection: Connection, kind: AggregateType, recovery: Recovery
) -> Recovery | None:
    """Raise the next entities' counters to the floor. None means that all have been raised."""
    table, met_a_lock = of_type(kind), recovery.met_a_lock

    def write(part: Sequence[UUID]) -> None:
        nonlocal met_a_lock
        met_a_lock |= table.raise_versions(connection, part, recovery.floor) < len(part)

    ids = table.ids_after(
        connection, recovery.last_id, RAISED_AT_ONCE, f"version < {recovery.floor}"
    )
    for key, cause in write_all_but_refused(connection, ids, write).items():
        log.error("its Version could not be raised", external_id=key, cause=cause)
    return replace(recovery, last_id=ids[-1], met_a_lock=met_a_lock) if ids else None
