"""Keeps errors from leaving a task as they are: Celery would show their text in Flower."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from db.errors import Refused
from db.heartbeats import Heartbeat
from runtime.errors import Outage, as_failure
from runtime.logs import log
from runtime.outages import OutageBackoff


@cache
def health(task: str) -> tuple[OutageBackoff, Heartbeat]:
    return OutageBackoff(), Heartbeat(task)


@contextmanager
def guarded(task: str) -> Iterator[None]:
    """An outage ends the block quietly: the work is still due, and beat brings it round again."""
    backoff, heartbeat = health(task)
    try:
        yield
    except (Outage, Refused) as outage:
        backoff.failed(outage)
    except Exception as error:
        failure = as_failure(error)
        log.error("task failed", cause=str(failure), exc_info=error)
        raise failure from None
    else:
        backoff.succeeded()
    if backoff.trouble or heartbeat.trouble:
        heartbeat.beat(backoff.trouble)  # So that `status` can name the cause.
