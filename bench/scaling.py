"""What several hosts achieve at a distance from PostgreSQL, and the parts that cannot be multiplied."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import mkdtemp

import psutil
import psycopg

from bench import delays, network, workloads
from bench.systems import Figures, Product
from bench.workloads import CREATIONS, UPDATES
from db import counters, engine
from devstack.process import start_all, stop_all
from devstack.roles import Role, environment, variables
from devstack.stack import Stack
from tests.support import stored
from tests.support.builders import user_blocked
from tests.support.deployment import Deployment
from tests.support.waiting import wait_for

DISTANCES = (0, 1, 5)  # The milliseconds that are added to each round trip to PostgreSQL.
LAYOUTS = ((0, 3), (1, 3), (5, 3), (5, 1))  # A distance, and a number of workers.
RATES = (20, 1_000)
SECONDS = 6
USERS = 20_000


class Spread(Product):
    """Runs each role on a host of its own, with a proxy between them and PostgreSQL."""

    def __init__(self, deployment: Deployment, hub: str, distance: network.Distance) -> None:
        super().__init__(deployment)
        self.hosts, self.distance = [f"{hub}-{n}" for n in range(network.HOSTS)], distance
        self.url = distance.in_front_of(self.db.url)

    def replace_roles(self, *commands: str, **settings: object) -> None:
        """Stop the roles that run, and start these."""
        stop_all(self.deployment.processes)
        env = self.deployment.env | variables(database_url=self.url, **settings)
        roles = self.deployment.processes = []
        for command, host in zip(commands, self.hosts, strict=False):
            roles.append(Role(command, self.deployment.folder / f"{host}.log", env))
            roles[-1].command[:0] = network.inside(host)
        start_all(roles)

    def start_on(self, events: Iterable[workloads.Envelope]) -> float:
        """Let the events pile up while the bridges are frozen, which spares them a rebalance."""
        records = list(map(self._record, events))
        bridges = [each for each in self.deployment.processes if each.name == "bridge"]
        self.db.run("CHECKPOINT")
        for bridge in bridges:
            bridge.freeze()
        self.sender.send(records)
        for bridge in bridges:
            bridge.thaw()
        return time.time()

    def processor_seconds(self) -> Figures:
        deployment, used = self.deployment, Counter[str]()
        for each in (*deployment.processes, deployment.postgres, deployment.kafka):
            used[each.name] += sum(sum(member.cpu_times()[:4]) for member in each.tree())
        return {**used, "proxy": sum(psutil.Process(self.distance.process.pid).cpu_times()[:2])}

    def round_trip(self) -> float:
        """Return the milliseconds that an empty query takes through the proxy."""
        times = []
        with psycopg.connect(self.url, autocommit=True) as connection:
            for _ in range(50):
                began = time.monotonic()
                connection.execute("")
                times.append((time.monotonic() - began) * 1000)
        return statistics.median(times)


Start = Callable[[], AbstractContextManager[Spread]]


def _rates_and_delays(spread: Start) -> Figures:
    figures = {}
    for milliseconds, workers in LAYOUTS:
        with spread() as system:
            system.distance.milliseconds.value = milliseconds
            system.replace_roles("bridge", "bridge", "beat", *["worker"] * workers)
            own = {"round_trip": system.round_trip()} | system.run_backlog(CREATIONS, UPDATES)
            traffic = delays.Traffic(system, first_user=CREATIONS)
            for rate in RATES:
                own |= delays.percentiles(str(rate), list(traffic.delays(rate, SECONDS).values()))
            users = CREATIONS + len(traffic.sent)
            system.wait_for_messages(messages := workloads.COMPANIES + 2 * users + UPDATES)
            system.check(users, UPDATES, messages)
        figures |= {f"{milliseconds}ms_{workers}.{name}": value for name, value in own.items()}
    return figures


def _ceilings(spread: Start) -> Figures:
    figures = {}
    with spread() as system:
        system.replace_roles("bridge", "worker", "beat")
        system.run_backlog(USERS, 0)
        # A block counts only if the user has signed in.
        system.db.run("UPDATE identity.users SET status = 'Active'")
        keys = (workloads.key("user", number) for number in range(USERS))

        def at_each_distance(name: str, measure: Callable[[int], float]) -> None:
            for milliseconds in DISTANCES:
                system.distance.milliseconds.value = milliseconds
                figures[f"{name}_{milliseconds}ms"] = measure(milliseconds)
            system.distance.milliseconds.value = 0

        at_each_distance("relay", lambda _: _relay_rate(system))
        roles = ("bridge", "beat", "worker", "worker", "worker")
        for name, limit in [("counted", USERS), ("uncounted", 0)]:
            system.replace_roles(*roles, task_size=1, mass_change_limit=limit)
            at_each_distance(name, lambda far: _block_rate(system, keys, 400 // (1 + far)))
        system.replace_roles(*roles, mass_change_limit=USERS)
        at_each_distance("counted_batches", lambda _: _block_rate(system, keys, 6_000))
        stop_all(system.deployment.processes)
        system.db.run(stored.ONE_COUNTER_SHARD)
        at_each_distance("counter", lambda _: _counter_rate(system))
    return figures


def _relay_rate(system: Spread) -> float:
    """Fill the outbox in one commit, and return the messages a second from the relay's first batch on."""
    before = system.published()
    system.db.run("SELECT identity.publish_user(id) FROM identity.users")
    began, sent = system.wait_for_messages(before + 1), system.published() - before
    return (2 * USERS - sent) / (system.wait_for_messages(before + 2 * USERS) - began)


def _block_rate(system: Spread, keys: Iterator[str], count: int) -> float:
    """Block that many users who have signed in, and return the blocks a second."""
    done = stored.counter(system.db, "talent_sync_losses_total") + count
    began = system.start_on([user_blocked(2, next(keys)) for _ in range(count)])
    while stored.counter(system.db, "talent_sync_losses_total") < done:
        assert time.time() < began + 120, "the blocks never applied"
        time.sleep(0.02)
    seconds = time.time() - began
    wait_for(lambda: not stored.has_work_in_flight(system.db))
    return count / seconds


def _counter_rate(system: Spread, writers: int = 6, seconds: float = 2) -> float:
    """Return the transactions a second that can raise one row of the counters."""
    pools = [engine.connect(system.url) for _ in range(writers)]
    connections, deadline = [pool.connect() for pool in pools], time.monotonic() + seconds

    def write(connection: engine.Connection) -> int:
        commits = 0
        while time.monotonic() < deadline:
            with engine.transaction(connection):
                counters.add(connection, {("benchmark", ""): 1})
            commits += 1
        connection.invalidate()
        return commits

    with ThreadPoolExecutor(writers) as threads:
        return sum(threads.map(write, connections)) / seconds


def _in_a_hub(name: str, folder: Path) -> Figures:
    """Run a measure in a process of its own, which starts servers of its own inside the hub."""
    if os.geteuid() != 0:
        print("Left out: only root can make network namespaces.", file=sys.stderr)
        return {}
    with network.namespaces() as hub:
        command = [sys.executable, "-m", __spec__.name, name, hub, mkdtemp(dir=folder)]
        return json.loads(
            subprocess.check_output(network.inside(hub) + command, env=environment({}))
        )


def scaling(stack: Stack) -> Figures:
    return _in_a_hub("_rates_and_delays", stack.folder)


def ceilings(stack: Stack) -> Figures:
    return _in_a_hub("_ceilings", stack.folder)


def _main(name: str, hub: str, folder: str) -> None:
    stack = Stack(Path(folder))
    distance = network.Distance(stack.postgres.port)  # It forks, so it goes before any thread.

    @contextmanager
    def spread() -> Iterator[Spread]:
        servers = (stack.postgres, stack.redis, stack.kafka)
        with Deployment(Path(mkdtemp(dir=folder)), *servers) as deployment:
            yield Spread(deployment, hub, distance)

    with stack:
        print(json.dumps(globals()[name](spread)))


if __name__ == "__main__":
    _main(*sys.argv[1:])
