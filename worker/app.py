"""The Celery app. Redis only says where to look: a task carries ids, and PostgreSQL has the rest."""

import time
from importlib import import_module
from types import ModuleType
from typing import Any

from celery import Celery, signals
from celery.loaders.app import AppLoader
from kombu import Queue

from runtime.logs import capture_library_logs
from runtime.settings import Work
from worker.broker import broker_settings

# Each has the task of its name. Every other task is brief, and goes to `outbox`.
QUEUES = ("sync", "dlq")
SCHEDULE_SECONDS = {"relay": 2, "sweep": 5, "recover": 5, "wake": 20, "sample": 15, "prune": 60}


class Loader(AppLoader):
    def import_from_cwd(self, module: str, *_: object, **__: object) -> ModuleType:
        """Celery's own puts the working folder first, where a host's `tasks.py` would pass for ours."""
        return import_module(module)


app = Celery(
    "talent-sync",
    include=["tasks.sync.task", "tasks.relay.task", "tasks.dlq", "tasks.periodic"],
    loader=Loader,
)


def _configuration() -> dict[str, Any]:
    return broker_settings() | {
        "task_publish_retry": False,
        "broker_connection_retry_on_startup": True,
        "broker_channel_error_retry": True,
        "task_queues": [Queue(name, routing_key=name) for name in ("sync", "outbox", "dlq")],
        "task_default_queue": "outbox",
        "task_routes": {name: {"queue": name} for name in QUEUES},
        "task_acks_late": True,
        "task_reject_on_worker_lost": True,
        "task_ignore_result": True,
        "worker_consumer": "worker.main_process:PatientConsumer",
        "worker_concurrency": Work.load().worker_concurrency,
        "worker_proc_alive_timeout": 30,  # On a busy machine a new child needs more than 4 seconds.
        "worker_prefetch_multiplier": 1,
        # Otherwise the worker runs one task at a time after a reconnect.
        "worker_enable_prefetch_count_reduction": False,
        "worker_send_task_events": True,
        "worker_redirect_stdouts": False,
        "beat_scheduler": "worker.scheduler:PatientScheduler",
        "beat_schedule": {
            name: {"task": name, "schedule": every} for name, every in SCHEDULE_SECONDS.items()
        },
    }


app.events.dispatcher_cls = "worker.main_process:ImpatientDispatcher"
app.add_defaults(_configuration)  # Read on first use, so that importing needs no settings.


@signals.setup_logging.connect
def _use_our_logs(**_: object) -> None:
    capture_library_logs()


@signals.before_task_publish.connect
def _stamp(headers: dict[str, Any], **_: object) -> None:
    headers["sent_at"] = time.time()  # Tells the sweeper how far behind a queue is.
