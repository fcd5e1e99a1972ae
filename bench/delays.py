"""How long an event takes at a steady rate."""

import statistics
import threading
import time

from confluent_kafka import Consumer, TopicPartition

from bench import workloads
from bench.systems import CELERY, PRODUCT, Figures, System, logged_at, running
from bench.workloads import COMPANIES
from devstack.stack import Stack
from tests.support.waiting import wait_for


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


def busy(stack: Stack) -> Figures:
    """The most awkward rate: too high for a task for each event, and too low to count as a burst."""
    with running(stack) as system:
        system.deployment.start("news")
        system.add_companies()
        time.sleep(2)
        return _percentiles("sync", _delays(system, 90, seconds=20, ticks_per_second=90)[1])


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
