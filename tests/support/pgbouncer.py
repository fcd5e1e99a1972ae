"""PgBouncer in transaction mode, for the tests."""

import shutil
from pathlib import Path

from devstack.machine import HOST, free_port, write_private
from devstack.postgres import Postgres, unprivileged_user
from devstack.process import Process


def _find_program():
    found = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    assert found, "PgBouncer is not installed (Debian, Ubuntu: apt install pgbouncer)"
    return found


class PgBouncer(Process):
    """Gives each transaction the connection that has been idle longest, so that no session survives."""

    def __init__(self, folder: Path, server: Postgres, pool_size: int = 20) -> None:
        self.port, self._server = free_port(), server
        home = folder.absolute() / "pgbouncer"
        settings = {
            "listen_addr": HOST,
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "scram-sha-256",
            "auth_file": home / "users",
            "pool_mode": "transaction",
            "default_pool_size": pool_size,
            "server_round_robin": 1,
            "server_login_retry": 1,
        }
        if user := unprivileged_user():
            settings["user"] = user.pw_name  # It reads its files, and then gives up root.
        lines = ["[databases]", f"* = host={HOST} port={server.port}", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in settings.items()]
        write_private(home / "users", f'"postgres" "{server.password}"\n')
        write_private(home / "pgbouncer.ini", "\n".join([*lines, ""]))
        super().__init__(
            "PgBouncer",
            [_find_program(), str(home / "pgbouncer.ini")],
            folder.absolute() / "pgbouncer.log",
            ready=lambda output: "process up" in output,
        )

    def in_front_of(self, url: str) -> str:
        return url.replace(f"{HOST}:{self._server.port}", f"{HOST}:{self.port}")
