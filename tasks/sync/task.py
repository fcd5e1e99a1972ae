"""The sync task: applies what is due for some aggregates, and then enqueues whatever follows."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress
from typing import Any
from uuid import UUID

import msgspec
from celery.exceptions import Ignore, Reject

from domain.entries import Outcome
from domain.events import AggregateType
from domain.users import Wait
from runtime import tracing
from tasks import scheduling
from tasks.event_log import log_outcomes, span_of
from tasks.relay.task import request_relay
from tasks.running import guarded
from tasks.sync.apply import Batch, Commit
from tasks.sync.isolation import apply_due
from worker import queues
from worker.app import app


class Waiting(Exception):
    """Flower shows this as the cause of a retry."""


@app.task(name="sync", bind=True, max_retries=None)
def sync(self: Any, kind: AggregateType, ids: list[str], times_put_off: int = 0) -> dict[str, int]:
    """Apply the aggregates' due events. Return how many ended in each action, which Flower shows."""
    urgent = self.request.delivery_info.get("priority") != queues.BACKGROUND_PRIORITY
    # Celery runs a delayed task ahead of the queue, where retries would hold up a block.
    if self.request.eta and not urgent and queues.send_to_back(self.request):
        raise Ignore
    batch = Batch(kind, msgspec.convert(ids, list[UUID]), put_off_seconds(times_put_off))
    actions: Counter[str] = Counter()
    put_off: set[UUID] = set()
    waiting: dict[int, Outcome] = {}
    began = time.time_ns()
    queued_seconds = 0 if self.request.eta else began / 1e9 - self.request.get("sent_at", 0)

    def on_commit(commit: Commit) -> None:
        nonlocal began
        tracing.record("apply", began, map(_span, commit.outcomes))
        began = time.time_ns()
        if commit.messages:
            request_relay(commit.messages, queued_seconds)
        log_outcomes(commit.outcomes, commit.already_judged)
        actions.update(outcome.action for outcome in commit.outcomes)
        put_off.update(commit.put_off)
        last = {each.entry.id: each for each in commit.outcomes if each.entry.code}
        _follow_set_aside(commit.freed, [each for each in last.values() if each.entry.is_open])
        waiting.update(last)

    with guarded("sync"):
        apply_due(batch, on_commit)

    queues.send_sync(
        [(kind, key) for key in put_off],
        urgent=urgent,
        countdown=batch.put_off_seconds,
        kwargs={"times_put_off": times_put_off + 1},
    )
    _retry(self, kind, [each for each in waiting.values() if each.entry.state == "waiting"])
    return dict(actions)


def put_off_seconds(times: int) -> float:
    """Return the pause for a locked aggregate. Most locks are brief, and waiting uses no attempt."""
    return min(0.05 * 2.0 ** min(times, 10), 4)


def _follow_set_aside(freed: Collection[str], set_aside: list[Outcome]) -> None:
    """Announce the new dead letters, and wake the entries whose wait this commit has ended."""
    if new_letters := [each.entry.id for each in set_aside if each.is_new_dead_letter]:
        queues.send("dlq", new_letters)
    entries = [each.entry for each in set_aside]
    # If the number's holder has a held change, wake it, because another user now wants the number.
    scheduling.wake([*freed, *(str(each.holder_id) for each in entries if each.holder_id)])
    # A company can commit just after its user looked for it, and just before that user is marked
    # as waiting. So both sides look again after their own commit, and one of them sees the other.
    scheduling.wake_if_over(
        {
            Wait(each.code, each.waits_for, each.holder_id)
            for each in entries
            if each.code and each.waits_for
        }
    )


def _retry(task: Any, kind: AggregateType, waiting: list[Outcome]) -> None:
    """Retry the task with the aggregates that must wait (R4). Those with a longer delay get their own."""
    keys: dict[float, set[UUID]] = defaultdict(set)
    for each in waiting:
        keys[each.delay or 0].add(each.entry.event.aggregate_id)
    if not keys:
        return
    soonest, *later = sorted(keys)
    for delay in later:
        queues.send_sync([(kind, key) for key in keys[delay]], urgent=False, countdown=delay)
    arguments = (kind, [str(key) for key in keys[soonest]])
    cause = Waiting(", ".join(sorted({str(each.entry.code) for each in waiting})))
    with suppress(Reject):  # If Redis is away, the sweeper finds the due time in PostgreSQL.
        task.retry(arguments, {}, cause, countdown=soonest, priority=queues.BACKGROUND_PRIORITY)


def _span(outcome: Outcome) -> tracing.Item:
    entry = outcome.entry
    code = entry.code if entry.is_open else None
    return span_of(entry.event, action=outcome.action, reason=outcome.reason, code=code)
