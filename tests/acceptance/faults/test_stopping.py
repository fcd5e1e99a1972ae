"""A role that is told to stop exits 0 within ten seconds, whatever it is waiting for."""

import sys

import pytest

from devstack.process import Process, start_all, stop_all
from devstack.roles import environment
from tests.support import stored
from tests.support.rig import ROLES
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("new_interpreters")]

DEAF_TO_SIGNALS = """
from confluent_kafka import Producer
from runtime.lifecycle import stop_signal

stop_signal()
client = Producer({"log_level": 0})  # With no broker, it waits for the whole timeout.
print("waiting", flush=True)
client.list_topics(timeout=600)
"""
SLOW_TO_TEAR_DOWN = """
import time
from admin.cli.main import main

class Slow:
    def __del__(self, sleep=time.sleep):
        sleep(600)

slow = Slow()
main()
"""

BROKEN_EVENT_LOOP = """
from kombu.asynchronous import Hub
from admin.cli.main import main

Hub.fire_timers = None
main()
"""


def test_sigterm_ends_every_role_with_0_even_when_its_services_are_frozen(deployment, rig):
    everyone = deployment.start(*ROLES, "api", "flower")
    deployment.send(*rig.new_history(2000))
    for server in (deployment.kafka, deployment.postgres, deployment.redis_server):
        server.freeze()
    stop_all(everyone, seconds=10)
    deployment.kafka.kill()  # Thawed after so long, it is fenced and would fail the next test.
    assert {each.name: each.exit_code for each in everyone} == {each.name: 0 for each in everyone}


def test_beat_stops_while_its_heartbeat_waits_for_a_frozen_database(deployment):
    (beat,) = deployment.start("beat")
    with deployment.db.engine.begin() as holder:
        holder.exec_driver_sql(stored.LOCK_HEARTBEATS)
        wait_for(lambda: stored.is_heartbeat_blocked(deployment.db))
        deployment.postgres.freeze()
        try:
            assert beat.stop(seconds=10) == 0
        finally:
            deployment.postgres.thaw()


def test_the_time_counts_from_the_signal_even_inside_a_call_to_kafka(tmp_path):
    command = [sys.executable, "-c", DEAF_TO_SIGNALS]
    process = Process(
        "deaf", command, tmp_path / "log", ready=lambda log: "waiting" in log, env=environment({})
    )
    assert process.start().stop(seconds=10) == 0
    assert "stopped without waiting" in process.output()


def test_no_role_waits_for_python_to_free_its_objects(deployment):
    everyone = deployment.add(*ROLES, "api", "flower")
    for role in everyone:
        role.command[:3] = [sys.executable, "-c", SLOW_TO_TEAR_DOWN]
    start_all(everyone)
    stop_all(everyone, seconds=10)
    assert {each.name: each.exit_code for each in everyone} == {each.name: 0 for each in everyone}


def test_a_worker_that_crashes_does_not_exit_0(deployment):
    (worker,) = deployment.add("worker")
    worker.command[:3] = [sys.executable, "-c", BROKEN_EVENT_LOOP]
    assert worker.launch().wait(60) == 1
    assert "Unrecoverable error" in worker.output()
