"""Beat keeps ticking, and does not flood a queue that nobody serves."""

import signal
import sys

from devstack.process import Process
from devstack.roles import environment
from tests.support import builders as b
from tests.support import stored
from tests.support.waiting import wait_for
from worker.queues import MOST_TICKS

BEAT_WITH_A_CLOCK_THAT_STEPS_BACK = """
import signal, sys, time, time_machine
from admin.cli.main import main
def step_back(*_):
    time_machine.travel(time.time() - 3600).start()
    print("stepped", flush=True)
signal.signal(signal.SIGUSR1, step_back)
sys.argv = ["talent-sync", "beat"]
main()
"""


def test_a_clock_that_steps_back_does_not_stall_beat(deployment, pin):
    command = [sys.executable, "-c", BEAT_WITH_A_CLOCK_THAT_STEPS_BACK]
    beat = Process(
        "beat",
        command,
        deployment.folder / "beat.log",
        ready=lambda said: "ready" in said,
        env=environment(deployment.env),
    )
    deployment.processes.append(beat)
    beat.start().tree()[0].send_signal(signal.SIGUSR1)
    wait_for(lambda: "stepped" in beat.output())
    deployment.redis.flushdb()

    pin.add_investor()
    deployment.start("worker")
    for _ in range(2):  # Nothing nudges the relay, so only a tick can send these.
        deployment.db.run("SELECT identity.publish_user(:id)", id=b.INVESTOR)
        wait_for(pin.quiet)


def test_ticks_do_not_pile_up_while_no_worker_runs(deployment):
    deployment.redis.lpush("outbox", *["tick"] * MOST_TICKS)
    deployment.start("beat")
    first = wait_for(lambda: stored.last_heartbeat(deployment.db))

    wait_for(lambda: stored.last_heartbeat(deployment.db) > first)

    assert deployment.redis.llen("outbox") == MOST_TICKS
