"""The worker's main process: how it waits for Redis, shows its health and stops."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, cast

import redis
from celery import signals
from celery.events import EventDispatcher
from celery.worker import state
from celery.worker.consumer import Consumer
from kombu.transport import virtual

from db.heartbeats import PERIOD_SECONDS, Heartbeat
from runtime import tracing
from runtime.errors import Failure
from runtime.logs import log
from runtime.memory import collect_rarely
from runtime.outages import OutageBackoff
from runtime.settings import Work
from runtime.stopping import exit_after_grace, exit_now
from worker.queues import REDIS_ERRORS, redis_outage

SILENT_SECONDS = 4
STUCK_SECONDS = 15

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
            state.maybe_shutdown()
            try:
                conn.connect()
            except REDIS_ERRORS as error:
                pause = _backoff.failed(redis_outage(error))
                _heartbeat.beat(_backoff.trouble)
                time.sleep(pause)
            else:
                self._watch_every_child_again()
                return conn

    def _watch_every_child_again(self) -> None:
        """When children die together, Celery stops watching one of their successors by mistake.

        It marks that child with None, and would crash on the mark as it starts its loop again.
        """
        for child in getattr(getattr(self.pool, "_pool", None), "_pool", ()):
            if getattr(child, "_sentinel_poll", 0) is None:
                del child._sentinel_poll

    def on_connection_error_after_connected(self, exc: BaseException) -> None:
        _backoff.failed(redis_outage(exc))
        with suppress(*REDIS_ERRORS):
            cast(Any, self.connection).collect()

    def on_ready(self) -> None:
        super().on_ready()
        _backoff.succeeded()
        _heartbeat.beat()
        # A lost connection clears the timer, so each new one sets this again.
        self.timer.call_repeatedly(PERIOD_SECONDS / 2, lambda: _heartbeat.beat(_progress.trouble()))
        channel = cast(Any, self).task_consumer.channel
        self.timer.call_repeatedly(1, _Watchdog(channel).look)
        channel.qos.ack = partial(_settle, channel.qos, channel.qos.ack)
        channel.qos.reject = partial(_settle, channel.qos, channel.qos.reject)


def _settle(qos: virtual.QoS, tell_redis: Callable[..., None], tag: str, **options: Any) -> None:
    """kombu frees a task's place only if Redis answers, so a few failures would stop the worker for good."""
    try:
        tell_redis(tag, **options)
    finally:
        virtual.QoS.ack(qos, tag)


class _Watchdog:
    """Redis answers each BRPOP within a second. kombu would wait for ever on a master that has vanished."""

    def __init__(self, channel: Any) -> None:
        self._channel, self._read, self._silent_looks = channel, channel.handlers["BRPOP"], 0
        channel.handlers["BRPOP"] = self._answered

    def _answered(self) -> object:
        self._silent_looks = 0
        return self._read()

    def look(self) -> None:
        is_asking = self._channel.active_queues and self._channel.qos.can_consume()
        self._silent_looks = self._silent_looks + 1 if is_asking else 0
        if self._silent_looks > SILENT_SECONDS:
            raise redis.TimeoutError("it has stopped answering")


class _Progress:
    """The main process may be well while the processes that do the work are frozen."""

    def __init__(self) -> None:
        self._started, self._at = 0, time.monotonic()

    def trouble(self) -> Failure | None:
        started, active = sum(state.total_count.values()), len(state.active_requests)
        has_no_room = (
            len(state.reserved_requests) > active or active >= Work.load().worker_concurrency
        )
        if started != self._started or not has_no_room:
            self._started, self._at = started, time.monotonic()
        if time.monotonic() - self._at > STUCK_SECONDS:
            return Failure(f"its processes have started no task for over {STUCK_SECONDS} seconds")
        return None


_progress = _Progress()


def _is_worth_a_line(record: logging.LogRecord) -> bool:
    """An acknowledgement that Redis did not take is part of an outage, which has its own line."""
    return not (record.exc_info and isinstance(record.exc_info[1], REDIS_ERRORS))


logging.getLogger("celery.worker.request").addFilter(_is_worth_a_line)
# So is kombu's failure to close a channel that was lost before its first use.
logging.getLogger("celery.bootsteps").addFilter(lambda _: not _backoff.trouble)


@signals.worker_process_init.connect
def _tune_child(**_: object) -> None:
    collect_rarely()


@signals.worker_process_shutdown.connect
def _flush_spans(**_: object) -> None:
    tracing.flush()


@signals.worker_ready.connect
def _announce(**_: object) -> None:
    log.info("ready", role="worker")


@signals.worker_shutting_down.connect
def _limit_shutdown(**_: object) -> None:
    exit_after_grace()


@signals.worker_shutdown.connect
def _exit_if_crashed(sender: Any, **_: object) -> None:
    """`Celery.start` drops the exit code, so a supervisor would take a crash for a clean stop."""
    if sender.exitcode and state.should_stop is None:
        exit_now(sender.exitcode)
