"""Free loopback ports."""

import random
import socket

HOST = "127.0.0.1"

# Below the range that the system gives to outgoing connections, one of which could otherwise take
# a server's port while it restarts.
_RANGE = range(15_000, 32_000)
_random = random.SystemRandom()
_given: set[int] = set()


def free_port(preferred: int | None = None) -> int:
    """The preferred port if it is free, else one that this process has not handed out before."""
    port = preferred
    while port is None or not _can_listen(port):
        port = _random.choice(_RANGE)
        if port in _given:
            port = None
    _given.add(port)
    return port


def answers(port: int) -> bool:
    with socket.socket() as client:
        client.settimeout(1)
        return client.connect_ex((HOST, port)) == 0


def _can_listen(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True
