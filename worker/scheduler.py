"""Beat's scheduler. It keeps no file, and a tick that Redis does not take is simply dropped."""

import time
from typing import Any

from celery import signals
from celery.beat import Scheduler

from runtime.heartbeat import Heartbeat
from runtime.logs import log
from worker import queues

_heartbeat = Heartbeat("beat")


class PatientScheduler(Scheduler):
    """Celery's own goes by the time of day, and stands still for as long as a clock has stepped back."""

    def setup_schedule(self) -> None:
        self._every: dict[str, float] = {
            each["task"]: each["schedule"] for each in self.app.conf.beat_schedule.values()
        }
        self._due = {task: time.monotonic() + every for task, every in self._every.items()}

    def tick(self, *_: Any, **__: Any) -> float:
        """Returns the seconds until the next one."""
        task = min(self._due, key=self._due.__getitem__)
        if (pause := self._due[task] - time.monotonic()) > 0:
            return pause
        self._due[task] = time.monotonic() + self._every[task]
        queues.send_tick(task)
        _heartbeat.beat(queues.trouble())
        return 0


@signals.beat_init.connect
def _announce(**_: object) -> None:
    _heartbeat.beat()
    log.info("ready", role="beat")
