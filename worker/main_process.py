"""The worker's main process: how it waits for Redis, shows its health and stops."""

import logging
import time
from contextlib import suppress
from typing import Any, cast

from celery import signals
from celery.events import EventDispatcher
from celery.worker.consumer import Consumer
from celery.worker.state import maybe_shutdown

from runtime.heartbeat import PERIOD_SECONDS, Heartbeat
from runtime.logs import log
from runtime.memory import collect_rarely
from runtime.outages import OutageBackoff
from runtime.stopping import exit_after_grace
from worker.queues import REDIS_ERRORS, redis_outage

_backoff, _heartbeat = OutageBackoff(), Heartbeat("worker")


class ImpatientDispatcher(EventDispatcher):
    def publish(self, *arguments: Any, **options: Any) -> Any:
        """Celery retries its heartbeat for as long as Redis is away, and that stops the whole loop."""
        options["retry"] = False
        return super().publish(*arguments, **options)


class PatientConsumer(Consumer):
    """Celery's own pauses grow to 30 seconds, with a log line each and no sign of life."""

    def ensure_connected(self, conn: Any) -> Any:
        while True:
            maybe_shutdown()
            try:
                conn.connect()
            except REDIS_ERRORS as error:
                pause = _backoff.failed(redis_outage(error))
                _heartbeat.beat(_backoff.trouble)
                time.sleep(pause)
            else:
                return conn

    def on_connection_error_after_connected(self, exc: BaseException) -> None:
        _backoff.failed(redis_outage(exc))
        with suppress(*REDIS_ERRORS):
            cast(Any, self.connection).collect()

    def on_ready(self) -> None:
        super().on_ready()
        _backoff.succeeded()
        _heartbeat.beat()
        # A lost connection clears the timer, so each new one sets this again.
        self.timer.call_repeatedly(PERIOD_SECONDS / 2, _heartbeat.beat)


def _is_worth_a_line(record: logging.LogRecord) -> bool:
    """An acknowledgement that Redis did not take is part of an outage, which has its own line."""
    return not (record.exc_info and isinstance(record.exc_info[1], REDIS_ERRORS))


logging.getLogger("celery.worker.request").addFilter(_is_worth_a_line)
# So is kombu's failure to close a channel that was lost before its first use.
logging.getLogger("celery.bootsteps").addFilter(lambda _: not _backoff.trouble)


@signals.worker_process_init.connect
def _tune_child(**_: object) -> None:
    collect_rarely()


@signals.worker_ready.connect
def _announce(**_: object) -> None:
    log.info("ready", role="worker")


@signals.worker_shutting_down.connect
def _limit_shutdown(**_: object) -> None:
    exit_after_grace()
