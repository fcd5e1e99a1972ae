"""Sending tasks. It never raises: the work is in PostgreSQL, and the sweeper finds what was lost."""

import json
import time
from collections.abc import Callable, Collection
from typing import Any, cast
from uuid import UUID

import msgspec
from kombu.exceptions import KombuError
from redis import RedisError

from domain.events import Aggregate, AggregateType
from runtime.errors import Failure, Outage, WrongCall
from runtime.outages import OutageBackoff
from runtime.settings import Redis, Work
from worker.app import app

# Redis hands out priority 0 first, so a live event never queues behind an import or a retry.
BACKGROUND_PRIORITY = 9
FEW_KEYS = 100  # A wake or a replay of more than so many gives way too.
MOST_TICKS = 200

REDIS_ERRORS = (KombuError, RedisError, OSError)

_backoff = OutageBackoff()


def redis_outage(error: BaseException) -> Outage:
    return Outage(f"Redis is unavailable: {error}")


def trouble() -> Failure | None:
    """Why tasks cannot be sent now, if they cannot."""
    return _backoff.trouble


def send(task: str, *arguments: object, **options: Any) -> bool:
    """Whether it was sent. Just after a failure it does not try, since a try can take seconds."""
    if _backoff.pausing:
        return False
    try:
        Redis.load()
        app.send_task(task, arguments, ignore_result=True, **options)
    except WrongCall:
        return False  # An operator's command needs only the database. The roles check at start.
    except REDIS_ERRORS as error:
        _backoff.failed(redis_outage(error))
        return False
    _backoff.succeeded()
    return True


def send_sync(
    keys: Collection[Aggregate], *, urgent: bool, batched: bool = True, **options: Any
) -> None:
    """Tasks for these aggregates, tenants first: one for each, or batches of up to TASK_SIZE."""
    size = Work.load().task_size if batched else 1
    ids: dict[AggregateType, dict[UUID, None]] = {"Tenant": {}, "User": {}}
    for kind, key in keys:
        ids[kind][key] = None
    priority = 0 if urgent else BACKGROUND_PRIORITY
    for kind, distinct in ids.items():
        texts = msgspec.to_builtins(list(distinct))
        for start in range(0, len(texts), size):
            send("sync", kind, texts[start : start + size], priority=priority, **options)


def send_to_back(request: Any) -> bool:
    """Queue a running task again as itself, with its priority and without a delay."""
    priority = request.delivery_info.get("priority")
    options = {"task_id": request.id, "retries": request.retries, "priority": priority}
    return send(request.task, *request.args, kwargs=request.kwargs, **options)


def send_tick(task: str) -> None:
    """Not while many are queued, as when no worker runs. An expiry would depend on two clocks."""
    if _backoff.pausing:
        return
    try:
        queued = _ask(lambda channel: channel.client.llen("outbox"))
    except Outage as outage:
        _backoff.failed(outage)
        return
    _backoff.succeeded()
    if queued < MOST_TICKS:
        send(task)


def _ask(question: Callable[[Any], Any]) -> Any:
    try:
        with app.pool.acquire(block=True) as connection:
            return question(cast(Any, connection).default_channel)
    except REDIS_ERRORS as error:
        raise redis_outage(error) from None


def sync_backlog_seconds(urgent: bool) -> float:
    """How long ago the oldest task that is still in the `sync` queue was sent."""
    priority = 0 if urgent else BACKGROUND_PRIORITY
    oldest = _ask(lambda channel: channel.client.lindex(channel._q_for_pri("sync", priority), -1))
    if oldest is None:
        return 0
    return max(0.0, time.time() - float(json.loads(oldest)["headers"].get("sent_at", 0)))


def live_backlog_seconds() -> float:
    """How far the workers are behind with live events, as far as Redis can tell now."""
    try:
        return 0 if _backoff.pausing else sync_backlog_seconds(urgent=True)
    except Outage as outage:
        _backoff.failed(outage)
        return 0
