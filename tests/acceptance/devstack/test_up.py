"""`up` and `send`, as a newcomer runs them."""

import json
import re
import signal
import stat
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
import pytest

from devstack.process import Process
from devstack.roles import COMMAND, environment
from tests.support.deployment import run_command
from tests.support.processes import alive
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def data(tmp_path):
    return tmp_path / "my stack"


def up_process(data):
    return Process(
        "up",
        [*COMMAND, "up", "--data", str(data)],
        data.parent / "up.log",
        ready=lambda output: "talent-sync is up" in output,
        env=environment({}),
    )


@contextmanager
def running(process):
    try:
        yield process.launch()
    finally:
        process.stop(seconds=60)


def cli(*arguments, input=""):
    return run_command(arguments, {}, Path.cwd(), input)


def printed(up, *parts):
    return "\n".join(line for line in up.output().splitlines() if any(p in line for p in parts))


def paste(script):
    """Run lines that `up` printed, as a user would."""
    command = ["sh", "-ec", script]
    return subprocess.run(command, env=environment({}), capture_output=True, text=True).stdout


def addresses(up):
    return re.findall(r"127\.0\.0\.1:\d+", up.output())


def test_up_does_what_it_prints_keeps_its_data_and_ports_and_restarts_a_role(data):
    with running(up_process(data)) as up:
        up.start()
        assert paste(printed(up, "  echo ")) == "Sent 1 event.\n"
        inspect = printed(up, "  . ", " inspect ")
        wait_for(lambda: "northern-quarter" in paste(inspect))
        [(url, token)] = re.findall(r"(http://\S+/sign-in)#token=(\S+)", up.output())
        assert httpx.post(url, data={"token": token}, timeout=60).headers["Location"] == "/"
        assert stat.S_IMODE((data / "env").stat().st_mode) == 0o600

        second = cli("up", "--data", data)
        assert second.returncode == 1
        assert "already running" in second.stderr
        unreadable = cli("send", "-", "--data", data, input="\n[]\n")
        assert unreadable.returncode == 2
        assert "Line 2" in unreadable.stderr

        first_addresses, members = addresses(up), up.tree()
        members[0].send_signal(signal.SIGINT)
        assert up.wait(60) == 0
        assert not alive(members)

        up.start()
        assert addresses(up) == first_addresses
        assert "northern-quarter" in paste(inspect)

        children = psutil.Process(up.pid).children()
        [worker] = [each for each in children if "worker" in each.cmdline()]
        pool = worker.children()
        worker.kill()
        wait_for(lambda: "worker exited with -9, and is started again" in up.output())
        assert paste(printed(up, "  echo ")) == "Sent 1 event.\n"
        wait_for(lambda: "northern-quarter-" in paste(printed(up, "  . ", " inspect ")))
        assert not alive(pool)

        members = up.tree()
        assert up.stop(seconds=60) == 0
        assert not alive(members)


def test_ctrl_c_in_the_middle_of_the_start_leaves_no_process(data):
    with running(up_process(data)) as up:
        wait_for(lambda: (data / "redis.log").exists())
        members = up.tree()
        psutil.Process(up.pid).send_signal(signal.SIGINT)
        assert up.wait(60) == 0
        assert not alive(members)
        assert "Traceback" not in up.output()


def test_up_leaves_a_folder_of_other_files_alone(data):
    data.mkdir()
    (data / "env").write_text("mine")
    refused = cli("up", "--data", data)
    assert refused.returncode == 2
    assert "holds other files" in refused.stderr
    assert [path.read_text() for path in data.iterdir()] == ["mine"]


def test_send_never_uses_a_configured_broker(data, deployment):
    event = {"EventType": "TenantBlockedEvent", "Payload": {"Id": "1", "Version": 2}}
    refused = deployment.cli("send", "-", "--data", data, input=json.dumps(event))
    assert refused.returncode == 1
    assert "talent-sync up" in refused.stderr
    assert deployment.published(deployment.topics.tenants_topic) == []
