"""Runs a server for a while, and tells which processes are still there."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import psutil

from devstack.postgres import Postgres
from devstack.process import Process

Server = TypeVar("Server", bound=Process)


def alive(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    """Return those that run. In a container, an orphan may stay a zombie for good."""
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


@contextmanager
def running(server: Server) -> Iterator[Server]:
    """Run the server during the block. Only PostgreSQL is then stopped cleanly, to free its memory."""
    try:
        yield server.start()
    finally:
        if isinstance(server, Postgres):
            server.stop()
        else:
            server.kill()
