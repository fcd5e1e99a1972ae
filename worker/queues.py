"""Sending tasks. It never raises: the work is in PostgreSQL, and the sweeper finds what was lost."""

import json
import time
from collections.abc import Iterable
from typing import Any, cast
from uuid import UUID

from kombu.exceptions import KombuError
from redis import RedisError

from domain.events import AggregateType
from runtime.errors import Outage, WrongCall
from runtime.outages import Watch
from runtime.settings import Redis, Work
from worker.app import app

# Redis hands out priority 0 first, so a live event never queues behind an import.
IMPORT_PRIORITY = 9
PILING_UP_SECONDS = 0.2

REDIS_ERRORS = (KombuError, RedisError, OSError)

_watch = Watch()


def redis_outage(error: BaseException) -> Outage:
    return Outage(f"Redis is unavailable: {error}")


def send(task: str, *arguments: object, **options: Any) -> bool:
    """Whether it was sent. Just after a failure it does not try, since a try can take seconds."""
    if _watch.pausing:
        return False
    try:
        Redis.load()
        app.send_task(task, arguments, ignore_result=True, **options)
    except WrongCall:
        return False  # An operator's command needs only the database. The roles check at start.
    except REDIS_ERRORS as error:
        _watch.failed(redis_outage(error))
        return False
    _watch.succeeded()
    return True


def send_sync(
    keys: Iterable[tuple[AggregateType, UUID]],
    *,
    packed: bool = True,
    imported: bool = False,
    countdown: float | None = None,
) -> None:
    """Tasks for these aggregates, tenants first: one for each, or packs of up to TASK_SIZE."""
    size = Work.load().task_size if packed else 1
    ids: dict[AggregateType, dict[UUID, None]] = {"Tenant": {}, "User": {}}
    for kind, key in keys:
        ids[kind][key] = None
    priority = IMPORT_PRIORITY if imported else 0
    for kind, distinct in ids.items():
        texts = [str(key) for key in distinct]
        for start in range(0, len(texts), size):
            send("sync", kind, texts[start : start + size], priority=priority, countdown=countdown)


def send_to_back(request: Any) -> bool:
    """Queue a running task again as itself, with its priority and without a delay."""
    priority = request.delivery_info.get("priority")
    options = {"task_id": request.id, "retries": request.retries, "priority": priority}
    return send(request.task, *request.args, **options)


def sync_backlog_seconds(imported: bool) -> float:
    """How long ago the oldest task that is still in the `sync` queue was sent."""
    try:
        with app.pool.acquire(block=True) as connection:
            channel = cast(Any, connection).default_channel
            name = f"sync{channel.sep}{IMPORT_PRIORITY}" if imported else "sync"
            oldest = channel.client.lindex(name, -1)
    except REDIS_ERRORS as error:
        raise redis_outage(error) from None
    if oldest is None:
        return 0
    return max(0.0, time.time() - float(json.loads(oldest)["headers"].get("sent_at", 0)))


def is_piling_up() -> bool:
    """Whether live tasks come faster than the workers take them."""
    try:
        return not _watch.pausing and sync_backlog_seconds(imported=False) > PILING_UP_SECONDS
    except Outage as outage:
        _watch.failed(outage)
        return False
