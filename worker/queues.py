"""Sends tasks to Redis, and measures the queues.

Sending never raises. The work is stored in PostgreSQL, and the sweeper replaces a lost task.
"""

import json
import time
from collections.abc import Callable, Collection
from typing import Any, cast
from uuid import UUID

import msgspec
from kombu.exceptions import KombuError
from redis import RedisError

from domain.events import AGGREGATE_TYPES, AggregateType
from runtime.errors import Failure, Outage, WrongCall
from runtime.outages import OutageBackoff
from runtime.settings import Redis, Work
from worker.app import app

# Redis hands out priority 0 first, so a live event never queues behind an import or a retry.
BACKGROUND_PRIORITY = 9
FEW_KEYS = 100  # A wake or a replay of more aggregates gets the background priority too.
MOST_TICKS = 200  # Beat sends nothing while the `outbox` queue is this long.

REDIS_ERRORS = (KombuError, RedisError, OSError)

_backoff = OutageBackoff()


def redis_outage(error: BaseException) -> Outage:
    return Outage(f"Redis is unavailable: {error}")


def trouble() -> Failure | None:
    """Return the outage that keeps this process from sending tasks, if there is one."""
    return _backoff.trouble


def send(task: str, *arguments: object, **options: Any) -> bool:
    """Send a task, and return whether Redis took it.

    Just after a failure, return False without trying, because a try can take seconds.
    """
    if _backoff.pausing:
        return False
    try:
        Redis.load()
        app.send_task(task, arguments, ignore_result=True, **options)
    except WrongCall:
        # An operator's command may run without REDIS_URL. The roles check it as they start.
        return False
    except REDIS_ERRORS as error:
        _backoff.failed(redis_outage(error))
        return False
    _backoff.succeeded()
    return True


def send_sync(
    keys: Collection[tuple[AggregateType, UUID | str]],
    *,
    urgent: bool,
    batched: bool = True,
    **options: Any,
) -> None:
    """Send `sync` tasks for the aggregates, tenants first.

    A task carries up to TASK_SIZE aggregates if `batched` is set, and otherwise one.
    """
    size = Work.load().task_size if batched else 1
    priority = 0 if urgent else BACKGROUND_PRIORITY
    for kind in AGGREGATE_TYPES:
        texts = list(dict.fromkeys(msgspec.to_builtins([key for own, key in keys if own == kind])))
        for start in range(0, len(texts), size):
            send("sync", kind, texts[start : start + size], priority=priority, **options)


def send_to_back(request: Any) -> bool:
    """Put a running task at the back of its queue, with the same id, retry count and priority."""
    priority = request.delivery_info.get("priority")
    options = {"task_id": request.id, "retries": request.retries, "priority": priority}
    return send(request.task, *request.args, kwargs=request.kwargs, **options)


def send_tick(task: str) -> None:
    """Send a periodic task, unless many are already queued, as happens when no worker runs.

    Celery's `expires` would also limit the queue, but it depends on the clocks of two machines.
    """
    if _backoff.pausing:
        return
    try:
        queued = _ask_redis(lambda channel: channel.client.llen("outbox"))
    except Outage as outage:
        _backoff.failed(outage)
        return
    _backoff.succeeded()
    if queued < MOST_TICKS:
        send(task)


def _ask_redis(command: Callable[[Any], Any]) -> Any:
    """Run `command` on a pooled kombu channel. Raise an Outage if Redis cannot be reached."""
    try:
        with app.pool.acquire(block=True) as connection:
            return command(cast(Any, connection).default_channel)
    except REDIS_ERRORS as error:
        raise redis_outage(error) from None


def sync_backlog_seconds(urgent: bool) -> float:
    """Return the age of the oldest urgent, or background, task in the `sync` queue."""

    def read_oldest(channel: Any) -> Any:
        # kombu keeps one list for each priority. The list of priority 0 has the queue's own name.
        key = "sync" if urgent else f"sync{channel.sep}{BACKGROUND_PRIORITY}"
        return channel.client.lindex(key, -1)

    oldest = _ask_redis(read_oldest)
    try:
        return max(0.0, time.time() - float(json.loads(oldest)["headers"]["sent_at"]))
    except (ValueError, TypeError, KeyError):  # The queue is empty, or someone else wrote this.
        return 0


def live_backlog_seconds() -> float:
    """Return how far the workers are behind with live events, or 0 while Redis is down."""
    try:
        return 0 if _backoff.pausing else sync_backlog_seconds(urgent=True)
    except Outage as outage:
        _backoff.failed(outage)
        return 0
