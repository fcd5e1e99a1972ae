"""Runs a child process that can be stopped, killed, frozen and started again."""

import os
import pwd
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil

from runtime.errors import Failure

START_SECONDS = 120
STOP_SECONDS = 15
_POLL_SECONDS = 0.02
_ALARMS = ("FATAL", "ERROR", "Exception", "Error", "Failed", "Could not", "error")

# Linux sends the parent-death signal when the *thread* that made the child ends. Children are
# therefore all made by this one, which lasts as long as the interpreter.
_spawner = ThreadPoolExecutor(max_workers=1, thread_name_prefix="spawner")


class Process:
    """Runs in its own process group, writes to `log`, and does not outlive its parent."""

    stop_signal = signal.SIGTERM
    orphan_signal = signal.SIGKILL

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        log: Path,
        *,
        ready: Callable[[str], bool] | None = None,
        env: Mapping[str, str] | None = None,
        user: pwd.struct_passwd | None = None,
        pass_fds: Sequence[int] = (),
    ) -> None:
        """Describe the process. `ready` is given its output since the last start."""
        self.name = name
        self.command = list(command)
        self.log = log
        self._ready = ready
        self._options: dict[str, Any] = {"env": env, "pass_fds": pass_fds, "cwd": log.parent}
        if user:
            self._options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            self._options["cwd"] = "/"
        self._child: subprocess.Popen[bytes] | None = None
        self._log_start = 0

    @property
    def pid(self) -> int:
        assert self._child, f"{self.name} was never started"
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    @property
    def exit_code(self) -> int | None:
        return self._child.poll() if self._child else None

    def output(self) -> str:
        """Return what the process has logged since it was last started."""
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def start(self) -> Self:
        """Start the process, and wait until it is ready."""
        start_all([self])
        return self

    def launch(self) -> Self:
        """Start the process, and do not wait."""
        if not self.running:
            self.log.parent.mkdir(parents=True, exist_ok=True)
            self._prepare()
            _spawner.submit(self._spawn).result()
        return self

    def run(self) -> None:
        """Run the process to its end, and raise a Failure unless it exits 0."""
        try:
            if self.launch().wait(START_SECONDS) != 0:
                raise self.failure("failed")
        finally:
            self.kill()

    def wait(self, seconds: float) -> int | None:
        """Return the exit code, or None if the process is still running after that long."""
        if self._child:
            with suppress(subprocess.TimeoutExpired):
                return self._child.wait(seconds)
        return None

    def stop(self, seconds: float = STOP_SECONDS) -> int | None:
        """Ask the process to stop, kill it after that long, and return its exit code."""
        stop_all([self], seconds)
        return self.exit_code

    def kill(self) -> None:
        """Kill the process and all its descendants, with no chance to clean up."""
        # Freeze it first, so that a supervisor cannot replace the children as they die.
        self._send(signal.SIGSTOP)
        _kill(self.tree())
        self.wait(STOP_SECONDS)

    def kill_orphans(self) -> None:
        """Kill what is left of the process group after the process has ended, such as a worker's pool."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)

    def freeze(self) -> None:
        self._send(signal.SIGSTOP)
        _signal(self.tree(), signal.SIGSTOP)

    def thaw(self) -> None:
        _signal(self.tree(), signal.SIGCONT)

    def tree(self) -> list[psutil.Process]:
        """Return the process and its descendants. PostgreSQL's children leave the process group."""
        if self.running:
            with suppress(psutil.NoSuchProcess):
                root = psutil.Process(self.pid)
                return [root, *root.children(recursive=True)]
        return []

    def failure(self, what: str) -> Failure:
        """Build an error that quotes the likeliest cause from the log."""
        lines = [line for line in self.output().splitlines() if line[:1].strip()]
        alarms = [line for line in lines if any(word in line for word in _ALARMS)]
        ours = [line for line in lines if line.startswith("talent-sync: ")]
        cause = (ours or alarms or lines or ["it logged nothing"])[-1]
        cause = cause.removeprefix("talent-sync: ")[:400]
        return Failure(f"{self.name} {what}: {cause} (log: {self.log})")

    def _prepare(self) -> None:
        """Write whatever must be on disk before a start."""

    def _spawn(self) -> None:
        command = self.command
        if setpriv := shutil.which("setpriv"):
            command = [setpriv, "--pdeathsig", self.orphan_signal.name, "--", *command]
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            try:
                self._child = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                    **self._options,
                )
            except OSError as error:
                raise Failure(f"{self.name} did not start: {error}") from None

    def _send(self, number: signal.Signals) -> None:
        if self.running:
            os.kill(self.pid, number)

    def _is_ready(self) -> bool:
        if not self.running:
            raise self.failure("did not start")
        return self._ready is None or self._ready(self.output())


def start_all(processes: Sequence[Process]) -> None:
    """Start the processes side by side. If one fails, none is left running."""
    try:
        for process in processes:
            process.launch()
        _wait_until_ready(processes)
    except BaseException:
        stop_all(processes, seconds=2)
        raise


def stop_all(processes: Sequence[Process], seconds: float = STOP_SECONDS) -> None:
    """Stop the processes side by side, and kill whatever is left after that long."""
    # An interrupt can leave a launch in flight: let it land, so that it is stopped too.
    with suppress(RuntimeError):
        _spawner.submit(int).result()
    members = [member for process in processes for member in process.tree()]
    deadline = time.monotonic() + seconds
    try:
        _signal(members, signal.SIGCONT)
        for process in processes:
            process._send(process.stop_signal)
        for process in processes:
            process.wait(max(0, deadline - time.monotonic()))
    finally:
        for process in processes:
            process.kill()
        _kill(members)


def _wait_until_ready(processes: Sequence[Process]) -> None:
    deadline = time.monotonic() + START_SECONDS
    while processes := [process for process in processes if not process._is_ready()]:
        if time.monotonic() > deadline:
            raise processes[0].failure(f"was not ready after {START_SECONDS} seconds")
        time.sleep(_POLL_SECONDS)


def _signal(members: Iterable[psutil.Process], number: signal.Signals) -> None:
    for member in members:
        with suppress(psutil.NoSuchProcess):
            member.send_signal(number)


def _kill(members: Sequence[psutil.Process]) -> None:
    """Kill the processes, and wait until they have released their ports and shared memory."""
    _signal(members, signal.SIGKILL)
    deadline = time.monotonic() + STOP_SECONDS
    for member in members:
        with suppress(psutil.NoSuchProcess):
            while member.is_running() and member.status() != psutil.STATUS_ZOMBIE:
                if time.monotonic() > deadline:
                    return
                time.sleep(_POLL_SECONDS)
