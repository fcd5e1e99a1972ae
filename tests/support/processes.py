"""Runs a server for a while, and tells which processes are still there."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from http.server import HTTPServer
from typing import TypeVar

import psutil

from devstack.postgres import Postgres
from devstack.process import Process

Server = TypeVar("Server", bound=Process)
WebServer = TypeVar("WebServer", bound=HTTPServer)


def alive(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    """Return the processes that still run. In a container, an orphan may stay a zombie for good."""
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


@contextmanager
def serving(server: WebServer) -> Iterator[WebServer]:
    """Let an HTTP server answer from a thread of this process during the block."""
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
