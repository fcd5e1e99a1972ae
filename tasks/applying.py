"""Runs the sync's transaction, and narrows a failure down to the event that is to blame."""

from collections.abc import Iterator, Sequence
from uuid import UUID

from psycopg2.errors import LockNotAvailable

from db.common.engine import as_failure, engine
from db.common.rows import prefer_indexes
from db.sync import due, inbox
from domain.events import AggregateType, Code, Obstacle
from runtime.errors import Outage
from runtime.logs import log
from tasks import transaction
from tasks.transaction import Commit


def apply_due(kind: AggregateType, ids: Sequence[UUID]) -> Iterator[Commit]:
    """Apply all that is due for these aggregates, and yield each commit."""
    while True:
        commit = _attempt(kind, ids)
        if isinstance(commit, Exception):
            break
        yield commit
        if not commit.full:
            return
    if len(ids) > 1:
        yield from apply_due(kind, ids[: len(ids) // 2])
        yield from apply_due(kind, ids[len(ids) // 2 :])
        return
    with engine().begin() as connection:
        prefer_indexes(connection)
        entry_ids = inbox.due_ids(connection, kind, ids[0])
        due.renew(connection, kind, ids[0])  # They have a task, so the sweeper must add none.
    for entry_id in entry_ids:
        commit = _apply_alone(kind, ids[0], entry_id)
        yield commit
        if commit.locked_out:
            return


def _apply_alone(kind: AggregateType, key: UUID, entry_id: int) -> Commit:
    """If it fails even alone, set it aside, with what it takes away if that much can be written."""
    error = _attempt(kind, [key], entry_id)
    if isinstance(error, Commit):
        return error
    if isinstance(getattr(error, "orig", error), LockNotAvailable):
        return Commit([], locked_out=key)
    fault = Obstacle(Code.INTERNAL, str(as_failure(error)), retried=True)
    log.error("event failed", external_id=key, cause=fault.detail, exc_info=error)
    commit = _attempt(kind, [key], entry_id, fault)
    if isinstance(commit, Commit):
        return commit
    with engine().begin() as connection:
        return transaction.set_aside(connection, kind, key, entry_id, fault)


def _attempt(
    kind: AggregateType, ids: Sequence[UUID], only: int | None = None, fault: Obstacle | None = None
) -> Commit | Exception:
    """An outage is raised. Any other error is returned, since some event may be to blame."""
    try:
        with engine().begin() as connection:
            return transaction.apply(connection, kind, ids, only, fault)
    except Exception as error:
        if isinstance(as_failure(error), Outage):
            raise
        return error
