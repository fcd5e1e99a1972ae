"""Reports the health of a worker's main process, and handles Celery's signals for start and stop."""

import time

from celery import signals

from db.heartbeats import Heartbeat
from runtime import tracing
from runtime.errors import Failure
from runtime.lifecycle import exit_after_grace, tune_garbage_collector
from runtime.logs import log
from runtime.settings import Work

STUCK_SECONDS = 15

heartbeat = Heartbeat("worker")


class StallDetector:
    """Notices that the child processes are frozen, although the main process is well."""

    def __init__(self) -> None:
        self._started, self._progressed_at = 0, time.monotonic()

    def check(self, *, started: int, active: int, reserved: int) -> Failure | None:
        """Return a failure if the worker has been full for too long without starting a task."""
        is_full = reserved > active or active >= Work.load().worker_concurrency
        if started != self._started or not is_full:
            self._started, self._progressed_at = started, time.monotonic()
        if time.monotonic() - self._progressed_at > STUCK_SECONDS:
            return Failure(f"its processes have started no task for over {STUCK_SECONDS} seconds")
        return None


@signals.worker_process_init.connect
def _tune_child(**_: object) -> None:
    tune_garbage_collector()


@signals.worker_process_shutdown.connect
def _flush_spans(**_: object) -> None:
    tracing.flush()


@signals.worker_ready.connect
def _log_ready(**_: object) -> None:
    log.info("ready", role="worker")


@signals.worker_shutting_down.connect
def _limit_shutdown(**_: object) -> None:
    exit_after_grace()
