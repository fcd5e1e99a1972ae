"""One run of each measure. Each returns its figures by name."""

import json
import re
import statistics
import subprocess
import threading
import time
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import httpx
import psutil
from confluent_kafka import Consumer, TopicPartition

from bench import workloads
from bench.systems import CELERY, LOOP, PRODUCT, System, logged_at, ready_at, running
from bench.workloads import COMPANIES
from devstack.roles import COMMAND, environment
from devstack.stack import Stack
from tests.support.builders import user_blocked
from tests.support.database import Database, create_database, drop_database
from tests.support.waiting import wait_for

Figures = dict[str, float]

CREATIONS, UPDATES = 40_000, 20_000


def _backlog_rate(system: System, creations: int, updates: int) -> float:
    system.add_companies()
    messages = COMPANIES + 2 * creations + updates
    began = system.start_on(workloads.backlog(creations, updates))
    seconds = system.wait_for_messages(messages) - began
    system.check(creations, updates, messages)
    return (creations + updates) / seconds


def backlog(stack: Stack) -> Figures:
    with running(stack) as system:
        rate = _backlog_rate(system, CREATIONS, UPDATES)
        return {"rate": rate, "ceiling": _copy_rate(stack, system), "news": _news_rate(system)}


def baselines(stack: Stack) -> Figures:
    rates = {}
    for figure, name in (("celery", CELERY), ("loop", LOOP)):
        with running(stack, name) as system:
            rates[figure] = _backlog_rate(system, CREATIONS // 10, UPDATES // 10)
    return rates


def _copy_rate(stack: Stack, system: System) -> float:
    """COPY of the final rows of every table that the sync wrote, into a new database."""
    identity = ["companies", "users", "role_assignments", "talent_sync_states", "outbox"]
    dumps = {
        table: BytesIO()
        for table in [f"identity.{name}" for name in identity] + ["sync.inbox", "sync.aggregates"]
    }
    target = Database(create_database(stack.postgres))
    with system.db.engine.connect() as source, target.engine.connect() as copy:
        for table, dump in dumps.items():
            source.connection.cursor().copy_expert(f"COPY {table} TO STDOUT", dump)
        began = time.time()
        for table, dump in dumps.items():
            copy.connection.cursor().copy_expert(
                f"COPY {table} FROM STDIN", BytesIO(dump.getvalue()), 2**20
            )
        copy.connection.commit()
        seconds = time.time() - began
    target.close()
    drop_database(stack.postgres, target.url)
    return (CREATIONS + UPDATES) / seconds


def _news_rate(system: System) -> float:
    """News reads what the backlog has just published."""
    [news] = system.deployment.start("news")
    applied = "SELECT sum(value) FROM ops.counters WHERE name = 'news_replica_applied_total'"
    wait_for(lambda: system.db.value(applied) == COMPANIES + CREATIONS + UPDATES, 600)
    seconds = time.time() - ready_at(news)
    assert (
        system.db.value("SELECT count(*) FROM news.author_replicas WHERE source_version = 2")
        == UPDATES
    )
    return (CREATIONS + UPDATES) / seconds


def _paced(
    system: System, per_second: int, seconds: int, ticks_per_second: int
) -> dict[str, float]:
    """Send new users at a steady rate, and return when each was sent."""
    sent, began, each = {}, time.time(), per_second // ticks_per_second
    for tick in range(seconds * ticks_per_second):
        events = [workloads.user(tick * each + number) for number in range(each)]
        time.sleep(max(0, began + tick / ticks_per_second - time.time()))
        sent |= dict.fromkeys((event["Payload"]["Id"] for event in events), time.time())
        system.send(events)
    return sent


def _delays(
    system: System, per_second: int, seconds: int, ticks_per_second: int
) -> tuple[dict[str, float], list[float]]:
    """When each user was sent, and how many milliseconds later a reader had PIN's event."""
    count, arrived = per_second * seconds, {}
    reader = Consumer(
        {
            "bootstrap.servers": system.deployment.kafka.bootstrap_servers,
            "group.id": "bench",
            "enable.auto.commit": False,
        }
    )
    reader.assign([TopicPartition(system.topics.pin_users_topic, number, 0) for number in range(3)])

    def read() -> None:
        while len(arrived) < count:
            if message := reader.poll(1):
                arrived[message.key().decode()] = time.time()

    reading = threading.Thread(target=read, daemon=True)
    reading.start()
    sent = _paced(system, per_second, seconds, ticks_per_second)
    system.wait_for_messages(COMPANIES + 2 * count)
    reading.join()
    reader.close()
    system.check(count, 0, COMPANIES + 2 * count)
    return sent, [(arrived[key] - at) * 1000 for key, at in sent.items()]


def _percentiles(name: str, delays: list[float]) -> Figures:
    cuts = statistics.quantiles(delays, n=100)
    return {f"{name}_p50": cuts[49], f"{name}_p99": cuts[98]}


def latency(stack: Stack) -> Figures:
    figures = {}
    for figure, name in (("sync", PRODUCT), ("celery", CELERY)):
        with running(stack, name) as system:
            if name == PRODUCT:
                system.deployment.start("news")
            system.add_companies()
            time.sleep(2)  # The companies came as a burst, and what follows is an everyday rate.
            sent, delays = _delays(system, 50, seconds=20, ticks_per_second=50)
            figures |= _percentiles(figure, delays)
            if name == PRODUCT:
                wait_for(
                    lambda: system.db.value("SELECT count(*) FROM news.author_replicas") == 1000
                )
                lines = [
                    line for line in system.deployment.log_lines("news") if line.get("id") in sent
                ]
                figures |= _percentiles(
                    "news", [(logged_at(line) - sent[line["id"]]) * 1000 for line in lines]
                )
    return figures


def steady(stack: Stack) -> Figures:
    """A growing queue would show as a longer delay at the end than at the start."""
    with running(stack) as system:
        system.deployment.start("news")
        system.add_companies()
        sent, delays = _delays(system, 1000, seconds=60, ticks_per_second=50)
        return {
            "rate": len(sent) / (max(sent.values()) - min(sent.values())),
            "first": statistics.median(delays[:10_000]),
            "last": statistics.median(delays[-10_000:]),
            "worst": max(delays),
        }


def _peak_megabytes(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def _ours(system: System) -> list[psutil.Process]:
    return [member for role in system.deployment.processes for member in role.tree()]


def tenfold(stack: Stack) -> Figures:
    with running(stack) as system:
        rate = _backlog_rate(system, CREATIONS * 10, UPDATES * 10)
        dead = system.db.value("""
            SELECT 100.0 * sum(n_dead_tup) / sum(n_live_tup) FROM pg_stat_user_tables
            WHERE relname IN ('inbox', 'outbox')
        """)
        return {
            "rate": rate,
            "megabytes": max(map(_peak_megabytes, _ours(system))),
            "dead": float(dead),
        }


def early_users(stack: Stack) -> Figures:
    """The companies are sent only when every user is waiting, and all of that is on the clock."""
    with running(stack) as system:
        began = system.start_on(workloads.backlog(CREATIONS, 0))
        waited = "SELECT sum(value) FROM ops.counters WHERE label = 'waiting'"
        untried = (
            "SELECT EXISTS (SELECT FROM sync.inbox WHERE finished_at IS NULL AND state = 'pending')"
        )
        wait_for(
            lambda: (system.db.value(waited) or 0) >= CREATIONS and not system.db.value(untried),
            600,
        )
        system.send(workloads.companies())
        seconds = system.wait_for_messages(COMPANIES + 2 * CREATIONS) - began
        system.check(CREATIONS, 0, COMPANIES + 2 * CREATIONS)
        return {"rate": CREATIONS / seconds}


def crowding(stack: Stack) -> Figures:
    figures = {}
    for count in (1_250, 5_000, 20_000):
        with running(stack) as system:
            system.add_companies()
            began = system.start_on(workloads.user(0, version) for version in range(1, count + 1))
            figures[f"one_aggregate_{count}"] = (
                system.wait_for_messages(COMPANIES + count + 1) - began
            )
            assert system.db.value("SELECT version FROM identity.users") == count
            namesakes = list(workloads.companies(COMPANIES + count, "Квартал"))[COMPANIES:]
            began = system.start_on(namesakes)
            figures[f"one_name_{count}"] = (
                system.wait_for_messages(COMPANIES + 2 * count + 1) - began
            )
            assert (
                system.db.value("SELECT count(DISTINCT slug) FROM identity.companies")
                == COMPANIES + count
            )
    return figures


def idle(stack: Stack) -> Figures:
    with running(stack) as system:
        _backlog_rate(system, 100_000, 0)
        system.deployment.start("news", "api", "flower")
        wait_for(
            lambda: system.db.value("SELECT count(*) FROM news.author_replicas") == 100_000, 600
        )
        time.sleep(10)
        processes, seconds = _ours(system), 30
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
        block_seconds = None
        while command.poll() is None:
            with suppress(TypeError, OSError):  # It has just ended.
                megabytes = _peak_megabytes(command)
            if (
                block_seconds is None
                and system.db.value("SELECT max(id) FROM sync.inbox") > users / 2
            ):
                block_seconds = _block_seconds(system, workloads.key("user", users))
            time.sleep(0.5)
        assert command.returncode == 0
        messages = COMPANIES + 2 * (users + 1) + 2
        seconds = system.wait_for_messages(messages) - began
        system.check(users + 1, 0, messages)
        figures = {"rate": users / seconds, "megabytes": megabytes, "block_seconds": block_seconds}
        [api] = system.deployment.start("api")
        scrapes = [httpx.get(f"{api.url}/metrics").raise_for_status().elapsed for _ in range(5)]
        return figures | {
            "metrics_ms": statistics.median(each.total_seconds() * 1000 for each in scrapes)
        }


def _block_seconds(system: System, key: str) -> float:
    began = time.time()
    system.send([user_blocked(2, key)])
    wait_for(
        lambda: (
            system.db.value("SELECT status FROM identity.users WHERE id = :id", id=key) == "Blocked"
        )
    )
    return time.time() - began


SCENARIOS = (backlog, baselines, latency, steady, tenfold, early_users, crowding, idle, importing)
