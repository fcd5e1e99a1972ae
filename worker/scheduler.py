"""Beat's scheduler. It keeps no file, and a tick that Redis does not take is simply dropped."""

import time
from threading import Event
from typing import Any

from celery import signals
from celery.beat import Scheduler

from db.heartbeats import Heartbeat
from runtime.logs import log
from runtime.stopping import stop_signal
from worker import queues

_heartbeat = Heartbeat("beat")


class PatientScheduler(Scheduler):
    """Celery's own goes by the time of day, and stands still for as long as a clock has stepped back."""

    stop: Event

    def setup_schedule(self) -> None:
        self._every: dict[str, float] = {
            each["task"]: each["schedule"] for each in self.app.conf.beat_schedule.values()
        }
        self._due = {task: time.monotonic() + every for task, every in self._every.items()}

    def tick(self, *_: Any, **__: Any) -> float:
        """It waits for the next task itself, and so leaves Celery no time to sleep."""
        task = min(self._due, key=self._due.__getitem__)
        if self.stop.wait(self._due[task] - time.monotonic()):
            raise SystemExit
        self._due[task] = time.monotonic() + self._every[task]
        queues.send_tick(task)
        _heartbeat.beat(queues.trouble())
        return 0


@signals.beat_init.connect
def _begin(sender: Any, **_: object) -> None:
    sender.scheduler.stop = stop_signal()  # Celery's own handler sets no limit on the way out.
    _heartbeat.beat()
    log.info("ready", role="beat")
