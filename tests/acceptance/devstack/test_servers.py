"""The local servers keep their data, name why they fail, and leave no process behind."""

import signal
import socket
import subprocess
import sys
import threading

import psutil
import pytest

from devstack.machine import HOST, is_listening
from devstack.postgres import Postgres
from devstack.process import Process
from devstack.redis import Redis
from devstack.roles import environment
from devstack.stack import Stack
from runtime.errors import Failure
from tests.support.database import Database
from tests.support.processes import alive
from tests.support.waiting import wait_for


def test_a_failed_start_names_its_cause_and_leaves_no_process(tmp_path):
    before = set(psutil.Process().children(recursive=True))
    stack = Stack(tmp_path)
    with (
        socket.create_server((HOST, stack.redis.port)),
        pytest.raises(Failure, match=rf"Redis did not start: .*{stack.redis.port}"),
        stack,
    ):
        pass
    assert set(psutil.Process().children(recursive=True)) <= before


def test_a_missing_program_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Failure, match="apt install redis-server"):
        Redis(tmp_path)


def test_postgres_keeps_its_rows_through_a_kill(tmp_path):
    server = Postgres(tmp_path).start()
    database = Database(server.url())
    try:
        database.run("CREATE TABLE kept AS SELECT 'Квартал' AS name")
        members = server.tree()
        server.kill()
        assert not alive(members)
        server.start()
        assert "not properly shut down" in server.output()
        assert database.value("SELECT lower(name) FROM kept") == "квартал"
    finally:
        database.close()
        server.stop()


def test_a_process_that_ignores_sigterm_is_killed_with_its_children(tmp_path):
    command = ["sh", "-c", "trap '' TERM; sleep 600 & echo started; wait"]
    process = Process("stubborn", command, tmp_path / "log", ready=bool).start()
    members = process.tree()
    assert process.stop(seconds=0.1) == -signal.SIGKILL
    assert len(members) == 2
    assert not alive(members)


def test_a_server_outlives_the_thread_that_started_it(tmp_path):
    server = Redis(tmp_path)
    thread = threading.Thread(target=server.start)
    thread.start()
    thread.join()
    assert is_listening(server.port)
    assert server.stop() == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a parent-death signal")
def test_servers_die_with_a_parent_that_is_killed(tmp_path):
    script = """
import pathlib
from devstack.postgres import Postgres
from devstack.redis import Redis
servers = [server(pathlib.Path()).start() for server in (Postgres, Redis)]
print(flush=True)
input()
"""
    with subprocess.Popen(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=environment({}),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as parent:
        assert parent.stdout.readline()
        members = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    assert len(members) > 2
    wait_for(lambda: not alive(members))
