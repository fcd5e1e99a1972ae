"""Works around bugs in Celery, kombu and Flower. No other module touches their private parts.

Each patch names its upstream report and says when it can go. Run the fault tests after any upgrade
of these libraries. The patches were written for Celery 5.6.3, kombu 5.6.2 and Flower 2.2.0.
"""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from queue import Empty
from typing import Any, cast

import redis
from celery import signals
from celery.events import EventDispatcher, EventReceiver
from celery.worker import state
from celery.worker.consumer import Consumer
from kombu.transport import redis as redis_transport
from kombu.transport import virtual

from db.heartbeats import PERIOD_SECONDS
from runtime.lifecycle import exit_now
from runtime.logs import log
from runtime.outages import OutageBackoff
from worker.main_process import StallDetector, find_strangers, heartbeat
from worker.queues import REDIS_ERRORS, redis_outage

SILENT_SECONDS = 4

_backoff, _stalls = OutageBackoff(), StallDetector()


class NoRetryDispatcher(EventDispatcher):
    """Publishes each monitoring event once, without retries.

    Celery retries its heartbeat event for as long as Redis is down, which blocks the worker's loop.

    Upstream: no report found. https://github.com/celery/celery/pull/5066 argues for the retry.
    Remove when Celery limits that retry.
    """

    def publish(self, *arguments: Any, **options: Any) -> Any:
        options["retry"] = False
        return super().publish(*arguments, **options)


class PatchedConsumer(Consumer):
    """Waits for Redis as the other roles do, and applies the patches below to each connection.

    Celery's own pauses grow to 30 seconds. It logs each one, and would write no heartbeat meanwhile.

    Upstream: no report, since this is Celery's design.
    Remove the reconnecting when Celery offers a hook for each failed attempt to connect.
    """

    def ensure_connected(self, conn: Any) -> Any:
        heartbeat.queues = sorted(cast(Any, self).app.amqp.queues.consume_from)
        while True:
            state.maybe_shutdown()
            try:
                conn.connect()
            except REDIS_ERRORS as error:
                pause = _backoff.failed(redis_outage(error))
                heartbeat.beat(_backoff.trouble)
                time.sleep(pause)
            else:
                _watch_every_child_again(self.pool)
                return conn

    def on_connection_error_after_connected(self, exc: BaseException) -> None:
        _backoff.failed(redis_outage(exc))
        with suppress(*REDIS_ERRORS):
            cast(Any, self.connection).collect()

    def on_ready(self) -> None:
        super().on_ready()
        _backoff.succeeded()
        heartbeat.beat()
        consumer = cast(Any, self).task_consumer
        channel = consumer.channel
        for each in channel.connection.channels:
            for command, read in each.handlers.items():
                each.handlers[command] = partial(_drop_foreign_values, each.qos, read)
        # A lost connection clears the timer, so each new connection schedules these again.
        self.timer.call_repeatedly(PERIOD_SECONDS / 2, _report_health, (consumer,))
        self.timer.call_repeatedly(1, _SilenceWatchdog(channel).check)
        channel.qos.ack = partial(_always_free_slot, channel.qos, channel.qos.ack)
        channel.qos.reject = partial(_always_free_slot, channel.qos, channel.qos.reject)


def _report_health(consumer: Any) -> None:
    """Write the worker's heartbeat, using the task counts in Celery's internal `state` module.

    At another revision the worker takes no tasks, which leaves them to the workers that can do them.

    Upstream: no report, since this is no bug.
    Remove when a worker can read its own counts through a public API, without asking Redis.
    """
    trouble = _stalls.check(
        started=sum(state.total_count.values()),
        active=len(state.active_requests),
        reserved=len(state.reserved_requests),
    )
    was_waiting = heartbeat.is_waiting
    with consumer.channel.conn_or_acquire() as client:
        heartbeat.beat(trouble or (None if was_waiting else find_strangers(client)))
    if heartbeat.is_waiting:
        consumer.cancel()
    elif was_waiting:
        consumer.consume()


def _drop_foreign_values(qos: Any, read: Callable[[], object]) -> object:
    """Read one value from Redis, and drop it if it is no Celery message.

    kombu and Celery take a message's shape for granted, so any other value ends the worker.

    Upstream: no report found.
    Remove when kombu passes a value that it cannot parse to `on_decode_error`.
    """
    unacknowledged = qos._delivered.keys() - qos._dirty
    try:
        return read()
    except (Empty, redis.RedisError, OSError):
        raise
    except Exception as error:
        log.warning("dropped a value in Redis that is no Celery message", exc_info=error)
        for tag in qos._delivered.keys() - qos._dirty - unacknowledged:
            qos.ack(tag)
        return None


def _watch_every_child_again(pool: Any) -> None:
    """Clear the None that Celery leaves in `_sentinel_poll` of a live child process.

    When several children die together, Celery stops watching one of their replacements by mistake.
    It then crashes on that None at the next reconnect.

    Upstream: https://github.com/celery/kombu/issues/1649 has the traceback, and
    https://github.com/celery/celery/issues/9250 reports the same error after a reconnect.
    Remove when Celery's pool accepts a `_sentinel_poll` of None as it starts to watch a child.
    """
    for child in getattr(getattr(pool, "_pool", None), "_pool", ()):
        if getattr(child, "_sentinel_poll", 0) is None:
            del child._sentinel_poll


def _always_free_slot(
    qos: virtual.QoS, tell_redis: Callable[..., None], tag: str, **options: Any
) -> None:
    """Acknowledge or reject a task, and free its prefetch slot even if Redis does not answer.

    kombu frees the slot only after Redis has answered, so a few failures stop the worker for good.

    Upstream: no report found.
    Remove when `ack` and `reject` of kombu's Redis transport free the slot after an error too.
    """
    try:
        tell_redis(tag, **options)
    finally:
        virtual.QoS.ack(qos, tag)


class _SilenceWatchdog:
    """Makes the worker reconnect when Redis stops answering its requests for tasks.

    Redis answers each BRPOP within a second. kombu waits for ever on a master that has vanished.

    Upstream: https://github.com/celery/celery/issues/6348 reports the failover that never happens.
    Remove when kombu applies `socket_timeout` to an unanswered BRPOP.
    """

    def __init__(self, channel: Any) -> None:
        self._channel, self._read, self._silent_seconds = channel, channel.handlers["BRPOP"], 0
        channel.handlers["BRPOP"] = self._on_answer

    def _on_answer(self) -> object:
        self._silent_seconds = 0
        return self._read()

    def check(self) -> None:
        """Count one more second of silence, and raise when there have been too many."""
        is_asking = self._channel.active_queues and self._channel.qos.can_consume()
        self._silent_seconds = self._silent_seconds + 1 if is_asking else 0
        if self._silent_seconds > SILENT_SECONDS:
            raise redis.TimeoutError("it has stopped answering")


def _reuse_client(channel: Any, asynchronous: bool = False) -> Any:
    """Return one Redis client for each of kombu's pools.

    kombu builds a client for every command, which takes a tenth of a worker's time when tasks are small.

    Upstream: no report found.
    Remove when `Channel.conn_or_acquire` of kombu's Redis transport keeps its client.
    """
    if asynchronous:  # Such a client holds a connection of its own.
        return channel.Client(connection_pool=channel.async_pool)
    return _client_of(channel.Client, channel.pool)


@lru_cache(maxsize=16)
def _client_of(make: Callable[..., Any], pool: redis.ConnectionPool) -> Any:
    return make(connection_pool=pool)


cast(Any, redis_transport.Channel)._create_client = _reuse_client


@signals.worker_shutdown.connect
def _exit_if_crashed(sender: Any, **_: object) -> None:
    """Exit with the worker's exit code after a crash.

    `Celery.start` drops the code, so a supervisor would take the crash for a clean stop.

    Upstream: https://github.com/celery/celery/issues/7358 reports an exit code of 0. It is closed.
    Remove when `Celery.start` returns or raises the worker's exit code.
    """
    if sender.exitcode and state.should_stop is None:
        exit_now(sender.exitcode)


def _is_not_a_redis_error(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], REDIS_ERRORS))


# An outage has one log line of its own. These filters drop Celery's line for each acknowledgement
# that Redis did not take, and for a channel that cannot be closed. They go with the reconnecting.
logging.getLogger("celery.worker.request").addFilter(_is_not_a_redis_error)
logging.getLogger("celery.bootsteps").addFilter(lambda _: not _backoff.trouble)


def limit_flower_reconnect_pause() -> None:
    """Make Flower wait for Redis as the other roles do.

    Flower's own pause doubles without limit, so after a long outage it shows nothing for as long again.

    Upstream: no report found.
    Remove when `flower.events.Events.run` limits its pause.
    """
    from flower.events import Events  # Only the flower role needs Flower and Tornado.

    def capture_events(self: Any) -> None:
        backoff = OutageBackoff()
        while True:
            try:
                with self.capp.connection() as connection:
                    receiver: Any = EventReceiver(connection, {"*": self.on_event}, app=self.capp)
                    backoff.succeeded()
                    receiver.capture(limit=None, timeout=None, wakeup=True)
            except Exception as error:
                time.sleep(backoff.failed(redis_outage(error)))

    Events.run = capture_events
