"""A local Redis server. It saves nothing, so a restart finds it empty."""

from collections.abc import Sequence
from pathlib import Path

from devstack import programs
from devstack.folders import kept_secret, write_private
from devstack.ports import HOST, free_port
from devstack.process import Process


class Redis(Process):
    """`settings` are further lines of its configuration, in which `{port}` is its port."""

    DATABASES = 256

    def __init__(
        self,
        folder: Path,
        port: int | None = None,
        *,
        password: str | None = None,
        settings: Sequence[str] = (),
    ) -> None:
        self.port = port or free_port()
        self.replica_of: Redis | None = None
        home = folder.absolute() / "redis"
        self.password = password or kept_secret(home / "password")
        self._config, self._settings = home / "redis.conf", settings
        super().__init__(
            "Redis",
            [programs.redis_server(), str(self._config)],
            folder.absolute() / "redis.log",
            ready=lambda output: "Ready to accept connections" in output,
        )

    def url(self, number: int = 0) -> str:
        return f"redis://:{self.password}@{HOST}:{self.port}/{number}"

    def _prepare(self) -> None:
        lines = [
            f"requirepass {self.password}",
            f"masterauth {self.password}",
            *([f"replicaof {HOST} {self.replica_of.port}"] if self.replica_of else []),
            f"databases {self.DATABASES}",
            'save ""',
            "appendonly no",
            "repl-diskless-sync-delay 0",
        ]
        write_config(self._config, self.port, [*lines, *self._settings])
        self.log.with_name("dump.rdb").unlink(missing_ok=True)  # A replica's first copy.


def write_config(file: Path, port: int, lines: Sequence[str]) -> None:
    """In a file, because every local user can read a command line."""
    text = "\n".join([f"bind {HOST}", f"port {port}", *lines, ""])
    write_private(file, text.replace("{port}", str(port)))
