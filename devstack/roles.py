"""Runs the product's own commands as child processes."""

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from devstack.ports import HOST, answers, free_port
from devstack.process import Process
from devstack.variables import without_settings

ROLES = ("bridge", "worker", "beat", "news", "api", "flower")
COMMAND = (sys.executable, "-m", "admin.cli.main")

_WEB_ROLES = ("api", "flower")
_READY = re.compile(r'"event": ?"ready"')


def environment(settings: Mapping[str, str]) -> dict[str, str]:
    """This process's environment, with these settings in place of any that it was given."""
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
    """`role` is a command, and may carry its options: "worker --queues sync"."""

    def __init__(
        self, role: str, log: Path, settings: Mapping[str, str], port: int | None = None
    ) -> None:
        name, *options = role.split()
        self.port = (port or free_port()) if name in _WEB_ROLES else None
        if self.port:
            options += ["--port", str(self.port)]
        super().__init__(
            name,
            [*COMMAND, name, *options],
            log.absolute(),
            ready=lambda output: answers(self.port) if self.port else bool(_READY.search(output)),
            env=environment(settings),
        )

    @property
    def url(self) -> str:
        assert self.port, f"{self.name} listens on no port"
        return f"http://{HOST}:{self.port}"
