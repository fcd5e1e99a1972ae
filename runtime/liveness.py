"""Tells a stuck role from one that waits out an outage, by a file that the role's loop touches."""

import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from runtime.errors import Failure

ROLES = ("bridge", "worker", "beat", "news")
QUEUES = ("sync", "outbox", "dlq")  # Each of Celery's queues needs a worker.
SILENCE_SECONDS = 60


def _file(role: str) -> Path:
    return Path(tempfile.gettempdir()) / f"talent-sync-{os.getuid()}-{role}.alive"


def touch(role: str) -> None:
    # Without a writable temporary folder `check` fails, but the role itself must keep running.
    with suppress(OSError):
        _file(role).touch()


def check(role: str) -> None:
    """Raise a Failure unless the role has touched its file recently."""
    path = _file(role)
    if not path.exists():
        raise Failure(f"{role} has not run here: there is no {path}")
    if (silence := time.time() - path.stat().st_mtime) > SILENCE_SECONDS:
        raise Failure(f"{role} has shown no sign of life for {silence:.0f} seconds")


def check_url(url: str) -> None:
    """Raise a Failure unless the URL answers. Proxy settings are ignored, because the URL is local."""
    try:
        build_opener(ProxyHandler({})).open(url, timeout=5).close()
    except OSError as error:
        raise Failure(f"{url} does not answer: {error}") from None
