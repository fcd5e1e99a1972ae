"""Beat's scheduler. It keeps no file, and a tick that Redis does not take is simply dropped."""

from typing import Any

from celery import signals
from celery.beat import ScheduleEntry, Scheduler

from runtime.heartbeat import Heartbeat
from runtime.logs import log
from worker import queues

_heartbeat = Heartbeat("beat")


class PatientScheduler(Scheduler):
    producer: Any = None  # Celery's own would block the loop for as long as Redis is away.

    def apply_entry(self, entry: ScheduleEntry, producer: Any = None) -> None:
        # Ticks expire, or they would pile up while no worker runs.
        queues.send(str(entry.task), expires=30)
        _heartbeat.beat(queues.trouble())


@signals.beat_init.connect
def _announce(**_: object) -> None:
    _heartbeat.beat()
    log.info("ready", role="beat")
