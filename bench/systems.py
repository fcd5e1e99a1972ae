"""The systems under test, each on a deployment of its own, and how their work is timed and checked."""

import json
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from tempfile import mkdtemp

import psutil

from bench import workloads
from devstack.process import Process
from devstack.records import Record, Sender, talent_record
from devstack.roles import environment
from devstack.stack import Stack
from tests.support.deployment import Deployment

PRODUCT, CELERY, LOOP = "talent-sync", "usual Celery build", "plain consumer loop"

Figures = dict[str, float]  # What one run of a scenario returns, by name.


class System:
    def __init__(self, name: str, deployment: Deployment) -> None:
        self.name, self.deployment = name, deployment
        self.db, self.topics = deployment.db, deployment.topics
        self.sender = Sender(deployment.kafka.bootstrap_servers)
        self.serialize: Callable[[workloads.Envelope], bytes] | None = None
        self.microseconds: Figures = {}  # Of processor time for each event of the last backlog.
        if name == PRODUCT:
            deployment.start("worker", "beat")
            [self.consumer] = deployment.start("bridge")
        else:
            for role in ("worker", "beat") if name == CELERY else ():
                self._baseline(role).launch()
            self.consumer = self._baseline("tasks" if name == CELERY else "loop").start()

    def _baseline(self, role: str) -> Process:
        command = [sys.executable, "-m", "bench.baseline", role]
        log, env = self.deployment.folder / f"{role}.log", environment(self.deployment.env)
        process = Process(role, command, log, env=env, ready=lambda output: '"ready"' in output)
        self.deployment.processes.append(process)
        return process

    def send(self, events: Iterable[workloads.Envelope]) -> None:
        self.sender.send(map(self._record, events))

    def _record(self, event: workloads.Envelope) -> Record:
        record = talent_record(event, self.topics)
        if self.serialize and record.topic == self.topics.users_topic:
            return Record(record.topic, record.key, self.serialize(event), {})
        return record

    def processes(self) -> list[psutil.Process]:
        return [member for role in self.deployment.processes for member in role.tree()]

    def published(self) -> int:
        return sum(self.deployment.ends(*self.topics.outgoing).values())

    def wait_for_messages(self, count: int) -> float:
        """The time at which that many outgoing messages were on Kafka."""
        deadline = time.time() + 1800
        while (missing := count - self.published()) > 0:
            assert time.time() < deadline, f"{missing} messages never came"
            time.sleep(0.02 if missing < 10_000 else 0.2)
        return time.time()

    def add_companies(self) -> None:
        self.send(workloads.companies())
        self.wait_for_messages(workloads.COMPANIES)

    def start_on(self, events: Iterable[workloads.Envelope]) -> float:
        """Let the events pile up with no consumer. Returns when a new one got its partitions."""
        self.consumer.stop()
        self.send(events)
        self.db.run("CHECKPOINT")  # So that no run pays for the writes of the one before.
        return ready_at(self.consumer.start())

    def backlog_rate(self, creations: int, updates: int) -> float:
        self.add_companies()
        messages = workloads.COMPANIES + 2 * creations + updates
        began = self.start_on(workloads.backlog(creations, updates))
        before = self._processor_seconds()
        seconds = self.wait_for_messages(messages) - began
        self.microseconds = {
            name: (used - before[name]) / (creations + updates) * 1e6
            for name, used in self._processor_seconds().items()
        }
        self.check(creations, updates, messages)
        return (creations + updates) / seconds

    def _processor_seconds(self) -> Figures:
        deployment = self.deployment
        return {
            each.name: sum(map(_processor_seconds, each.tree()))
            for each in (*deployment.processes, deployment.postgres, deployment.kafka)
        }

    def check(self, users: int, updated: int, messages: int) -> None:
        """No figure counts unless the work was done, exactly once."""
        found = self.db.one("""
            SELECT count(*) AS users, count(*) FILTER (WHERE last_name = 'Образцова-2') AS updated,
                (SELECT count(*) FROM identity.role_assignments) AS roles,
                (SELECT count(*) FROM identity.talent_sync_states WHERE aggregate_type = 'User') AS states,
                (SELECT count(*) FROM sync.history WHERE state <> 'applied' OR dead_at IS NOT NULL)
                    + (SELECT count(*) FROM sync.inbox) AS others
            FROM identity.users
        """)
        assert found == {
            "users": users,
            "updated": updated,
            "roles": users,
            "states": users,
            "others": 0,
        }, found
        assert self.published() == messages, (self.published(), messages)


def _processor_seconds(process: psutil.Process) -> float:
    """With its ended children's. One that has just ended, as autovacuum does, counts in its parent."""
    try:
        return sum(process.cpu_times()[:4])
    except psutil.NoSuchProcess:
        return 0


def ready_at(process: Process) -> float:
    with process.log.open("rb") as log:
        lines = [line for line in log if b'"event":"ready"' in line]
    return logged_at(json.loads(lines[-1]))


def logged_at(line: dict[str, str]) -> float:
    return datetime.fromisoformat(line["time"]).timestamp()


@contextmanager
def running(stack: Stack, name: str = PRODUCT, **settings: object) -> Iterator[System]:
    folder = Path(mkdtemp(dir=stack.folder))
    with Deployment(folder, stack.postgres, stack.redis, stack.kafka, **settings) as deployment:
        yield System(name, deployment)
    shutil.rmtree(folder)
