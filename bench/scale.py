"""What large tables cost in speed, memory and idle processor time."""

import json
import statistics
import subprocess
import time

import httpx
import psutil

from bench import workloads
from bench.systems import Figures, System, running
from bench.workloads import COMPANIES, CREATIONS, UPDATES
from devstack.roles import COMMAND, environment
from devstack.stack import Stack
from tests.support.builders import user_blocked
from tests.support.memory import largest_peak, peak
from tests.support.waiting import wait_for


def tenfold(stack: Stack) -> Figures:
    with running(stack) as system:
        rate = system.backlog_rate(CREATIONS * 10, UPDATES * 10)
        return {"rate": rate, "megabytes": largest_peak(system.deployment)}


def idle(stack: Stack) -> Figures:
    with running(stack) as system:
        system.backlog_rate(100_000, 0)
        system.deployment.start("news", "api", "flower")
        wait_for(
            lambda: system.db.value("SELECT count(*) FROM news.author_replicas") == 100_000, 600
        )
        time.sleep(10)
        processes, seconds = system.processes(), 30
        before = sum(sum(each.cpu_times()[:2]) for each in processes)
        time.sleep(seconds)
        return {
            "percent": (sum(sum(each.cpu_times()[:2]) for each in processes) - before)
            / seconds
            * 100
        }


def importing(stack: Stack, users: int = 1_000_000) -> Figures:
    """A file of bare snapshots, with a live block sent when half of it is stored."""
    with running(stack) as system:
        system.add_companies()
        system.send([workloads.user(users)])
        export = system.deployment.folder / "export.jsonl"
        with export.open("w") as file:
            file.writelines(
                json.dumps(each["Payload"], ensure_ascii=False) + "\n"
                for each in workloads.backlog(users, 0)
            )
        began, megabytes = time.time(), 0.0
        command = psutil.Popen(
            [*COMMAND, "import", export],
            env=environment(system.deployment.env),
            stdout=subprocess.DEVNULL,
        )
        block = None
        while command.poll() is None:
            megabytes = max(megabytes, peak(command.pid))
            if (
                block is None
                and system.db.value("SELECT last_value FROM sync.inbox_id_seq") > users / 2
            ):
                block = block_seconds(system, workloads.key("user", users))
            time.sleep(0.5)
        assert command.returncode == 0
        messages = COMPANIES + 2 * (users + 1) + 2
        seconds = system.wait_for_messages(messages) - began
        system.check(users + 1, 0, messages)
        figures = {"rate": users / seconds, "megabytes": megabytes, "block_seconds": block}
        figures["passing_seconds"] = _passing_a_republish(system)
        [api] = system.deployment.start("api")
        scrapes = [httpx.get(f"{api.url}/metrics").raise_for_status().elapsed for _ in range(5)]
        return figures | {
            "metrics_ms": statistics.median(each.total_seconds() * 1000 for each in scrapes)
        }


def _passing_a_republish(system: System) -> float:
    """The longest of ten blocks, from Talent's topic until PIN's has acknowledged them."""
    command = subprocess.Popen([*COMMAND, "republish"], env=environment(system.deployment.env))
    sent = """
        SELECT count(*) FROM identity.outbox
        WHERE id > :after AND key = :key AND event_type = 'UserBlockedKafkaEvent' AND sent_at IS NOT NULL
    """
    delays = []
    for number in range(10):
        time.sleep(3)
        after, key = (
            system.db.value("SELECT max(id) FROM identity.outbox"),
            workloads.key("user", number),
        )
        began = time.time()
        system.send([user_blocked(2, key)])
        wait_for(lambda after=after, key=key: system.db.value(sent, after=after, key=key))
        delays.append(time.time() - began)
    assert command.poll() is None
    command.terminate()
    command.wait()
    return max(delays)


def block_seconds(system: System, key: str) -> float:
    began = time.time()
    system.send([user_blocked(2, key)])
    wait_for(
        lambda: (
            system.db.value("SELECT status FROM identity.users WHERE id = :id", id=key) == "Blocked"
        )
    )
    return time.time() - began
