"""Runs a local Redis server. It saves nothing, so a restart finds it empty."""

from collections.abc import Sequence
from pathlib import Path

from devstack import programs
from devstack.machine import HOST, free_port, read_or_create_secret, write_private
from devstack.process import Process


class Redis(Process):
    """Runs Redis. `settings` are more lines for its configuration, where `{port}` is its port."""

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
        home = folder.absolute() / "redis"
        self.password = password or read_or_create_secret(home / "password")
        self._config, self._settings = home / "redis.conf", settings
        super().__init__(
            "Redis",
            [programs.redis_server(), str(self._config)],
            folder.absolute() / "redis.log",
            ready=lambda output: "Ready to accept connections" in output,
        )

    def url(self, number: int = 0) -> str:
        return f"redis://:{self.password}@{HOST}:{self.port}/{number}"

    def _config_lines(self) -> list[str]:
        return [
            f"requirepass {self.password}",
            f"databases {self.DATABASES}",
            'save ""',
            "appendonly no",
            *self._settings,
        ]

    def _prepare(self) -> None:
        write_config(self._config, self.port, self._config_lines())


def write_config(file: Path, port: int, lines: Sequence[str]) -> None:
    """Write a configuration file. A command line would show the password to every local user."""
    text = "\n".join([f"bind {HOST}", f"port {port}", *lines, ""])
    write_private(file, text.replace("{port}", str(port)))
