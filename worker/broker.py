"""Celery's settings for reaching Redis: directly, or through Sentinel."""

from typing import Any

from runtime.settings import Redis
from runtime.urls import redis_address

# A frozen Redis must not hold a sender. The sweeper makes up for what is not sent.
_TIMEOUTS = {"socket_timeout": 2, "socket_connect_timeout": 2}


def broker_settings() -> dict[str, Any]:
    settings = Redis.load()
    address = redis_address(settings.redis_url)
    timeouts = _TIMEOUTS | address.timeouts
    options: dict[str, Any] = timeouts | {"max_retries": 0}
    if address.is_sentinel:
        tls = {"ssl": True, **address.tls} if address.tls else {}
        password = {"password": settings.redis_sentinel_password}
        options |= {
            "master_name": settings.redis_sentinel_master,
            "sentinel_kwargs": timeouts | tls | password,
        }
    return {
        "broker_url": address.url,
        "broker_use_ssl": address.tls or False,
        "broker_transport_options": options,
    }
