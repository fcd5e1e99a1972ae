"""After a restore, raises every outgoing Version, so that readers stop dropping what is published.

It waits for the re-read first, or a state that Talent has since left would go out under a high Version.
"""

import time

from msgspec.structs import replace
from sqlalchemy import Connection

from db import restores
from db.engine import savepoint, transaction
from db.entities import of_type
from db.errors import Refused
from db.reports import imports
from db.restores import Recovery, Step
from domain.events import AGGREGATE_TYPES, NIL, AggregateType
from domain.outgoing import aggregate_type_of, version_floor
from runtime.logs import log
from tasks import republishing
from tasks.republishing import Skipped
from worker import queues

TURN_SECONDS = 2
RAISED_AT_ONCE = 2_000


def recover() -> None:
    """One turn of it. Each step commits with its progress, so any task may take over."""
    deadline = time.monotonic() + TURN_SECONDS
    while time.monotonic() < deadline:
        with transaction() as connection:
            if (before := restores.lock(connection)) is None:
                return
            restores.save(connection, after := _advance(connection, before))
        queues.send("relay")
        if after is None:
            log.info("every outgoing Version is raised")
        if after in (None, before) or (
            before.step == "changed_meanwhile" and after.step == "changed"
        ):
            return  # It has ended, or waits for something. Beat brings it round again.
    queues.send("recover")


def _advance(connection: Connection, it: Recovery) -> Recovery | None:
    match it.step:
        case "bridge" if restores.bridge_has_caught_up(connection, it.noticed_at):
            return replace(it, step="workers", last_row=imports.last_id(connection))
        case "workers" if restores.workers_have_caught_up(connection, it.last_row):
            return _begin(
                "changed", replace(it, floor=version_floor(time.time()), met_a_lock=False)
            )
        case "changed":  # First, since a block may be among them.
            return _publish_changed(connection, it) or _begin("companies", it)
        case "companies":
            return _raise(connection, "Tenant", it) or _begin("users", it)
        case "users":
            return _raise(connection, "User", it) or _begin("changed_meanwhile", it)
        case "changed_meanwhile":
            again = _begin("changed", replace(it, met_a_lock=False)) if it.met_a_lock else None
            return _publish_changed(connection, it) or again
    return it


def _begin(step: Step, it: Recovery) -> Recovery:
    return replace(it, step=step, last_row=0, last_id=NIL)


def _publish_changed(connection: Connection, it: Recovery) -> Recovery | None:
    """An entity that has been published since its version was raised is above the floor."""
    if not (changes := restores.changes(connection, it, republishing.BATCH_SIZE)):
        return None
    if republishing.is_crowded(connection):
        return it
    keys = [each.key for each in changes]
    size = min(republishing.batch_size(connection, kind, keys) for kind in AGGREGATE_TYPES)
    changes, skipped = changes[:size], Skipped()
    for kind in AGGREGATE_TYPES:
        if ids := list(
            {each.key for each in changes if aggregate_type_of(each.event_type) == kind}
        ):
            republishing.publish_again(connection, kind, ids, skipped, up_to=it.floor)
    return replace(it, last_row=changes[-1].id, met_a_lock=it.met_a_lock or bool(skipped.locked))


def _raise(connection: Connection, kind: AggregateType, it: Recovery) -> Recovery | None:
    table = of_type(kind)
    if not (
        ids := table.ids_after(connection, it.last_id, RAISED_AT_ONCE, f"version < {it.floor}")
    ):
        return None
    parts, locked = [ids], False
    while parts:
        part = parts.pop()
        try:
            with savepoint(connection):
                locked |= table.raise_versions(connection, part, it.floor) < len(part)
        except Refused as refusal:
            if half := len(part) // 2:
                parts += [part[:half], part[half:]]
            else:
                log.error(
                    "its Version could not be raised", external_id=part[0], cause=str(refusal)
                )
    return replace(it, last_id=ids[-1], met_a_lock=it.met_a_lock or locked)
