"""Runs the sync's transaction, and narrows a failure down to the entry that is to blame."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from uuid import UUID

from msgspec.structs import asdict
from psycopg.errors import StringDataRightTruncation
from sqlalchemy import Connection

from db import entities, entries, queue, write_probe
from db.engine import transaction
from db.errors import Locked, Refused
from db.setup import adoption
from domain.companies import slug_choices
from domain.events import Code, Event, Obstacle
from runtime.errors import Outage, as_failure
from runtime.logs import log
from tasks.running import narrow_down
from tasks.sync.apply import Batch, Commit, apply, give_up
from tasks.sync.take import take

LOCK_SECONDS = 0.25  # For the locks that cannot be skipped, such as another's claim of a number.
ENTRIES_TRIED_ALONE = 100  # After so many, the aggregate is put off and lets other work through.

OnCommit = Callable[[Commit], None]


def apply_due(batch: Batch, on_commit: OnCommit) -> None:
    """Apply all that is due for the batch, calling `on_commit` after each transaction.

    One aggregate's failure delays only that aggregate. An outage is raised.
    """

    def attempt(ids: Sequence[UUID]) -> Exception | None:
        remaining = ids
        while remaining:
            result = _attempt(apply, replace(batch, ids=remaining))
            if isinstance(result, Refused) and ids is batch.ids:  # Probe once, before any split.
                write_probe.raise_if_any_row_would_fail(batch.kind, result, LOCK_SECONDS)
            if isinstance(result, Exception):
                return result
            on_commit(result)
            remaining = result.remaining
        return None

    for key, error in narrow_down(batch.ids, attempt):
        if not isinstance(error, Locked):
            _apply_one_by_one(replace(batch, ids=[key]), on_commit)
        with transaction() as connection:
            put_off = entries.put_off(connection, batch.kind, [key], batch.put_off_seconds)
        on_commit(Commit(put_off=put_off))


def _apply_one_by_one(batch: Batch, on_commit: OnCommit) -> None:
    """Try one aggregate's entries singly.

    An entry that fails even alone is set aside, with what it takes away if that can be written.
    """
    with transaction() as connection:
        queue.replace_used_ids(connection, batch.kind, batch.ids)
        work = take(connection, batch.kind, batch.ids)
    due = work.already_judged + work.due.get(batch.ids[0], [])
    due.sort(key=lambda entry: (entry.state != "pending", entry.id))
    for entry in due[:ENTRIES_TRIED_ALONE]:
        alone = replace(batch, only=entry.id)
        result = _attempt(apply, alone)
        if not isinstance(result, Commit | Locked):
            fault = _too_long(entry.event, result) or _internal(entry.event, result)
            alone = replace(alone, fault=fault)
            result = _attempt(apply, alone)
        if not isinstance(result, Commit | Locked):
            result = _attempt(give_up, alone)
        if isinstance(result, Locked):
            return
        if isinstance(result, Exception):
            raise result
        on_commit(result)
        if not (result.outcomes or result.already_judged):
            return  # The aggregate is locked, and no later entry may overtake this one.


def _attempt(step: Callable[[Connection, Batch], Commit], batch: Batch) -> Commit | Exception:
    """Run the step in a transaction of its own, and return its result or its error."""
    try:
        with transaction(lock_seconds=LOCK_SECONDS, reuse_plans=True) as connection:
            return step(connection, batch)
    except Outage:
        raise
    except Exception as error:
        return error


def _internal(event: Event, error: Exception) -> Obstacle:
    cause = str(as_failure(error))
    log.error("event failed", external_id=event.aggregate_id, cause=cause, exc_info=error)
    return Obstacle(Code.INTERNAL, cause, is_retryable=True)


def _too_long(event: Event, error: Exception) -> Obstacle | None:
    """Name the column of an adopted table that is too short for the event. PostgreSQL does not."""
    fields = event.user or event.tenant
    sqlstate = error.sqlstate if isinstance(error, Refused) else None
    if not fields or sqlstate != StringDataRightTruncation.sqlstate:
        return None
    values = asdict(fields)
    if event.tenant and event.tenant.name:
        values["slug"] = slug_choices(event.tenant.name, event.aggregate_id)[1]
    table = entities.of_type(event.aggregate_type).name
    with transaction() as connection:
        lengths = adoption.lengths(connection, table)
    for column, value in values.items():
        if isinstance(value, str) and len(value) > lengths.get(column, len(value)):
            detail = (
                f"the value for {table}.{column} is longer than its {lengths[column]} characters"
            )
            return Obstacle(Code.INVALID_EVENT, detail)
    return None
