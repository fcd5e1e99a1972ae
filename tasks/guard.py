"""Keeps errors from leaving a task as they are: Celery would show their text in Flower."""

from collections.abc import Iterator
from contextlib import contextmanager

from db.common.engine import as_failure
from runtime.errors import Outage
from runtime.logs import log
from runtime.outages import Watch


@contextmanager
def guarded(watch: Watch) -> Iterator[None]:
    """An outage ends the block quietly: the work is still due, and beat brings it round again."""
    try:
        yield
    except Exception as error:
        failure = as_failure(error)
        if not isinstance(failure, Outage):
            log.error("task failed", cause=str(failure), exc_info=error)
            raise failure from None
        watch.failed(failure)
    else:
        watch.succeeded()
