"""The sync task: apply what is due for some aggregates, then enqueue whatever follows."""

import time
from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any
from uuid import UUID

import msgspec
from celery.exceptions import Ignore, Reject

from domain.events import AggregateType
from domain.inbox import Outcome, put_off_seconds
from domain.users import Wait
from runtime import tracing
from tasks import scheduling
from tasks.event_log import log_events, span_of
from tasks.guard import guarded
from tasks.sync.apply import Batch, Commit
from tasks.sync.isolation import apply_due
from worker import queues
from worker.app import app


class Waiting(Exception):
    """What Flower shows as the cause of a retry."""


@app.task(name="sync", bind=True, max_retries=None)
def sync(self: Any, kind: AggregateType, ids: list[str], times_put_off: int = 0) -> dict[str, int]:
    """Returns how many events ended in each action, which Flower shows."""
    urgent = self.request.delivery_info.get("priority") != queues.BACKGROUND_PRIORITY
    # Celery runs a delayed task ahead of the queue, where retries would hold up a block.
    if self.request.eta and not urgent and queues.send_to_back(self.request):
        raise Ignore
    batch = Batch(kind, msgspec.convert(ids, list[UUID]), put_off_seconds(times_put_off))
    actions: Counter[str] = Counter()
    put_off: set[UUID] = set()
    retries: dict[float, set[UUID]] = defaultdict(set)
    codes = set()
    with guarded("sync"):
        began = time.time_ns()
        for commit in apply_due(batch):
            tracing.record("apply", began, map(_span, commit.outcomes))
            began = time.time_ns()
            follow_up(commit)
            put_off |= commit.put_off
            actions.update(outcome.action for outcome in commit.outcomes)
            for outcome in _still_waiting(commit):
                retries[outcome.delay or 0].add(outcome.entry.event.aggregate_id)
                codes.add(str(outcome.entry.code))

    queues.send_sync(
        [(kind, key) for key in put_off],
        urgent=urgent,
        countdown=batch.put_off_seconds,
        kwargs={"times_put_off": times_put_off + 1},
    )
    if retries:
        _retry(self, kind, retries, Waiting(", ".join(sorted(codes))))
    return dict(actions)


def follow_up(commit: Commit) -> None:
    if commit.published:
        queues.send("relay")
    log_events(
        (
            each.entry.event,
            each.action,
            each.reason or (each.entry.error if each.entry.is_open else None),
        )
        for each in commit.outcomes
    )
    if new_letters := [each.entry.id for each in commit.outcomes if each.is_new_dead_letter]:
        queues.send("dlq", new_letters)
    # A company can commit just after its user looked for it, and just before that user is marked
    # as waiting. So both sides look again after their own commit, and one of them sees the other.
    entries = [each.entry for each in commit.outcomes if each.entry.is_open]
    # A claim on a number ends the hold on its holder.
    claimed = [str(each.holder_id) for each in entries if each.holder_id]
    scheduling.wake([*commit.freed, *claimed])
    scheduling.wake_if_over(
        {
            Wait(each.code, each.waits_for, each.holder_id)
            for each in entries
            if each.code and each.waits_for
        }
    )


def _span(outcome: Outcome) -> tracing.Item:
    entry = outcome.entry
    code = entry.code if entry.is_open else None
    return span_of(entry.event, action=outcome.action, reason=outcome.reason, code=code)


def _still_waiting(commit: Commit) -> list[Outcome]:
    last = {outcome.entry.id: outcome for outcome in commit.outcomes}
    return [outcome for outcome in last.values() if outcome.entry.state == "waiting"]


def _retry(task: Any, kind: AggregateType, keys: dict[float, set[UUID]], cause: Waiting) -> None:
    """Retry with the keys that must wait (R4). Those on another attempt get a task of their own."""
    soonest, *later = sorted(keys)
    for delay in later:
        queues.send_sync([(kind, key) for key in keys[delay]], urgent=False, countdown=delay)
    arguments = (kind, [str(key) for key in keys[soonest]])
    # If Redis is away, the sweeper finds the due time in the inbox.
    with suppress(Reject):
        task.retry(arguments, {}, cause, countdown=soonest, priority=queues.BACKGROUND_PRIORITY)
