"""Configures the Celery app. A task carries only ids, and PostgreSQL holds everything else."""

import time
from importlib import import_module
from types import ModuleType
from typing import Any
from urllib.parse import unquote, urlsplit

from celery import Celery, signals
from celery.loaders.app import AppLoader
from kombu import Queue
from redis import CredentialProvider

from runtime.liveness import QUEUES
from runtime.logs import capture_library_logs
from runtime.settings import Redis, Secrets, Work
from runtime.urls import redis_address

# Each of these queues carries only the task of the same name. Other tasks are brief and go to
# `outbox`.
DEDICATED_QUEUES = ("sync", "dlq")
SCHEDULE_SECONDS = {
    "relay": 2,
    "sweep": 5,
    "watch": 3,
    "recover": 5,
    "wake": 20,
    "sample": 15,
    "prune": 60,
}


class Loader(AppLoader):
    def import_from_cwd(self, module: str, *_: object, **__: object) -> ModuleType:
        """Import a task module without searching the working folder first.

        Celery's loader does search it, and could take a host's own `tasks.py` for ours.
        """
        return import_module(module)


app = Celery(
    "talent-sync",
    include=["tasks.sync.task", "tasks.relay.task", "tasks.dlq", "tasks.periodic"],
    loader=Loader,
)


class Login(CredentialProvider):
    """Gives each new connection the user and password that are in SECRETS_DIR now."""

    def __init__(self, of_sentinel: bool = False) -> None:
        self._of_sentinel = of_sentinel

    def get_credentials(self) -> Any:
        settings = Redis.current()
        url = urlsplit(redis_address(settings.redis_url).url.partition(";")[0])
        user, password = unquote(url.username or ""), unquote(url.password or "")
        if self._of_sentinel:
            user, password = "", settings.redis_sentinel_password or ""
        if user:
            return user, password
        return (password,) if password else ()


def _broker_settings() -> dict[str, Any]:
    """Return Celery's settings for reaching Redis, either directly or through Sentinel."""
    settings = Redis.load()
    address = redis_address(settings.redis_url)
    # A frozen Redis must not block a sender. The sweeper makes up for any task that is not sent.
    timeouts = {"socket_timeout": 2, "socket_connect_timeout": 2} | address.timeouts
    options: dict[str, Any] = timeouts | {"max_retries": 0}
    if address.is_sentinel:
        tls = {"ssl": True, **address.tls} if address.tls else {}
        password = {"credential_provider": Login(of_sentinel=True)}
        options |= {
            "master_name": settings.redis_sentinel_master,
            "sentinel_kwargs": timeouts | tls | password,
        }
    # kombu takes a provider only by its name, in the URL.
    query = "?credential_provider=worker.app:Login" if Secrets.load().secrets_dir else ""
    return {
        "broker_url": ";".join(url + query for url in address.url.split(";")),
        "broker_use_ssl": address.tls or False,
        "broker_transport_options": options,
    }


def _configuration() -> dict[str, Any]:
    return _broker_settings() | {
        "task_publish_retry": False,
        "broker_connection_retry_on_startup": True,
        "broker_channel_error_retry": True,
        "task_queues": [Queue(name, routing_key=name) for name in QUEUES],
        "task_default_queue": "outbox",
        "task_routes": {name: {"queue": name} for name in DEDICATED_QUEUES},
        "task_acks_late": True,
        "task_reject_on_worker_lost": True,
        "task_ignore_result": True,
        "worker_consumer": "worker.patches:PatchedConsumer",
        "worker_concurrency": Work.load().worker_concurrency,
        "worker_proc_alive_timeout": 30,  # On a busy machine a new child needs more than 4 seconds.
        "worker_prefetch_multiplier": 1,
        # Otherwise the worker runs one task at a time after a reconnect.
        "worker_enable_prefetch_count_reduction": False,
        "worker_send_task_events": True,
        "worker_redirect_stdouts": False,
        "beat_scheduler": "worker.scheduler:MonotonicScheduler",
        "beat_schedule": {
            name: {"task": name, "schedule": every} for name, every in SCHEDULE_SECONDS.items()
        },
    }


app.events.dispatcher_cls = "worker.patches:NoRetryDispatcher"
app.add_defaults(_configuration)  # Read on first use, so that importing needs no settings.


@signals.setup_logging.connect
def _use_our_logs(**_: object) -> None:
    capture_library_logs()


@signals.before_task_publish.connect
def _add_headers(headers: dict[str, Any], body: Any, **_: object) -> None:
    headers["sent_at"] = time.time()  # Tells the sweeper how far behind a queue is.
    # Flower searches this text, which Celery cuts after 25 ids. Each user who waits must be found.
    # Other tasks keep the short text, or a backlog's ids would fill Flower's memory.
    if headers.get("retries") or headers.get("eta"):
        headers["argsrepr"] = repr(tuple(body[0]))
