"""Runs a local PostgreSQL server, with the durability settings of a production one."""

import os
import pwd
import shutil
import signal
import sys
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psycopg
from psycopg.errors import DuplicateDatabase

from devstack import programs
from devstack.machine import HOST, free_port, read_or_create_secret
from devstack.process import Process
from runtime.errors import Failure

_LOCALE = "C.UTF-8" if sys.platform == "linux" else "en_US.UTF-8"


class Postgres(Process):
    # SIGTERM would wait for every client to leave, and SIGKILL would leak shared memory.
    stop_signal = signal.SIGINT
    orphan_signal = signal.SIGQUIT

    def __init__(
        self, folder: Path, port: int | None = None, *, settings: Sequence[str] = ()
    ) -> None:
        self.port = port or free_port()
        self.programs = programs.postgres_folder()
        self._user = unprivileged_user()
        self._home = folder.absolute() / "postgres"
        self.data = self._home / "data"
        self.password = read_or_create_secret(self._home / "password")
        home, handles = self._hand_over_home()
        self._home_for_server = home
        log = folder.absolute() / "postgres.log"
        # Outside PG* variables are meant for some other server.
        env = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
        env["LC_ALL"] = _LOCALE
        initdb = [
            str(self.programs / "initdb"),
            f"--pgdata={home}/data.new",
            f"--pwfile={home}/password",
            f"--locale={_LOCALE}",
            "--username=postgres",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
        ]
        self._initdb = Process("initdb", initdb, log, env=env, user=self._user, pass_fds=handles)
        server = [
            str(self.programs / "postgres"),
            *("-D", f"{home}/data"),
            f"--port={self.port}",
            f"--listen_addresses={HOST}",
            "--unix_socket_directories=",
            *settings,
        ]
        super().__init__(
            "PostgreSQL",
            server,
            log,
            ready=lambda output: "ready to accept" in output,
            env=env,
            user=self._user,
            pass_fds=handles,
        )

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://postgres:{self.password}@{HOST}:{self.port}/{database}"

    def create_database(self, name: str, template: str = "template1") -> str:
        """Create the database unless it is there, and return its URL."""
        with suppress(DuplicateDatabase):
            self._execute(f'CREATE DATABASE "{name}" TEMPLATE "{template}"')
        return self.url(name)

    def drop_database(self, name: str) -> None:
        self._execute(f'DROP DATABASE IF EXISTS "{name}" WITH (FORCE)')

    def _execute(self, statement: str) -> None:
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(statement)

    def _hand_over_home(self) -> tuple[str, list[int]]:
        """Give the folder to the server's user. Return its path for that user, and the handles it needs."""
        if self._user is None:
            return str(self._home), []
        for path in (self._home, self._home / "password"):
            os.chown(path, self._user.pw_uid, self._user.pw_gid, follow_symlinks=False)
        if sys.platform != "linux":
            return str(self._home), []
        # The server's user may not pass through a parent such as /root. An inherited handle gives
        # it this one folder, and no permission above it has to be loosened.
        handle = os.open(self._home, os.O_RDONLY | os.O_DIRECTORY)
        weakref.finalize(self, os.close, handle)
        return f"/proc/self/fd/{handle}", [handle]

    def _fill_new_data_folder(self) -> None:
        self._initdb.run()

    def _prepare(self) -> None:
        if not self.data.exists():
            # Build it under another name, so that an interrupted first start leaves no half-made cluster.
            shutil.rmtree(self._home / "data.new", ignore_errors=True)
            self._fill_new_data_folder()
            (self._home / "data.new").rename(self.data)


def unprivileged_user() -> pwd.struct_passwd | None:
    """Return the user to run PostgreSQL as if we are root, or else None."""
    if os.geteuid() != 0:
        return None
    try:
        return pwd.getpwnam("postgres")
    except KeyError:
        raise Failure(
            "PostgreSQL refuses to run as root, and there is no user `postgres`: "
            "create that user, or run this as an ordinary one"
        ) from None
