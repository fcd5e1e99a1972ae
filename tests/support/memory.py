"""The most memory that processes have ever held, in megabytes, as Linux counts it."""

import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from devstack.roles import COMMAND, environment


def peak(pid):
    with suppress(OSError, TypeError):  # It has just ended.
        return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024
    return 0


def largest_peak(deployment):
    return max(peak(member.pid) for role in deployment.processes for member in role.tree())


def run_measured(deployment, *arguments):
    """Run a command, which must succeed, and return its peak."""
    env, most = environment(deployment.env), 0
    with subprocess.Popen(
        [*COMMAND, *arguments], env=env, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    ) as command:
        while command.poll() is None:
            most = max(most, peak(command.pid))
            time.sleep(0.02)
    assert command.returncode == 0
    return most
