"""The worker's main process: how it waits for Redis, shows its health and stops."""

import time
from typing import Any

from celery import signals
from celery.worker.consumer import Consumer
from celery.worker.state import maybe_shutdown

from db.common.heartbeats import PERIOD_SECONDS, Pulse
from runtime.logs import log
from runtime.outages import Watch
from runtime.stopping import exit_after_grace
from worker.queues import REDIS_ERRORS, redis_outage

_watch, _pulse = Watch(), Pulse("worker")


class PatientConsumer(Consumer):
    """Celery's own pauses grow to 30 seconds, with a log line each and no sign of life."""

    def ensure_connected(self, conn: Any) -> Any:
        while True:
            maybe_shutdown()
            try:
                conn.connect()
            except REDIS_ERRORS as error:
                pause = _watch.failed(redis_outage(error))
                _pulse.beat(_watch.trouble)
                time.sleep(pause)
            else:
                return conn

    def on_ready(self) -> None:
        super().on_ready()
        _watch.succeeded()
        _pulse.beat()
        # A lost connection clears the timer, so each new one sets this again.
        self.timer.call_repeatedly(PERIOD_SECONDS / 2, _pulse.beat)


@signals.worker_ready.connect
def _announce(**_: object) -> None:
    log.info("ready", role="worker")


@signals.worker_shutting_down.connect
def _limit_shutdown(**_: object) -> None:
    exit_after_grace()
