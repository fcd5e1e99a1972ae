"""Starts the product's commands by forking a process that has already imported the libraries.

Importing them is most of what a command or a role costs to start, and the tests start hundreds.
Each is still a process of its own, which imports all of our code anew and runs it from the top.
"""

import ctypes
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
from tempfile import TemporaryFile

_LIBRARIES = """
    celery.app.base celery.apps.beat celery.apps.worker celery.concurrency.prefork
    celery.worker.consumer confluent_kafka.admin cryptography.x509 fastapi httpx jinja2 jwt
    kombu.transport.redis msgspec phonenumbers prometheus_client psutil psycopg pydantic_settings
    rich.console rich.table slugify sqlalchemy.dialects.postgresql.psycopg typer uvicorn
"""
# A fork may have its own value of the variables whose names begin so.
_READ_LATE = ("PYTEST_", "PYTHONPATH", "TMPDIR", "OTEL_EXPORTER_", "OTEL_BSP_")
_SET_PARENT_DEATH_SIGNAL = 1


class ForkedProcess:
    """Offers the part of `subprocess.Popen` that `devstack.process` uses."""

    def __init__(self, reports):
        self._reports, self._code = reports, None  # The pipe gives the pid, and then the exit code.
        self.pid = int(reports.readline())

    def poll(self, seconds=0):
        if self._code is None and select.select([self._reports], [], [], seconds)[0]:
            self._code = int(self._reports.readline() or -signal.SIGKILL)
            self._reports.close()
        return self._code

    def wait(self, seconds):
        if self.poll(seconds) is None:
            raise subprocess.TimeoutExpired(str(self.pid), seconds)
        return self._code


class ForkServer:
    """Forks `command`, which is `python -m MODULE`, with any arguments and settings."""

    def __init__(self, command, env, settings_prefix):
        self._command, self._prefix = list(command), settings_prefix
        self._fixed = self._fixed_part(env)
        self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._server = subprocess.Popen(
                [sys.executable, __file__, str(theirs.fileno()), command[-1]],
                env=env,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                # With pipes here, Python's streams never try to seek in the files that replace them.
                **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
            )

    def close(self):
        self._requests.close()
        self._server.communicate()

    def _fixed_part(self, env):
        free = (self._prefix, *_READ_LATE)
        return {name: value for name, value in env.items() if not name.startswith(free)}

    def can_start(self, command, env):
        """Return whether a fork would do. Python and the libraries read other variables too early."""
        is_ours = list(command[: len(self._command)]) == self._command
        return is_ours and self._fixed_part(env) == self._fixed

    def start(self, command, env, cwd, streams):
        """Start the command with those three open files as its input, output and error stream."""
        request = json.dumps([command[len(self._command) :], env, str(cwd)]).encode()
        reading, writing = os.pipe()
        socket.send_fds(self._requests, [request], [*(each.fileno() for each in streams), writing])
        os.close(writing)
        return ForkedProcess(os.fdopen(reading, "rb", buffering=0))

    def run(self, command, env, cwd, input, timeout):
        """Run the command to its end, as `subprocess.run` does."""
        with TemporaryFile() as given, TemporaryFile() as out, TemporaryFile() as err:
            os.pwrite(given.fileno(), input.encode(), 0)
            process = self.start(command, env, cwd, (given, out, err))
            try:
                code = process.wait(timeout)
            finally:
                if process.poll() is None:
                    os.kill(process.pid, signal.SIGKILL)
            said = [os.pread(each.fileno(), each.tell(), 0).decode() for each in (out, err)]
        return subprocess.CompletedProcess(command, code, *said)


def _die_with_parent():
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


def _serve(requests):
    """Fork for each request. Return only in a new process, which is then ready to run."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Leaves no zombies.
    while True:
        request, handles, *_ = socket.recv_fds(requests, 2**20, 4)
        if not request:
            os._exit(0)
        if os.fork() == 0:
            break
        for handle in handles:
            os.close(handle)
    requests.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    _die_with_parent()
    *streams, reports = handles
    if pid := os.fork():  # This process stays only to report on its child.
        os.write(reports, b"%d\n" % pid)
        os.write(reports, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    _die_with_parent()
    os.setsid()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    for handle in handles:
        os.close(handle)
    sys.argv[1:], env, cwd = json.loads(request)
    inherited = os.environ["PYTHONPATH"].split(os.pathsep)
    libraries = [each for each in sys.path if each not in inherited]
    sys.path[:] = env["PYTHONPATH"].split(os.pathsep) + libraries
    tempfile.tempdir = None
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)


if __name__ == "__main__":
    socket_number, module = sys.argv[1:]
    for library in _LIBRARIES.split():
        importlib.import_module(library)
    gc.freeze()  # Or each fork's first collection would copy all of this memory.
    _serve(socket.socket(fileno=int(socket_number)))
    runpy.run_module(module, run_name="__main__", alter_sys=True)
