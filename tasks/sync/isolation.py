"""Runs the sync's transaction, and narrows a failure down to the entry that is to blame."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from msgspec.structs import asdict
from psycopg.errors import StringDataRightTruncation
from sqlalchemy import Connection

from db import aggregates, entities, inbox, schema, write_probe
from db.engine import transaction
from db.errors import Locked, Refused
from db.setup import adoption
from domain.companies import slug_choices
from domain.events import Code, Event, Obstacle
from runtime.errors import Outage, as_failure
from runtime.logs import log
from tasks.sync.apply import Batch, Commit, apply, give_up, put_off
from tasks.sync.mass_change import DecideAgain

LOCK_SECONDS = 0.25  # For the locks that cannot be skipped, such as another's claim of a number.
SAMPLE_ROWS = 20
PROOF_ROWS = 5  # Of the sample. Some of it may be locked by other tasks.
ENTRIES_TRIED_ALONE = 100  # Then the aggregate is put off, and lets other work through.


def apply_due(batch: Batch, checked: bool = False) -> Iterator[Commit]:
    """Apply all that is due for the batch, and yield each commit. An outage is raised."""
    while isinstance(result := _attempt(apply, batch), Commit):
        yield result
        if not result.remaining:
            return
        batch = replace(batch, ids=result.remaining)
    if isinstance(result, Refused) and not checked:
        _rule_out_an_outage(batch, result)
    if half := len(batch.ids) // 2:
        yield from apply_due(replace(batch, ids=batch.ids[:half]), checked=True)
        yield from apply_due(replace(batch, ids=batch.ids[half:]), checked=True)
        return
    if not isinstance(result, Locked):
        yield from _apply_one_by_one(batch)
    with transaction() as connection:
        commit = put_off(connection, batch)  # Whatever is still due.
    yield commit


def _apply_one_by_one(batch: Batch) -> Iterator[Commit]:
    """An entry that fails even alone is set aside, with what it takes away if that can be written."""
    with transaction() as connection:
        entries = inbox.due(connection, batch.kind, batch.ids, ENTRIES_TRIED_ALONE)
    for entry in sorted(entries, key=lambda entry: entry.state != "pending"):
        alone = replace(batch, only=entry.id)
        result = _attempt(apply, alone)
        if not isinstance(result, Commit | Locked):
            alone = replace(
                alone, fault=_too_long(entry.event, result) or _internal(entry.event, result)
            )
            result = _attempt(apply, alone)
        if not isinstance(result, Commit | Locked):
            result = _attempt(give_up, alone)
        if isinstance(result, Locked):
            return
        if isinstance(result, Exception):
            raise result
        yield result
        if not result.outcomes:  # It is locked, and no later entry may overtake this one.
            return


def _internal(event: Event, error: Exception) -> Obstacle:
    cause = str(as_failure(error))
    log.error("event failed", external_id=event.aggregate_id, cause=cause, exc_info=error)
    return Obstacle(Code.INTERNAL, cause, retried=True)


def _too_long(event: Event, error: Exception) -> Obstacle | None:
    """PostgreSQL does not say which column of an adopted table is too short, so look."""
    fields = event.user or event.tenant
    if not (
        fields
        and isinstance(error, Refused)
        and error.sqlstate == StringDataRightTruncation.sqlstate
    ):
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


def _attempt(step: Callable[[Connection, Batch], Commit], batch: Batch) -> Commit | Exception:
    while True:
        try:
            with transaction(lock_seconds=LOCK_SECONDS) as connection:
                return step(connection, batch)
        except DecideAgain as again:
            batch = replace(batch, spared=again.spared)
        except Outage:
            raise
        except Exception as error:
            return error


def _rule_out_an_outage(batch: Batch, refusal: Refused) -> None:
    """Raise if the refusal would strike any row alike.

    Its SQLSTATE cannot tell, since a trigger or a row policy may raise any for one row. So the writes
    are tried with no rows, and then a few stored rows are written and published as they stand.
    """
    with transaction(lock_seconds=LOCK_SECONDS) as connection:
        schema.require_current(connection)
        write_probe.write_no_rows(connection)
        rows = set(aggregates.sample(connection, batch.kind, SAMPLE_ROWS))
        connection.rollback()
    write_again = entities.of_type(batch.kind).publish_as_it_stands
    alike = 0
    while rows and alike < PROOF_ROWS:
        try:
            with transaction(lock_seconds=LOCK_SECONDS) as connection:
                if write_again(connection, rows.pop()):
                    connection.rollback()
                    return
        except Refused as also:
            if also.sqlstate == refusal.sqlstate:
                alike += 1
    if alike > 1:
        raise refusal
