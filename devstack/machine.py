"""Gives the local stack its folders, private files and free loopback ports."""

import os
import random
import secrets
import socket
from pathlib import Path

HOST = "127.0.0.1"

# These ports lie below those that the system gives to outgoing connections. Such a connection
# could otherwise take a server's port while the server restarts.
_RANGE = range(15_000, 32_000)
_random = random.SystemRandom()
_handed_out: set[int] = set()


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "talent-sync"


def data_folder() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "talent-sync"


def write_private(path: Path, text: str) -> None:
    """Write the file atomically, so that only its owner can read it."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_name(path.name + ".new")
    draft.unlink(missing_ok=True)
    draft.touch(mode=0o600, exist_ok=False)
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)


def read_or_create_secret(path: Path) -> str:
    """Return the secret in that file. Create the file with a random secret if it is missing."""
    if not path.exists():
        write_private(path, secrets.token_hex(24))
    return path.read_text(encoding="utf-8")


def free_port(preferred: int | None = None) -> int:
    """Return the preferred port if it is free, or else one that this process has not handed out."""
    port = preferred
    while port is None or not _can_listen(port):
        port = _random.choice(_RANGE)
        if port in _handed_out:
            port = None
    _handed_out.add(port)
    return port


def is_listening(port: int) -> bool:
    with socket.socket() as client:
        client.settimeout(1)
        return client.connect_ex((HOST, port)) == 0


def _can_listen(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True
