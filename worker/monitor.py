"""Flower, made to wait out an outage as the other roles do."""

import time
from typing import Any

import flower.app
from celery.events import EventReceiver
from flower.events import Events

from runtime.outages import OutageBackoff
from worker.queues import redis_outage


class _PatientEvents(Events):  # type: ignore[misc]
    def run(self) -> None:
        """Flower's own pause doubles without end, so after a long outage it stays blind as long."""
        backoff = OutageBackoff()
        while True:
            try:
                with self.capp.connection() as connection:
                    receiver: Any = EventReceiver(connection, {"*": self.on_event}, app=self.capp)
                    backoff.succeeded()
                    receiver.capture(limit=None, timeout=None, wakeup=True)
            except Exception as error:
                time.sleep(backoff.failed(redis_outage(error)))


def be_patient() -> None:
    flower.app.Events = _PatientEvents
