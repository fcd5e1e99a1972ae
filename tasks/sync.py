"""The sync task: apply what is due for some aggregates, then enqueue whatever follows."""

from collections import Counter, defaultdict
from typing import Any
from uuid import UUID

from celery.exceptions import Ignore, Reject

from domain.events import AggregateType
from domain.verdicts import Verdict
from runtime.outages import Watch
from tasks.applying import apply_due
from tasks.guard import guarded
from tasks.journal import log_event
from tasks.transaction import Commit
from tasks.wake import wake_for, wake_rows
from worker import queues
from worker.app import app

LOCKED_OUT_SECONDS = 2

_watch = Watch()


class Waiting(Exception):
    """What Flower shows as the cause of a retry."""


@app.task(name="sync", bind=True, max_retries=None)
def sync(self: Any, kind: AggregateType, ids: list[str]) -> dict[str, int]:
    """Returns how many events ended in each action, which Flower shows."""
    # Celery runs a delayed task ahead of the queue, where packs of retries would hold up a block.
    if self.request.eta and len(ids) > 1 and queues.send_to_back(self.request):
        raise Ignore
    imported = self.request.delivery_info.get("priority") == queues.IMPORT_PRIORITY
    actions: Counter[str] = Counter()
    last: dict[int, tuple[UUID, Verdict]] = {}
    with guarded(_watch):
        for commit in apply_due(kind, [UUID(key) for key in ids]):
            _follow_up(commit)
            if commit.locked_out:
                queues.send_sync([(kind, commit.locked_out)], countdown=LOCKED_OUT_SECONDS)
            actions.update(verdict.action for _, verdict in commit.verdicts)
            last |= {
                verdict.id: (event.aggregate_id, verdict) for event, verdict in commit.verdicts
            }

    waiting: dict[float, dict[UUID, Verdict]] = defaultdict(dict)
    for key, verdict in last.values():
        if verdict.delay is not None:
            waiting[verdict.delay][key] = verdict
    if waiting:
        _go_round(self, kind, waiting, imported)
    return dict(actions)


def _follow_up(commit: Commit) -> None:
    if commit.published:
        queues.send("relay")
    for event, verdict in commit.verdicts:
        log_event(event, verdict.action, verdict.reason or verdict.error)
    if new_letters := [verdict.id for _, verdict in commit.verdicts if verdict.new_letter]:
        queues.send("announce", new_letters)
    # A company can commit just after its user looked for it, and just before that user is marked
    # as waiting. So both sides look again after their own commit, and one of them sees the other.
    if commit.freed:
        wake_for(commit.freed)
    wake_rows([verdict.id for _, verdict in commit.verdicts if verdict.waits_for])


def _go_round(
    task: Any, kind: AggregateType, waiting: dict[float, dict[UUID, Verdict]], imported: bool
) -> None:
    """Retry with the keys that must wait (R4). Those on another attempt get a task of their own."""
    soonest, *later = sorted(waiting)
    for delay in later:
        queues.send_sync(
            [(kind, key) for key in waiting[delay]], imported=imported, countdown=delay
        )
    codes = sorted({str(verdict.code) for verdict in waiting[soonest].values()})
    keys = [str(key) for key in waiting[soonest]]
    try:
        task.retry(args=(kind, keys), countdown=soonest, exc=Waiting(", ".join(codes)))
    except Reject:
        return  # Redis is away. The due time is in the inbox, where the sweeper finds it.
