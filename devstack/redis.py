"""A local Redis server. It saves nothing, so a restart finds it empty."""

from pathlib import Path

from devstack import programs
from devstack.folders import kept_secret, write_private
from devstack.ports import HOST, free_port
from devstack.process import Process


class Redis(Process):
    DATABASES = 256

    def __init__(self, folder: Path, port: int | None = None) -> None:
        self.port = port or free_port()
        home = folder.absolute() / "redis"
        self._password = kept_secret(home / "password")
        self._config = home / "redis.conf"
        super().__init__(
            "Redis",
            [programs.redis_server(), str(self._config)],
            folder.absolute() / "redis.log",
            ready=lambda output: "Ready to accept connections" in output,
        )

    def url(self, number: int = 0) -> str:
        return f"redis://:{self._password}@{HOST}:{self.port}/{number}"

    def _prepare(self) -> None:
        # In a file, because every local user can read a command line.
        lines = [
            f"bind {HOST}",
            f"port {self.port}",
            f"requirepass {self._password}",
            f"databases {self.DATABASES}",
            'save ""',
            "appendonly no",
        ]
        write_private(self._config, "\n".join(lines) + "\n")
