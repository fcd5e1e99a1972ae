"""Runs the steps of the recovery from a restore.

It reads PIN's topics for what was lost, and waits until Talent's have been read again. It then applies
PIN's own blocks and erasures again, and raises every outgoing Version, so that readers stop dropping
what is published. Without the wait, a state that Talent has since left would go out under a high Version.
"""

import time
from collections.abc import Sequence
from uuid import UUID

from msgspec.structs import replace
from sqlalchemy import Connection

from db import incidents, lost_messages, queue
from db import recovery as progress
from db.bulk import try_lock
from db.engine import transaction
from db.entities import of_type
from db.positions import RESTORED
from db.recovery import Offset, Recovery, Step
from domain.events import AGGREGATE_TYPES, NIL, AggregateType
from domain.outgoing import version_floor
from runtime.errors import MissingAcl, Outage
from runtime.logs import log
from tasks import republishing
from tasks.recovery import own_changes
from tasks.republishing import Skipped
from tasks.running import one_turn, write_all_but_refused
from worker import queues

RAISED_AT_ONCE = 2_000
SETTLED_AT_ONCE = 100


def recover() -> None:
    """Work on the recovery for one turn. Each step commits its progress, so any task may take over."""
    for _ in one_turn():
        with transaction() as connection:
            if not (try_lock(connection, "recovery") and (before := progress.lock(connection))):
                return
            after = _advance(connection, before)
            progress.save(connection, after)
        queues.send("relay")
        if after is None:
            log.info("every outgoing Version is raised")
            return
        starts_over = (before.step, after.step) == ("changed_meanwhile", "changed")
        if after == before or starts_over or (after.step, after.last_id) == ("own_left", NIL):
            return  # It waits for the bridge, the relay or a lock. Beat brings it round again.
    queues.send("recover")


def _advance(connection: Connection, recovery: Recovery) -> Recovery | None:
    """Do the next piece of the recovery, and return its new state, or None once it has ended."""

    def begin(step: Step, **changes: object) -> Recovery:
        if step in ("changed", "changed_meanwhile"):
            progress.note_unsent(connection)
        return replace(recovery, step=step, last_row=0, last_id=NIL, **changes)

    def end() -> Recovery | None:
        return begin("own_left") if lost_messages.page(connection, NIL, 1) else None

    match recovery.step:
        case "topics":
            offsets = _read_topics(connection, recovery)
            return replace(recovery, offsets=offsets) if offsets else begin("bridge")
        case "bridge" if progress.bridge_has_caught_up(connection, recovery.noticed_at):
            return replace(recovery, step="workers", last_row=queue.last_id(connection))
        case "workers" if progress.workers_have_caught_up(connection, recovery.last_row):
            return begin("own", floor=version_floor(time.time()), met_a_lock=False)
        case "own":
            return _settle(connection, recovery) or begin("changed")
        case "changed":  # These go first, since a block may be among them.
            return _publish_changed(connection, recovery) or begin("companies")
        case "companies":
            return _raise_versions(connection, "Tenant", recovery) or begin("users")
        case "users":
            return _raise_versions(connection, "User", recovery) or begin("changed_meanwhile")
        case "changed_meanwhile":
            if further := _publish_changed(connection, recovery):
                return further
            return begin("changed", met_a_lock=False) if recovery.met_a_lock else end()
        case "own_left":
            return _settle(connection, recovery) or end()
    return recovery


def _read_topics(connection: Connection, recovery: Recovery) -> list[Offset]:
    """Read on in PIN's topics, or say in the incident why that fails. Return what is left to read."""
    try:
        return own_changes.read_topics(connection, recovery)
    except Outage as outage:
        cause = str(outage).partition(":")[0]  # The detail changes from try to try.
        with transaction() as other:
            if isinstance(outage, MissingAcl) and not incidents.about(other, "RESTORED", [""]):
                return []  # An operator has closed the incident, and so does without the topics.
            sentence = (
                f"PIN's topics could not be read, and only blocks go out until they are: {cause}."
            )
            incidents.amend(other, RESTORED, sentence)
        raise


def _settle(connection: Connection, recovery: Recovery) -> Recovery | None:
    """Apply the next lost blocks and erasures again. Return None once all have been tried."""
    if not (page := lost_messages.page(connection, recovery.last_id, SETTLED_AT_ONCE)):
        return None
    own_changes.settle(connection, page, recovery.since)
    return replace(recovery, last_id=page[-1].key)


def _publish_changed(connection: Connection, recovery: Recovery) -> Recovery | None:
    """Publish the next entities that may have gone out under a used Version, or return None."""
    if not (changes := progress.changes(connection, recovery, republishing.BATCH_SIZE)):
        return None
    if republishing.is_crowded(connection):
        return recovery
    keys = [key for _, key in changes]
    size = min(republishing.batch_size(connection, kind, keys) for kind in AGGREGATE_TYPES)
    batch, skipped = list(set(keys[:size])), Skipped()
    for kind in AGGREGATE_TYPES:
        republishing.publish_again(connection, kind, batch, skipped, recovery.floor)
    last_row, last_id = changes[:size][-1]
    met_a_lock = recovery.met_a_lock or bool(skipped.locked)
    return replace(recovery, last_row=last_row, last_id=last_id, met_a_lock=met_a_lock)


def _raise_versions(
    connection: Connection, kind: AggregateType, recovery: Recovery
) -> Recovery | None:
    """Raise the next entities' counters to the floor. Return None once all have been raised."""
    table, met_a_lock = of_type(kind), recovery.met_a_lock

    def write(part: Sequence[UUID]) -> None:
        nonlocal met_a_lock
        met_a_lock |= table.raise_versions(connection, part, recovery.floor) < len(part)

    below_floor = f"version < {recovery.floor}"
    ids = table.ids_after(connection, recovery.last_id, RAISED_AT_ONCE, below_floor)
    for key, cause in write_all_but_refused(connection, ids, write).items():
        log.error("its Version could not be raised", external_id=key, cause=cause)
    return replace(recovery, last_id=ids[-1], met_a_lock=met_a_lock) if ids else None
