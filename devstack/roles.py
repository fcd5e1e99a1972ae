"""Runs the product's own commands as child processes."""

import json
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from devstack.machine import HOST, free_port, is_listening
from devstack.process import Process
from runtime.settings import PREFIX

ROLES = ("bridge", "worker", "beat", "news", "api", "flower")
COMMAND = (sys.executable, "-m", "admin.cli.main")

_WEB_ROLES = ("api", "flower")
_READY = re.compile(r'"event": ?"ready"')


def variables(**settings: object) -> dict[str, str]:
    """Turn settings into environment variables: `task_size=1` becomes TALENT_SYNC_TASK_SIZE=1.

    None becomes an empty value, which the product reads as not set.
    """
    return {PREFIX + name.upper(): _text(value) for name, value in settings.items()}


def _text(value: object) -> str:
    if isinstance(value, dict | list):
        return json.dumps(value)
    return "" if value is None else str(value)


def without_settings(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not name.upper().startswith(PREFIX)}


def environment(settings: Mapping[str, str]) -> dict[str, str]:
    """Return this process's environment, with its own settings replaced by these."""
    # Children run in another folder, away from any .env, and must still import this same code.
    paths = [str(Path(__file__).resolve().parents[1]), os.environ.get("PYTHONPATH")]
    return {
        **without_settings(os.environ),
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "PYTHONSAFEPATH": "1",
        **settings,
    }


def migrate(folder: Path, settings: Mapping[str, str]) -> None:
    log = folder.absolute() / "migrate.log"
    Process("migrate", [*COMMAND, "migrate"], log, env=environment(settings)).run()


class Role(Process):
    """Runs one role. `role` is its command, with any options: "worker --queues sync"."""

    def __init__(
        self, role: str, log: Path, settings: Mapping[str, str], port: int | None = None
    ) -> None:
        name, *options = role.split()
        self.port = (port or free_port()) if name in _WEB_ROLES else None
        if self.port:
            options += ["--port", str(self.port)]
        command, env = [*COMMAND, name, *options], environment(settings)
        super().__init__(name, command, log.absolute(), ready=self._has_started, env=env)

    def _has_started(self, output: str) -> bool:
        return is_listening(self.port) if self.port else bool(_READY.search(output))

    @property
    def url(self) -> str:
        assert self.port, f"{self.name} listens on no port"
        return f"http://{HOST}:{self.port}"
